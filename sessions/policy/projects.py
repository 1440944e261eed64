"""Which folders are one project, and so share the rules that `allow_project` gave."""

import os

from sessions.system.folders import is_within
from sessions.system.git import pointed_to
from sessions.workspace.repository import folders_from_root


def project_of(folder: str) -> str:
    """The root of the repository's main checkout. A folder outside a repository is a project of its own."""
    root = next(iter(folders_from_root(folder)), folder)
    if is_within(os.path.realpath(os.path.expanduser("~")), root):  # dotfiles under git
        return folder
    marker = os.path.join(root, ".git")
    # Anyone can write a `.git` file; only a real worktree is named back.
    if (own := _named_in(marker)) and _named_in(os.path.join(own, "gitdir")) == marker:
        common, name = os.path.split(os.path.dirname(own))
        if name == "worktrees":
            return common.removesuffix("/.git")
    return root


def _named_in(file: str) -> str | None:
    named = pointed_to(file)
    return named and os.path.realpath(named)
