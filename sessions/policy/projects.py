"""Which folders are one project, and so share the rules that `allow_project` gave."""

import os
from contextlib import suppress

from sessions.policy.policy import is_within
from sessions.workspace.repository import folders_from_root


def project_of(folder: str) -> str:
    """The root of the repository's main checkout. A folder outside a repository is a project of its own."""
    root = next(iter(folders_from_root(folder)), folder)
    if is_within(os.path.realpath(os.path.expanduser("~")), root):  # dotfiles under git
        return folder
    marker = os.path.join(root, ".git")
    with suppress(OSError, ValueError):
        own = _named_in(marker)
        # Anyone can write a `.git` file; only a real worktree is named back.
        if _named_in(os.path.join(own, "gitdir")) == marker and os.path.basename(os.path.dirname(own)) == "worktrees":
            return os.path.dirname(os.path.dirname(own)).removesuffix("/.git")
    return root


def _named_in(file: str) -> str:
    if not os.path.isfile(file):
        raise ValueError(f"{file} is not a file")
    with open(file, "rb") as opened:
        named = os.fsdecode(opened.read(4096).removeprefix(b"gitdir: ").rstrip(b"\r\n"))
    return os.path.realpath(os.path.join(os.path.dirname(file), named))
