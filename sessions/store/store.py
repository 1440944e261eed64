"""The store as the rest of the daemon sees it."""

from sessions.store.bulk import Bulk
from sessions.store.database import Database
from sessions.store.flusher import Flusher
from sessions.store.records import Records
from sessions.store.snapshots import Snapshots
from sessions.store.spending import Spending

VACUUM_PAGES = 512


class Store:
    """Whoever opens it runs `flusher.run`, and closes `database`."""

    def __init__(self, path: str) -> None:
        self.database = Database(path)
        self.flusher = Flusher(self.database)
        self.bulk = Bulk(self.database, self.flusher)
        self.records = Records(self.database)
        self.spending = Spending(self.database)
        self.snapshots = Snapshots(self.database)

    async def shrink(self) -> None:
        """Give free space back to the file system, a little at a time."""
        while self.database.release_pages(VACUUM_PAGES):
            await self.flusher.checkpoint()
        await self.flusher.checkpoint(truncate=True)
