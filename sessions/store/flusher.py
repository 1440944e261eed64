"""Moves commits onto the disk from a thread, so that a slow disk never stalls the event loop.

A commit only reaches the kernel. Syncing the write-ahead log afterwards is what `synchronous = FULL` would do
inside it; done here, one sync serves every session that committed in the meantime.
"""

import os
import sqlite3
from contextlib import closing
from functools import partial

import structlog
import trio

from sessions.store.database import IN_MEMORY, Database, StoreError

BACKLOG_COMMITS = 32
CHECKPOINT_COMMITS = 500
CHECKPOINT_BYTES = 16 << 20


def _try_sync(descriptor: int) -> OSError | None:
    try:
        if not os.fstat(descriptor).st_nlink:
            return OSError("its write-ahead log was deleted under the daemon: run `turnd restart`")
        os.fdatasync(descriptor)
    except OSError as error:
        return error
    return None


class Flusher:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._synced = self._checkpointed = 0
        self._covered = 0  # the commits that are synced, or being synced
        self._log: int | None = None  # open while `run` runs
        self._is_syncing = self._is_wanted = False
        self._round_done = trio.Event()
        self._checkpoint_wanted = trio.Event()
        self._failure: OSError | None = None
        self._thread = trio.CapacityLimiter(1)  # its own, so that busy tools cannot starve it
        self._checkpointing = trio.Lock()
        database.after_commit = self._keep_up

    def sync_soon(self) -> None:
        """The thread starts here and now: an acknowledgement waits for it, and a task would first let others run."""
        self._is_wanted = True
        if self._is_syncing or self._log is None:
            return
        self._is_wanted, target = False, self._database.commits
        if self._synced < target:
            self._is_syncing, self._covered = True, target
            on_loop = trio.lowlevel.current_trio_token().run_sync_soon
            trio.lowlevel.start_thread_soon(
                partial(_try_sync, self._log), lambda result: on_loop(self._finish_round, target, result.unwrap())
            )

    async def sync(self, commits: int | None = None) -> None:
        """Return once every commit made so far, or the first so many, would survive a power cut."""
        target = self._database.commits if commits is None else commits
        while self._database.path != IN_MEMORY and self._synced < target:
            if self._covered < target:
                self.sync_soon()
            await self._round_done.wait()
            if self._failure:
                raise StoreError(f"cannot sync the store {self._database.path}: {self._failure}")

    async def run(self) -> None:
        if self._database.path == IN_MEMORY:
            return
        # SQLite takes no lock on this file, so closing it here releases none.
        with open(self._database.path + "-wal", "rb", buffering=0) as log:
            await trio.to_thread.run_sync(self._sync_folder, limiter=self._thread)
            self._log = log.fileno()
            try:
                if self._is_wanted:
                    self.sync_soon()
                while True:
                    await self._checkpoint_wanted.wait()
                    self._checkpoint_wanted, self._checkpointed = trio.Event(), self._database.commits
                    await self.checkpoint()
            finally:
                self._log = None
                if self._is_syncing:
                    with trio.CancelScope(shield=True):
                        await self._round_done.wait()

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

    def _keep_up(self) -> None:
        """Or the next acknowledgement would wait for all that streams have written since the last."""
        if self._database.commits - self._covered >= BACKLOG_COMMITS and not self._failure:
            self.sync_soon()

    def _finish_round(self, target: int, failure: OSError | None) -> None:
        self._is_syncing, self._failure = False, failure
        if failure:
            structlog.get_logger().error("sync failed", error=str(failure))
            self._covered = self._synced
        else:
            self._synced = target
        done, self._round_done = self._round_done, trio.Event()
        done.set()
        if self._log is not None and self._checkpoint_due(self._log):
            self._checkpoint_wanted.set()
        if self._is_wanted:
            self.sync_soon()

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
