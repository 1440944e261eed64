"""Finds the git repository around a folder."""

import os


def folders_from_root(folder: str) -> list[str]:
    """From the repository's root down to `folder`; empty outside a repository."""
    folders = [folder]
    while not os.access(f"{folders[-1]}/.git", os.F_OK, follow_symlinks=False):  # a third of the time of `lexists`
        if folders[-1] == "/":
            return []
        folders.append(os.path.dirname(folders[-1]))
    return folders[::-1]
