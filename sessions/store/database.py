"""The store's file: its format, the checks made before it is opened, and transactions."""

import os
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import quote

from sessions.system.stamps import inode_at

IN_MEMORY = ":memory:"
FORMAT = 2
APPLICATION_ID = 0x7475726E  # "turn"
OLDEST_SQLITE = (3, 33, 0)
SIDE_FILE_BYTES = 64 << 10
AUTOCHECKPOINT_PAGES = 16_384  # a last resort: the flusher checkpoints off the event loop
FULL_CHECK_BYTES = 16 << 20  # reading all of a larger store would hold up every start; `doctor` does that

FORMAT_1 = f"""
CREATE TABLE sessions (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    workspace TEXT NOT NULL,
    channel TEXT NOT NULL,
    created_at REAL NOT NULL,
    updated_at REAL NOT NULL,
    name TEXT,
    external_id TEXT,
    parent INTEGER,
    title TEXT,
    mode TEXT,
    model TEXT,
    grants TEXT NOT NULL,  -- JSON: the rules added by allow_always
    unsaved_cells INTEGER NOT NULL  -- a cell has run since the snapshot
);
CREATE UNIQUE INDEX sessions_by_name ON sessions (workspace, name) WHERE name IS NOT NULL;
CREATE UNIQUE INDEX sessions_by_external_id ON sessions (workspace, channel, external_id)
    WHERE external_id IS NOT NULL;
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_use ON sessions (updated_at);

-- position = session number << 32 | seq, so that a log is one range of one b-tree.
-- A row with `cuts` packs several deltas: their lengths, as JSON. It has the seq of the last one.
-- Since format 2, a row with no body is a large event, and `cuts` has the first and last seq of its parts.
CREATE TABLE events (position INTEGER PRIMARY KEY, turn TEXT, cuts BLOB, body BLOB NOT NULL);

-- Both are indexes over `events`, written in the same transactions.
CREATE TABLE open_turns (session INTEGER, turn TEXT, seq INTEGER NOT NULL, PRIMARY KEY (session, turn)) WITHOUT ROWID;
CREATE TABLE turn_keys (session INTEGER, key TEXT, turn TEXT NOT NULL, PRIMARY KEY (session, key)) WITHOUT ROWID;

CREATE TABLE snapshots (session INTEGER PRIMARY KEY, body BLOB NOT NULL);  -- zlib
CREATE TABLE changes (
    session INTEGER, path TEXT, turn TEXT NOT NULL, after_digest TEXT NOT NULL, withheld INTEGER NOT NULL,
    before BLOB,  -- zlib
    PRIMARY KEY (session, path)
);
PRAGMA application_id = {APPLICATION_ID};
"""

FORMAT_2 = """
ALTER TABLE sessions ADD project TEXT;
CREATE INDEX sessions_by_project ON sessions (project) WHERE project IS NOT NULL;
ALTER TABLE sessions ADD folders TEXT NOT NULL DEFAULT '[]';
ALTER TABLE sessions ADD files TEXT NOT NULL DEFAULT '[]';
ALTER TABLE sessions ADD cost REAL;
ALTER TABLE sessions ADD outcome TEXT;
ALTER TABLE sessions ADD error TEXT;

-- Logs without a session: half deleted, or half copied.
CREATE TABLE strays (session INTEGER PRIMARY KEY);

-- Each file as a session last read or wrote it.
CREATE TABLE seen (session INTEGER, path BLOB, fingerprint BLOB NOT NULL, PRIMARY KEY (session, path)) WITHOUT ROWID;

CREATE TABLE snapshot_versions (
    session INTEGER, seq INTEGER, exact INTEGER NOT NULL, body BLOB, digests BLOB, PRIMARY KEY (session, seq)
);
CREATE TABLE snapshot_chunks (digest BLOB PRIMARY KEY, body BLOB NOT NULL);  -- zlib
CREATE TABLE snapshot_holders (  -- `seq` is that of the first version to use the chunk
    session INTEGER, digest BLOB, seq INTEGER NOT NULL, size INTEGER NOT NULL, PRIMARY KEY (session, digest)
) WITHOUT ROWID;
CREATE INDEX snapshot_holders_by_digest ON snapshot_holders (digest);
CREATE TRIGGER snapshot_chunk_released AFTER DELETE ON snapshot_holders
    WHEN NOT EXISTS (SELECT 1 FROM snapshot_holders WHERE digest = old.digest)
    BEGIN DELETE FROM snapshot_chunks WHERE digest = old.digest; END;
-- Format 1 kept the variables as of the last cell. Those between the first cell and that one are marked as missing.
CREATE TEMP VIEW cells AS SELECT position FROM events WHERE instr(body, CAST('"call.started"' AS BLOB));
INSERT INTO snapshot_versions SELECT number, ifnull(
    (SELECT max(position) FROM cells WHERE position BETWEEN number << 32 AND (number + 1) << 32) & 0xffffffff, 0
), NOT unsaved_cells, body, NULL FROM sessions LEFT JOIN snapshots ON session = number
    WHERE unsaved_cells OR body NOT NULL;
INSERT OR IGNORE INTO snapshot_versions SELECT session, ifnull(
    (SELECT min(position) FROM cells WHERE position BETWEEN session << 32 AND (session + 1) << 32) & 0xffffffff, 0
), 0, NULL, NULL FROM snapshot_versions;
DROP VIEW cells;
DROP TABLE snapshots;
ALTER TABLE sessions RENAME unsaved_cells TO unseen;  -- dropping a column would need SQLite 3.35
UPDATE sessions SET unseen = 0;
CREATE INDEX sessions_unseen ON sessions (number) WHERE unseen;

-- The rules added by allow_project. They outlive sessions.
CREATE TABLE project_rules (project TEXT, rule TEXT, PRIMARY KEY (project, rule)) WITHOUT ROWID;

-- What was spent, by local day. It names no session, and outlives them.
CREATE TABLE spending (
    day TEXT, model TEXT, project TEXT,
    requests INTEGER NOT NULL, unpriced INTEGER NOT NULL,  -- how many of them have no part in `cost`
    input INTEGER NOT NULL, output INTEGER NOT NULL, cached INTEGER NOT NULL, cost REAL NOT NULL,
    PRIMARY KEY (day, model, project)
) WITHOUT ROWID;
"""

