"""The table of sessions."""

import os
import time
from typing import Any

import msgspec

from protocol.content import Mode
from protocol.events import FileStat, Status
from sessions.store.database import Database, Statement

SEQ_BITS = 32
PARTS_FROM = 1 << (SEQ_BITS - 1)  # the upper half of a log's range holds the parts of its large events
NEWEST = (float("inf"), 0)  # where a listing starts


class Record(msgspec.Struct, rename="camel"):
    """One row of `sessions`, in the order of its columns."""

    number: int
    id: str
    workspace: str
    channel: str
    created_at: float
    updated_at: float
    name: str | None = None
    external_id: str | None = None
    parent: int | None = None
    title: str | None = None
    mode: Mode | None = None
    model: str | None = None
    grants: list[str] = []
    unseen: bool = False  # no client has shown how its last turn ended
    project: str | None = None  # the original checkout, if `workspace` is a worktree of the session's own
    folders: list[str] = []  # writable, beside the workspace
    files: list[FileStat] = []
    cost: float | None = 0.0  # of its ended turns; None if a price was unknown
    outcome: Status | None = None  # of its last turn
    error: str | None = None

    @property
    def checkout(self) -> str:
        """The folder that the user knows the session by, and whose config and rules hold."""
        return self.project or self.workspace

    @property
    def origin(self) -> int:
        """The position in `events` just before this session's first event."""
        return self.number << SEQ_BITS

    @property
    def horizon(self) -> int:
        """The position just past its last possible one."""
        return self.origin + PARTS_FROM


_decode_lists = msgspec.json.Decoder(tuple[list[str], list[str], list[FileStat]]).decode


def _stored(value: object) -> object:
    return msgspec.json.encode(value).decode() if isinstance(value, list) else value


def _record(row: Any) -> Record:
    record = Record(*row)
    record.grants, record.folders, record.files = _decode_lists(f"[{record.grants},{record.folders},{record.files}]")
    record.unseen = bool(record.unseen)
    return record


def changing(record: Record, **changes: object) -> Statement:
    columns = ", ".join(f"{column} = ?" for column in changes)
    return f"UPDATE sessions SET {columns} WHERE number = ?", (*map(_stored, changes.values()), record.number)


class Records:
    def __init__(self, database: Database) -> None:
        self._database = database

    def draft(self, workspace: str, channel: str, **fields: Any) -> tuple[Record, Statement]:
        """A new record and the statement that stores it, which must be committed before the next draft."""
        [(last,)] = self._database.query("SELECT max(seq) FROM sqlite_sequence WHERE name = 'sessions'")
        digits, now = os.urandom(16).hex(), time.time()
        session_id = "-".join((digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]))
        record = Record((last or 0) + 1, session_id, workspace, channel, now, now, **fields)
        values = [_stored(value) for value in msgspec.structs.astuple(record)]
        return record, (f"INSERT INTO sessions VALUES ({', '.join('?' * len(values))})", values)

    def update(self, record: Record, *also: Statement, **changes: object) -> None:
        self._database.commit([changing(record, **changes), *also])
        for field, value in changes.items():
            setattr(record, field, value)

    def by_id(self, session_id: str) -> Record | None:
        return self._first("id = ?", session_id)

    def by_name(self, workspace: str, name: str) -> Record | None:
        return self._first("(workspace = ?1 OR project = ?1) AND name = ?2", workspace, name)

    def by_external_id(self, workspace: str, channel: str, external_id: str) -> Record | None:
        return self._first(
            "(workspace = ?1 OR project = ?1) AND channel = ?2 AND external_id = ?3", workspace, channel, external_id
        )

    def by_prefix(self, prefix: str) -> list[Record]:
        return self._select("id >= ? AND id < ? LIMIT 2", prefix, prefix + "~")

    def latest(self, workspace: str) -> Record | None:
        """An editor makes a session for each chat that it opens, so one that has had a turn comes first."""
        return self._first(
            "? IN (workspace, project) AND +parent IS NULL"
            " ORDER BY title IS NULL AND outcome IS NULL, updated_at DESC, number DESC LIMIT 1",
            workspace,
        )

    def children(self, record: Record) -> list[Record]:
        return self._select("parent = ?", record.number)

    def needing_attention(self) -> list[Record]:
        """Top-level sessions with a turn that has not ended, or whose ending no client has shown."""
        open_or_unseen = "SELECT session FROM open_turns UNION SELECT number FROM sessions WHERE unseen"
        return self._select(f"number IN ({open_or_unseen}) AND +parent IS NULL ORDER BY updated_at DESC")

    def with_open_turns(self) -> list[Record]:
        return self._select("number IN (SELECT session FROM open_turns)")

    def recent(self, workspace: str | None, before: tuple[float, int], limit: int, empty: bool = True) -> list[Record]:
        """Top-level sessions whose (updated_at, number) is below `before`, most recently used first."""
        return self._select(
            "(updated_at, number) < (?1, ?2) AND +parent IS NULL AND (?3 IS NULL OR ?3 IN (workspace, project))"
            " AND (?5 OR coalesce(title, outcome) IS NOT NULL) ORDER BY updated_at DESC, number DESC LIMIT ?4",
            *before,
            workspace,
            limit,
            empty,
        )

    def homes(self) -> list[str]:
        """The folders from which sessions are found."""
        return [home for (home,) in self._database.query("SELECT DISTINCT coalesce(project, workspace) FROM sessions")]

    def at_home_in(self, folder: str) -> list[Record]:
        return self._select("coalesce(project, workspace) = ?", folder)

    def delete(self, record: Record, *also: Statement) -> None:
        """`Bulk.purge` then deletes its log."""
        side_tables = ("open_turns", "turn_keys", "seen", "snapshot_versions", "snapshot_holders", "changes")
        self._database.commit(
            [
                *also,
                ("INSERT INTO strays VALUES (?)", (record.number,)),
                *((f"DELETE FROM {table} WHERE session = ?", (record.number,)) for table in side_tables),
                ("DELETE FROM sessions WHERE number = ?", (record.number,)),
            ]
        )

    def _first(self, condition: str, *params: object) -> Record | None:
        return next(iter(self._select(condition, *params)), None)

    def _select(self, condition: str, *params: object) -> list[Record]:
        return [_record(row) for row in self._database.query(f"SELECT * FROM sessions WHERE {condition}", *params)]
