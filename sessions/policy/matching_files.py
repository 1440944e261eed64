"""Finding the files that `deny` rules match, so that the jail can hide them. All of it blocks."""

import os
import re
from contextlib import suppress

MOST_ENTRIES = 500_000  # about a second
MOST_MATCHES = 500  # each is a mount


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
