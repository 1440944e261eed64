"""The pauses of one request, across its models: announcing them, taking them, and knowing when to give up."""

from collections.abc import Callable, Sequence

import trio

from protocol.events import ProviderRetry
from sessions.providers.backoff import Backoff
from sessions.providers.messages import ErrorKind, Listener, Pause, ProviderError
from sessions.settings.schema import ProviderTimeouts

BRIEF_SECONDS: dict[Pause, float] = {"outage": 2, "rate_limit": 0.99}  # up to this, a pause is not shown as a wait


class Unanswered(ProviderError):
    """A model failed before any of its answer was seen, so another may take over. With `backoff`, it may recover."""

    def __init__(self, model: str, message: str, kind: ErrorKind = "provider", backoff: Backoff | None = None) -> None:
        super().__init__(message, kind)
        self.model = model
        self.backoff = backoff


class Retries:
    def __init__(self, listener: Listener, limits: ProviderTimeouts, count: Callable[[str], None]) -> None:
        self._listener = listener
        self._limits = {"outage": limits.outage_ms / 1000, "rate_limit": limits.rate_limit_ms / 1000}
        self._count = count
        self._start = trio.current_time() - listener.waited
        self._retries = 0

    @property
    def has_waited(self) -> bool:
        return bool(self._retries or self._listener.waited)

    async def again(self, model: str, reason: str, delay: float = 0, on: Pause = "outage") -> None:
        await trio.lowlevel.checkpoint_if_cancelled()  # a cancel is never announced as a retry
        self._retries += 1
        self._count("provider_retries")
        self._listener.retry(ProviderRetry(self._retries, round(delay * 1000), reason, model))
        if delay > BRIEF_SECONDS[on]:
            await self._listener.wait(on, delay, reason)
        else:
            await trio.sleep(delay)

    async def wait_for_any(self, failures: Sequence[Unanswered]) -> None:
        """Every model has failed. Wait for the first that may recover, or raise ProviderError."""
        failing = [(failure.model, failure.backoff) for failure in failures if failure.backoff]
        if hopeful := [(model, backoff) for model, backoff in failing if self.is_worth_waiting(backoff)]:
            model, backoff = min(hopeful, key=lambda entry: entry[1].remaining())
            await self.again(model, backoff.reason, backoff.remaining(), backoff.on)
            return
        causes = "\n".join(f"{failure}{self._why_not(failure.backoff)}" for failure in failures)
        for _, backoff in failing:
            backoff.clear()  # the next prompt finds out for itself
        raise ProviderError(causes, failures[0].kind)

    def is_worth_waiting(self, backoff: Backoff) -> bool:
        now = trio.current_time()
        spent = now - self._start
        # One overload after hours under a rate limit is not an outage of hours.
        of_this_kind = min(spent, now - backoff.since) if backoff.on == "outage" else spent
        remaining = backoff.remaining()
        return of_this_kind + remaining < self._limits[backoff.on] and spent < sum(self._limits.values())

    def _why_not(self, backoff: Backoff | None) -> str:
        if backoff is None:
            return ""
        minutes = self._limits[backoff.on] / 60
        return f" (it outlasts the {minutes:.4g} min that provider_timeouts.{backoff.on}_ms allows)"
