"""The daemon's state, sampled when someone asks."""

import os
from typing import Literal

import trio

from protocol import VERSION
from protocol.methods import EnvironmentStatus, PrivateHome, Status
from sessions.cache.cache import Cache
from sessions.cache.entries import CacheEntry
from sessions.inbox import cost_of, state_of
from sessions.services import Services
from sessions.system.stamps import UNSETTLED, stamp_to_keep
from sessions.tools.shell.temp import disk_use, jail_folder, private_homes
from sessions.turns.runner import Runner

MEMORY_FRESH_S = 1.0  # measuring costs about a millisecond per process, so a client that polls gets a recent figure
HOMES_SHARE = 0.02  # of the time, at most, goes to measuring private homes: a cache may hold 100,000 files
HOMES_PATIENCE_S = 0.5  # after this a status gives the sizes as they were last measured


class StatusSampler:
    def __init__(self, services: Services, cache: Cache, runner: Runner) -> None:
        self._services = services
        self._cache = cache
        self._runner = runner
        self._started = trio.current_time()
        self._memory: dict[int, int] = {}
        self._measured_at = float("-inf")
        self._is_measuring = False
        self._measured_processes: set[int | None] = set()
        self._home_folders: dict[str, str] = {}
        self._homes_stamp: int | None = None
        self._home_bytes: dict[str, int] = {}
        self._homes_due = float("-inf")

    async def sample(self) -> Status:
        services, entries = self._services, self._cache.entries
        homes = await self._homes()
        environments = [entry.environment for entry in entries.all()]
        processes = {pid for each in environments for pid in (each.variables.pid, *each.toolbox.shell.pids())}
        age = trio.current_time() - self._measured_at
        if processes != self._measured_processes or age > 2 * MEMORY_FRESH_S:
            await self._measure(processes)
        elif age > MEMORY_FRESH_S and not self._is_measuring:  # a busy daemon takes many rounds of its loop for that
            self._is_measuring = True
            self._services.spawn(self._measure, processes)
        now = trio.current_time()
        return Status(
            pid=os.getpid(),
            version=VERSION,
            uptime_ms=int((now - self._started) * 1000),
            store=services.store.database.path,
            store_bytes=services.store.database.size(),
            checkpoint_bytes=services.checkpoints.disk_bytes(),
            homes=homes,
            memory_bytes=sum(self._memory.values()),
            memory_budget_bytes=services.config.settings.cache.rss_budget_mb << 20,
            confinement=services.forks.confinement,
            queued=self._runner.queued,
            outstanding=entries.outstanding,
            environments=[self._describe(entry, now) for entry in entries.all()],
        )

    async def _measure(self, processes: set[int | None]) -> None:
        try:
            self._memory = await self._cache.reaper.memory()
        finally:
            self._is_measuring = False
        self._measured_at, self._measured_processes = trio.current_time(), processes
        self._homes_stamp = UNSETTLED  # a home that was half made has its name by now

    async def _homes(self) -> list[PrivateHome]:
        stamp = stamp_to_keep(jail_folder(self._services.paths, "projects"))
        if stamp != self._homes_stamp or stamp == UNSETTLED:
            self._home_folders = await trio.to_thread.run_sync(private_homes, self._services.paths)
            self._homes_stamp = stamp
        folders = self._home_folders
        if folders and trio.current_time() >= self._homes_due:
            self._homes_due, measured = float("inf"), trio.Event()
            self._services.spawn(self._measure_homes, list(folders.values()), measured)
            with trio.move_on_after(HOMES_PATIENCE_S):
                await measured.wait()
        return [
            PrivateHome(project, os.path.join(folder, "home"), self._home_bytes.get(folder))
            for project, folder in sorted(folders.items())
        ]

    async def _measure_homes(self, folders: list[str], measured: trio.Event) -> None:
        began = trio.current_time()
        self._home_bytes = await trio.to_thread.run_sync(lambda: {folder: disk_use(folder) for folder in folders})
        self._homes_due = began + (trio.current_time() - began) / HOMES_SHARE
        measured.set()

    def _describe(self, entry: CacheEntry, now: float) -> EnvironmentStatus:
        session, pid = entry.session, entry.environment.variables.pid
        turns = self._runner.turns(session)
        of_session = state_of(session.record, turns)
        state: Literal["idle", "running", "sleeping", "waiting", "failed", "condemned"]
        state = "condemned" if entry.condemned else "idle" if of_session == "done" else of_session
        return EnvironmentStatus(
            session_id=session.id,
            name=session.record.name,
            title=session.record.title,
            workspace=session.record.workspace,
            state=state,
            worker_pid=pid,
            worker_bytes=self._memory.get(pid, 0) if pid else 0,
            queued=sum(turn.phase == "queued" for turn in turns),
            idle_ms=int((now - entry.idle_since) * 1000) if state in ("idle", "failed") else 0,
            cost=cost_of(session.record, turns),
            files=session.record.files,
            jobs=entry.environment.toolbox.jobs(),
        )
