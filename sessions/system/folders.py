"""Comparing, opening and removing folders in which commands write."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import AnyStr


def is_within(path: AnyStr, folder: AnyStr) -> bool:
    if isinstance(path, str):
        return path == folder or path.startswith(folder.rstrip("/") + "/")
    return path == folder or path.startswith(folder.rstrip(b"/") + b"/")


@contextmanager
def opened_folder(path: str | bytes, create: bool = False, umask: int | None = None) -> Iterator[int]:
    """A descriptor for it. No symlink is followed in any part of the path, since a command may have planted one."""
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for name in filter(None, os.fsencode(path).split(b"/")):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
                    if umask is not None:
                        _apply_umask(name, folder, umask)
            folder, outer = os.open(name, flags, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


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
