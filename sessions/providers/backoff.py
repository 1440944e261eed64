"""When a model that is failing may be asked again. All sessions that use it with one key share the answer.

Requests that fail together count as one failure. While it is failing, one request goes at a time, and the others
follow as each is accepted.
"""

import random
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

import trio

from sessions.providers.messages import Pause

FIRST_SECONDS = 0.5
MOST_SECONDS: dict[Pause, float] = {"outage": 60, "rate_limit": 300}
RECHECK_SECONDS = 60  # a new request need not trust an older refusal: the limit may have been raised
FORGET_SECONDS = 600
SCOUT_SECONDS = 10  # a request that hangs must not hold up the others
SLACK_SECONDS = 0.02  # a wait that is timed by another clock may end this early


class Backoff:
    def __init__(self) -> None:
        self.failures = 0  # in a row
        self.on: Pause = "outage"
        self.reason = ""
        self.since = self._failed_at = self._until = trio.current_time()  # `since`: of failures of this kind
        self._scout: trio.Event | None = None

    @property
    def is_stale(self) -> bool:
        return trio.current_time() > self._until + FORGET_SECONDS

    def remaining(self, *, has_waited: bool = True) -> float:
        until = self._until if has_waited else min(self._until, self._failed_at + RECHECK_SECONDS)
        seconds = until - trio.current_time()
        return seconds if self.failures and seconds > SLACK_SECONDS else 0

    async def await_scout(self) -> bool:
        """Whether another request was finding out how things stand, so that they may have changed."""
        if self._scout is None:
            return False
        with trio.move_on_after(SCOUT_SECONDS) as patience:
            await self._scout.wait()
        return not patience.cancelled_caught

    @contextmanager
    def attempt(self) -> Iterator[Callable[[], None]]:
        """Surrounds a request. Gives the function to call once it is accepted."""
        known, scout = self.failures, trio.Event()
        if known:
            self._scout = scout

        def accepted() -> None:
            scout.set()
            if self._scout is scout:
                self._scout = None

        try:
            yield accepted
        finally:
            accepted()
        if self.failures == known:
            self.clear()

    def fail(self, known: int, on: Pause, reason: str, retry_after: float) -> None:
        """`known` is what `failures` was when the request set out."""
        now = trio.current_time()
        if not self.failures or on != self.on:
            self.since = now
        is_news = self.failures <= known
        if is_news:
            self.failures += 1
        seconds = min(FIRST_SECONDS * 2.0 ** min(self.failures - 1, 20), MOST_SECONDS[on]) * random.uniform(0.5, 1)
        until = now + max(seconds, retry_after)
        self._until = until if is_news else max(self._until, now + retry_after)
        self.on, self.reason, self._failed_at = on, reason, now

    def clear(self) -> None:
        self.failures, self._until = 0, trio.current_time()


class Backoffs:
    def __init__(self) -> None:
        self._all: dict[Hashable, Backoff] = {}

    def of(self, key: Hashable) -> Backoff:
        if key not in self._all or self._all[key].is_stale:
            self._all = {other: backoff for other, backoff in self._all.items() if not backoff.is_stale}
            self._all[key] = Backoff()
        return self._all[key]
