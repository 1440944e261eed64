"""Finding the files that `deny` rules match, so that the jail can hide them. All of it blocks."""

import os
import re
import subprocess
from collections.abc import Collection
from contextlib import suppress

MOST_ENTRIES = 500_000  # about a second
MOST_MATCHES = 500  # each is a mount
GIT_SECONDS = 5


def matching_files(roots: list[str], expression: re.Pattern[str]) -> list[str] | None:
    """The files and folders at or under `roots` that match, with symlinks resolved; None if there are too many."""
    found = {root for root in roots if expression.fullmatch(root) and os.path.exists(root)}
    pending, seen = [root for root in roots if root not in found], 0
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:  # what cannot be listed here, cannot there
            for entry in entries:
                seen += 1
                if expression.fullmatch(entry.path):
                    found.add(os.path.realpath(entry.path))
                elif entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)
        if seen > MOST_ENTRIES or len(found) > MOST_MATCHES:
            return None
    return sorted(path for path in found if os.path.exists(path))


def tracked(repository: str, paths: Collection[str]) -> set[str]:
    inside = [path for path in paths if path.startswith(repository + "/")]
    listed = _git(repository, "--literal-pathspecs", "ls-files", "-z", "--", *inside) if inside else b""
    return {os.path.join(repository, name) for name in os.fsdecode(listed).split("\0")[:-1]}


def committed(repository: str, paths: Collection[str]) -> set[str]:
    """Those that HEAD holds byte for byte. `git diff` would run the repository's filters."""
    inside = [path for path in paths if path.startswith(repository + "/")]
    listed = _git(repository, "--literal-pathspecs", "ls-tree", "-z", "HEAD", "--", *inside) if inside else b""
    ids = {os.path.join(repository, name): id for id, name in re.findall(r"blob (\w+)\t([^\0]+)", os.fsdecode(listed))}
    files = list(filter(os.path.isfile, ids))
    found = _git(repository, "hash-object", "--no-filters", "--", *files).decode().split() if files else []
    return {path for path, id in zip(files, found, strict=False) if ids[path] == id}


def any_tracked(repository: str, paths: list[str]) -> bool:
    """Whether git may have a copy of one of them: only a file that it ignores and does not track is safe."""
    inside = [path for path in paths if path.startswith(repository + "/")]
    names = b"".join(os.fsencode(path) + b"\0" for path in inside)
    return bool(inside) and _git(repository, "check-ignore", "-z", "--stdin", fed=names).count(b"\0") < len(inside)


def _git(repository: str, *words: str, fed: bytes = b"") -> bytes:
    """Its output, or nothing. It runs outside the jail, so it must be none that the workspace supplies."""
    command = ["git", "-c", "core.fsmonitor=false", "-C", repository, *words]
    try:
        options = {"PATH": os.defpath + ":/usr/local/bin", "HOME": os.path.expanduser("~")}
        return subprocess.run(command, input=fed, env=options, capture_output=True, timeout=GIT_SECONDS).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""
