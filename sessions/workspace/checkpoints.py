"""Runs the work on checkpoints in threads, by turns where paths overlap, and keeps it tidy."""

import os
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog
import trio

from sessions.system.baton import Baton
from sessions.system.contents import SMALL_BYTES
from sessions.system.git import GitError
from sessions.workspace import disk, worktrees
from sessions.workspace.ledger import Ledger, decode_changes
from sessions.workspace.packs import Packs
from sessions.workspace.path_locks import EVERYWHERE, PathLocks
from sessions.workspace.recorder import HEARTBEAT_S, TROUBLE, Recorder, left_open
from sessions.workspace.restoring import carry_out
from sessions.workspace.spans import Owner, Span
from sessions.workspace.trees import Secrets, Trees

T = TypeVar("T")

MOST_HISTORY_BYTES = 2 << 30
TIDY_EVERY_S = 60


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
        self.baton = Baton()
        self._recorder = Recorder(self._trees, secrets.in_file, self.baton)
        self.changing = self._recorder.changing
        self._ledger: Ledger | None = None
        self._opening = trio.Lock()
        self._threads = trio.CapacityLimiter(16)  # its own, so that busy tools cannot starve it
        self._locks = PathLocks()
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
                    total += Packs(file.path).outlived_bytes() if file.is_dir() else file.stat().st_size
        return total

    def unkept_files(self, root: bytes, holders: Iterable[bytes] = ()) -> Collection[bytes]:
        """Those with secrets. No scan reads what git's packs hold, so the caller adds the `holders` that it knows."""
        scanned = self._trees.get(root)
        return scanned.unkept_files.union(filter(scanned.covers, holders)) if scanned else ()

    async def job_spans_of(self, owner: Owner) -> list[Span]:
        if owner in self.carried_on and self.exists:
            await self._opened()
        return [span for span in self._recorder.spans[:] if span.owner == owner and span.in_background]

    async def earlier_contents(self, path: bytes) -> list[bytes]:
        """Of a file, as far back as each recorded change goes on from the one before. Newest first."""

        def look(ledger: Ledger) -> list[bytes]:
            self._recorder.scan_near(ledger, path)  # a job may just have changed it
            return ledger.contents_before(path, disk.read(path, self.holds_secret)[0])

        try:
            return await self.work(path, look) if self.exists else []
        except TROUBLE as error:
            structlog.get_logger().warning("checkpoints could not be read", error=str(error))
            return []

    def give_news(self, owner: Owner) -> None:
        self._recorder.news.add(owner)

    def take_news(self, owner: Owner) -> bool:
        """Whether anything was recorded for the turn since the last call."""
        has_news = owner in self._recorder.news
        self._recorder.news.discard(owner)
        return has_news

    async def close(self) -> None:
        if self._ledger:
            await self.work(EVERYWHERE, self._close)

    async def work(self, path: bytes, job: Callable[[Ledger], T]) -> T:
        """Run a job in a thread, with `path` and all that is under it to itself. It is not cut short."""
        ledger = await self._opened()
        async with self._locks.held(path, self._recorder.busy_roots()):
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

    def is_cold(self, root: bytes) -> bool:
        """Whether a large tree there has to be opened again before a command."""
        return self._trees.is_cold(root)

    async def warm(self, root: bytes) -> None:
        def prepare(ledger: Ledger) -> None:
            self._recorder.prepare_tree(root, ledger)
            if tree := self._trees.get(root):
                tree.doubt()  # the user goes on working while the model thinks

        await self._ahead(root, prepare)

    def prepare_next_turn(self, root: bytes) -> None:
        """Between turns, write the index by which a large tree is checked."""

        def prepare(_: Ledger) -> None:
            if tree := self._trees.get(root):
                tree.prepare_index()

        if (tree := self._trees.get(root)) and tree.lacks_index:
            self._nursery.start_soon(self._ahead, root, prepare)

    async def _ahead(self, root: bytes, job: Callable[[Ledger], None]) -> None:
        try:
            await self.work(root, job)
        except TROUBLE as error:  # a command will meet it again, and tell the user
            structlog.get_logger().warning("a checkpoint could not be prepared", error=str(error))
        finally:
            self._start_upkeep()

    # Spans

    async def begin(self, span: Span, unsaved: bytes | None = None) -> None:
        """Raises Uncovered. In any case the caller must `end` the span."""
        if not span.is_tree:  # two spans on one file would each take the other's write for its own
            while span.path in self._writing:
                await self._writing[span.path][1].wait()
            self._writing[span.path] = (span, trio.Event())
        try:
            if not self._trees.is_due(span.path, span.since_ns) and (ledger := self._if_unchanged(span)):
                self._recorder.enter(ledger, span)
            elif unsaved is None and (ledger := self._if_small(span)):
                self._recorder.begin(span, unsaved, ledger)
            else:
                await self.work(span.path, partial(self._recorder.begin, span, unsaved))
        except TROUBLE as error:
            raise Uncovered(str(error)) from None
        finally:
            self._start_upkeep()

    async def end(self, span: Span) -> None:
        with trio.CancelScope(shield=True):
            try:
                if span in self._recorder.spans and (ledger := self._if_unchanged(span)):
                    self._recorder.leave(ledger, span)
                elif ledger := self._if_small(span):
                    self._recorder.end(span, ledger)
                else:
                    await self.work(span.path, partial(self._recorder.end, span))
            except TROUBLE as error:
                raise Uncovered(str(error)) from None
            finally:
                if span.path in self._writing and self._writing[span.path][0] is span:
                    self._writing.pop(span.path)[1].set()
                self._start_upkeep()

    def _if_unchanged(self, span: Span) -> Ledger | None:
        """The ledger, if no thread is at work and there is nothing to scan: most commands then need no thread."""
        if span.is_tree and not span.doubted and self._locks.are_free:
            near = self._recorder.roots_near(span.path) | {span.path}
            return self._ledger if all(map(self._trees.skip_scan, near)) else None
        return None

    def _if_small(self, span: Span) -> Ledger | None:
        """The ledger, if no thread is at work and one small file is all there is: a hop would take as long as that."""
        if span.is_tree or not self._locks.are_free or self._recorder.roots_near(span.path):
            return None
        if self._ledger and worktrees.find(self._ledger, span.path):  # the checkout's file may have to be read too
            return None
        with suppress(OSError):  # there is no such file, or none that can be read
            if os.lstat(span.path).st_size > SMALL_BYTES:
                return None
        return self._ledger

    # Starting, upkeep and stopping

    def _open(self) -> Ledger:
        """Complete all that a killed daemon left half done."""
        os.makedirs(self._folder, 0o700, exist_ok=True)
        ledger = Ledger(os.path.join(self._folder, "ledger.db"))
        died_ns = os.stat(self._heartbeat).st_mtime_ns if os.path.exists(self._heartbeat) else 1
        spans = left_open(ledger)
        for path in {span.path for span in spans}:
            if self.learn_secrets:
                trio.from_thread.run(self.learn_secrets, path)
        self.recovered = self._recorder.take_over(ledger, spans, self.carried_on, died_ns, self._own)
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
        if self._recorder.spans and not self._is_beating:
            self._is_beating = True
            self._nursery.start_soon(self._keep_beating)
        if self._ledger and not self._is_tidying:
            self._is_tidying = True
            self._nursery.start_soon(self._keep_tidy)

    async def _keep_beating(self) -> None:
        while any(not span.in_background for span in self._recorder.spans[:]):
            self._beat()
            await trio.sleep(HEARTBEAT_S)
        self._is_beating = False

    async def _keep_tidy(self) -> None:
        """It ends once all trees are closed or at rest, so an idle daemon does not wake."""
        while self._is_tidying:
            await trio.sleep(TIDY_EVERY_S)
            try:
                await self.work(EVERYWHERE, self.tidy)
            except TROUBLE as error:
                structlog.get_logger().warning("checkpoints could not be tidied", error=str(error))
            self._is_tidying = not self._trees.are_idle

    def tidy(self, ledger: Ledger) -> None:
        """A job that works EVERYWHERE: let go of idle trees, and keep within the disk limits."""
        self._trees.tidy(ledger, self._recorder.busy_roots())
        ledger.trim(MOST_HISTORY_BYTES)

    def _close(self, ledger: Ledger) -> None:
        self._trees.close()
        self._beat()
        if self._is_temporary:
            shutil.rmtree(self._folder)
        ledger.close()
