"""The store as the rest of the daemon sees it, with the two side tables that are too small for a file each."""

import zlib
from collections.abc import Callable

import trio
from msgspec import Struct

from sessions.store.bulk import Bulk
from sessions.store.database import Database
from sessions.store.flusher import Flusher
from sessions.store.records import Record, Records
from sessions.store.snapshots import Snapshots

INLINE_BYTES = 16 << 10  # below this, a hop to a thread costs more than the work
VACUUM_PAGES = 512


class SavedChange(Struct, frozen=True):
    path: str
    after_digest: str
    withheld: bool  # the old content held a secret, so it was not kept
    packed_before: bytes | None


async def _transform(function: Callable[[bytes], bytes], data: bytes) -> bytes:
    return function(data) if len(data) < INLINE_BYTES else await trio.to_thread.run_sync(function, data)


async def pack(content: bytes) -> bytes:
    """Compressed, a large snapshot or file holds up the event loop less as it is committed."""
    return await _transform(lambda data: zlib.compress(data, 1), content)


async def unpack(packed: bytes) -> bytes:
    return await _transform(zlib.decompress, packed)


class Store:
    """Whoever opens it runs `flusher.run`, and closes `database`."""

    def __init__(self, path: str) -> None:
        self.database = Database(path)
        self.flusher = Flusher(self.database)
        self.bulk = Bulk(self.database, self.flusher)
        self.records = Records(self.database)
        self.snapshots = Snapshots(self.database)

    def save_change(self, record: Record, turn_id: str, change: SavedChange) -> None:
        """Keep each path's first old content and last digest, for the latest turn that changed any file."""
        saving = (
            "INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?)"
            " ON CONFLICT (session, path) DO UPDATE SET after_digest = excluded.after_digest",
            (record.number, change.path, turn_id, change.after_digest, change.withheld, change.packed_before),
        )
        self.database.commit(
            [("DELETE FROM changes WHERE session = ? AND turn != ?", (record.number, turn_id)), saving]
        )

    def changes(self, record: Record) -> list[SavedChange]:
        sql = "SELECT path, after_digest, withheld, before FROM changes WHERE session = ?"
        return [SavedChange(*row) for row in self.database.query(sql, record.number)]

    def forget_changes(self, record: Record) -> None:
        self.database.commit([("DELETE FROM changes WHERE session = ?", (record.number,))])

    async def shrink(self) -> None:
        """Give free space back to the file system, a little at a time."""
        while self.database.release_pages(VACUUM_PAGES):
            await self.flusher.checkpoint()
        await self.flusher.checkpoint(truncate=True)
