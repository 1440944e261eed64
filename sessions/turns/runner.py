"""Runs each session's turns in order, and sees to it that every turn ends, once.

Invariants:
1. Only the first turn of a session's queue is launched, and it leaves the queue only when its ending is committed.
2. `_finish` is the one way to end a turn. The first call fences it; a later one can only end a parked turn.
3. Stopping escalates. `stop` cancels the turn's scope, which interrupts its guest. After one grace the sandbox kills
   a worker that has not answered. After two, the backstop finishes the turn without its task, and condemns the
   cache entry that the task still holds.
"""

import os

import structlog
import trio

from protocol.content import Mode
from protocol.events import Failure, TurnEnded, TurnParked, TurnQueued
from sessions.cache.entries import Cache, CacheEntry
from sessions.cache.reaper import Reaper
from sessions.cache.reload import Reloader
from sessions.caller import Caller
from sessions.conduct import conduct, explain
from sessions.registry import Registry
from sessions.services import Services
from sessions.session import Session
from sessions.store import StoreError
from sessions.turns import tasks
from sessions.turns.running import TurnContext
from sessions.turns.turn import Ending, Turn

STORE_RETRY_S = 0.5
STUCK = Failure("stuck", "A host call ignored its cancellation, so the session's sandbox was given up.")


def interrupted(message: str) -> TurnEnded:
    return TurnEnded("interrupted", Failure("interrupted", message))