# A new store is made by the same steps that bring an old one up to date, in one transaction.
MIGRATIONS = (FORMAT_1, FORMAT_2)

Statement = tuple[str, Sequence[Any]]


class StoreError(Exception):
    """The store cannot be opened, read or written. A failed write stored nothing."""


def check_integrity(path: str) -> str | None:
    """Read the whole store without changing it, and say what is wrong with it, if anything."""
    return _problem(path, thorough=True)


def _problem(path: str, thorough: bool) -> str | None:
    if not os.path.exists(path) or os.path.getsize(path) == 0:
        return None
    # Without a write-ahead log to read, `immutable` keeps SQLite from leaving side files behind.
    access = "mode=ro" if os.path.exists(path + "-wal") else "immutable=1"
    remedy = "Restore it from a backup, or move it aside to start afresh."
    try:
        with closing(sqlite3.connect(f"file:{quote(os.fsencode(path))}?{access}", uri=True)) as reader:
            (owner,) = reader.execute("PRAGMA application_id").fetchone()
            (version,) = reader.execute("PRAGMA user_version").fetchone()
            if not reader.execute("SELECT 1 FROM sqlite_schema").fetchone() and version == 0:
                return None
            if owner != APPLICATION_ID:
                return f"{path} is not a turnd store. Move it aside, or choose another with --db."
            if version > FORMAT:
                return f"{path} has format {version}, newer than this turnd's format {FORMAT}. Upgrade turnd."
            whole = thorough or os.path.getsize(path) <= FULL_CHECK_BYTES
            for scope in ["1"] if whole else ["sessions", "open_turns"]:
                (finding,) = reader.execute(f"PRAGMA quick_check({scope})").fetchone()
                if finding != "ok":
                    return f"{path} is damaged ({finding.splitlines()[-1]}). {remedy}"
    except sqlite3.OperationalError as error:
        return f"{path} cannot be read ({_full_disk(path) or error})."
    except sqlite3.DatabaseError as error:
        return f"{path} is damaged ({error}). {remedy}"
    return None


def _full_disk(path: str) -> str | None:
    """SQLite reports one as an I/O error if it strikes at the side files."""
    with suppress(OSError):
        if shutil.disk_usage(os.path.dirname(path)).free < SIDE_FILE_BYTES:
            return "the disk is full"
    return None


