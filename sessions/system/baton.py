"""Lets threads that walk many files take turns.

Each system call gives up the GIL. Threads that make them side by side pass it from core to core at every call, and
take over twice as long as they would one after the other.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SLICE_S = 0.05
PATIENCE_S = 1  # then the holder is taken to be stuck, as on a dead mount


class Baton:
    def __init__(self) -> None:
        self._held = threading.Lock()
        self._next = threading.Lock()  # or the holder would take it again before another thread has woken

    @contextmanager
    def walk(self) -> Iterator[Callable[[], None]]:
        """Yields what to call between small pieces of work. The first slice is free, so a short walk never waits."""
        has_it, due = False, time.monotonic() + SLICE_S

        def pause() -> None:
            nonlocal has_it, due
            if time.monotonic() >= due:
                if has_it:
                    self._held.release()
                has_it = self._take(time.monotonic() + PATIENCE_S)
                due = time.monotonic() + SLICE_S if has_it else float("inf")

        try:
            yield pause
        finally:
            if has_it:
                self._held.release()

    def _take(self, deadline: float) -> bool:
        if not self._next.acquire(timeout=PATIENCE_S):
            return False
        try:
            return self._held.acquire(timeout=max(0, deadline - time.monotonic()))
        finally:
            self._next.release()
