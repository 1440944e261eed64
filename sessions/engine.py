"""The sessions package, put together for the daemon."""

import structlog
import trio

from sessions.cache.entries import Cache
from sessions.cache.reaper import Reaper
from sessions.cache.reload import Reloader
from sessions.housekeeping import Housekeeping
from sessions.registry import Registry
from sessions.services import Services
from sessions.store import StoreError
from sessions.turns.admission import Admission
from sessions.turns.recovery import announce_wait, recover
from sessions.turns.runner import Runner

SAVE_ALL_S = 10.0


class Engine:
    def __init__(self, services: Services) -> None:
        """Starts its tasks in the services' nursery. The owner calls `stop`, then cancels that nursery."""
        self.services = services
        self.registry = Registry(services)
        self.cache = Cache(services)
        self.reaper = Reaper(services, self.cache)
        self.reloader = Reloader(services, self.cache, self.reaper)
        self.runner = Runner(services, self.registry, self.cache, self.reaper, self.reloader)
        self.admission = Admission(services, self.cache, self.runner)
        self.housekeeping = Housekeeping(services, self.registry, self.cache, self.reaper, self.runner)
        services.nursery.start_soon(services.store.flusher.run)
        services.nursery.start_soon(self.reaper.run)
        for record in services.store.records.with_open_turns():
            try:
                session = self.registry.of(record)
                recover(self.runner, session)
                services.spawn(announce_wait, session)
            except StoreError as error:  # one session's trouble must not keep the others down
                structlog.get_logger().error("recovery incomplete", session=record.id, error=str(error))

    async def stop(self) -> None:
        """Drain the turns, save every session's variables, and end all workers and commands."""
        await self.runner.drain(self.services.config.settings.turns.drain_ms / 1000)
        with trio.move_on_after(SAVE_ALL_S):
            async with trio.open_nursery() as nursery:
                for entry in self.cache.entries():
                    if not entry.condemned:
                        nursery.start_soon(entry.environment.variables.save_or_warn)
        for entry in self.cache.entries():
            self.cache.remove(entry)
        self.services.tools.abandon()
        try:
            await self.services.store.flusher.sync()
        except StoreError as error:
            structlog.get_logger().error("the last sync failed", error=str(error))
