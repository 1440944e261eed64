"""Copies and deletes whole logs, a little at a time, so that other clients hardly wait.

A log whose session has no row is listed in `strays`, in the same transaction. So a crash in the middle leaves no half
session, and the next daemon removes the rest.
"""

import trio

from sessions.store.database import Database, Statement
from sessions.store.flusher import Flusher
from sessions.store.records import SEQ_BITS

BATCH_ROWS = 2_000
BATCH_BYTES = 1 << 20
BATCHES_BETWEEN_CHECKPOINTS = 8
RANGE = "FROM events WHERE position > ? AND position <= ?"


def copying(after: int, last: int, shift: int) -> Statement:
    return f"INSERT INTO events SELECT position + ?, turn, cuts, body {RANGE}", (shift, after, last)


class Bulk:
    def __init__(self, database: Database, flusher: Flusher) -> None:
        self._database = database
        self._flusher = flusher
        self._batches = 0

    async def copy(self, after: int, last: int, shift: int) -> None:
        """Copy the rows in this range of positions, moved by `shift`."""
        while end := self._end_of_batch(after, last):
            await self._commit(copying(after, end, shift))
            after = end

    async def purge(self, number: int) -> None:
        after = number << SEQ_BITS
        while end := self._end_of_batch(after, after + (1 << SEQ_BITS) - 1):
            await self._commit((f"DELETE {RANGE}", (after, end)))
        self._database.commit([("DELETE FROM strays WHERE session = ?", (number,))])

    def strays(self) -> list[int]:
        return [number for (number,) in self._database.query("SELECT session FROM strays")]

    def _end_of_batch(self, after: int, last: int) -> int | None:
        end, room = None, BATCH_BYTES
        for position, size in self._database.query(
            f"SELECT position, length(body) {RANGE} LIMIT ?", after, last, BATCH_ROWS
        ):
            if end is not None and size > room:
                break
            end, room = position, room - size
        return end

    async def _commit(self, statement: Statement) -> None:
        self._database.commit([statement])
        await self.breathe()

    async def breathe(self) -> None:
        """Call after each large commit. A write-ahead log that grew long would be copied on the event loop."""
        self._batches += 1
        if self._batches % BATCHES_BETWEEN_CHECKPOINTS == 0:
            await self._flusher.checkpoint()
        for _ in range(8):  # an answer to a client takes several rounds of the scheduler
            await trio.lowlevel.checkpoint()
