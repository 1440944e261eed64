"""What stands at a path at one moment, and a change from one such version to another."""

import hashlib
import stat
from collections import Counter
from io import BytesIO
from typing import Literal

from msgspec import Struct

from sessions.system.contents import common_ends

LARGEST_FILE = 32 << 20
LARGEST_IGNORED_FILE = 1 << 20
EXACT_COUNT_LINES = 20_000  # the exact count takes quadratic time

Gap = Literal["large", "secret", "committed", "ignored", "git", "unreadable", "moved in", "lost"]
WHY_NO_COPY: dict[Gap, str] = {
    "large": f"it is over {LARGEST_FILE >> 20} MiB",
    "secret": "it held a credential",
    "committed": "it held a credential",  # its digest is the id of a blob, from which undo can restore it
    "ignored": f"git ignores it, and it is a folder or over {LARGEST_IGNORED_FILE >> 20} MiB",
    "git": "checkpoints do not cover git's own files",
    "unreadable": "it could not be read",
    "moved in": "it was moved here from a place that checkpoints do not cover",
    "lost": "the copy is gone",
}


class Version(Struct, frozen=True, array_like=True, gc=False):
    """A file, a symlink (whose content is its target) or a folder. None stands for nothing at the path."""

    mode: int
    digest: bytes = b""  # of the content; with a gap, of whatever tells one version from the next
    gap: Gap | None = None  # why there is no copy of the content

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def lasting_gap(self) -> Gap | None:
        """Why undo cannot put this version back."""
        return None if self.gap == "committed" else self.gap

    @property
    def has_content(self) -> bool:
        return not (self.gap or self.is_folder)


class Change(Struct, frozen=True, array_like=True, gc=False):
    path: bytes  # absolute; bytes, since a name need not be UTF-8
    before: Version | None
    after: Version | None
    sure: bool = True  # False: someone else may have made it

    @property
    def versions(self) -> list[Version]:
        return [version for version in (self.before, self.after) if version]

    @property
    def gap(self) -> Gap | None:
        return next((version.gap for version in self.versions if version.gap), None)

    @property
    def is_to_file(self) -> bool:
        return not all(version.is_folder for version in self.versions)

    def reversed(self) -> "Change":
        return Change(self.path, self.after, self.before, self.sure)


def digest_of(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()


def shown(path: bytes) -> str:
    return path.decode(errors="replace")


def named(paths: list[bytes], most: int = 20) -> str:
    rest = f" and {len(paths) - most:,} more" if len(paths) > most else ""
    return ", ".join(map(shown, paths[:most])) + rest


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]  # git's test


def count_lines(before: bytes, after: bytes) -> tuple[int, int]:
    """The lines added and removed, as `git diff --minimal --numstat` counts them."""
    if is_binary(before) or is_binary(after):
        return 0, 0
    head, tail = common_ends(before, after)
    start, rest = before.rfind(b"\n", 0, head) + 1, len(before[len(before) - tail :].partition(b"\n")[2])
    old, new = (_lines(side[start : len(side) - rest]) for side in (before, after))
    if len(old) + len(new) > 2 * EXACT_COUNT_LINES:
        unmatched, common = Counter(line for line in old), 0  # a generator lets other threads run
        for line in new:
            common += unmatched[line] > 0
            unmatched[line] -= 1
    else:
        common = _longest_common_subsequence(old, new)
    return len(new) - common, len(old) - common


def _lines(content: bytes) -> list[bytes]:
    return [line for line in BytesIO(content)]  # noqa: C416 (`list` would hold the GIL for all of a large file)


def _longest_common_subsequence(old: list[bytes], new: list[bytes]) -> int:
    """Its length, by the bit-parallel method: each zero in `row` is one matched line."""
    places: dict[bytes, int] = {}
    for index, line in enumerate(old):
        places[line] = places.get(line, 0) | 1 << index
    row = ones = (1 << len(old)) - 1
    for line in new:
        if matches := row & places.get(line, 0):
            row = ((row + matches) | (row - matches)) & ones
    return len(old) - row.bit_count()
