"""The two clocks of one execution.

The guest is either running or parked on host calls and timers.
- The `cpu_ms` clock runs while the guest runs.
- The `timeout_ms` clock always runs, except while the guest is parked and a wait on a person is open.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from sandbox.types import Limits


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self._wall_left = limits.timeout_ms / 1000
        self._wall_ms = limits.timeout_ms
        self._cpu_left = limits.cpu_ms / 1000
        self._parked = False
        self._waits = 0
        self._charged_until = 0.0
        self._scope: trio.CancelScope | None = None

    @contextmanager
    def enforced(self) -> Iterator[trio.CancelScope]:
        """Run the clocks, and cancel the block when either runs out."""
        with trio.CancelScope() as self._scope:
            self._charged_until = trio.current_time()
            self._change(self._parked, self._waits)
            try:
                yield self._scope
            finally:
                self._change(self._parked, self._waits)
                self._scope = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark a wait on a person."""
        self._change(self._parked, self._waits + 1)
        try:
            yield
        finally:
            self._change(self._parked, self._waits - 1)

    def extend(self, ms: int) -> None:
        """Add to the wall time, for a call that was given a time limit of its own."""
        self._wall_ms += ms
        self._wall_left += ms / 1000
        self._change(self._parked, self._waits)

    def set_parked(self, parked: bool) -> None:
        if parked != self._parked:
            self._change(parked, self._waits)

    def overrun(self) -> str:
        """Which limit ended the execution, in words."""
        if self._cpu_left < self._wall_left and not self._parked:
            return f"The cell computed for more than {self.limits.cpu_ms} ms (sandbox.cpu_ms)"
        return f"The cell ran for more than {self._wall_ms} ms (sandbox.timeout_ms)"

    def _change(self, parked: bool, waits: int) -> None:
        """Charge the time spent in the old state, then set the deadline for the new one."""
        now = trio.current_time()
        if self._scope is not None:
            elapsed, self._charged_until = now - self._charged_until, now
            if not self._parked:
                self._cpu_left -= elapsed
            if not (self._parked and self._waits):
                self._wall_left -= elapsed
            if not parked:
                self._scope.deadline = now + min(self._wall_left, self._cpu_left)
            else:
                self._scope.deadline = math.inf if waits else now + self._wall_left
        self._parked, self._waits = parked, waits
