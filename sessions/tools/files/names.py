"""Finds the file that a path was meant to name, where the two only look alike."""

import json
import os
import unicodedata
from collections.abc import Callable

PLAIN = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2014", "''\"\"---", "\u200b\u200e\u200f\ufeff")


def look(name: str) -> str:
    """The same for names that differ in normalization, or in their kind of space, quote or dash."""
    return name if name.isascii() else unicodedata.normalize("NFKC", name).translate(PLAIN)


def loose_look(name: str) -> str:
    return look(name).casefold().strip()


def look_alike(path: str, key: Callable[[str], str] = loose_look) -> str | None:
    """An existing path, other than `path`, whose every name has the same `key`. Blocks."""
    found = "/"
    for name in path.split("/")[1:]:
        if not os.path.lexists(os.path.join(found, name)):
            wanted = key(name)
            try:
                name = next(entry for entry in os.listdir(found) if key(entry) == wanted)
            except (OSError, StopIteration):
                return None
        found = os.path.join(found, name)
    return None if found == path else found


def spelled_out(path: str) -> str:
    """The path as it is, and as a string that the model can type."""
    return path if path.isascii() else f"{path} (write it {json.dumps(path)})"
