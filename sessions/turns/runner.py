"""Runs each session's turns in order, and sees to it that every turn ends, once.

Invariants:
1. Only the first turn of a session's queue is launched, and it leaves the queue only when its ending is committed.
2. `_finish` is the one way to end or park a turn.
3. Stopping escalates. `stop` cancels the turn's scope, which interrupts its guest. After one grace the sandbox kills
   a worker that has not answered. After two, the backstop finishes the turn without its task, and condemns the
   environment that the task still holds.
"""

import os
from collections.abc import Iterable, Sequence

import structlog
import trio

from protocol.events import Failure, TaskEnded, TaskStarted, TurnEnded, TurnParked, TurnQueued
from sessions import desktop
from sessions.cache.cache import Cache
from sessions.cache.reload import Reloader
from sessions.caller import Caller
from sessions.registry import Registry
from sessions.services import Services
from sessions.session import Session
from sessions.settings.schema import Settings
from sessions.store.records import Record
from sessions.turns import hooks
from sessions.turns.progress import Ending
from sessions.turns.running import RunningTurn, explain
from sessions.turns.turn import Turn
from sessions.turns.waiting import Attendant

STORE_RETRY_S = 0.5
ROUNDS_TO_ANSWER = 2  # of the event loop: one for a request that waits for the turn, one for the connection's writer
STUCK = Failure("stuck", "A host call ignored its cancellation, so the session's sandbox was given up.")


