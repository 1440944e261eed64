"""Closing, deleting and pruning sessions."""

import time
from functools import partial

import trio

from protocol.events import TurnEnded
from sessions.cache.cache import Cache
from sessions.changes import Changes
from sessions.registry import Registry
from sessions.services import Services
from sessions.session import Session
from sessions.store import StoreError
from sessions.tools.shell.temp import remove_temp, remove_unused
from sessions.turns.runner import Runner
from sessions.workspace.checkpoints import Refusal

PRUNE_BATCH = 100


class Removal:
    def __init__(self, services: Services, registry: Registry, cache: Cache, runner: Runner, changes: Changes) -> None:
        self._store, self._count, self._paths = services.store, services.count, services.paths
        self._registry = registry
        self._cache = cache
        self._runner = runner
        self._changes = changes

    async def close(self, session: Session) -> None:
        await self._cancel_turns(session)
        if (used := self._cache.peek(session)) is None:
            return
        async with self._cache.hold(session) as environment:
            await environment.variables.save()
            self._cache.drop(session)
        self._count("evictions.closed")
        await used.wait_closed()

    async def delete(self, session: Session) -> None:
        """Remove all that belongs to the session. `shrink` then gives its space back."""
        session.deleted = True  # no turn is admitted from here on
        try:
            with trio.CancelScope(shield=True):  # a client that leaves must not leave half a session
                await self._cancel_turns(session)
                if used := self._cache.peek(session):
                    self._cache.drop(session)
                    await used.wait_closed()
                for child in self._store.records.children(session.record):
                    await self.delete(self._registry.of(child))
                await self._changes.forget(session.record)
                self._store.records.delete(session.record)
                await self._store.bulk.purge(session.record.number)
                await remove_temp(self._paths, session.id)
        except (StoreError, Refusal):
            session.deleted = self._store.records.by_id(session.id) is None
            raise

    async def shrink(self) -> None:
        await self._store.shrink()
        await self._changes.shrink()

    async def prune(self, older_than_s: float, force: bool = False) -> tuple[int, list[str]]:
        """Returns how many were removed, and why others were kept."""
        kept: list[str] = []
        removed, before = 0, (time.time() - older_than_s, 0)
        while batch := self._store.records.recent(None, before, PRUNE_BATCH):
            before = (batch[-1].updated_at, batch[-1].number)
            for record in batch:
                session = self._registry.of(record)
                if not force and (unmerged := await self._changes.unmerged([session])):
                    kept += unmerged
                    continue
                environment = self._cache.peek(session)
                has_jobs = environment and environment.toolbox.jobs()
                if not (self._runner.turns(session) or session.log.watchers or has_jobs or session.deleted):
                    await self.delete(session)
                    removed += 1
            await self._store.flusher.checkpoint()
        everyone = partial(self._store.database.query, "SELECT id, coalesce(project, workspace) FROM sessions")
        await remove_unused(self._paths, everyone)
        await self.shrink()
        return removed, kept

    async def _cancel_turns(self, session: Session) -> None:
        turns = list(self._runner.turns(session))
        self._runner.stop(turns, TurnEnded("cancelled"))
        for turn in turns:
            await turn.result()
