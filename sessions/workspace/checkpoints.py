"""Records what turns change in their workspaces.

Invariants:
1. Each span begins and ends with a scan of every tree that has an open span near it. So what a scan finds happened
   while exactly the open spans were open.
2. A span is in the ledger while it is open, so the next daemon can end it if this one is killed.
"""

import os
import re
import shutil
import sqlite3
import stat
import tempfile
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

import msgspec
import structlog
import trio

from sessions.system.folders import is_within
from sessions.system.git import GitError
from sessions.workspace import disk, worktrees
from sessions.workspace.ledger import Ledger, decode_changes, encode
from sessions.workspace.path_locks import EVERYWHERE, PathLocks
from sessions.workspace.restoring import carry_out
from sessions.workspace.spans import Owner, Span, attribute, is_in_inner_tree, note_doubt
from sessions.workspace.tree import TooLarge
from sessions.workspace.trees import Secrets, Trees
from sessions.workspace.versions import Change, Version, digest_of

T = TypeVar("T")

MOST_HISTORY_BYTES = 2 << 30
TIDY_EVERY_S = 60
HEARTBEAT_S = 0.1  # how closely the next daemon can tell when this one died
COMMITS = re.compile(rb"\bgit\s[^;&|\n]{0,200}\b(commit|add|mv|rm)\b")
TROUBLE = (OSError, sqlite3.Error, TooLarge)


class Uncovered(Exception):
    """No checkpoint could be taken. The message says why."""


class Refusal(Exception):
    """What was asked cannot be done. The message says why."""


