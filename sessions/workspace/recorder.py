"""Records in the ledger what changes while spans are open. All of it blocks.

Invariants:
1. Each span begins and ends with a scan of every tree that has an open span near it. So what a scan finds happened
   while exactly the open spans were open.
2. A span is in the ledger while it is open, so the next daemon can end it if this one is killed.
"""

import os
import re
import sqlite3
import stat
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
import trio

from sessions.system.baton import Baton
from sessions.system.folders import is_within
from sessions.workspace import disk, worktrees
from sessions.workspace.findings import Found
from sessions.workspace.ledger import Ledger, encode
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.spans import Owner, Span, attribute, is_in_inner_tree, note_doubt
from sessions.workspace.survey import TooLarge
from sessions.workspace.tree import Tree
from sessions.workspace.trees import Trees
from sessions.workspace.versions import Change, Version, digest_of

HEARTBEAT_S = 0.1  # how closely the next daemon can tell when this one died
COMMITS = re.compile(rb"\bgit\s[^;&|\n]{0,200}\b(commit|add|mv|rm)\b")
TROUBLE = (OSError, sqlite3.Error, TooLarge)


def left_open(ledger: Ledger) -> list[Span]:
    rows = ledger.run("SELECT number, span FROM spans")
    return [msgspec.structs.replace(msgspec.msgpack.decode(span, type=Span), number=number) for number, span in rows]


