"""Moves commits onto the disk from a thread, so that a slow disk never stalls the event loop.

A commit only reaches the kernel. Syncing the write-ahead log afterwards is what `synchronous = FULL` would do
inside it; done here, one sync serves every session that committed in the meantime.
"""

import os
import sqlite3
from contextlib import closing

import structlog
import trio

from sessions.store.database import IN_MEMORY, Database, StoreError

CHECKPOINT_COMMITS = 500
CHECKPOINT_BYTES = 16 << 20


class Flusher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._synced = self._checkpointed = 0
        self._wanted = trio.Event()
        self._round_done = trio.Event()
        self._failure: OSError | None = None
        self._thread = trio.CapacityLimiter(2)  # its own, so that busy tools cannot starve it
        self._checkpointing = trio.Lock()

    def sync_soon(self) -> None:
        self._wanted.set()

    async def sync(self, commits: int | None = None) -> None:
        """Return once every commit made so far, or the first so many, would survive a power cut."""
        target = self._database.commits if commits is None else commits
        while self._database.path != IN_MEMORY and self._synced < target:
            self._wanted.set()
            await self._round_done.wait()
            if self._failure:
                raise StoreError(f"cannot sync the store {self._database.path}: {self._failure}")

    async def run(self) -> None:
        if self._database.path == IN_MEMORY:
            return
        # SQLite takes no lock on this file, so closing it here releases none.
        with open(self._database.path + "-wal", "rb", buffering=0) as log:
            await trio.to_thread.run_sync(self._sync_folder, limiter=self._thread)
            async with trio.open_nursery() as nursery:
                while True:
                    await self._wanted.wait()
                    self._wanted = trio.Event()
                    await self._sync_log(log.fileno())
                    if self._checkpoint_due(log.fileno()):
                        self._checkpointed = self._database.commits
                        nursery.start_soon(self.checkpoint)

    async def checkpoint(self, *, truncate: bool = False) -> None:
        """Copy the write-ahead log into the main file, which lets the log start over."""
        if self._database.path == IN_MEMORY:
            return
        async with self._checkpointing:
            try:
                try:
                    with self._database.checkpointed_elsewhere():
                        await trio.to_thread.run_sync(self._copy_log, limiter=self._thread)
                except StoreError:  # the disk is full, so nothing else is being committed that this could hold up
                    self._database.query("PRAGMA wal_checkpoint(PASSIVE)")
                if truncate:
                    self._database.query("PRAGMA wal_checkpoint(TRUNCATE)")
            except (sqlite3.Error, StoreError) as error:  # the log keeps everything until the next try
                structlog.get_logger().warning("checkpoint failed", error=str(error))

    async def _sync_log(self, log: int) -> None:
        target = self._database.commits
        if self._synced < target:
            try:
                if not os.fstat(log).st_nlink:
                    raise OSError("its write-ahead log was deleted under the daemon: run `turnd restart`")
                await trio.to_thread.run_sync(os.fdatasync, log, limiter=self._thread)
                self._synced, self._failure = target, None
            except OSError as error:
                self._failure = error
                structlog.get_logger().error("sync failed", error=str(error))
        done, self._round_done = self._round_done, trio.Event()
        done.set()

    def _checkpoint_due(self, log: int) -> bool:
        if self._checkpointing.locked():
            return False
        commits = self._database.commits - self._checkpointed
        return commits >= CHECKPOINT_COMMITS or os.fstat(log).st_size >= CHECKPOINT_BYTES

    def _copy_log(self) -> None:
        with closing(sqlite3.connect(self._database.path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _sync_folder(self) -> None:
        folder = os.open(os.path.dirname(self._database.path), os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