class Checkpoints:
    def __init__(self, nursery: trio.Nursery, folder: str | None, own: Sequence[str], secrets: Secrets) -> None:
        """Nothing is opened before it is needed. Without a `folder`, all is kept in a temporary one until `close`."""
        self._nursery = nursery
        self._is_temporary = folder is None
        self._folder = folder or os.path.join(tempfile.gettempdir(), f"turnd-checkpoints-{os.urandom(8).hex()}")
        self._own = [os.fsencode(os.path.realpath(path)) for path in (*own, self._folder)]
        self._trees = Trees(self._folder, self._own, secrets)
        self.holds_secret = secrets.in_file
        self._ledger: Ledger | None = None
        self._opening = trio.Lock()
        self._threads = trio.CapacityLimiter(16)  # its own, so that busy tools cannot starve it
        self._locks = PathLocks()
        self._spans: list[Span] = []
        self._changed: set[Owner] = set()
        self._writing: dict[bytes, tuple[Span, trio.Event]] = {}
        self.learn_secrets: Callable[[bytes], Awaitable[None]] | None = None  # of a path, before a recovery reads it
        self.recovered: set[str] = set()  # the sessions whose work a killed daemon had left half done
        self.carried_on: set[Owner] = set()  # the turns whose jobs outlived the last daemon; filled before any work
        self._is_beating = self._is_tidying = False

    @property
    def exists(self) -> bool:
        return os.path.isdir(self._folder)

    def disk_bytes(self) -> int:
        total = 0
        with suppress(FileNotFoundError), os.scandir(self._folder) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    total += file.stat().st_size
        return total

    def unkept_files(self, root: bytes) -> Collection[bytes]:
        return scanned.unkept_files if (scanned := self._trees.get(root)) else ()

    async def job_spans_of(self, owner: Owner) -> list[Span]:
        if owner in self.carried_on and self.exists:
            await self._opened()
        return [span for span in self._spans[:] if span.owner == owner and span.in_background]

    async def earlier_contents(self, path: bytes) -> list[bytes]:
        """Of a file, as far back as each recorded change goes on from the one before. Newest first."""

        def look(ledger: Ledger) -> list[bytes]:
            self._scan_near(ledger, path)  # a job may just have changed it
            return ledger.contents_before(path, disk.read(path, self.holds_secret)[0])

        try:
            return await self.work(path, look) if self.exists else []
        except TROUBLE as error:
            structlog.get_logger().warning("checkpoints could not be read", error=str(error))
            return []

    def give_news(self, owner: Owner) -> None:
        self._changed.add(owner)

    def take_news(self, owner: Owner) -> bool:
        """Whether anything was recorded for the turn since the last call."""
        has_news = owner in self._changed
        self._changed.discard(owner)
        return has_news

    async def close(self) -> None:
        if self._ledger:
            await self.work(EVERYWHERE, self._close)

    async def work(self, path: bytes, job: Callable[[Ledger], T]) -> T:
        """Run a job in a thread, with `path` and all that is under it to itself. It is not cut short."""
        ledger = await self._opened()
        async with self._locks.held(path, self._busy_roots()):
            return await trio.to_thread.run_sync(job, ledger, limiter=self._threads)

    async def _opened(self) -> Ledger:
        if self._ledger is None:
            async with self._opening:
                self._ledger = self._ledger or await trio.to_thread.run_sync(self._open, limiter=self._threads)
        return self._ledger

    async def attempt(self, path: bytes, job: Callable[[Ledger], T]) -> T:
        """Like `work`, for a job that someone has asked for. Raises Refusal."""
        try:
            return await self.work(path, job)
        except (*TROUBLE, GitError) as error:
            raise Refusal(str(error)) from None

    # Spans

    async def begin(self, span: Span, unsaved: bytes | None = None) -> None:
        """Raises Uncovered. In any case the caller must `end` the span."""
        if not span.is_tree:  # two spans on one file would each take the other's write for its own
            while span.path in self._writing:
                await self._writing[span.path][1].wait()
            self._writing[span.path] = (span, trio.Event())
        try:
            if ledger := self._if_unchanged(span):
                self._enter(ledger, span)
            else:
                await self.work(span.path, partial(self._begin, span, unsaved))
        except TROUBLE as error:
            raise Uncovered(str(error)) from None
        finally:
            self._start_upkeep()

    async def end(self, span: Span) -> None:
        with trio.CancelScope(shield=True):
            try:
                if span in self._spans and (ledger := self._if_unchanged(span)):
                    self._leave(ledger, span)
                else:
                    await self.work(span.path, partial(self._end, span))
            except TROUBLE as error:
                raise Uncovered(str(error)) from None
            finally:
                if span.path in self._writing and self._writing[span.path][0] is span:
                    self._writing.pop(span.path)[1].set()
                self._start_upkeep()

    @contextmanager
    def changing(self, ledger: Ledger, changes: Sequence[Change]) -> Iterator[None]:
        """For a job that works EVERYWHERE: these changes are turnd's own, not those of a running command."""
        self._scan_near(ledger, EVERYWHERE)
        try:
            yield
        finally:
            self._scan_near(ledger, EVERYWHERE, leaving_out={change.path for change in changes})

    def _if_unchanged(self, span: Span) -> Ledger | None:
        """The ledger, if no thread is at work and there is nothing to scan: most commands then need no thread."""
        if span.is_tree and not span.doubted and self._locks.are_free:
            near = self._roots_near(span.path) | {span.path}
            return self._ledger if all(map(self._trees.skip_scan, near)) else None
        return None

    def _begin(self, span: Span, unsaved: bytes | None, ledger: Ledger) -> None:
        try:
            self._scan_near(ledger, span.path)
            if span.is_tree:
                self._prepare_tree(ledger, span)
            else:
                self._read_before(ledger, span, unsaved)
        except TROUBLE as error:
            if not (span.is_added and isinstance(error, TooLarge)):  # or each turn would seem to have changed files
                self._note_gap(ledger, span.owner, error)
            raise
        self._enter(ledger, span)

    def _enter(self, ledger: Ledger, span: Span) -> None:
        if span.is_tree:
            ledger.run("INSERT OR IGNORE INTO tree_users VALUES (?, ?)", span.path, span.owner.session)
        if COMMITS.search(span.command):
            step = ledger.turn_step(span.owner.session, span.owner.seq)
            ledger.run("UPDATE steps SET commits = 1 WHERE number = ?", step)
        kept = span.unsaved or span.before
        span.number = ledger.insert("INSERT INTO spans VALUES (NULL, ?, ?)", encode(span), kept and kept.digest)
        self._spans.append(span)

    def _prepare_tree(self, ledger: Ledger, span: Span) -> None:
        if span.path not in self._busy_roots():
            self._trees.prepare(ledger, span.path)
            self._scan(ledger, span.path, ())

    def _read_before(self, ledger: Ledger, span: Span, unsaved: bytes | None) -> None:
        span.before, content = disk.read(span.path, self.holds_secret)
        if unsaved is not None and not self.holds_secret(unsaved):
            mode = span.before.mode if span.before else stat.S_IFREG | 0o644
            span.unsaved, content = Version(mode, digest_of(unsaved)), unsaved
        if (kept := span.unsaved or span.before) and kept.has_content and not ledger.has(kept):
            ledger.keep(kept, content)
        folder = span.path
        while not os.path.lexists(folder := os.path.dirname(folder)):
            span.missing_folders.insert(0, folder)

    def _end(self, span: Span, ledger: Ledger) -> None:
        if span not in self._spans:
            return
        try:
            if span.is_tree:
                self._scan(ledger, span.path, self._spans[:])
                if span.doubted and not span.in_background:
                    ledger.make_sure(ledger.turn_step(span.owner.session, span.owner.seq), set(span.doubted))
                    self.give_news(span.owner)
            else:
                self._record_write(ledger, span)
            self._scan_near(ledger, span.path, but=span.path)
        finally:
            self._leave(ledger, span)

    def _leave(self, ledger: Ledger, span: Span) -> None:
        self._spans.remove(span)
        ledger.run("DELETE FROM spans WHERE number = ?", span.number)

    def _record_write(self, ledger: Ledger, span: Span, sure: bool = True) -> None:
        after, content = disk.read(span.path, self.holds_secret)
        changes = [Change(path, None, disk.read(path, self.holds_secret)[0], sure) for path in span.missing_folders]
        if after != span.before:
            change = Change(span.path, span.unsaved or span.before, after, sure)
            changes.append(ledger.keep_for(change, lambda version: content if version == after else None))
        if changes:
            with ledger.transaction():
                self._record(ledger, span.owner, changes)
                worktrees.note_written(ledger, span.path, span.before, self.holds_secret)
                ledger.run("DELETE FROM spans WHERE number = ?", span.number)
            span.number = 0  # another span may get the same

    def _record(self, ledger: Ledger, owner: Owner, changes: Sequence[Change]) -> None:
        ledger.record(ledger.turn_step(owner.session, owner.seq), changes)
        ledger.run("DELETE FROM pending WHERE session = ?", owner.session)
        self.give_news(owner)

    def _note_gap(self, ledger: Ledger, owner: Owner, error: Exception) -> None:
        gap = f"not all that the turn changed was recorded: {error}"
        ledger.run("UPDATE steps SET gap = ? WHERE number = ?", gap, ledger.turn_step(owner.session, owner.seq))

    # Trees

    def _busy_roots(self) -> set[bytes]:
        return {span.path for span in self._spans[:] if span.is_tree}

    def _roots_near(self, path: bytes) -> set[bytes]:
        return {root for root in self._busy_roots() if is_within(path, root) or is_within(root, path)}

    def _scan_near(self, ledger: Ledger, path: bytes, but: bytes = b"", leaving_out: Collection[bytes] = ()) -> None:
        for root in self._roots_near(path) - {but}:
            with suppress(*TROUBLE):  # noted in the turns that it concerns
                self._scan(ledger, root, self._spans[:], leaving_out)

    def _scan(
        self, ledger: Ledger, root: bytes, spans: Sequence[Span], leaving_out: Collection[bytes] = (), died_ns: int = 0
    ) -> None:
        """Bring a tree up to date, and record what has changed for those of `spans` that are on it."""
        owners = {span.owner for span in spans if span.is_tree and span.path == root}
        try:
            if owners and not self._trees.get(root):
                raise OSError("an earlier scan failed")
            scanned = self._trees.open(ledger, root)
            is_cancellable = not (scanned.was_scanned or owners)  # only a first scan takes long
            changes: dict[Owner, list[Change]] = defaultdict(list)
            since_ns = min((span.since_ns for span in spans if span.owner in owners), default=0)
            check = trio.from_thread.check_cancelled if is_cancellable else lambda: None
            for found in scanned.scan(bool(owners), check, since_ns):
                note_doubt(found.change.path, spans if owners else ())
                is_late = bool(died_ns) and found.at_ns > died_ns
                for owner, change in attribute(found.change, spans, is_late).items():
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

    # Starting, upkeep and stopping

    def _open(self) -> Ledger:
        """Complete all that a killed daemon left half done."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        ledger = Ledger(os.path.join(self._folder, "ledger.db"))
        spans = []
        for number, encoded in ledger.run("SELECT number, span FROM spans"):
            spans.append(msgspec.structs.replace(msgspec.msgpack.decode(encoded, type=Span), number=number))
        died_ns = os.stat(self._heartbeat).st_mtime_ns if os.path.exists(self._heartbeat) else 1
        for path in {span.path for span in spans}:
            if self.learn_secrets:
                trio.from_thread.run(self.learn_secrets, path)
        living = [span for span in spans if span.in_background and span.owner in self.carried_on]
        dead = [span for span in spans if span not in living]
        for root in {span.path for span in spans if span.is_tree}:
            with suppress(*TROUBLE):  # noted in the turns that it concerns
                if ledger.run("SELECT 1 FROM folders WHERE root = ? LIMIT 1", root):
                    self._trees.open(ledger, root)
                if any(span.path == root for span in dead):
                    self._scan(ledger, root, spans, died_ns=died_ns)
        for span in dead:
            if not span.is_tree:
                for folder in (os.path.dirname(span.path), *self._own):  # a write is staged in one of them
                    disk.sweep(folder)
                changed_ns = os.lstat(span.path).st_ctime_ns if os.path.lexists(span.path) else 0
                self._record_write(ledger, span, sure=changed_ns <= died_ns + 3 * HEARTBEAT_S * 1e9)
            ledger.run("DELETE FROM spans WHERE number = ?", span.number)
        self._spans += living
        self.recovered = {span.owner.session for span in dead}
        for row, session, encoded in ledger.run("SELECT rowid, session, changes FROM pending WHERE NOT is_done"):
            self.recovered.add(session)
            changes = decode_changes(encoded)
            for folder in {os.path.dirname(change.path) for change in changes}:
                disk.sweep(folder)
            carry_out(ledger, changes, self.holds_secret)
            ledger.run("UPDATE pending SET is_done = 1 WHERE rowid = ?", row)
        self._beat()
        return ledger

    @property
    def _heartbeat(self) -> str:
        return os.path.join(self._folder, "heartbeat")

    def _beat(self) -> None:
        with suppress(OSError):  # then more of a killed turn's changes are marked as not sure
            os.close(os.open(self._heartbeat, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, 0o600))

    def _start_upkeep(self) -> None:
        if self._spans and not self._is_beating:
            self._is_beating = True
            self._nursery.start_soon(self._keep_beating)
        if self._ledger and not self._is_tidying:
            self._is_tidying = True
            self._nursery.start_soon(self._keep_tidy)

    async def _keep_beating(self) -> None:
        while any(not span.in_background for span in self._spans[:]):
            self._beat()
            await trio.sleep(HEARTBEAT_S)
        self._is_beating = False

    async def _keep_tidy(self) -> None:
        """It ends once no tree is open, so an idle daemon does not wake."""
        while self._is_tidying:
            await trio.sleep(TIDY_EVERY_S)
            try:
                await self.work(EVERYWHERE, self.tidy)
            except TROUBLE as error:
                structlog.get_logger().warning("checkpoints could not be tidied", error=str(error))
            self._is_tidying = not self._trees.are_idle

    def tidy(self, ledger: Ledger) -> None:
        """A job that works EVERYWHERE: let go of idle trees, and keep within the disk limits."""
        self._trees.tidy(ledger, self._busy_roots())
        ledger.trim(MOST_HISTORY_BYTES)

    def _close(self, ledger: Ledger) -> None:
        self._trees.close()
        self._beat()
        if self._is_temporary:
            shutil.rmtree(self._folder)
        ledger.close()