class Database:
    """One connection, used on the event loop alone. A commit outlives the process; `Flusher` makes it outlive power."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.commits = 0
        self.after_commit: Callable[[], None] = lambda: None
        self._riding: list[Statement] = []
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            oldest = ".".join(map(str, OLDEST_SQLITE))
            raise StoreError(f"this Python has SQLite {sqlite3.sqlite_version}, and turnd needs {oldest} or newer")
        if path != IN_MEMORY and (problem := _problem(path, thorough=False)):
            raise StoreError(problem)
        try:
            if path != IN_MEMORY and not os.path.exists(path):
                os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))  # SQLite's side files copy this mode
            # Waiting for another writer would stall the event loop, and there should be none.
            self._connection = sqlite3.connect(path, isolation_level=None, timeout=0.04)
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            if version == 0:
                self._connection.execute("PRAGMA auto_vacuum = INCREMENTAL")
            if self._connection.execute("PRAGMA journal_mode = WAL").fetchone()[0] not in ("wal", "memory"):
                raise OSError("its file system cannot hold a write-ahead log; set XDG_STATE_HOME to a local folder")
            self._connection.executescript(f"""
                PRAGMA synchronous = NORMAL;
                PRAGMA secure_delete = ON;
                PRAGMA cache_size = -1024;
                PRAGMA wal_autocheckpoint = {AUTOCHECKPOINT_PAGES};
                PRAGMA journal_size_limit = 8388608;
            """)
            if steps := "".join(MIGRATIONS[version:]):
                self._connection.executescript(f"BEGIN; {steps} PRAGMA user_version = {FORMAT}; COMMIT;")
            self.query("SELECT 1 FROM sessions LIMIT 1")  # opens the write-ahead log
            self._inode = None if path == IN_MEMORY else os.stat(path).st_ino
        except (sqlite3.Error, OSError) as error:
            raise StoreError(f"cannot open the store {path}: {_full_disk(path) or error}") from error

    def query(self, sql: str, *params: object) -> list[Any]:
        try:
            return self._connection.execute(sql, params).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"cannot read the store {self.path}: {error}") from error

    def query_page(self, sql: str, *params: object, budget: int) -> list[Any]:
        """Like `query`, but stops once the rows' last columns add up to `budget` bytes."""
        rows = []
        try:
            with closing(self._connection.execute(sql, params)) as cursor:
                for row in cursor:
                    rows.append(row)
                    budget -= len(row[-1])
                    if budget <= 0:
                        break
        except sqlite3.Error as error:
            raise StoreError(f"cannot read the store {self.path}: {error}") from error
        return rows

    def with_next_commit(self, statement: Statement) -> None:
        """For a caller that knows that one follows at once."""
        self._riding.append(statement)

    def commit(self, statements: Sequence[Statement]) -> None:
        """Run all of the statements, or none."""
        if self._riding:
            statements = [*self._riding, *statements]
        if self._inode is not None and self._inode != inode_at(self.path):
            raise StoreError(f"the store {self.path} was deleted or replaced under the daemon: run `turnd restart`")
        try:
            if len(statements) == 1:
                self._connection.execute(*statements[0])
            else:
                self._in_transaction(statements)
        except sqlite3.Error as error:
            raise StoreError(f"cannot write to the store {self.path}: {error}") from error
        self.commits += 1
        self._riding.clear()
        self.after_commit()

    def _in_transaction(self, statements: Iterable[Statement]) -> None:
        with self._connection:
            self._connection.execute("BEGIN IMMEDIATE")
            for statement in statements:
                self._connection.execute(*statement)

    @contextmanager
    def checkpointed_elsewhere(self) -> Iterator[None]:
        """Keep the write-ahead log from starting over while another connection's checkpoint gets under way.

        Before SQLite 3.51.3 that race corrupts the store. The log starts over only once all of it has been copied, so
        this adds a frame that nothing but that checkpoint can copy.
        """
        self.query("PRAGMA wal_autocheckpoint = 0")
        try:
            self.commit([(f"PRAGMA user_version = {FORMAT}", ())])
            yield
        finally:
            self.query(f"PRAGMA wal_autocheckpoint = {AUTOCHECKPOINT_PAGES}")

    def release_pages(self, most: int) -> bool:
        """Take free pages out of the file. Returns whether any are left."""
        try:
            self._connection.executescript(f"PRAGMA incremental_vacuum({most})")
        except sqlite3.Error as error:
            raise StoreError(f"cannot shrink the store {self.path}: {error}") from error
        return bool(self.query("PRAGMA freelist_count")[0][0])

    def size(self) -> int:
        if self.path == IN_MEMORY:
            return int(self.query("PRAGMA page_count")[0][0] * self.query("PRAGMA page_size")[0][0])
        return sum(os.path.getsize(name) for name in (self.path, self.path + "-wal") if os.path.exists(name))

    def close(self) -> None:
        self._connection.close()
