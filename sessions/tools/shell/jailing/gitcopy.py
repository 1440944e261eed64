"""Lets a command use git without being able to harm the repository.

The command gets a copy of the small, changing parts of the git folder, and an empty object store that borrows from the
real one. Once its last process is gone, the daemon publishes what changed. Invariants:

1. Only refs, reflogs, the index, messages and the state of a merge or rebase are published: never config or hooks.
2. Objects are checked, and only ever added.
3. A commit that a ref or a reflog named before, and none names now, goes in the reflog of KEPT.
4. Files are published under git's own locks, and not at all if someone else has changed one of them meanwhile.
"""

import hashlib
import os
import re
import shutil
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import BinaryIO

from msgspec import Struct

from sessions.system.git import GitError, GitFailed, git
from sessions.tools.shell.jailing.mounts import Mounts
from sessions.tools.shell.jailing.repositories import Repository

KEPT = "TURND_KEPT"
OF_CHECKOUT = re.compile(
    rf"(?!{KEPT})(HEAD|[A-Z]+(_[A-Z]+)+|index|sharedindex\.\w+|logs|refs|reftable|rebase-merge|rebase-apply|sequencer)"
)
OF_REPOSITORY = re.compile(r"packed-refs|refs|logs|reftable|rr-cache")
LOOSE_OBJECT = re.compile(r"[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})")
ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
NAMED_IDS = re.compile(rb"(?m)^(%b)(?: (%b) | refs/|$)" % (ID, ID))  # in a reflog, packed-refs or a ref
REF = re.compile(rb"(%b|ref: refs/\S+)\n?" % ID)
# What would make the user's `git rebase --continue` run a program: a step, or a merge strategy that is not git's own.
RUNS_A_PROGRAM = {
    "git-rebase-todo": re.compile(rb"(?m)^[ \t\r]*(exec|x)\s"),
    "todo": re.compile(rb"(?m)^[ \t\r]*(exec|x)\s"),
    "strategy": re.compile(rb"[^a-z\n]"),
    "opts": re.compile(rb"(?i)strategy\s*=(?! *[a-z]+\n)"),
}
LOCK_SECONDS = 2


class NotPublished(Exception):
    """Nothing but objects was published."""


