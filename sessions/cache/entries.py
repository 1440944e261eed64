"""The cached environments, and the turn lock that each entry carries.

Invariants:
1. A session has at most one current entry, found under its id. Only this module adds and removes entries.
2. An environment is used only by the holder of its entry's lock. Reading the current entry and taking its lock
   happen with no `await` in between, so a lock is never taken on an entry that has been replaced.
3. Nobody waits on an entry, only on the session: each round of the poll reads the current entry anew.
4. A condemned entry is held by a task whose turn has ended. It is never waited on: the next turn detaches it and
   starts afresh. If the task releases the lock first, the mark goes, and nothing is rebuilt.
5. An entry that leaves the cache has its environment closed there and then, exactly once.
"""

from collections import Counter

import trio

from sessions.cache.environment import Environment
from sessions.services import Services
from sessions.session import Session


class TurnLock:
    """A lock that can only be tried. The order of turns is the queue's business, not the lock's."""

    def __init__(self) -> None:
        self._released: trio.Event | None = None

    @property
    def held(self) -> bool:
        return self._released is not None

    def try_acquire(self) -> bool:
        if self.held:
            return False
        self._released = trio.Event()
        return True

    def release(self) -> None:
        assert self._released is not None
        self._released.set()
        self._released = None

    async def wait_for_release(self, seconds: float) -> None:
        with trio.move_on_after(seconds):
            if self._released is not None:
                await self._released.wait()


class CacheEntry:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.session = environment.session
        self.lock = TurnLock()
        self.holder: object = None
        self.condemned = False
        self.idle_since = trio.current_time()


class Entries:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._entries: dict[str, CacheEntry] = {}
        self._detached: set[CacheEntry] = set()  # out of the cache, with a holder that has not come back
        self._waiters: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def outstanding(self) -> int:
        return len(self._detached)

    def all(self) -> list[CacheEntry]:
        return list(self._entries.values())

    def get(self, session: Session) -> CacheEntry | None:
        return self._entries.get(session.id)

    def current(self, session: Session) -> CacheEntry:
        """The session's entry, made anew if it has none or a condemned one."""
        if (entry := self.get(session)) and entry.condemned:
            self.remove(entry)
        if session.id not in self._entries:
            self._entries[session.id] = CacheEntry(Environment(self._services, session))
        return self._entries[session.id]

    async def acquire(self, session: Session) -> CacheEntry:
        """Wait for the session's lock. The caller passes the entry to `release`, whatever happens."""
        while True:
            entry = self.current(session)
            if entry.lock.try_acquire():
                return entry
            self._waiters[session.id] += 1
            try:
                await entry.lock.wait_for_release(entry.environment.settings.turns.lock_poll_ms / 1000)
            finally:
                self._waiters -= Counter([session.id])  # which also forgets a count of zero

    def is_wanted(self, entry: CacheEntry) -> bool:
        return entry.session.id in self._waiters

    def try_acquire(self, entry: CacheEntry) -> bool:
        """Take the lock of an entry that is still current and that nobody is using or waiting for."""
        return self.get(entry.session) is entry and not self.is_wanted(entry) and entry.lock.try_acquire()

    def release(self, entry: CacheEntry) -> None:
        entry.holder, entry.condemned = None, False
        self._detached.discard(entry)
        entry.lock.release()

    def remove(self, entry: CacheEntry) -> None:
        """Take an entry out and end its worker and commands. A holder keeps it until it calls `release`."""
        if self.get(entry.session) is not entry:
            return
        del self._entries[entry.session.id]
        entry.environment.close()
        if entry.lock.held:
            self._detached.add(entry)
