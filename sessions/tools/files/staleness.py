"""Keeps `write` from replacing text that the model has not seen.

What the session last read or wrote of each file is stored as two digests, so it outlives evictions and restarts. The
second leaves out layout: a formatter that the session ran has changed nothing that the model needs to read.
"""

import hashlib
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

LAYOUT = b" \t\r\n'\",;()"
DIGEST_BYTES = 16
REMEMBERED_COMMANDS = 256
CLOCK_TICK = 0.01  # a file's times come from a clock that lags by up to this


def fingerprint(content: bytes) -> bytes:
    return _digest(content) + _digest(content.translate(None, LAYOUT))


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:DIGEST_BYTES]


class CommandTimes:
    """When the session's latest commands ran."""

    def __init__(self) -> None:
        self._spans: deque[tuple[float, float]] = deque(maxlen=REMEMBERED_COMMANDS)

    @contextmanager
    def running(self) -> Iterator[None]:
        start = time.time()
        yield
        self._spans.append((start - CLOCK_TICK, time.time()))

    def is_stale(self, path: str, seen: bytes | None, content: bytes) -> bool:
        """A file that the session has never read, so that `seen` is None, is not stale."""
        if seen is None or seen == (current := fingerprint(content)):
            return False
        if seen[DIGEST_BYTES:] != current[DIGEST_BYTES:]:
            return True
        changed_at = os.lstat(path).st_mtime
        return not any(start <= changed_at <= end for start, end in tuple(self._spans))
