"""Finds the git repository around a folder.

The jail puts an empty stand-in where a workspace has no `.git`, so that it has something to make read-only. That is
known by its mode, and is not a repository.
"""

import os
import stat

STAND_IN_MODE = 0o1500


def is_stand_in(path: str) -> bool:
    try:
        return os.lstat(path).st_mode & ~stat.S_ISGID == stat.S_IFDIR | STAND_IN_MODE
    except OSError:
        return False


def folders_from_root(folder: str) -> list[str]:
    """From the repository's root down to `folder`; empty outside a repository."""
    folders = [folder]
    while not os.path.lexists(marker := os.path.join(folders[-1], ".git")) or is_stand_in(marker):
        if folders[-1] == "/":
            return []
        folders.append(os.path.dirname(folders[-1]))
    return folders[::-1]
