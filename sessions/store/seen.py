"""What a session last read or wrote of each file, as a fingerprint."""

import os

from sessions.store.database import Database, Statement


class SeenFiles:
    def __init__(self, database: Database, session_number: int) -> None:
        self._database = database
        self._session = session_number

    def get(self, path: str) -> bytes | None:
        sql = "SELECT fingerprint FROM seen WHERE session = ? AND path = ?"
        rows = self._database.query(sql, self._session, os.fsencode(path))
        return rows[0][0] if rows else None

    def put(self, path: str, fingerprint: bytes) -> None:
        if self.get(path) != fingerprint:
            row = (self._session, os.fsencode(path), fingerprint)
            self._database.commit([("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", row)])

    def copying_to(self, session_number: int) -> Statement:
        sql = "INSERT INTO seen SELECT ?, path, fingerprint FROM seen WHERE session = ?"
        return sql, (session_number, self._session)
