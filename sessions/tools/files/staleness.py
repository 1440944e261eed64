"""Keeps `write` from replacing text that the model has not seen.

What the session last read or wrote of each file is stored as two digests, so it outlives evictions and restarts. The
second leaves out layout: a formatter that the session ran has changed nothing that the model needs to read.
"""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from sessions.workspace.versions import digest_of

LAYOUT = b" \t\r\n'\",;()"
DIGEST_BYTES = 16
REMEMBERED_COMMANDS = 256
CLOCK_TICK = 0.01  # a file's times come from a clock that lags by up to this


def fingerprint(content: bytes) -> bytes:
    return _digest(content) + _digest_of_words(content)


def _digest(content: bytes) -> bytes:
    return digest_of(content)[:DIGEST_BYTES]


def _digest_of_words(content: bytes) -> bytes:
    return _digest(content.translate(None, LAYOUT))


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
        if seen is None or seen[:DIGEST_BYTES] == _digest(content):
            return False
        if seen[DIGEST_BYTES:] != _digest_of_words(content):
            return True
        changed_at = os.lstat(path).st_mtime
        return not any(start <= changed_at <= end for start, end in tuple(self._spans))