class GitCopy(Struct):
    repository: Repository
    folder: str  # holds `git`, which the command gets, and `before`, the same as it was made
    umask: int

    def make(self, mounts: Mounts) -> None:
        """Raises OSError."""
        own, common = self.repository.own, self.repository.common
        copy = os.path.join(self.folder, "git")
        for name in self._names(common):
            with suppress(FileNotFoundError):  # git has just removed it
                for source, target in ((common, self._before), (self._before, copy)):
                    os.makedirs(os.path.dirname(os.path.join(target, name)), exist_ok=True)
                    shutil.copy2(os.path.join(source, name), os.path.join(target, name))  # the index's time matters
        for name in ("objects/info", "objects/pack", "refs", os.path.relpath(own, common)):
            os.makedirs(os.path.join(copy, name), exist_ok=True)
        borrowed = f"/run/turnd/objects/{os.path.basename(self.folder)}"
        with open(os.path.join(copy, "objects/info/alternates"), "w") as alternates:
            alternates.write(borrowed + "\n")
        mounts.add("write", common, copy)
        mounts.add("read", borrowed, os.path.join(common, "objects"))
        for folder in {common, own}:
            for entry in os.scandir(folder):
                is_copied = os.path.lexists(os.path.join(copy, os.path.relpath(entry.path, common)))
                if not is_copied and not entry.is_symlink() and entry.path not in mounts.table:
                    if entry.name.endswith(".lock"):  # git is to find it taken, and its owner may drop it any moment
                        open(os.path.join(copy, os.path.relpath(entry.path, common)), "x").close()
                    else:
                        mounts.add("read", entry.path)
        if own != common:  # git reads these to refuse a branch that another worktree has
            for entry in os.scandir(os.path.dirname(own)):
                if entry.path != own:
                    mounts.add("read", entry.path)

    def publish(self) -> None:
        """Raises NotPublished or OSError. No process may be left that can write to the copy."""
        common, copy = self.repository.common, os.path.join(self.folder, "git")
        self._add_objects(os.path.join(copy, "objects"))
        old, new = ({name: _read(root, name) for name in self._names(root)} for root in (self._before, copy))
        changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
        if not changed:
            return
        index, head = (os.path.relpath(os.path.join(self.repository.own, name), common) for name in ("index", "HEAD"))
        self._check(old, new, changed, head)
        lost, made = _ids(old, changed), _ids(new, changed)
        with ExitStack() as locks:
            # Deletions first, so that a branch `a` can give way to `a/b`. The locks of all others are taken before.
            for name in changed:
                if not any(name.startswith(other + "/") for other in changed if other not in new):
                    self._lock(name, locks)
            for name in list(changed):
                if (_read(common, name) if os.path.isfile(os.path.join(common, name)) else None) == old.get(name):
                    continue
                # An editor's `git status` rewrites the index all the time, without changing what is staged.
                staged = self._staged(self._before, name) if name == index else None
                if staged is not None and staged == self._staged(copy, name):
                    changed.remove(name)
                elif staged is None or staged != self._staged(common, name):
                    self._keep(made - lost)
                    raise NotPublished(
                        f"someone else changed {name} meanwhile; any new commit is in `git reflog {KEPT}`"
                    )
            self._keep(lost - made)
            for name in sorted(changed, key=lambda name: (name in new, name == head, name.endswith("tables.list"))):
                self._replace(name, new.get(name), copy)
        for name in changed:
            if name not in new:
                self._remove_empty_folders(name)

    @property
    def _before(self) -> str:
        return os.path.join(self.folder, "before")

    def _names(self, root: str) -> Iterator[str]:
        """The regular files that may be published, by their path from the common git folder."""
        own = os.path.relpath(self.repository.own, self.repository.common)
        for prefix, wanted in ((own, OF_CHECKOUT), (".", OF_REPOSITORY)):
            folder = os.path.normpath(os.path.join(root, prefix))
            if os.path.realpath(folder) != folder or not os.path.isdir(folder):
                continue
            for top in filter(wanted.fullmatch, os.listdir(folder)):
                if wanted is OF_REPOSITORY and own == "." and OF_CHECKOUT.fullmatch(top):
                    continue
                for path in _files(os.path.join(folder, top)):
                    if not path.endswith((".lock", "/" + KEPT)):
                        yield path[len(root) + 1 :]

    def _check(self, old: dict[str, bytes], new: dict[str, bytes], changed: list[str], head: str) -> None:
        def has(files: dict[str, bytes], ref: str) -> bool:
            return ref in files or f" {ref}\n".encode() in files.get("packed-refs", b"")

        branch = os.fsdecode(new.get(head, b"")).removeprefix("ref: ").strip()
        if head not in new or (has(old, branch) and not has(new, branch)):
            raise NotPublished("it deleted the current branch")
        for name in filter(new.__contains__, changed):
            if (name == head or name.startswith("refs/")) and not REF.fullmatch(new[name]):
                raise NotPublished(f"it damaged {name}")
            danger = RUNS_A_PROGRAM.get(os.path.basename(name))
            if danger and not name.startswith(("refs/", "logs/")) and danger.search(new[name]):
                raise NotPublished(f"it left {name} set to run a program")

    def _lock(self, name: str, locks: ExitStack) -> None:
        lock, give_up = os.path.join(self.repository.common, name) + ".lock", time.monotonic() + LOCK_SECONDS
        os.makedirs(os.path.dirname(lock), 0o777 & ~self.umask, exist_ok=True)
        while True:
            with suppress(FileExistsError), open(lock, "x"):
                locks.callback(os.unlink, lock)
                return
            if time.monotonic() > give_up:
                raise NotPublished(f"another git holds {lock}")
            time.sleep(0.02)

    def _replace(self, name: str, content: bytes | None, copy: str) -> None:
        path = os.path.join(self.repository.common, name)
        if content is None:
            os.unlink(path)
            return
        if os.path.isdir(path):
            raise NotPublished(f"{name} is a folder; delete the branches in it first")
        self._install(os.path.join(copy, name), path, 0o666)

    def _install(self, source: str, path: str, mode: int) -> None:
        os.makedirs(os.path.dirname(path), 0o777 & ~self.umask, exist_ok=True)
        draft = os.path.join(self.repository.common, "objects", "tmp_obj_" + os.urandom(6).hex())  # which gc sweeps
        shutil.copy2(source, draft)
        os.chmod(draft, mode & ~self.umask)
        os.rename(draft, path)

    def _remove_empty_folders(self, name: str) -> None:
        """An empty `rebase-merge` would still mean a rebase in progress."""
        with suppress(OSError):  # not empty
            while (name := os.path.dirname(name)) and name not in ("refs", "refs/heads", "refs/tags", "logs"):
                os.rmdir(os.path.join(self.repository.common, name))

    def _add_objects(self, store: str) -> None:
        for path in _files(store):
            name = os.path.relpath(path, store)
            target = os.path.join(self.repository.common, "objects", name)
            if LOOSE_OBJECT.fullmatch(name) and not os.path.exists(target):
                if not _is_sound(path, name.replace("/", "")):
                    raise NotPublished(f"it damaged the object {name}")
                self._install(path, target, 0o444)
            elif name.endswith(".pack"):
                with open(path, "rb") as pack:
                    if self._git("index-pack", "--stdin", feed=pack) is None:
                        raise NotPublished(f"it damaged {name}")

    def _staged(self, root: str, name: str) -> bytes | None:
        return self._git("ls-files", "--stage", GIT_INDEX_FILE=os.path.join(root, name))

    def _keep(self, ids: set[bytes]) -> None:
        for each in sorted(ids):
            self._git("update-ref", "--create-reflog", "-m", "dropped by a command", KEPT, each.decode())

    def _git(self, *words: str, feed: bytes | BinaryIO = b"", **variables: str) -> bytes | None:
        """None if git refuses."""
        try:
            return git("/", *words, feed=feed, environ={"GIT_DIR": self.repository.own, **variables})
        except GitFailed:
            return None
        except GitError as error:
            raise NotPublished(str(error)) from None


def _files(path: str) -> Iterator[str]:
    with suppress(FileNotFoundError):
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode):
            yield path
        elif stat.S_ISDIR(mode):
            for name in os.listdir(path):
                yield from _files(os.path.join(path, name))


def _read(root: str, name: str) -> bytes:
    with open(os.path.join(root, name), "rb") as file:
        return file.read()


def _ids(files: dict[str, bytes], names: list[str]) -> set[bytes]:
    holders = (name for name in names if re.match(r"(worktrees/[^/]+/)?(logs/|HEAD$)|refs/|packed-refs$", name))
    found = {each for name in holders for pair in NAMED_IDS.findall(files.get(name, b"")) for each in pair}
    return {each for each in found if each.strip(b"0")}


def _is_sound(path: str, name: str) -> bool:
    digest, inflater = hashlib.new("sha1" if len(name) == 40 else "sha256"), zlib.decompressobj()
    with open(path, "rb") as file, suppress(zlib.error):
        while chunk := file.read(1 << 14):
            digest.update(inflater.decompress(chunk))
    return inflater.eof and digest.hexdigest() == name
