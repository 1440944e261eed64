"""The history of each session's variables: one version for every turn that changed them.

A version has the seq at which its turn's first cell began. It is `exact` once it holds what the turn's last cell
left; until then it has an earlier state of that turn, or no content at all.

A small snapshot is stored in its version. A large one is a list of chunks, named by their digests and shared between
versions and sessions, so a save writes only what changed. A chunk goes with its last holder, by a trigger.
"""

import hashlib
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import trio

from sessions.store.chunking import chunks
from sessions.store.database import Database, Statement
from sessions.store.records import SEQ_BITS, Record

NOW = 1 << SEQ_BITS  # every seq is before it
MOST_VERSIONS = 500
MOST_BYTES = 64 << 20  # of one session's versions, compressed
INLINE_BYTES = 16 << 10
BATCH = 8  # chunks in one hold of the event loop
TRIM_EVERY = 256  # events, while versions are small
DIGEST_BYTES = 16


class Version(NamedTuple):
    seq: int
    exact: bool
    body: bytes | None  # zlib
    digests: bytes | None

    @property
    def is_empty(self) -> bool:
        return not (self.body or self.digests)


_EMPTY = Version(0, True, None, None)
_WRITE = "INSERT OR REPLACE INTO snapshot_versions VALUES (?, ?, ?, ?, ?)"


