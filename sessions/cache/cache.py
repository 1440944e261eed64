"""Lends sessions their environments."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import structlog
import trio

from sessions.cache.entries import CacheEntry, Entries
from sessions.cache.environment import Environment
from sessions.cache.reaper import Reaper
from sessions.services import Services
from sessions.session import Session
from sessions.store import StoreError

SAVE_ALL_S = 10.0


class Cache:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.entries = Entries(services)
        self.reaper = Reaper(services, self.entries)

    @asynccontextmanager
    async def hold(self, session: Session, holder: object = None) -> AsyncIterator[Environment]:
        """Have the session's environment alone. Leaving never waits: what is due then happens in the background."""
        entry = await self.entries.acquire(session)
        entry.holder = holder
        try:
            if self.reaper.excess:  # but not for long: a frozen worker must not hold up another session
                with trio.move_on_after(entry.environment.settings.turns.lock_poll_ms / 1000):
                    await self.reaper.enforce_cap()
            yield entry.environment
        finally:
            entry.idle_since = trio.current_time()
            self.entries.release(entry)
            if entry.environment.stale:
                self._services.spawn(self.retire, entry)
            if self.reaper.excess:
                self._services.spawn(self.reaper.enforce_cap)

    def peek(self, session: Session) -> Environment | None:
        """The session's environment, to look at only."""
        return entry.environment if (entry := self.entries.get(session)) else None

    def condemn(self, session: Session, holder: object) -> None:
        """If `holder` has the session's environment, stop waiting for it to come back."""
        if (entry := self.entries.get(session)) and entry.holder is holder:
            structlog.get_logger().warning("environment condemned", session=session.id)
            entry.condemned = True
            self._services.count("condemned")

    def drop(self, session: Session) -> None:
        """End the session's worker and commands now, saving nothing."""
        if entry := self.entries.get(session):
            self.entries.remove(entry)

    async def retire(self, entry: CacheEntry) -> None:
        """Close a stale entry's worker now, if it is idle. Otherwise its next turn does."""
        await self._when_idle(entry, entry.environment.shed_stale_policy)

    async def rest(self, session: Session) -> None:
        """Save the session's variables and end its worker, if it is idle. Its jobs go on."""
        if (entry := self.entries.get(session)) and entry.environment.variables.pid:
            await self._when_idle(entry, entry.environment.variables.retire)

    async def _when_idle(self, entry: CacheEntry, shed: Callable[[], Awaitable[None]]) -> None:
        if not self.entries.try_acquire(entry):
            return
        try:
            await shed()
        except StoreError as error:
            structlog.get_logger().warning("worker kept", session=entry.session.id, error=str(error))
        finally:
            self.entries.release(entry)

    async def hand_over_jobs(self) -> None:
        for entry in self.entries.all():
            state, descriptors = await entry.environment.toolbox.shell.hand_over()
            if state is not None:
                self._services.handover.keep_jobs(entry.session.id, state, descriptors)

    async def close(self) -> None:
        """Save every session's variables, and end all workers and commands."""
        with trio.move_on_after(SAVE_ALL_S):
            async with trio.open_nursery() as nursery:
                for entry in self.entries.all():
                    if not entry.condemned:
                        nursery.start_soon(entry.environment.variables.save_or_warn)
        for entry in self.entries.all():
            self.entries.remove(entry)