class Recorder:
    def __init__(self, trees: Trees, holds_secret: disk.HoldsSecret, baton: Baton) -> None:
        self._trees, self._holds_secret, self._baton = trees, holds_secret, baton
        self.spans: list[Span] = []  # the open ones; threads change it, so loop over a copy
        self.news: set[Owner] = set()  # the turns that something was recorded for

    @contextmanager
    def changing(self, ledger: Ledger, changes: Sequence[Change]) -> Iterator[None]:
        """For a job that works EVERYWHERE: these changes are turnd's own, not those of a running command."""
        self.scan_near(ledger, EVERYWHERE)
        try:
            yield
        finally:
            self.scan_near(ledger, EVERYWHERE, leaving_out={change.path for change in changes})

    def begin(self, span: Span, unsaved: bytes | None, ledger: Ledger) -> None:
        if (tree := self._trees.get(span.path)) and self._trees.is_due(span.path, span.since_ns):
            tree.doubt()
        try:
            self.scan_near(ledger, span.path)
            if span.is_tree:
                self.prepare_tree(span.path, ledger)
            else:
                self._read_before(ledger, span, unsaved)
        except TROUBLE as error:
            if not (span.is_added and isinstance(error, TooLarge)):  # or each turn would seem to have changed files
                self._note_gap(ledger, span.owner, error)
            raise
        self.enter(ledger, span)

    def enter(self, ledger: Ledger, span: Span) -> None:
        if span.is_tree:
            ledger.run("INSERT OR IGNORE INTO tree_users VALUES (?, ?)", span.path, span.owner.session)
        if COMMITS.search(span.command):
            step = ledger.turn_step(span.owner.session, span.owner.seq)
            ledger.run("UPDATE steps SET commits = 1 WHERE number = ?", step)
        kept = span.unsaved or span.before
        span.number = ledger.insert("INSERT INTO spans VALUES (NULL, ?, ?)", encode(span), kept and kept.digest)
        self.spans.append(span)

    def prepare_tree(self, root: bytes, ledger: Ledger) -> None:
        if root not in self.busy_roots():
            self._trees.prepare(ledger, root)
            self._scan(ledger, root, ())

    def _read_before(self, ledger: Ledger, span: Span, unsaved: bytes | None) -> None:
        span.before, content = disk.read(span.path, self._holds_secret)
        if unsaved is not None and not self._holds_secret(unsaved):
            mode = span.before.mode if span.before else stat.S_IFREG | 0o644
            span.unsaved, content = Version(mode, digest_of(unsaved)), unsaved
        if (kept := span.unsaved or span.before) and kept.has_content and not ledger.has(kept):
            ledger.keep(kept, content)
        folder = span.path
        while not os.path.lexists(folder := os.path.dirname(folder)):
            span.missing_folders.insert(0, folder)

    def end(self, span: Span, ledger: Ledger) -> None:
        if span not in self.spans:
            return
        try:
            if span.is_tree:
                self._scan(ledger, span.path, self.spans[:])
                if span.doubted and not span.in_background:
                    ledger.make_sure(ledger.turn_step(span.owner.session, span.owner.seq), set(span.doubted))
                    self.news.add(span.owner)
            else:
                self._record_write(ledger, span)
            self.scan_near(ledger, span.path, but=span.path)
        finally:
            self.leave(ledger, span)

    def leave(self, ledger: Ledger, span: Span) -> None:
        self.spans.remove(span)
        ledger.run("DELETE FROM spans WHERE number = ?", span.number)

    def _record_write(self, ledger: Ledger, span: Span, sure: bool = True) -> None:
        after, content = disk.read(span.path, self._holds_secret)
        changes = [Change(path, None, disk.read(path, self._holds_secret)[0], sure) for path in span.missing_folders]
        if after != span.before:
            change = Change(span.path, span.unsaved or span.before, after, sure)
            changes.append(ledger.keep_for(change, lambda version: content if version == after else None))
        if changes:
            with ledger.transaction():
                self._record(ledger, span.owner, changes)
                worktrees.note_written(ledger, span.path, span.before, self._holds_secret)
                ledger.run("DELETE FROM spans WHERE number = ?", span.number)
            span.number = 0  # another span may get the same

    def _record(self, ledger: Ledger, owner: Owner, changes: Sequence[Change]) -> None:
        ledger.record(ledger.turn_step(owner.session, owner.seq), changes)
        ledger.run("DELETE FROM pending WHERE session = ?", owner.session)
        self.news.add(owner)

    def _note_gap(self, ledger: Ledger, owner: Owner, error: Exception) -> None:
        gap = f"not all that the turn changed was recorded: {error}"
        ledger.run("UPDATE steps SET gap = ? WHERE number = ?", gap, ledger.turn_step(owner.session, owner.seq))

    # Trees

    def busy_roots(self) -> set[bytes]:
        return {span.path for span in self.spans[:] if span.is_tree}

    def roots_near(self, path: bytes) -> set[bytes]:
        return {root for root in self.busy_roots() if is_within(path, root) or is_within(root, path)}

    def scan_near(self, ledger: Ledger, path: bytes, but: bytes = b"", leaving_out: Collection[bytes] = ()) -> None:
        for root in self.roots_near(path) - {but}:
            with suppress(*TROUBLE):  # noted in the turns that it concerns
                self._scan(ledger, root, self.spans[:], leaving_out)

    def _scan(
        self, ledger: Ledger, root: bytes, spans: Sequence[Span], leaving_out: Collection[bytes] = (), died_ns: int = 0
    ) -> None:
        """Bring a tree up to date, and record what has changed for those of `spans` that are on it."""
        owners = {span.owner for span in spans if span.is_tree and span.path == root}
        try:
            if owners and not self._trees.get(root):
                raise OSError("an earlier scan failed")
            scanned = self._trees.open(ledger, root)
            changes: dict[Owner, list[Change]] = defaultdict(list)
            since_ns = min((span.since_ns for span in spans if span.owner in owners), default=0)
            for found in self._walk(scanned, bool(owners), since_ns):
                note_doubt(found.change.path, spans if owners and not found.is_unreported else ())
                is_late = bool(died_ns) and found.at_ns > died_ns
                for owner, change in attribute(found.change, spans, is_late or found.is_unreported).items():
                    if is_late and found.at_ns > died_ns + 3 * HEARTBEAT_S * 1e9:  # its command was dead by then
                        change = msgspec.structs.replace(change, sure=False)
                    is_left_out = change.path in leaving_out or is_in_inner_tree(change.path, root, owner, spans)
                    if owner in owners and not is_left_out:
                        changes[owner].append(ledger.keep_for(change, scanned.load))
            if scanned.is_unsaved:
                with ledger.transaction():
                    for owner, made in changes.items():
                        self._record(ledger, owner, made)
                    scanned.save()
        except BaseException as error:
            self._trees.discard(ledger, root, isinstance(error, TooLarge))
            for owner in owners if isinstance(error, Exception) else ():
                self._note_gap(ledger, owner, error)  # type: ignore[arg-type]
            raise

    def _walk(self, tree: Tree, counts: bool, since_ns: int) -> list[Found]:
        is_cancellable = not (tree.was_scanned or counts)  # only a first scan takes long
        with self._baton.walk() as pause:

            def between_folders() -> None:
                if is_cancellable:
                    trio.from_thread.check_cancelled()
                pause()

            return tree.scan(counts, between_folders, since_ns)

    # After a restart or a crash

    def take_over(
        self, ledger: Ledger, spans: Sequence[Span], carried_on: Collection[Owner], died_ns: int, own: Sequence[bytes]
    ) -> set[str]:
        """Keep open the spans of jobs that still run, and end the rest. Returns the sessions of those."""
        living = [span for span in spans if span.in_background and span.owner in carried_on]
        dead = [span for span in spans if span not in living]
        for root in {span.path for span in spans if span.is_tree}:
            with suppress(*TROUBLE):  # noted in the turns that it concerns
                if ledger.run("SELECT 1 FROM folders WHERE root = ? LIMIT 1", root):
                    self._trees.open(ledger, root)
                if any(span.path == root for span in dead):
                    self._scan(ledger, root, spans, died_ns=died_ns)
        for span in dead:
            if not span.is_tree:
                for folder in (os.path.dirname(span.path), *own):  # a write is staged in one of them
                    disk.sweep(folder)
                changed_ns = os.lstat(span.path).st_ctime_ns if os.path.lexists(span.path) else 0
                self._record_write(ledger, span, sure=changed_ns <= died_ns + 3 * HEARTBEAT_S * 1e9)
            ledger.run("DELETE FROM spans WHERE number = ?", span.number)
        self.spans += living
        return {span.owner.session for span in dead}
