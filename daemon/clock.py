"""The event loop's clock. Time for which the daemon was paused does not count against any time limit."""

import time

import trio

LATE_S = 0.3  # no scheduler is this late: the process was stopped or frozen
CATCH_UP_S = 0.5  # what a limit has left afterwards, so that what arrived meanwhile is read first


class PausableClock(trio.abc.Clock):
    def __init__(self) -> None:
        self._paused = 0.0
        self._last = self._due = time.monotonic()  # the last reading, and the latest moment for the next

    def start_clock(self) -> None:
        self._last = self._due = time.monotonic()

    def current_time(self) -> float:
        now = time.monotonic() - self._paused
        if now > self._due + LATE_S:
            resumed = max(self._last, self._due - CATCH_UP_S)
            self._paused += now - resumed
            now = resumed
        self._last = self._due = now
        return now

    def deadline_to_sleep_time(self, deadline: float) -> float:
        now = self.current_time()
        self._due = max(now, deadline)
        return deadline - now
