"""Evicts idle environments, so that an idle session costs nothing.

Invariants:
1. The reaper only tries locks, so it never touches an environment that a turn holds or waits for.
   A session with a live background job is not idle either, nor one whose parked turn may yet read a job's output.
2. Variables are saved before their worker goes. If the store cannot take them, the entry stays.
3. Each eviction is a task of its own that holds the entry's lock: a frozen worker delays no other eviction, and
   a turn that arrives meanwhile waits, then finds the entry kept for it.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

import structlog
import trio

from sessions.cache.entries import CacheEntry, Entries
from sessions.services import Services
from sessions.store import StoreError

Cause = Literal["ttl", "memory", "cap", "closed"]


class Reaper:
    def __init__(self, services: Services, entries: Entries) -> None:
        self._services = services
        self._entries = entries
        self._leaving: set[CacheEntry] = set()
        self._timer = trio.CancelScope()

    async def run(self) -> None:
        while True:
            interval_ms = self._services.config.settings.cache.reap_interval_ms
            with trio.CancelScope() as self._timer:
                await trio.sleep(interval_ms / 1000 or float("inf"))
            if not self._timer.cancelled_caught and self._entries:
                try:
                    await self.sweep()
                except OSError as error:  # measuring memory takes descriptors, which may have run out for now
                    structlog.get_logger().error("sweep failed", error=str(error))

    def reschedule(self) -> None:
        """Start the timer again with the interval that is configured now."""
        self._timer.cancel()

    async def sweep(self) -> int:
        """Apply the idle limit, the memory budget and the cap, in that order. Returns how many entries went."""
        limits = self._services.config.settings.cache
        evicted = 0
        if limits.idle_ttl_ms:
            cutoff = trio.current_time() - limits.idle_ttl_ms / 1000
            evicted += await self.evict([entry for entry in self._idle() if entry.idle_since <= cutoff], "ttl")
        if limits.rss_budget_mb and self._idle() and sum((await self.memory()).values()) > limits.rss_budget_mb << 20:
            evicted += await self.evict(self._idle(), "memory")
        return evicted + await self.evict(self._idle()[: self.excess], "cap")

    @property
    def excess(self) -> int:
        cap = self._services.config.settings.cache.max_environments
        return max(0, len(self._entries) - len(self._leaving) - cap) if cap else 0

    async def enforce_cap(self) -> None:
        """Between sweeps. While busy sessions alone pass the cap, the last idle one stays: someone may be chatting."""
        idle, excess = self._idle(), self.excess
        await self.evict(idle[:excess] if len(idle) >= excess else idle[:-1], "cap")

    async def memory(self) -> dict[int, int]:
        """The proportional set size of the daemon, its fork server, workers, jails and MCP servers, by pid."""
        workers = [entry.environment.variables.pid for entry in self._entries.all()]
        own = [pid for pid in (self._services.forks.pid, *workers) if pid is not None]
        jails = [pid for entry in self._entries.all() for pid in entry.environment.toolbox.shell.pids()]
        return await trio.to_thread.run_sync(_proportional_sizes, own, [*jails, *self._services.tools.server_pids()])

    async def evict(self, entries: Iterable[CacheEntry], cause: Cause) -> int:
        """Evict those of the entries that are free. Evictions that have begun go on if the caller is cancelled."""
        evictions: list[tuple[CacheEntry, trio.Event | None]] = []
        for entry in entries:
            if entry.condemned:  # its holder is fenced, so there is nothing to save or to wait for
                self._remove(entry, cause)
                evictions.append((entry, None))
            elif self._entries.try_acquire(entry):
                done = trio.Event()
                self._leaving.add(entry)
                self._services.spawn(self._save_and_remove, entry, cause, done)
                evictions.append((entry, done))
        for _, pending in evictions:
            if pending is not None:
                await pending.wait()
        return sum(self._entries.get(entry.session) is not entry for entry, _ in evictions)

    def _idle(self) -> list[CacheEntry]:
        """The entries that may go, least recently active first."""
        idle = [
            entry
            for entry in self._entries.all()
            if (entry.condemned or not entry.lock.held)
            and not self._entries.is_wanted(entry)
            and not entry.environment.toolbox.jobs()
            and not (entry.environment.toolbox.shell.remembers_jobs and entry.session.log.open_turns())
        ]
        return sorted(idle, key=lambda entry: entry.idle_since)

    async def _save_and_remove(self, entry: CacheEntry, cause: Cause, done: trio.Event) -> None:
        try:
            await entry.environment.variables.save()
            if not self._entries.is_wanted(entry):
                self._remove(entry, cause)
        except StoreError as error:
            structlog.get_logger().warning("eviction put off", session=entry.session.id, error=str(error))
        finally:
            self._leaving.discard(entry)
            self._entries.release(entry)
            done.set()

    def _remove(self, entry: CacheEntry, cause: Cause) -> None:
        self._entries.remove(entry)
        self._services.count(f"evictions.{cause}")


def _proportional_sizes(pids: Iterable[int], trees: list[int]) -> dict[int, int]:
    """Of this process, of `pids`, and of `trees` with their descendants. Pages that workers share count once."""
    import psutil  # late: a daemon without sessions never measures

    wanted, sizes = {psutil.Process().pid, *pids}, {}
    children = defaultdict(list)
    for process in psutil.process_iter(["ppid"]) if trees else ():
        children[process.info["ppid"]].append(process.pid)
    while trees:
        wanted.add(pid := trees.pop())
        trees += children.pop(pid, ())
    for pid in wanted:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            sizes[pid] = psutil.Process(pid).memory_full_info().pss
    return sizes
