"""Lets a command use git without being able to harm the repository.

The command gets a copy of the small, changing parts of the git folder, and an empty object store that borrows from the
real one. Once its last process is gone, the daemon publishes what changed.
"""

import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

from msgspec import Struct

from sessions.system.git import GitFailed, git
from sessions.tools.shell.jailing.mounts import Mounts
from sessions.tools.shell.jailing.repositories import Repository

KEPT = "TURND_KEPT"
OF_CHECKOUT = re.compile(
    rf"(?!{KEPT})(HEAD|[A-Z]+(_[A-Z]+)+|index|sharedindex\.\w+|logs|refs|reftable|rebase-merge|rebase-apply|sequencer)"
)
OF_REPOSITORY = re.compile(r"packed-refs|refs|logs|reftable|rr-cache|shallow")
# Files at the top are git's and hooks' notes to themselves.
SCRATCH = re.compile(r"(worktrees/[^/]+/)?(?!config\.worktree)[^/]+|objects/.*|lfs/(tmp|cache|logs)/.*|.*\.lock")


class NotPublished(Exception):
    """Nothing but objects was published."""


class GitCopy(Struct):
    repository: Repository
    folder: str
    umask: int

    @property
    def before(self) -> str:
        """The copy as it was made."""
        return os.path.join(self.folder, "before")

    @property
    def after(self) -> str:
        """What the command gets."""
        return os.path.join(self.folder, "git")

    def make(self, mounts: Mounts) -> None:
        """Raises OSError."""
        own, common, copy = self.repository.own, self.repository.common, self.after
        for name in self.names(common):
            with suppress(FileNotFoundError):  # git has just removed it
                self._take(name, self.real(name))
        for name in ("objects/info", "objects/pack", "refs", self.of_checkout(".")):
            os.makedirs(os.path.join(copy, name), exist_ok=True)
        if mounts.nearest(config := self.real("config")) != config or mounts.table[config].kind == "read":
            shown = mounts.table.pop(config).source if config in mounts.table else config  # without its credentials
            if not os.path.islink(shown) and os.path.isfile(shown):
                self._take("config", shown)  # git rewrites it as it makes, renames or deletes a branch
        borrowed = f"/run/turnd/objects/{os.path.basename(self.folder)}"
        with open(os.path.join(copy, "objects/info/alternates"), "w") as alternates:
            alternates.write(borrowed + "\n")
        mounts.add("write", common, copy)
        mounts.add("read", borrowed, self.real("objects"))
        for folder in {common, own}:
            for entry in os.scandir(folder):
                inside = os.path.join(copy, os.path.relpath(entry.path, common))
                if os.path.lexists(inside) or entry.is_symlink() or entry.path in mounts.table:
                    continue
                if entry.name.endswith(".lock"):  # git is to find it taken, and its owner may drop it any moment
                    open(inside, "x").close()
                elif entry.is_dir() and (OF_CHECKOUT.fullmatch(entry.name) or OF_REPOSITORY.fullmatch(entry.name)):
                    os.mkdir(inside)
                else:
                    mounts.add("read", entry.path)
        if own != common:  # git reads these to refuse a branch that another worktree has
            for entry in os.scandir(os.path.dirname(own)):
                if entry.path != own:
                    mounts.add("read", entry.path)

    def ignore_guarded(self, mounts: Mounts) -> None:
        """After `make`. Has git pass over untracked files that the jail would not let it remove."""
        root, exclude = self.repository.root, self.real("info/exclude")
        if not mounts.shows(exclude) or os.path.realpath(exclude) != exclude or not os.path.isfile(exclude):
            return
        guarded = (path for path, mount in mounts.table.items() if mount.kind != "write" and "\n" not in path)
        patterns = [
            re.sub(r"[\\*?\[ ]", r"\\\g<0>", path[len(root) :]) for path in guarded if path.startswith(root + "/")
        ]
        with open(longer := os.path.join(self.folder, "exclude"), "wb") as file:
            file.write(b"\n".join([content_of("/", exclude) or b"", *map(os.fsencode, patterns), b""]))
        mounts.add("read", exclude, longer)

    def real(self, name: str) -> str:
        return os.path.join(self.repository.common, name)

    def of_checkout(self, name: str) -> str:
        return os.path.relpath(os.path.join(self.repository.own, name), self.repository.common)

    def names(self, root: str) -> Iterator[str]:
        """The regular files that may be published, by their path from the common git folder."""
        own = self.of_checkout(".")
        for prefix, wanted in ((own, OF_CHECKOUT), (".", OF_REPOSITORY)):
            folder = os.path.normpath(os.path.join(root, prefix))
            if os.path.realpath(folder) != folder or not os.path.isdir(folder):
                continue
            for top in filter(wanted.fullmatch, os.listdir(folder)):
                if wanted is OF_REPOSITORY and own == "." and OF_CHECKOUT.fullmatch(top):
                    continue
                for path in files_in(os.path.join(folder, top)):
                    if not path.endswith((".lock", "/" + KEPT)):
                        yield path[len(root) + 1 :]

    def strays(self, published: dict[str, bytes]) -> list[str]:
        """What the command made that matters and is never published. An empty file may be a mount point."""
        made = ((path[len(self.after) + 1 :], path) for path in files_in(self.after))
        return sorted(
            name
            for name, path in made
            if name not in published and not SCRATCH.fullmatch(name) and os.stat(path).st_size
        )

    def git(self, *words: str, feed: bytes | BinaryIO = b"", **variables: str) -> bytes | None:
        """Runs on the real repository. None if git refuses. Raises GitError."""
        try:
            return git("/", *words, feed=feed, environ={"GIT_DIR": self.repository.own, **variables})
        except GitFailed:
            return None

    def _take(self, name: str, source: str) -> None:
        for root in (self.before, self.after):
            os.makedirs(os.path.dirname(target := os.path.join(root, name)), exist_ok=True)
            source = shutil.copy2(source, target)  # the index's time matters


def files_in(path: str) -> Iterator[str]:
    """The regular ones, with no link followed."""
    with suppress(FileNotFoundError, NotADirectoryError):
        mode = os.lstat(path).st_mode
        if stat.S_ISREG(mode):
            yield path
        elif stat.S_ISDIR(mode):
            for name in os.listdir(path):
                yield from files_in(os.path.join(path, name))


def content_of(root: str, name: str) -> bytes | None:
    try:
        with open(os.path.join(root, name), "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None
