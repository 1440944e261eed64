"""The database of checkpoints: what each turn changed, the contents for that, and what is under way.

It is apart from the store because it is used from threads, and its rows are large. All of it blocks.
"""

import os
import sqlite3
import threading
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from sessions.system.folders import is_within
from sessions.workspace.versions import Change, Version, count_lines

SCHEMA = """
CREATE TABLE contents (digest BLOB NOT NULL UNIQUE, body BLOB NOT NULL);  -- zlib

-- A step is what one `undo` takes back: a turn, known by the seq of its `turn.queued`, or a merge.
-- While it is undone, its changes are those that the undo made. So undo and redo both reverse its changes.
CREATE TABLE steps (
    number INTEGER PRIMARY KEY AUTOINCREMENT, session TEXT NOT NULL, seq INTEGER NOT NULL, kind TEXT NOT NULL,
    undone INTEGER NOT NULL DEFAULT 0,  -- rises with each undo; the steps of one rewind share it
    gap TEXT,  -- why its changes are not all known
    commits INTEGER NOT NULL DEFAULT 0  -- it ran `git commit`
);
CREATE INDEX steps_by_session ON steps (session, seq);
CREATE TABLE changes (
    step INTEGER NOT NULL REFERENCES steps ON DELETE CASCADE, path BLOB NOT NULL, change BLOB NOT NULL,
    before BLOB, after BLOB, added INTEGER NOT NULL, removed INTEGER NOT NULL  -- lines; -1 until someone asks
);
CREATE INDEX changes_by_step ON changes (step, path);

-- What a killed daemon leaves for the next.
CREATE TABLE spans (number INTEGER PRIMARY KEY, span BLOB NOT NULL, before BLOB);
CREATE TABLE pending (session TEXT NOT NULL, verb TEXT NOT NULL, changes BLOB NOT NULL, is_done INTEGER NOT NULL);

-- Each tree as its last scan found it, and the sessions that have had it scanned.
CREATE TABLE folders (root BLOB, path BLOB, entries BLOB NOT NULL, PRIMARY KEY (root, path));
CREATE TABLE tree_users (root BLOB, session TEXT, PRIMARY KEY (root, session));

-- A worktree's files as they were made, and, with a step, as each merge took them.
CREATE TABLE worktrees (path BLOB PRIMARY KEY, worktree BLOB NOT NULL);
CREATE TABLE bases (
    worktree BLOB NOT NULL REFERENCES worktrees ON DELETE CASCADE, step INTEGER, path BLOB NOT NULL,
    base BLOB NOT NULL, digest BLOB
);
CREATE INDEX bases_by_worktree ON bases (worktree, path);
PRAGMA user_version = 1;
"""
UNUSED_CONTENTS = """
DELETE FROM contents WHERE digest IN (
    SELECT digest FROM contents EXCEPT SELECT before FROM changes EXCEPT SELECT after FROM changes
    EXCEPT SELECT before FROM spans EXCEPT SELECT digest FROM bases
)"""
EXPIRED = "its checkpoint was dropped to keep within the disk limit"

Load = Callable[[Version], bytes | None]  # None: the content is not to be had
encode = msgspec.msgpack.encode
_decode_change = msgspec.msgpack.Decoder(Change).decode
decode_changes = msgspec.msgpack.Decoder(list[Change]).decode


class UndoStep(Struct, frozen=True):
    number: int
    session: str
    seq: int
    kind: Literal["turn", "merge"]
    undone: int
    gap: str | None
    commits: int


