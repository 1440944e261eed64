"""The daemon's state, sampled when someone asks."""

import os
from typing import Literal

import trio

from protocol import VERSION
from protocol.methods import EnvironmentStatus, Status
from sessions.cache.entries import CacheEntry
from sessions.engine import Engine

MEMORY_FRESH_S = 1.0  # measuring costs about a millisecond per process, so a client that polls gets a recent figure


def _state(entry: CacheEntry) -> Literal["idle", "running", "waiting", "condemned"]:
    if entry.condemned:
        return "condemned"
    if entry.session.requests:
        return "waiting"
    return "running" if entry.session.has_work else "idle"


class StatusSampler:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._started = trio.current_time()
        self._memory: dict[int, int] = {}
        self._measured_at = float("-inf")
        self._measured_workers: set[int | None] = set()

    async def sample(self) -> Status:
        engine, services = self._engine, self._engine.services
        workers = {entry.environment.variables.pid for entry in engine.cache.entries()}
        if workers != self._measured_workers or trio.current_time() - self._measured_at > MEMORY_FRESH_S:
            self._memory = await engine.reaper.memory()
            self._measured_at, self._measured_workers = trio.current_time(), workers
        now = trio.current_time()
        return Status(
            pid=os.getpid(),
            version=VERSION,
            uptime_ms=int((now - self._started) * 1000),
            store=services.store.database.path,
            store_bytes=services.store.database.size(),
            memory_bytes=sum(self._memory.values()),
            memory_budget_bytes=services.config.settings.cache.rss_budget_mb << 20,
            confinement=services.forks.confinement,
            queued=engine.runner.queued,
            outstanding=engine.cache.outstanding,
            environments=[self._describe(entry, now) for entry in engine.cache.entries()],
        )

    def _describe(self, entry: CacheEntry, now: float) -> EnvironmentStatus:
        session, state, pid = entry.session, _state(entry), entry.environment.variables.pid
        return EnvironmentStatus(
            session_id=session.id,
            name=session.record.name,
            title=session.record.title,
            workspace=session.record.workspace,
            state=state,
            worker_pid=pid,
            worker_bytes=self._memory.get(pid, 0) if pid else 0,
            queued=session.queued,
            idle_ms=int((now - entry.idle_since) * 1000) if state == "idle" else 0,
            jobs=entry.environment.toolbox.jobs(),
        )
