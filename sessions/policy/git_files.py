"""Asks git which files it has a copy of. All of it blocks."""

import os
import re
from collections.abc import Collection

import structlog

from sessions.system.git import GitError, git

GIT_SECONDS = 5


def tracked(repository: str, paths: Collection[str]) -> set[str]:
    inside = _inside(repository, paths)
    listed = _ask(repository, "--literal-pathspecs", "ls-files", "-z", "--", *inside) if inside else b""
    return {os.path.join(repository, name) for name in os.fsdecode(listed).split("\0")[:-1]}


def committed(repository: str, paths: Collection[str]) -> set[str]:
    """Those that HEAD holds byte for byte. `git diff` would run the repository's filters."""
    inside = _inside(repository, paths)
    listed = _ask(repository, "--literal-pathspecs", "ls-tree", "-z", "HEAD", "--", *inside) if inside else b""
    ids = {os.path.join(repository, name): id for id, name in re.findall(r"blob (\w+)\t([^\0]+)", os.fsdecode(listed))}
    files = list(filter(os.path.isfile, ids))
    found = _ask(repository, "hash-object", "--no-filters", "--", *files).decode().split() if files else []
    return {path for path, id in zip(files, found, strict=False) if ids[path] == id}


def any_tracked(repository: str, paths: list[str]) -> bool:
    """Whether git may have a copy of one of them: only a file that it ignores and does not track is safe."""
    inside = _inside(repository, paths)
    names = b"".join(os.fsencode(path) + b"\0" for path in inside)
    return bool(inside) and _ask(repository, "check-ignore", "-z", "--stdin", feed=names).count(b"\0") < len(inside)


def _inside(repository: str, paths: Collection[str]) -> list[str]:
    return [path for path in paths if path.startswith(repository + "/")]


def _ask(repository: str, *words: str, feed: bytes = b"") -> bytes:
    """Nothing if git cannot tell, which each question reads as its cautious answer."""
    try:
        return git(repository, *words, feed=feed, codes=(0, 1), seconds=GIT_SECONDS)  # 1: nothing is ignored
    except GitError as error:
        if os.path.lexists(os.path.join(repository, ".git")):
            structlog.get_logger().warning("cannot ask git about files", repository=repository, error=str(error))
        return b""