class Runner:
    def __init__(self, services: Services, registry: Registry, cache: Cache, reloader: Reloader) -> None:
        self._services = services
        self._registry = registry
        self._cache = cache
        self._reloader = reloader
        self._queues: dict[str, list[Turn]] = {}  # its turns keep a session alive when its clients have left
        self._attendant = Attendant(services, cache, self.stop, self.advance)
        self._draining = False
        self._log = structlog.get_logger()

    @property
    def queued(self) -> int:
        return sum(turn.phase == "queued" for turn in self.all_turns())

    def all_turns(self) -> list[Turn]:
        return [turn for queue in self._queues.values() for turn in queue]

    def turns(self, session: Session | Record) -> Sequence[Turn]:
        """Those that have not ended, oldest first."""
        return self._queues.get(session.id, ())

    def admit(
        self, session: Session, queued: TurnQueued, caller: Caller, parent: tuple[Turn, Settings] | None = None
    ) -> Turn:
        [entry] = session.log.append("turn_" + os.urandom(8).hex(), queued)
        turn = Turn(session, entry, caller, parent)
        turn.queued = queued  # as it was typed: code must not run with its secrets masked
        self.enqueue(turn)
        self.advance(session)
        return turn

    def enqueue(self, turn: Turn) -> None:
        self._queues.setdefault(turn.session.id, []).append(turn)
        self._attendant.limit(turn)
        if self._draining or self._queues[turn.session.id][0].progress.wait:
            self._services.handover.remember({turn.id: turn.caller})

    def advance(self, session: Session) -> None:
        """Launch the session's first turn, if it is ready."""
        turn = next(iter(self.turns(session)), None)
        if turn is not None and not (self._draining and turn.parent is None) and turn.launch():
            self._services.spawn(self._run, turn)

    def stop(self, turns: Iterable[Turn], ending: Ending) -> None:
        """End turns early. Each has ended within two graces, whatever its task does."""
        for turn in reversed(list(turns)):  # newest first, or ending one would launch the one behind it
            if turn.stop(ending):
                self._services.spawn(self._backstop, turn)
            elif not turn.is_active:
                self._finish(turn, ending)

    async def drain(self, seconds: float) -> None:
        """Start no more turns, give running steps this long, and park or end every turn that was running."""
        self._draining = True
        running = [queue[0] for queue in self._queues.values() if queue[0].is_active]
        # Nobody should race a restart. But a job may ask while the model's reply is on its way, which can finish.
        blocked = [turn for turn in running if turn.phase == "waiting" and (turn.progress.wait or turn.progress.calls)]
        self.stop(blocked, TurnParked())
        with trio.move_on_after(seconds):
            await _inactive(running)
        self.stop([turn for turn in running if turn.is_active], TurnParked())
        await _inactive(running)

    async def park_if_draining(self, turn: Turn) -> None:
        if self._draining:
            self.stop([turn], TurnParked())
            await trio.sleep_forever()

    def attend(self, turn: Turn) -> None:
        self._services.handover.remember({each.id: each.caller for each in self.turns(turn.session)})
        self._attendant.attend(turn)

    def call_for(self, turn: Turn, what: str, detail: str) -> None:
        """Get the user's attention: by their hooks and, if no client has it, on the desktop."""
        hooks.notify(self._services, self._cache.peek(turn.session), turn, what, detail)
        environ = self._services.environ_for(turn.caller.environ if turn.caller else None)
        if turn.parent is None and not turn.session.log.viewers and desktop.has_desktop(environ):
            self._services.spawn(
                desktop.notify, environ, turn.session.record, what, self._services.secrets.redact(detail)
            )

    def give_up_on(self, turn: Turn) -> None:
        if turn.is_active:
            self._cache.condemn(turn.session, turn)
            self._finish(turn, TurnEnded("failed", STUCK))

    async def run_child(self, parent: tuple[Turn, Settings], queued: TurnQueued, **fields: object) -> Turn:
        """Run a task agent's turn to its end, in a new session with these fields."""
        record, caller = parent[0].session.record, parent[0].caller
        assert caller is not None
        fields.setdefault("project", record.project)
        session = self._registry.create(
            str(fields.pop("workspace", record.workspace)), "task", parent=record.number, **fields
        )
        turn = self.admit(session, queued, caller, parent)
        try:
            parent[0].emit(TaskStarted(session.id, turn.summary))
            await _inactive([turn])
        finally:
            self.stop([turn], TurnEnded("cancelled"))
            with trio.CancelScope(shield=True):
                await _inactive([turn])
            self._cache.drop(session)
            if parent[0].is_active and isinstance(turn.ending, TurnEnded):
                parent[0].emit(TaskEnded(session.id, turn.ending.status))
        return turn

    async def _run(self, turn: Turn) -> None:
        structlog.contextvars.bind_contextvars(session=turn.session.id, turn=turn.id)
        ending = TurnEnded("cancelled")
        try:
            with turn.scope:
                async with self._cache.hold(turn.session, turn) as environment:
                    if turn.phase == "starting":
                        ending = await RunningTurn(self._services, self, environment, turn).run(self._reloader)
        except Exception as error:
            if turn.is_active:
                failure = explain(error)
                ending = TurnEnded(
                    "failed", Failure(failure.kind, self._services.installation.advising(failure.message))
                )
            else:
                self._log.info("a task came back after its turn had ended", error=repr(error))
        self._finish(turn, ending)

    async def _backstop(self, turn: Turn) -> None:
        environment = self._cache.peek(turn.session)
        settings = environment.settings if environment else self._services.config.settings
        with trio.move_on_after(2 * settings.turns.cancel_grace_ms / 1000) as patience:
            await turn.until(lambda: turn.phase != "stopping")
        if patience.cancelled_caught:
            self.give_up_on(turn)

    def _finish(self, turn: Turn, ending: Ending) -> None:
        if not turn.finish(ending) or turn.store_failure:  # with a failure, a task is waiting to commit already
            return
        self._commit(turn)
        if problem := turn.store_failure:
            self._log.error("a turn's end could not be stored", session=turn.session.id, turn=turn.id, error=problem)
            for tell in turn.session.on_store_failure:
                tell(turn.id, problem)
            self._services.spawn(self._commit_when_possible, turn)

    def _commit(self, turn: Turn) -> None:
        turn.commit()
        if turn.store_failure:
            return
        self._services.spawn(self._after_clients, turn, turn.ending)
        if isinstance(turn.ending, TurnEnded):
            self._queues[turn.session.id].remove(turn)
            if not self._queues[turn.session.id]:
                del self._queues[turn.session.id]
            self._services.handover.forget(turn.id)
            self._account(turn, turn.ending)
            if turn.ending.status != "cancelled":
                error = turn.session.record.error
                self.call_for(turn, "failed" if error else "is done", error or turn.summary)
        self.advance(turn.session)

    async def _commit_when_possible(self, turn: Turn) -> None:
        while turn.store_failure:
            await trio.sleep(STORE_RETRY_S)
            await self._services.store.flusher.checkpoint()  # lets the write-ahead log reuse its own space
            self._commit(turn)

    def _account(self, turn: Turn, ending: TurnEnded) -> None:
        self._services.count(f"turns.{ending.status}")
        if (tokens := turn.progress.spent) and turn.parent is None:  # a parent's usage includes its tasks'
            for kind in ("input", "output", "cached"):
                self._services.count(f"tokens.{kind}", getattr(tokens, kind))

    async def _after_clients(self, turn: Turn, ending: Ending | None) -> None:
        """Starting a sync and writing a log line take a tenth of a short turn, so clients hear of its end first."""
        try:
            for _ in range(ROUNDS_TO_ANSWER):
                await trio.lowlevel.checkpoint()
        finally:
            self._services.store.flusher.sync_soon()
            if isinstance(ending, TurnEnded):
                cause = ending.error.kind if ending.error else None
                self._log.info("turn ended", session=turn.session.id, turn=turn.id, status=ending.status, cause=cause)


async def _inactive(turns: list[Turn]) -> None:
    for turn in turns:
        await turn.until(lambda: not turn.is_active)  # noqa: B023