class Runner:
    def __init__(self, services: Services, registry: Registry, cache: Cache, reaper: Reaper, reloader: Reloader):
        self._services = services
        self._registry = registry
        self._cache = cache
        self._reaper = reaper
        self._reloader = reloader
        self._busy: set[Session] = set()  # keeps a session with turns alive when its clients have left
        self._held: dict[Turn, CacheEntry] = {}
        self._draining = False
        self._log = structlog.get_logger()

    @property
    def queued(self) -> int:
        return sum(session.queued for session in self._busy)

    def admit(self, session: Session, queued: TurnQueued, caller: Caller, parent: TurnContext | None = None) -> Turn:
        [entry] = session.log.append("turn_" + os.urandom(8).hex(), queued)
        turn = Turn(session, entry, caller)
        turn.queued = queued  # as it was typed: code must not run with its secrets masked
        turn.parent = parent
        self.enqueue(turn)
        self.advance(session)
        return turn

    def enqueue(self, turn: Turn) -> None:
        turn.session.turns.append(turn)
        self._busy.add(turn.session)

    def advance(self, session: Session) -> None:
        """Launch the session's first turn, if it is ready."""
        if not session.turns:
            self._busy.discard(session)
            return
        turn = session.turns[0]
        if turn.launched or turn.ending or turn.caller is None or (self._draining and turn.parent is None):
            return
        turn.launched = True
        self._services.spawn(self._run, turn)

    def stop(self, turn: Turn, ending: Ending) -> None:
        """End a turn early. It has ended within two graces, whatever its task does."""
        is_first = turn.stopping is None
        if not isinstance(turn.stopping, TurnEnded):  # a cancel outranks being parked, and the first cause stands
            turn.stopping = ending
        if not turn.launched or turn.ending is not None:
            self._finish(turn, ending)
        elif is_first:
            self._services.spawn(self._backstop, turn)
            turn.scope.cancel()

    async def drain(self, seconds: float) -> None:
        """Start no more turns, give running steps this long, and park or end every turn that was running."""
        self._draining = True
        running = [session.turns[0] for session in self._busy if session.has_work]
        for turn in running:
            if turn.session.requests:  # nobody should have to race a restart to answer
                self.stop(turn, TurnParked())
        with trio.move_on_after(seconds):
            for turn in running:
                await turn.settled.wait()
        for turn in running:
            self.stop(turn, TurnParked())
        for turn in running:
            await turn.settled.wait()

    # What a running turn may ask for

    async def park_if_draining(self, turn: Turn) -> None:
        if self._draining:
            self.stop(turn, TurnParked())
            await trio.sleep_forever()

    def give_up_on(self, turn: Turn) -> None:
        if turn.ending is None and (entry := self._held.get(turn)):
            self._log.warning("environment condemned", session=turn.session.id, turn=turn.id)
            self._cache.condemn(entry)
        self._finish(turn, TurnEnded("failed", STUCK))

    async def run_task(self, parent: TurnContext, prompt: str, mode: Mode | None) -> str:
        session, queued = tasks.prepare(self._registry, parent, prompt, mode)
        assert parent.turn.caller is not None
        turn = self.admit(session, queued, parent.turn.caller, parent)
        try:
            await turn.settled.wait()
        finally:
            self.stop(turn, TurnEnded("cancelled"))
            with trio.CancelScope(shield=True):
                await turn.settled.wait()
            if entry := self._cache.get(session):
                self._cache.remove(entry)
        return await tasks.report(turn)

    # The life of one turn

    async def _run(self, turn: Turn) -> None:
        structlog.contextvars.bind_contextvars(session=turn.session.id, turn=turn.id)
        ending = TurnEnded("cancelled")
        try:
            with turn.scope:
                entry = self._held[turn] = await self._cache.acquire(turn.session)
                if self._reaper.excess:
                    await self._reaper.make_room(entry.environment.settings.turns.lock_poll_ms / 1000)
                if not turn.scope.cancel_called:
                    ending = await conduct(self._services, self._reloader, self, entry.environment, turn)
        except Exception as error:
            if turn.ending is None:
                ending = TurnEnded("failed", explain(error))
            else:
                self._log.info("a task came back after its turn had ended", error=repr(error))
        finally:
            held = self._held.pop(turn, None)
            if held is not None:
                held.idle_since = trio.current_time()
                self._cache.release(held)
        self._finish(turn, ending)
        if held is not None and held.environment.stale:
            await self._reloader.retire(held)
        if self._reaper.excess:
            await self._reaper.enforce_cap()

    async def _backstop(self, turn: Turn) -> None:
        entry = self._cache.get(turn.session)
        settings = entry.environment.settings if entry else self._services.config.settings
        with trio.move_on_after(2 * settings.turns.cancel_grace_ms / 1000):
            await turn.settled.wait()
        self.give_up_on(turn)

    def _finish(self, turn: Turn, ending: Ending) -> None:
        ending = turn.stopping or ending
        if isinstance(turn.ending, TurnEnded) or (turn.ending is not None and isinstance(ending, TurnParked)):
            return
        if isinstance(ending, TurnParked) and (obstacle := turn.why_it_cannot_park()):
            ending = interrupted(f"The daemon stopped {obstacle}.")
        turn.fence(ending)
        if turn.store_failure is not None:  # a task is already waiting to commit its ending
            return
        try:
            self._commit(turn)
        except StoreError as error:
            self._log.error("a turn's end could not be stored", session=turn.session.id, turn=turn.id, error=str(error))
            turn.store_failure = str(error)
            for tell in turn.session.on_store_failure:
                tell(turn.id, str(error))
            self._services.spawn(self._commit_when_possible, turn)
        turn.settled.set()

    def _commit(self, turn: Turn) -> None:
        turn.commit_ending()
        self._services.store.flusher.sync_soon()
        if isinstance(ending := turn.ending, TurnEnded):
            turn.session.turns.remove(turn)
            turn.ended.set()
            self._account(turn, ending)
            self.advance(turn.session)

    async def _commit_when_possible(self, turn: Turn) -> None:
        while turn.store_failure is not None:
            await trio.sleep(STORE_RETRY_S)
            await self._services.store.flusher.checkpoint()  # lets the write-ahead log reuse its own space
            try:
                self._commit(turn)
                turn.store_failure = None
            except StoreError as error:
                turn.store_failure = str(error)

    def _account(self, turn: Turn, ending: TurnEnded) -> None:
        count = self._services.count
        count(f"turns.{ending.status}")
        if turn.tokens is not None and turn.parent is None:  # a parent's usage includes its tasks'
            count("tokens.input", turn.tokens.input)
            count("tokens.output", turn.tokens.output)
            count("tokens.cached", turn.tokens.cached)
        cause = ending.error.kind if ending.error else None
        self._log.info("turn ended", session=turn.session.id, turn=turn.id, status=ending.status, cause=cause)
