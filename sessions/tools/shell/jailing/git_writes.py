"""Changes several files of a git folder under git's own locks: all of them, or none."""

import os
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Self

from sessions.tools.shell.jailing.gitcopy import GitCopy, NotPublished, content_of, files_in

LOCK_SECONDS = 2
STAYS_EMPTY = ("refs", "refs/heads", "refs/tags", "logs", "rr-cache")


class Writes:
    def __init__(self, copy: GitCopy) -> None:
        self._copy = copy
        self._locked: set[str] = set()
        self._drafts: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for draft in self._drafts:
            with suppress(FileNotFoundError):  # it is in its place
                os.unlink(draft)
        for name in list(self._locked):
            self._unlock(name)

    def lock(self, changed: Sequence[str], deleted: Collection[str]) -> None:
        """Also makes sure that no folder stands where a file is to go, nor a file where a folder is."""
        for name in changed:
            above = next((each for each in _folders_of(name) if os.path.isfile(self._copy.real(each))), None)
            if above is None:
                self._lock(name)
            elif above not in deleted and name not in deleted:  # a deleted file's lock holds for what takes its place
                raise NotPublished(f"{above} is in the way of {name}")
        for name in changed:
            for path in files_in(self._copy.real(name) + "/"):
                inner = os.path.relpath(path, self._copy.repository.common)
                if name not in deleted and inner.removesuffix(".lock") not in deleted:
                    raise NotPublished(f"{inner} is in the way of {name}")

    def apply(self, names: Sequence[str], deleted: Collection[str]) -> None:
        """Deletions come first, so that a branch `a` can give way to `a/b`, and the reverse."""
        names = sorted(names, key=lambda name: name not in deleted)
        wanted = {name: None if name in deleted else self.draft(self._copy.after, name) for name in names}
        # Made now, so that going back needs no room on the disk.
        former = {name: self._backup(name) for name in names}
        done = []
        try:
            for name in names:
                self._put(name, wanted[name])
                done.append(name)
        except OSError:
            for name in reversed(done):
                self._put(name, former[name])
            raise

    def draft(self, root: str, name: str, mode: int = 0o666) -> str:
        shutil.copy2(os.path.join(root, name), draft := self._new_draft())
        os.chmod(draft, mode & ~self._copy.umask)
        return draft

    def install(self, draft: str, name: str) -> None:
        os.makedirs(os.path.dirname(self._copy.real(name)), 0o777 & ~self._copy.umask, exist_ok=True)
        os.rename(draft, self._copy.real(name))

    def _backup(self, name: str) -> str | None:
        if not os.path.isfile(path := self._copy.real(name)):
            return None
        return shutil.copy2(path, self._new_draft())

    def _new_draft(self) -> str:
        self._drafts.append(self._copy.real("objects/tmp_obj_" + os.urandom(6).hex()))  # which gc sweeps
        return self._drafts[-1]

    def _put(self, name: str, draft: str | None) -> None:
        path = self._copy.real(name)
        if draft is None:
            with suppress(FileNotFoundError):
                os.unlink(path)
            return
        if os.path.isdir(path):
            for inner in [each for each in self._locked if each.startswith(name + "/")]:
                self._unlock(inner)
            for folder, _, _ in os.walk(path, topdown=False):
                os.rmdir(folder)
        self.install(draft, name)

    def _lock(self, name: str) -> None:
        """A lock names its copy, so that the next daemon knows those of a killed one."""
        lock, give_up = self._copy.real(name) + ".lock", time.monotonic() + LOCK_SECONDS
        mark = os.fsencode(os.path.basename(self._copy.folder))
        os.makedirs(os.path.dirname(lock), 0o777 & ~self._copy.umask, exist_ok=True)
        while True:
            with suppress(FileExistsError), open(lock, "xb") as file:
                self._locked.add(name)
                file.write(mark)
                return
            if content_of("/", lock) == mark:
                self._locked.add(name)
                return
            if time.monotonic() > give_up:
                raise NotPublished(f"another git holds {lock}")
            time.sleep(0.02)

    def _unlock(self, name: str) -> None:
        self._locked.remove(name)
        with suppress(FileNotFoundError):
            os.unlink(self._copy.real(name) + ".lock")
        with suppress(OSError):  # not empty
            for folder in _folders_of(name):
                if folder in STAYS_EMPTY:
                    break
                os.rmdir(self._copy.real(folder))  # an empty `rebase-merge` would still mean a rebase in progress


def _folders_of(name: str) -> Iterator[str]:
    while name := os.path.dirname(name):
        yield name