class Ledger:
    """One connection, which threads take turns at."""

    def __init__(self, path: str) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
        self._lock = threading.RLock()
        # Each turn that changes a file counts all of its session's files again.
        self._counted = lru_cache(4096)(lambda before, after: count_lines(self.content(before), self.content(after)))
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        is_new = self.run("PRAGMA user_version") == [(0,)]
        self._connection.executescript(f"""
            {"PRAGMA auto_vacuum = INCREMENTAL;" * is_new}
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = NORMAL;
            PRAGMA wal_autocheckpoint = 0;  -- a span may be noted on the event loop; `trim` does it once a minute
            PRAGMA secure_delete = ON;
            PRAGMA foreign_keys = ON;
            PRAGMA cache_size = -1024;
            PRAGMA journal_size_limit = 4194304;
            {f"BEGIN; {SCHEMA} COMMIT;" * is_new}
        """)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def run(self, sql: str, *params: object) -> list[Any]:
        with self._lock:
            return self._connection.execute(sql, params).fetchall()

    def insert(self, sql: str, *params: object) -> int:
        """Returns the new row's number."""
        with self._lock:
            return self._connection.execute(sql, params).lastrowid or 0

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            yield

    def sync(self) -> None:
        """Make all that is committed outlive a power cut."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    # Contents

    def keep(self, version: Version, content: bytes) -> None:
        self.run("INSERT OR IGNORE INTO contents VALUES (?, ?)", version.digest, zlib.compress(content, 1))

    def has(self, version: Version) -> bool:
        return bool(self.run("SELECT 1 FROM contents WHERE digest = ?", version.digest))

    def load(self, version: Version) -> bytes | None:
        rows = self.run("SELECT body FROM contents WHERE digest = ?", version.digest)
        return zlib.decompress(rows[0][0]) if rows else None

    def content(self, version: Version | None) -> bytes:
        """Empty for what has none."""
        return (self.load(version) or b"") if version and version.has_content else b""

    def keep_for(self, change: Change, load: Load) -> Change:
        """Keep its contents. A version whose content is not to be had comes back with a gap."""

        def kept(version: Version | None) -> Version | None:
            if version and version.has_content and not self.has(version):
                if (content := load(version)) is None:
                    return Version(version.mode, version.digest, "lost")
                self.keep(version, content)
            return version

        return Change(change.path, kept(change.before), kept(change.after), change.sure)

    def count_lines(self, change: Change) -> tuple[int, int]:
        return (0, 0) if change.gap else self._counted(change.before, change.after)

    # Steps

    def steps(self, session: str) -> list[UndoStep]:
        """Oldest first."""
        return [
            UndoStep(*row) for row in self.run("SELECT * FROM steps WHERE session = ? ORDER BY seq, number", session)
        ]

    def add_step(self, session: str, seq: int, kind: str) -> int:
        return self.insert("INSERT INTO steps (session, seq, kind) VALUES (?, ?, ?)", session, seq, kind)

    def turn_step(self, session: str, seq: int) -> int:
        rows = self.run("SELECT number FROM steps WHERE session = ? AND seq = ? AND kind = 'turn'", session, seq)
        return int(rows[0][0]) if rows else self.add_step(session, seq, "turn")

    def changes(self, step: int) -> list[Change]:
        """In the order that they were made."""
        rows = self.run("SELECT change FROM changes WHERE step = ? ORDER BY rowid", step)
        return [_decode_change(change) for (change,) in rows]

    def counted_changes(self, session: str, seq: int | None) -> dict[int, list[tuple[Change, int, int]]]:
        """By step, for one turn or for all: each change with its added and removed lines."""
        counted: dict[int, list[tuple[Change, int, int]]] = {}
        sql = """SELECT changes.rowid, step, change, added, removed FROM steps JOIN changes ON step = number
            WHERE session = ? AND seq = coalesce(?, seq) ORDER BY changes.rowid"""
        news = []
        for row, step, encoded, added, removed in self.run(sql, session, seq):
            change = _decode_change(encoded)
            if added < 0:
                added, removed = self.count_lines(change)
                news.append((added, removed, row, encoded))
            counted.setdefault(step, []).append((change, added, removed))
        if news:
            with self.transaction():  # another thread may have put another change in a row's place
                sql = "UPDATE changes SET added = ?, removed = ? WHERE rowid = ? AND change = ?"
                self._connection.executemany(sql, news)
        return counted

    def contents_before(self, path: bytes, version: Version | None, most: int = 16) -> list[bytes]:
        """Those that led to this version by changes that follow one another, newest first."""
        contents = []
        for (encoded,) in self.run("SELECT change FROM changes WHERE path = ? ORDER BY rowid DESC LIMIT ?", path, most):
            if (change := _decode_change(encoded)).after != version:
                break
            if (version := change.before) and version.has_content:
                contents.append(self.content(version))
        return contents

    def record(self, step: int, changes: Iterable[Change]) -> None:
        """A change that goes on from the step's last one to that path is joined to it. The contents must be kept."""
        for change in changes:
            sql = "SELECT rowid, change FROM changes WHERE step = ? AND path = ? ORDER BY rowid DESC LIMIT 1"
            for row, encoded in self.run(sql, step, change.path):
                last = _decode_change(encoded)
                if (last.after, last.sure) == (change.before, change.sure):
                    self.run("DELETE FROM changes WHERE rowid = ?", row)
                    change = Change(change.path, last.before, change.after, change.sure)
            if change.before != change.after:
                digests = [version and version.digest for version in (change.before, change.after)]
                row = (step, change.path, encode(change), *digests)
                self.run("INSERT INTO changes VALUES (?, ?, ?, ?, ?, -1, -1)", *row)

    def flip(self, step: UndoStep, changes: Sequence[Change], undone: int) -> None:
        self.run("DELETE FROM changes WHERE step = ?", step.number)
        self.record(step.number, changes)
        self.run("UPDATE steps SET undone = ? WHERE number = ?", undone, step.number)

    def make_sure(self, step: int, paths: Container[bytes]) -> None:
        with self.transaction():
            changes = [Change(c.path, c.before, c.after, c.sure or c.path in paths) for c in self.changes(step)]
            self.run("DELETE FROM changes WHERE step = ?", step)
            self.record(step, changes)

    def move_steps(self, session: str, old: bytes, new: bytes) -> None:
        for step in self.steps(session):
            changes = [
                msgspec.structs.replace(change, path=new + change.path[len(old) :])
                if is_within(change.path, old)
                else change
                for change in self.changes(step.number)
            ]
            self.flip(step, changes, step.undone)

    def copy_steps(self, source: str, copy: str, before_seq: int) -> None:
        with self.transaction():
            for step in self.steps(source):
                if step.kind == "turn" and step.seq < before_seq and not step.undone:
                    number = self.add_step(copy, step.seq, step.kind)
                    self.run("UPDATE steps SET gap = ? WHERE number = ?", step.gap, number)
                    columns = "path, change, before, after, added, removed"
                    sql = f"INSERT INTO changes SELECT ?, {columns} FROM changes WHERE step = ? ORDER BY rowid"
                    self.run(sql, number, step.number)

    # Space

    def used_bytes(self) -> int:
        sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count,"
        return int(self.run(sql + " pragma_page_size")[0][0])

    def trim(self, most_bytes: int) -> None:
        """Drop the contents that nothing needs and then, while too much is left, the oldest steps."""
        self.run(UNUSED_CONTENTS)
        while self.used_bytes() > most_bytes:
            steps = self.run("SELECT DISTINCT step FROM changes ORDER BY step")[:-1]  # the newest always stays
            if not steps:
                break
            with self.transaction():
                for (step,) in steps[: len(steps) // 8 + 1]:
                    self.run("DELETE FROM changes WHERE step = ?", step)
                    self.run("UPDATE steps SET gap = ? WHERE number = ?", EXPIRED, step)
                self.run(UNUSED_CONTENTS)
        with self._lock:
            self._connection.executescript("PRAGMA incremental_vacuum")
        self.sync()