class Snapshots:
    """For one session, call one method that writes at a time."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def version(self, record: Record, before_seq: int = NOW) -> Version:
        """The last version before an event. If its turn saved nothing, it has the content of an earlier one."""
        sql = "SELECT seq, exact, body, digests FROM snapshot_versions WHERE session = ? AND seq < ?"
        rows = self._database.query(f"{sql} ORDER BY seq DESC LIMIT 1", record.number, before_seq)
        last = Version(*rows[0]) if rows else _EMPTY
        if last.exact or not last.is_empty:
            return last
        sql += " AND (exact OR body NOT NULL OR digests NOT NULL) ORDER BY seq DESC LIMIT 1"
        rows = self._database.query(sql, record.number, last.seq)
        return Version(last.seq, False, *rows[0][2:]) if rows else last

    async def read(self, version: Version) -> bytes | None:
        packed = [version.body] if version.body else []
        for batch in _batches(_split(version.digests)):
            for digest in batch:
                rows = self._database.query("SELECT body FROM snapshot_chunks WHERE digest = ?", digest)
                packed += (body for (body,) in rows)
            await trio.lowlevel.checkpoint()
        if version.digests or sum(map(len, packed)) > INLINE_BYTES:
            return await trio.to_thread.run_sync(lambda: b"".join(map(zlib.decompress, packed)))
        return zlib.decompress(packed[0]) if packed else None

    def mark_unsaved(self, record: Record, seq: int) -> None:
        """A cell is about to run."""
        sql = "INSERT INTO snapshot_versions VALUES (?, ?, 0, NULL, NULL) ON CONFLICT DO UPDATE SET exact = 0"
        self._database.commit([(sql, (record.number, seq))])

    async def save(self, record: Record, seq: int, snapshot: bytes, is_wanted: Callable[[], bool]) -> None:
        """Make this the version at `seq`. Nothing is written once `is_wanted` says no, as after a deletion."""
        body = digests = None
        if len(snapshot) <= INLINE_BYTES:
            body = zlib.compress(snapshot, 1)
        else:
            digests = await self._hold(record, seq, snapshot, is_wanted)
        if not is_wanted():
            return
        earlier, replaced = self.version(record, seq), self.version(record)
        if earlier[1:] == (True, body, digests):
            self._database.commit(
                [("DELETE FROM snapshot_versions WHERE session = ? AND seq = ?", (record.number, seq))]
            )
        else:
            self._database.commit([(_WRITE, (record.number, seq, True, body, digests))])
        if replaced[2:] != (body, digests) and (
            digests or replaced.digests or earlier.seq // TRIM_EVERY != seq // TRIM_EVERY
        ):
            await self._trim(record)

    def rewind(self, record: Record, before_seq: int, seq: int) -> bool:
        """Repeat at `seq` the version before `before_seq`. False if only an older one, or none, is left."""
        _, exact, body, digests = self.version(record, before_seq)
        body = body or (None if digests else zlib.compress(b""))  # without content it would stand for the one before
        self._database.commit([(_WRITE, (record.number, seq, exact, body, digests))])
        return bool(exact)

    def copying(self, source: Record, copy: Record, before_seq: int = NOW) -> list[Statement]:
        """Give a new session the history that `source` had before an event."""
        tables = {"snapshot_versions": "seq, exact, body, digests", "snapshot_holders": "digest, seq, size"}
        values = (copy.number, source.number, before_seq)
        return [
            (f"INSERT INTO {table} SELECT ?, {columns} FROM {table} WHERE session = ? AND seq < ?", values)
            for table, columns in tables.items()
        ]

    def _held(self, record: Record) -> dict[bytes, int]:
        return dict(self._database.query("SELECT digest, size FROM snapshot_holders WHERE session = ?", record.number))

    async def _hold(self, record: Record, seq: int, snapshot: bytes, is_wanted: Callable[[], bool]) -> bytes:
        """Store the chunks that the session lacks, and return the digests of all."""
        digests, fresh = await trio.to_thread.run_sync(_pack, snapshot, self._held(record), abandon_on_cancel=True)
        for batch in _batches(list(fresh)):
            if not is_wanted():
                break
            statements: list[Statement] = []
            for digest in batch:
                body = fresh[digest]
                statements += (
                    ("INSERT OR IGNORE INTO snapshot_chunks VALUES (?, ?)", (digest, body)),
                    ("INSERT INTO snapshot_holders VALUES (?, ?, ?, ?)", (record.number, digest, seq, len(body))),
                )
            self._database.commit(statements)
            await trio.lowlevel.checkpoint()
        return digests

    async def _trim(self, record: Record) -> None:
        """Drop the versions past the limits, oldest first, and the chunks that no version uses."""
        sql = "SELECT seq, ifnull(length(body), 0), digests FROM snapshot_versions WHERE session = ? ORDER BY seq DESC"
        versions = self._database.query(sql, record.number)
        kept, unused = await trio.to_thread.run_sync(_fitting, versions, self._held(record))
        if kept < len(versions):
            # The oldest stays without its content: it says from when on the history is missing.
            oldest, newest = versions[-1][0], versions[kept][0]
            where = "WHERE session = ? AND seq > ? AND seq <= ?"
            emptying = "UPDATE snapshot_versions SET exact = 0, body = NULL, digests = NULL"
            self._database.commit(
                [
                    (f"DELETE FROM snapshot_versions {where}", (record.number, oldest, newest)),
                    (f"{emptying} WHERE session = ? AND seq = ?", (record.number, oldest)),
                ]
            )
        for batch in _batches(unused):
            sql = "DELETE FROM snapshot_holders WHERE session = ? AND digest = ?"
            self._database.commit([(sql, (record.number, digest)) for digest in batch])
            await trio.lowlevel.checkpoint()


def _split(digests: bytes | None) -> list[bytes]:
    return [digests[at : at + DIGEST_BYTES] for at in range(0, len(digests), DIGEST_BYTES)] if digests else []


def _batches(digests: list[bytes]) -> Iterator[list[bytes]]:
    return (digests[at : at + BATCH] for at in range(0, len(digests), BATCH))


def _pack(snapshot: bytes, held: dict[bytes, int]) -> tuple[bytes, dict[bytes, bytes]]:
    digests, fresh = [], {}
    for chunk in chunks(snapshot):
        digests.append(digest := hashlib.sha256(chunk).digest()[:DIGEST_BYTES])
        if digest not in held and digest not in fresh:
            fresh[digest] = zlib.compress(chunk, 1)
    return b"".join(digests), fresh


def _fitting(versions: list[tuple[int, int, bytes | None]], held: dict[bytes, int]) -> tuple[int, list[bytes]]:
    """How many of the newest versions fit the limits, and the chunks that those do without."""
    unused, room, kept = set(held), MOST_BYTES, 0
    for _seq, size, digests in versions[:MOST_VERSIONS]:
        used = unused.intersection(_split(digests))
        room -= size + len(digests or b"") + sum(held[digest] for digest in used)
        if room < 0 and kept:
            break
        unused -= used
        kept += 1
    return kept, list(unused)
