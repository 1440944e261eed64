"""Comparing, opening and removing folders in which commands write."""

import os
import shutil
import stat
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import AnyStr

PASS_THROUGH = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
MOST_OPEN = 16


def is_within(path: AnyStr, folder: AnyStr) -> bool:
    if isinstance(path, str):
        return path == folder or path.startswith(folder.rstrip("/") + "/")
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


class FolderOpener:
    """It follows no symlink in any part of a path, since a command may have planted one. The owner calls `close`."""

    def __init__(self, create: bool = False, umask: int | None = None) -> None:
        self._create, self._umask = create, umask
        self._way: deque[tuple[bytes, int]] = deque()  # to the last folder, most of which the next one shares

    def open(self, path: bytes) -> int:
        """A descriptor that is good until the next call."""
        wanted, way = path + b"/", self._way
        while way and not wanted.startswith(way[-1][0]):
            os.close(way.pop()[1])
        if not way:
            way.append((b"/", os.open("/", PASS_THROUGH)))
        reached, folder = way[-1]
        for name in filter(None, wanted.removeprefix(reached).split(b"/")):
            if self._create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                    if self._umask is not None:
                        _apply_umask(name, folder, self._umask)
            reached, folder = reached + name + b"/", os.open(name, PASS_THROUGH, dir_fd=folder)
            way.append((reached, folder))
            if len(way) > MOST_OPEN:
                os.close(way.popleft()[1])
        return folder

    def close(self) -> None:
        while self._way:
            os.close(self._way.pop()[1])


@contextmanager
def opened_folder(path: str | bytes, create: bool = False, umask: int | None = None) -> Iterator[int]:
    with closing(FolderOpener(create, umask)) as opener:
        yield opener.open(os.fsencode(path))


def _apply_umask(name: bytes, folder: int, umask: int) -> None:
    """To a new folder, in place of the daemon's own."""
    made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.fchmod(made, os.fstat(made).st_mode & stat.S_ISGID | 0o777 & ~umask)
    finally:
        os.close(made)


def remove_tree(folder: AnyStr) -> None:
    """Also where build tools have left folders that are read-only."""
    _unlock(folder)
    for parent, names, _ in os.walk(folder):
        for name in names:
            _unlock(os.path.join(parent, name))
    shutil.rmtree(folder)


def _unlock(path: str | bytes) -> None:
    if stat.S_ISDIR(mode := os.lstat(path).st_mode) and mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(path, stat.S_IRWXU)
