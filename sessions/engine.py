"""All that the daemon can ask of sessions. A verb that acknowledges new work has synced it when it returns."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import structlog
import trio

from protocol import methods as wire
from protocol.content import Mode
from protocol.costs import Models, UsageReport
from protocol.errors import INVALID_PARAMS, NOT_FOUND, REFUSED, RpcError
from protocol.events import Event, Rewound, TurnEnded
from sessions import setup
from sessions.cache.cache import Cache
from sessions.cache.reload import Reloader
from sessions.caller import Caller
from sessions.changes import Changes
from sessions.inbox import Inbox
from sessions.permissions import RuleBook
from sessions.providers.catalog import check_model, choose_model, known_models
from sessions.providers.listing import list_models
from sessions.providers.router import Router
from sessions.registry import Registry
from sessions.relocation import Relocation
from sessions.removal import Removal
from sessions.rewind import forget_from, rewind_chat
from sessions.services import Services
from sessions.session import Session
from sessions.status import StatusSampler
from sessions.store import StoreError
from sessions.store.log import Entry
from sessions.system.importing import import_in_thread
from sessions.timeline import began_at, numbered, timeline
from sessions.turns.admission import Admission
from sessions.turns.progress import interrupted
from sessions.turns.recovery import recover
from sessions.turns.runner import Runner
from sessions.turns.turn import Turn
from sessions.workspace.checkpoints import Refusal


class Engine:
    def __init__(self, services: Services) -> None:
        """Starts its tasks in the services' nursery. The owner calls `stop` and `finish`, then cancels it."""
        self._services = services
        self._store = services.store
        self._registry = registry = Registry(services)
        self._cache = cache = Cache(services)
        reloader = Reloader(services, cache)
        self._runner = runner = Runner(services, registry, cache, reloader)
        self._admission = Admission(services, cache, runner)
        self.changes = changes = Changes(services, registry, cache, runner)
        self._removal = Removal(services, registry, cache, runner, changes)

        # The verbs that one part serves alone
        self.session, self.create, self.open, self.recent = (
            registry.get,
            registry.create,
            registry.open,
            registry.recent,
        )
        self.turns, self.client_returned = runner.turns, self._admission.client_returned
        self.close, self.prune, self.reload = self._removal.close, self._removal.prune, reloader.reload
        relocation = Relocation(services, registry, cache, runner, changes)
        self.follow_links, self.settle = relocation.follow_links, relocation.settle
        self.rules = RuleBook(services, registry)
        self.describe_setup = partial(setup.describe, services, registry)
        inbox = Inbox(self._store.records, runner)
        self.info, self.inbox = inbox.info, inbox.items
        self.status, self.reap = StatusSampler(services, cache, runner).sample, cache.reaper.sweep
        self.shared, self.advising = services.shared, services.installation.advising
        self.redact, self.counts, self.store_bytes = services.secrets.redact, services.counts, self._store.database.size

        services.nursery.start_soon(self._store.flusher.run)
        services.nursery.start_soon(cache.reaper.run)
        recover(services, registry, cache, runner)

    @property
    def drain_ms(self) -> int:
        return self._services.config.settings.turns.drain_ms

    async def stop(self, *, hand_over: bool = False) -> None:
        """Drain the turns, save every session's variables, and end all processes but the jobs that are handed over."""
        await self._runner.drain(self.drain_ms / 1000)
        if hand_over:
            self._services.handover.remember({turn.id: turn.caller for turn in self._runner.all_turns()})
            await self._cache.hand_over_jobs()
        else:
            self._services.handover.dismiss()
        await self._cache.close()
        self._services.tools.abandon()

    async def finish(self) -> None:
        """After `stop`, once no request is being served."""
        await self._services.checkpoints.close()
        try:
            await self._store.flusher.sync()
        except StoreError as error:
            structlog.get_logger().error("the last sync failed", error=str(error))

    async def models(self, workspace: str | None, environ: Mapping[str, str] | None, *, everything: bool) -> Models:
        services = self._services
        settings = services.config.resolve(workspace).settings if workspace else services.config.settings
        router = Router(services.transport, settings, services.environ_for(environ), workspace or "/")
        return await list_models(services.transport, router, everything=everything)

    def has_model(self, environ: Mapping[str, str] | None) -> bool:
        return choose_model(self._services.config.settings, self._services.environ_for(environ)) is not None

    async def usage(self, days: int) -> UsageReport:
        return await self._store.spending.report(days, self._services.config.settings.limits.daily_cost)

    # Turns

    async def submit(self, session: Session, wanted: wire.Submit, caller: Caller) -> str:
        if wanted.output_schema is not None:
            await _check_schema(wanted.output_schema)
        turn_id = self._admission.submit(session, wanted, caller)
        await self._store.flusher.sync()
        return turn_id

    async def run(self, session: Session, wanted: wire.Submit, caller: Caller) -> tuple[str, TurnEnded]:
        """Submit a turn and wait for its end. If it is parked, the next daemon answers when its key is sent again."""
        turn_id = self._admission.submit(session, wanted, caller)
        self._store.flusher.sync_soon()
        for turn in [turn for turn in self.turns(session) if turn.id == turn_id]:
            await turn.result()
        return turn_id, session.log.ending_of(turn_id) or TurnEnded("cancelled")  # a deleted session has none

    def cancel(self, turns: Iterable[Turn], ending: TurnEnded | None = None) -> None:
        self._runner.stop(turns, ending or TurnEnded("cancelled"))

    def requests(self, session: Session) -> Mapping[str, Entry]:
        """The `request.opened` events that wait for an answer."""
        turns = self.turns(session)
        return turns[0].requests if turns else {}

    def answer(self, session: Session, request_id: str, answer: str, reason: str | None = None) -> bool:
        """Returns False if the request was closed already."""
        if is_open := request_id in self.requests(session):
            self.turns(session)[0].answer(request_id, answer, reason)
        elif not session.log.has_request(request_id):
            raise RpcError(NOT_FOUND, f"the session has no request {request_id[:80]!r}")
        return is_open

    # Sessions

    def choices(self, session: Session, caller: Caller) -> tuple[Mode, Sequence[str]]:
        """The mode of this caller's next turn, and the models that it could use: the one that it will use first."""
        settings, environ = self._admission.settings_for(session), self._services.environ_for(caller.environ)
        model = session.model(settings, environ)
        return session.mode(settings), list(dict.fromkeys((model, *known_models(settings, environ)))) if model else []

    def change(
        self, session: Session, mode: Mode | None = None, model: str | None = None, title: str | None = None
    ) -> None:
        if model not in (None, session.record.model):
            check_model(self._admission.settings_for(session), model or "")
        session.change(mode, model, title)
        if mode and (turns := self.turns(session)):
            turns[0].switch_mode(mode)

    async def fork(self, session: Session, name: str | None, at: int | None = None) -> Session:
        marks = await timeline(session.log) if at else []
        rewound = Rewound(at, numbered(marks, at).seq) if at else None
        if not self.turns(session) and self._cache.peek(session):
            async with self.changes.between_turns(session) as environment:
                await environment.variables.save()
        cut = interrupted("The session was forked before this turn ended.")  # it goes on in the original alone

        def endings() -> list[tuple[str, Event]]:
            return [(turn.id, event) for turn in self.turns(session) for event in turn.progress.last_events(cut)]

        copy = await self._registry.copy(session, name, endings, began_at(marks, at) if at else None)
        try:
            await self.changes.copy(session, copy, rewound.to if rewound else session.log.seq)
        except Refusal:
            await self._removal.delete(copy)
            raise
        if rewound:
            forget_from(self._store, copy, rewound)
        await self._store.flusher.sync()
        return copy

    async def rewind(self, session: Session, wanted: wire.Rewind) -> wire.RewindDone:
        async with self.changes.between_turns(session) as environment:
            marks = await timeline(session.log)
            done = wire.RewindDone([], numbered(marks, wanted.to).prompt, [])
            if wanted.only != "chat":  # first, since a conflict must change nothing
                undone = await self.changes.rewind(session, numbered(marks, wanted.to).seq, wanted)
                done.files, done.notes = undone.paths, undone.notes
            if wanted.only != "files":
                done.notes += await rewind_chat(self._store, environment, marks, wanted.to)
        await self._store.flusher.sync()
        return done

    async def delete(self, *sessions: Session, force: bool = False) -> None:
        if not force and (unmerged := await self.changes.unmerged(sessions)):
            raise RpcError(REFUSED, f"nothing was removed: {'; '.join(unmerged)}. Merge it, or remove it with --force")
        for session in sessions:
            await self._removal.delete(session)
        await self._removal.shrink()


async def _check_schema(schema: dict[str, Any]) -> None:
    await import_in_thread("sessions.agent.schema")
    from sessions.agent.schema import fault_in_schema

    if fault := await trio.to_thread.run_sync(fault_in_schema, schema, abandon_on_cancel=True):
        raise RpcError(INVALID_PARAMS, f"the output schema is not valid: {fault}")
