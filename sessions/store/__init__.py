"""The SQLite store: sessions, their event logs, snapshots and undo records."""

from sessions.store.database import StoreError as StoreError
