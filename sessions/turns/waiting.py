"""Attends to turns that wait with nothing under way, and to turns that have a time limit.

Invariants:
1. Every such wait goes the same way, be it for a person, a job, a time or a provider, and be it live or read back
   after a restart: the turn lingers with its task, is parked without one, and is launched again when the wait is over.
2. A waiting turn costs one sleeping task here, and nothing else.
"""

import time
from collections.abc import Callable, Iterable

import trio

from protocol.events import Failure, TurnEnded, TurnParked, TurnWaiting
from sessions.cache.cache import Cache
from sessions.services import Services
from sessions.session import Session
from sessions.turns.progress import Ending
from sessions.turns.turn import Turn

LINGER_S = 2.0  # a shorter wait is not worth giving up the worker for
LINGER_FOR_PERSON_S = 120.0  # someone who is there answers sooner, and then the call need not be worked out again
MOST_LINGERING = 8
CLOCK_CHECK_S = 300.0  # trio's clock stands still while the machine is suspended


async def _until(turn: Turn, condition: Callable[[], object], moment: float | None) -> None:
    """Wait for the condition, or for a moment of the wall clock."""
    if moment is None:
        await turn.until(condition)
        return
    while not condition() and (left := moment - time.time()) > 0:
        with trio.move_on_after(min(left, CLOCK_CHECK_S)):
            await turn.until(condition)


class Attendant:
    def __init__(
        self,
        services: Services,
        cache: Cache,
        stop: Callable[[Iterable[Turn], Ending], None],
        advance: Callable[[Session], None],
    ) -> None:
        self._services = services
        self._cache = cache
        self._stop = stop
        self._advance = advance
        self._lingering: list[Turn] = []

    def attend(self, turn: Turn) -> None:
        """See the turn through the wait that it has just begun, or was read back in."""
        assert turn.progress.wait is not None
        self._services.spawn(self._attend, turn, turn.progress.wait)

    def limit(self, turn: Turn) -> None:
        if turn.queued.timeout_ms is not None:
            self._services.spawn(self._limit, turn, turn.queued.timeout_ms)

    async def _attend(self, turn: Turn, wait: TurnWaiting) -> None:
        def is_over() -> bool:
            return turn.phase == "ended" or turn.progress.wait is not wait or turn.wait_is_over

        if wait.job is None:
            await self._linger(turn, wait, is_over)
            await _until(turn, is_over, wait.until)
        elif environment := self._cache.peek(turn.session):  # a live job keeps it in the cache
            async with trio.open_nursery() as nursery:

                async def ring_at_its_end(job: int) -> None:
                    await environment.toolbox.shell.job_ended(job)
                    turn.ring(wait)

                nursery.start_soon(ring_at_its_end, wait.job)
                await self._linger(turn, wait, is_over)
                await _until(turn, is_over, wait.until)
                nursery.cancel_scope.cancel()
        turn.ring(wait)
        self._advance(turn.session)

    async def _linger(self, turn: Turn, wait: TurnWaiting, is_over: Callable[[], bool]) -> None:
        if turn.is_active and turn.parent is None:  # a task agent waits within its parent's cell
            self._lingering.append(turn)
            self._park(self._lingering[:-MOST_LINGERING])
            with trio.move_on_after(LINGER_FOR_PERSON_S if wait.on == "person" else LINGER_S) as lingering:
                await _until(turn, lambda: is_over() or turn.phase != "waiting", wait.until)
            self._lingering.remove(turn)
            if lingering.cancelled_caught and not is_over():
                self._park([turn])
            await turn.until(lambda: turn.phase != "stopping")
            if turn.phase == "parked":
                await self._cache.rest(turn.session)

    def _park(self, turns: list[Turn]) -> None:
        self._stop([turn for turn in turns if turn.phase == "waiting" and turn.progress.wait], TurnParked())

    async def _limit(self, turn: Turn, timeout_ms: int) -> None:
        def has_ended() -> bool:
            return turn.phase == "ended"

        while not has_ended():
            await turn.until(lambda: has_ended() or (turn.deadline and not turn.requests))
            await _until(turn, lambda: has_ended() or turn.requests, turn.deadline)
            if not turn.requests and turn.deadline and turn.deadline <= time.time():
                failure = Failure("limit", f"The turn reached its time limit of {timeout_ms / 1000:g} s.")
                self._stop([turn], TurnEnded("failed", failure))
                return
