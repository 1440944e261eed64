"""Cuts a snapshot where its content says, so that a change in one place leaves the other chunks as they were."""

import hashlib
from collections.abc import Iterator

SMALLEST = 16 << 10
LARGEST = 128 << 10

# Each byte stands for one arbitrary bit, and a chunk ends where 14 bytes spell the landmark. That does the job of
# a rolling hash with two calls into C.
_BITS = bytes(hashlib.sha256(bytes([byte])).digest()[0] & 1 for byte in range(256))
_LANDMARK = bytes(map(int, "01101001110100"))


def chunks(snapshot: bytes) -> Iterator[bytes]:
    for start, stop in _sections(snapshot):
        while start < stop:
            end = min(start + LARGEST, stop)
            if (found := snapshot[start + SMALLEST : end].translate(_BITS).find(_LANDMARK)) >= 0:
                end = start + SMALLEST + found
            yield snapshot[start:end]
            start = end


def _sections(snapshot: bytes) -> Iterator[tuple[int, int]]:
    """Each long line, and what lies between. A variable is a line, and may be too regular to hold a landmark."""
    section = line = 0
    while (end := snapshot.find(b"\n", line)) >= 0:
        if end - line >= SMALLEST:
            yield from ((section, line), (line, end))
            section = end
        line = end + 1
    yield section, len(snapshot)
