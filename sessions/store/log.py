"""One session's event log.

Invariants:
- An event is redacted, then committed, and only then shown to watchers.
- `seq` counts from 1 without gaps, and the event that has a given `seq` never changes. A run of deltas is packed
  into one row that keeps their boundaries, so reading from any cursor gives what a live watcher saw.
"""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from itertools import accumulate, pairwise
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from protocol.content import own_words
from protocol.events import Event, Text, Thought, TurnEnded, TurnQueued, TurnSteered
from sessions.secrets import Secrets
from sessions.store.bulk import Bulk, copying
from sessions.store.database import Database, Statement
from sessions.store.records import PARTS_FROM, Record, changing

PAGE_ROWS = 256
PAGE_BYTES = 64 << 10
PART_BYTES = 1 << 20
PACK_DELTAS = 1024
PACK_CHARACTERS = 256 << 10
TITLE_CHARACTERS = 80
VOCABULARY = frozenset({"type", "status", "stopReason", "kind", "mode", "command", "verdict", "on"})  # never free text

_encode = msgspec.json.encode
_decode = msgspec.json.Decoder(Event).decode


class Entry(msgspec.Struct, gc=False):
    seq: int
    turn_id: str | None
    event: Event
    body: bytes  # `event` as JSON
    parts: bytes | None = None  # where a large body is stored

    def params(self, session_id: str) -> dict[str, Any]:
        return {"sessionId": session_id, "seq": self.seq, "turnId": self.turn_id, **msgspec.json.decode(self.body)}


def headline(queued: TurnQueued) -> str:
    words = queued.code if queued.prompt is None else own_words(queued.prompt)
    return " ".join((words or "")[: TITLE_CHARACTERS * 8].split())[:TITLE_CHARACTERS]


