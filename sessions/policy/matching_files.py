"""Finding the files that `deny` rules match, so that the jail can hide them. All of it blocks."""

import os
import re
import subprocess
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


def any_tracked(repository: str, paths: list[str]) -> bool:
    """Whether git may have a copy of one of them: only a file that it ignores and does not track is safe."""
    inside = [path for path in paths if path.startswith(repository + "/")]
    if not inside:
        return False
    try:
        ignored = subprocess.run(
            ["git", "-c", "core.fsmonitor=false", "-C", repository, "check-ignore", "-z", "--stdin"],
            input=b"".join(os.fsencode(path) + b"\0" for path in inside),
            capture_output=True,
            timeout=GIT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired):
        return True
    return ignored.stdout.count(b"\0") < len(inside)
