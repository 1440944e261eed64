"""What is done to a session between its turns: closing, forking, undoing, deleting and pruning."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from protocol.errors import REFUSED, RpcError
from protocol.events import Reminder, TurnEnded
from sessions.cache.entries import Cache, CacheEntry
from sessions.cache.reaper import Reaper
from sessions.registry import Registry
from sessions.services import Services
from sessions.session import Session
from sessions.store import StoreError
from sessions.store.store import unpack
from sessions.tools.files.undo import revert
from sessions.tools.function import FileChange, ToolError
from sessions.turns.runner import Runner, interrupted

PRUNE_BATCH = 100


class Housekeeping:
    def __init__(self, services: Services, registry: Registry, cache: Cache, reaper: Reaper, runner: Runner) -> None:
        self._store = services.store
        self._registry = registry
        self._cache = cache
        self._reaper = reaper
        self._runner = runner

    async def close(self, session: Session) -> None:
        """Cancel the session's turns and drop its environment, with its jobs and servers."""
        await self._cancel_turns(session)
        if entry := self._cache.get(session):
            await self._reaper.evict([entry], "closed")

    async def delete(self, session: Session) -> None:
        """Remove all that belongs to the session. `Store.shrink` then gives its space back."""
        session.deleted = True  # no turn is admitted from here on
        try:
            with trio.CancelScope(shield=True):  # a client that leaves must not leave half a session
                await self._cancel_turns(session)
                if entry := self._cache.get(session):
                    self._cache.remove(entry)
                for child in self._store.records.children(session.record):
                    await self.delete(self._registry.of(child))
                self._store.records.delete(session.record)
        except StoreError:
            session.deleted = False
            raise

    async def prune(self, older_than_s: float) -> int:
        removed, before = 0, (time.time() - older_than_s, 0)
        while batch := self._store.records.recent(None, before, PRUNE_BATCH):
            before = (batch[-1].updated_at, batch[-1].number)
            for record in batch:
                session = self._registry.of(record)
                entry = self._cache.get(session)
                in_use = session.turns or session.log.watchers or (entry and entry.environment.toolbox.jobs())
                if not in_use and not session.deleted:
                    await self.delete(session)
                    removed += 1
            await self._store.flusher.checkpoint()
        await self._store.shrink()
        return removed

    async def fork(self, session: Session, name: str | None) -> Session:
        if not session.turns and self._cache.get(session):
            async with self._locked(session) as entry:
                await entry.environment.variables.save()
        source, records = session.record, self._store.records
        if name is not None and records.by_name(source.workspace, name):
            raise RpcError(REFUSED, f"there is a session named {name!r} in {source.workspace} already")
        inherited = {field: getattr(source, field) for field in ("title", "mode", "model", "unsaved_cells")}
        copy, inserting = records.draft(source.workspace, "fork", name=name, **inherited)
        cut = interrupted("The session was forked before this turn ended.")  # it goes on in the original alone
        endings = [(turn.id, event) for turn in session.turns for event in turn.last_events(cut)]
        copying = [*session.log.copying_to(copy, endings), self._store.copying_snapshot(source, copy)]
        self._store.database.commit([inserting, *copying])
        await self._store.flusher.sync()
        return self._registry.of(copy)

    async def undo(self, session: Session) -> list[str]:
        if session.turns:
            raise RpcError(REFUSED, "a turn is running in this session: wait for it, or cancel it")
        async with self._locked(session):
            changes = self._store.changes(session.record, session.log.last_started_turn())
            if not changes:
                raise RpcError(REFUSED, "nothing to undo: the last turn changed no file through write or edit")
            if withheld := [change.path for change in changes if change.withheld]:
                raise RpcError(REFUSED, f"no copy was kept of {', '.join(withheld)}, since it held a credential")
            undoing = [
                FileChange(each.path, each.packed_before and await unpack(each.packed_before), each.after_digest)
                for each in changes
            ]
            try:
                reverted = await trio.to_thread.run_sync(revert, undoing)
            except ToolError as error:
                raise RpcError(REFUSED, str(error)) from None
            if not session.deleted:
                self._store.forget_changes(session.record)
                session.log.append(None, Reminder(f"The user undid your last changes to: {', '.join(reverted)}."))
        return reverted

    @asynccontextmanager
    async def _locked(self, session: Session) -> AsyncIterator[CacheEntry]:
        entry = await self._cache.acquire(session)
        try:
            if session.deleted:
                self._cache.remove(entry)
                raise RpcError(REFUSED, "the session was deleted")
            yield entry
        finally:
            self._cache.release(entry)

    async def _cancel_turns(self, session: Session) -> None:
        turns = list(session.turns)
        for turn in reversed(turns):
            self._runner.stop(turn, TurnEnded("cancelled"))
        for turn in turns:
            await turn.settled.wait()
            if turn.store_failure is not None:
                raise StoreError(turn.store_failure)