class Log:
    def __init__(self, database: Database, record: Record, secrets: Secrets) -> None:
        self._database = database
        self._record = record
        self._secrets = secrets
        self.watchers: list[Callable[[Entry], None]] = []
        self.viewers = 0  # how many of them show the events to a person
        last = database.query(
            "SELECT position FROM events WHERE position > ? AND position < ? ORDER BY position DESC LIMIT 1",
            record.origin,
            record.horizon,
        )
        self.seq: int = last[0][0] - record.origin if last else 0
        self._run: list[Text | Thought] = []  # the unpacked deltas that end the log, of one type and turn
        self._run_turn: str | None = None
        self._run_characters = 0
        self._staging = trio.Lock()
        self._staged: tuple[Event, Entry] | None = None

    def append(self, turn_id: str | None, *events: Event, first: Callable[[Entry], None] | None = None) -> list[Entry]:
        """Commit the events together, then show each to `first` and to the watchers."""
        entries = [self._entry(seq, turn_id, event) for seq, event in enumerate(events, self.seq + 1)]
        delta = entries[0].event if len(entries) == 1 and isinstance(entries[0].event, Text | Thought) else None
        extends_run = delta is not None and self._extends_run(turn_id, delta)
        statements = [] if extends_run else self._packing()
        for entry in entries:
            statements.append(_inserting(self._record, entry))
            if delta is None:
                statements += self._indexing(entry)
        self._database.commit(statements)

        self.seq += len(entries)
        if not extends_run:
            self._run, self._run_turn, self._run_characters = [], turn_id, 0
        if delta is not None:
            self._run.append(delta)
            self._run_characters += len(delta.text)
        for entry in entries:
            if first is not None:
                first(entry)
            for watcher in self.watchers:
                watcher(entry)
        return entries

    def read(self, after: int, *, merged: bool = False) -> list[Entry]:
        """The next page of events past `after`. With `merged`, packed deltas come as one, under the last one's seq."""
        rows = self._database.query_page(
            "SELECT position, turn, cuts, body FROM events WHERE position > ? AND position < ? LIMIT ?",
            self._record.origin + after,
            self._record.horizon,
            PAGE_ROWS,
            budget=PAGE_BYTES,
        )
        entries: list[Entry] = []
        for position, turn_id, cuts, body in rows:
            if is_large := not body:
                body, cuts = self._joined(cuts), None
            entry = Entry(position - self._record.origin, turn_id, _decode(body), body)
            entries += [entry] if cuts is None else _unpack(entry, msgspec.json.decode(cuts), after, merged)
            if is_large or len(entries) >= PACK_DELTAS:
                break
        return entries

    async def pages(self, after: int) -> AsyncIterator[list[Entry]]:
        """All that is past `after`, with deltas merged. Other tasks run between pages."""
        while after < self.seq and (page := self.read(after, merged=True)):
            yield page
            if (after := page[-1].seq) < self.seq:
                await trio.lowlevel.checkpoint()

    def as_stored(self, event: Event) -> Event:
        return self._entry(0, None, event).event

    def turn_with_key(self, key: str) -> str | None:
        rows = self._database.query(
            "SELECT turn FROM turn_keys WHERE session = ? AND key = ?", self._record.number, self._secrets.redact(key)
        )
        return rows[0][0] if rows else None

    def open_turns(self) -> dict[str, int]:
        """The turns that have not ended, each with the seq of its `turn.queued`."""
        return dict(self._database.query("SELECT turn, seq FROM open_turns WHERE session = ?", self._record.number))

    def ending_of(self, turn_id: str) -> TurnEnded | None:
        rows = self._database.query(
            "SELECT body FROM events WHERE position > ? AND position < ? AND turn = ? ORDER BY position DESC LIMIT 1",
            self._record.origin,
            self._record.horizon,
            turn_id,
        )
        last = _decode(rows[0][0]) if rows and rows[0][0] else None
        return last if isinstance(last, TurnEnded) else None

    def has_request(self, request_id: str) -> bool:
        rows = self._database.query(
            "SELECT 1 FROM events WHERE position > ? AND position < ? AND instr(body, ?)"
            " ORDER BY position DESC LIMIT 1",
            self._record.origin,
            self._record.horizon,
            _encode({"requestId": request_id})[1:-1],
        )
        return bool(rows)

    async def copy_to(
        self, copy: Record, bulk: Bulk, endings: Callable[[], list[tuple[str, Event]]]
    ) -> list[Statement]:
        """Copy most of this log. Commit the rest, which ends with `endings` by turn id, before the next wait."""
        origin, horizon, shift = self._record.origin, self._record.horizon, copy.origin - self._record.origin
        settled, last_part = origin + self.seq - len(self._run), self._last_part()  # a run is packed later
        await bulk.copy(origin, settled, shift)
        await bulk.copy(horizon, origin + last_part, shift)
        return [
            copying(settled, horizon, shift),
            copying(origin + last_part, origin + self._last_part(), shift),
            *(_inserting(copy, self._entry(seq, *ending)) for seq, ending in enumerate(endings(), self.seq + 1)),
        ]

    @asynccontextmanager
    async def staged(self, event: Event, bulk: Bulk) -> AsyncIterator[None]:
        """Store a large event in parts beforehand, so that appending it within the block holds nobody up."""
        entry = await trio.to_thread.run_sync(self._entry, 0, None, event)
        async with self._staging:
            first = self._last_part() + 1
            for part, start in enumerate(range(0, len(entry.body), PART_BYTES), first):
                row = (self._record.origin + part, memoryview(entry.body)[start : start + PART_BYTES])
                self._database.commit([("INSERT INTO events VALUES (?, NULL, NULL, ?)", row)])
                await bulk.breathe()
            self._staged = event, Entry(0, None, entry.event, entry.body, _encode([first, self._last_part()]))
            try:
                yield
            finally:
                self._staged = None

    def _last_part(self) -> int:
        origin = self._record.origin
        sql = "SELECT max(position) FROM events WHERE position > ? AND position < ?"
        [(last,)] = self._database.query(sql, origin + PARTS_FROM, origin + 2 * PARTS_FROM)
        return int(last - origin if last else PARTS_FROM)

    def _joined(self, parts: bytes) -> bytes:
        first, last = (self._record.origin + part for part in msgspec.json.decode(parts))
        rows = self._database.query("SELECT body FROM events WHERE position BETWEEN ? AND ?", first, last)
        return b"".join(body for (body,) in rows)

    def _entry(self, seq: int, turn_id: str | None, event: Event) -> Entry:
        if self._staged and self._staged[0] is event:
            return replace(self._staged[1], seq=seq, turn_id=turn_id)
        body = _encode(event)
        if self._secrets.in_json(body):
            body = _encode(self._redacted(msgspec.to_builtins(event)))
            event = _decode(body)
        return Entry(seq, turn_id, event, body)

    def _redacted(self, value: object) -> object:
        match value:
            case str():
                return self._secrets.redact(value)
            case list() | tuple():
                return [self._redacted(item) for item in value]
            case dict():
                return {key: item if key in VOCABULARY else self._redacted(item) for key, item in value.items()}
        return value

    def _extends_run(self, turn_id: str | None, delta: Text | Thought) -> bool:
        return (
            0 < len(self._run) < PACK_DELTAS
            and self._run_characters < PACK_CHARACTERS
            and turn_id == self._run_turn
            and type(delta) is type(self._run[0])
        )

    def _packing(self) -> list[Statement]:
        if len(self._run) < 2:
            return []
        last = self._record.origin + self.seq
        whole = type(self._run[0])("".join(delta.text for delta in self._run))
        cuts = _encode([len(delta.text) for delta in self._run])
        return [
            ("DELETE FROM events WHERE position > ? AND position <= ?", (last - len(self._run), last)),
            ("INSERT INTO events VALUES (?, ?, ?, ?)", (last, self._run_turn, cuts, _encode(whole))),
        ]

    def _indexing(self, entry: Entry) -> list[Statement]:
        record, event = self._record, entry.event
        statements: list[Statement] = []
        if isinstance(event, TurnQueued):
            record.updated_at = time.time()
            record.title = record.title or (None if event.command else headline(event) or None)
            statements += [
                ("INSERT INTO open_turns VALUES (?, ?, ?)", (record.number, entry.turn_id, entry.seq)),
                changing(record, updated_at=record.updated_at, title=record.title),
            ]
        if isinstance(event, TurnQueued | TurnSteered) and event.key:
            statements.append(("INSERT INTO turn_keys VALUES (?, ?, ?)", (record.number, event.key, entry.turn_id)))
        if isinstance(event, TurnEnded):
            cut = None if event.stop_reason in (None, "end_turn") else f"The turn stopped early: {event.stop_reason}."
            record.outcome, record.error = event.status, event.error.message if event.error else cut
            record.unseen = not self.viewers and event.status != "cancelled" and record.parent is None
            if event.usage and record.cost is not None:
                record.cost = None if event.usage.cost is None else record.cost + event.usage.cost
            ending = {name: getattr(record, name) for name in ("outcome", "error", "unseen", "cost")}
            statements.append(changing(record, **ending))
            statements.append(("DELETE FROM open_turns WHERE session = ? AND turn = ?", (record.number, entry.turn_id)))
        return statements


def _inserting(record: Record, entry: Entry) -> Statement:
    row = (record.origin + entry.seq, entry.turn_id, entry.parts, b"" if entry.parts else entry.body)
    return "INSERT INTO events VALUES (?, ?, ?, ?)", row


def _unpack(packed: Entry, lengths: list[int], after: int, merged: bool) -> list[Entry]:
    whole = packed.event
    assert isinstance(whole, Text | Thought)
    seen = max(0, after - (packed.seq - len(lengths)))
    bounds = [0, *accumulate(lengths)][seen:]
    spans = [(bounds[0], bounds[-1])] if merged else list(pairwise(bounds))
    deltas = [type(whole)(whole.text[start:end]) for start, end in spans]
    first = packed.seq - len(deltas) + 1
    return [Entry(seq, packed.turn_id, delta, _encode(delta)) for seq, delta in enumerate(deltas, first)]
