"""Puts a span around each action of a turn that may change files. A task agent's go to the turn that the user sees."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import trio

from protocol.events import Action, FileStat, TurnParked
from protocol.methods import JobStatus
from sessions.services import Services
from sessions.system.folders import is_within
from sessions.turns.turn import Turn
from sessions.workspace.checkpoints import Refusal, Uncovered
from sessions.workspace.ledger import Ledger
from sessions.workspace.recorder import TROUBLE
from sessions.workspace.repository import folders_from_root
from sessions.workspace.spans import Owner, Span
from sessions.workspace.undo_stack import UndoStack
from sessions.workspace.versions import shown

UNCOVERED = "No checkpoint was taken, so undo may miss changes of this turn"
MOST_GUARDED = 200  # each is a mount in the jail, and a library's tests may have thousands of keys


async def learn_secrets(services: Services, path: bytes) -> None:
    """Of a folder's repository, or of one file, before a checkpoint could copy it."""
    named = os.fsdecode(path)
    if os.path.isdir(named):
        await services.secret_files(named).look(folders_from_root(named)[:1] or [named])
    else:
        await services.secret_files(os.path.dirname(named)).look((), named)


def _is_cache(folder: bytes) -> bool:
    return b".cache" in folder.split(b"/") or os.path.exists(os.path.join(folder, b"CACHEDIR.TAG"))


def owning_turn(turn: Turn) -> Turn:
    """A task agent that has a worktree keeps its changes to itself."""
    while turn.parent and turn.parent.session.record.workspace == turn.session.record.workspace:
        turn = turn.parent
    return turn


class TurnChanges:
    """Whoever runs the turn calls `settle` as it leaves."""

    def __init__(self, services: Services, turn: Turn, jobs: Callable[[], Sequence[JobStatus]]) -> None:
        self._services, self._checkpoints = services, services.checkpoints
        self._turn, self._owning = turn, owning_turn(turn)
        self.owner = Owner(self._owning.session.id, self._owning.seq)
        self._root = os.fsencode(turn.session.record.workspace)
        self._jobs = jobs
        self._since_ns = time.time_ns()
        self._added: list[bytes] = []  # the writable folders beside the workspace
        self._open: dict[str, list[Span]] = {}
        self._job_spans: list[Span] = []
        self._older_jobs: set[int] | None = None
        self._is_watched = False
        self._told: set[str] = set()

    @property
    def secret_files(self) -> list[str]:
        """Those that no checkpoint has a copy of, so that no command should change them."""
        holders = list(map(os.fsencode, self._services.secret_files(self._turn.session.record.workspace).holders))
        unkept = (path for root in (self._root, *self._added) for path in self._checkpoints.unkept_files(root, holders))
        nearest_first = sorted(unkept, key=lambda path: (path.count(b"/"), path))
        return [os.fsdecode(path) for path in nearest_first[:MOST_GUARDED]]

    def carry_on(self) -> None:
        """For a turn whose jobs have outlived the last daemon: what they change is still the turn's."""
        self._checkpoints.carried_on.add(self.owner)
        self._services.spawn(self._settle_when_ended)

    def warm(self) -> None:
        """While the model thinks, do the slow part of the checkpoint for a command that may come."""

        async def prepare() -> None:
            await learn_secrets(self._services, self._root)
            await self._checkpoints.warm(self._root)

        if self._checkpoints.is_cold(self._root):
            self._services.spawn(prepare)

    async def before(self, action: Action | None, unsaved: bytes | None, writable: Sequence[str] = ()) -> None:
        await self._take_up_jobs()
        if action is None:  # a job is about to be stopped, so it did not run to its end
            await self._end_job_spans(ran_to_end=False)
            return
        if action.kind not in ("edit", "execute", "other"):
            return
        folders = map(os.fsencode, writable)
        self._added = [folder for folder in folders if not (is_within(folder, self._root) or _is_cache(folder))]
        await self._follow_jobs()
        if action.kind == "edit" and action.path:
            path = os.fsencode(action.path)
            spans = [Span(self._owner_of(path), path, is_tree=False)]
            for earlier in [key for key, each in self._open.items() if each[0].path == path]:
                await self._end(self._open.pop(earlier))
        else:
            spans = self._tree_spans(action.title)
        self._open[action.id] = spans
        await self._begin(spans, unsaved)

    async def after(self, action: Action) -> None:
        if spans := self._open.pop(action.id, None):
            with trio.CancelScope(shield=True):
                if not spans[0].is_tree:
                    secret_files = self._services.secret_files(self._turn.session.record.workspace)
                    await secret_files.look((), os.fsdecode(spans[0].path))
                await self._end(spans)
                await self._follow_jobs()

    async def settle(self) -> None:
        """End what is open, and note the changed files in the turn and its session."""
        with trio.CancelScope(shield=True):
            await self._take_up_jobs()
            while self._open:
                await self._end(self._open.popitem()[1])
            if not isinstance(self._turn.ending, TurnParked):
                await self._end_job_spans(ran_to_end=not self._own_jobs())
            if self._turn is self._owning and self._may_have_news():
                try:
                    self._turn.progress.files, files = await self._checkpoints.attempt(self._root, self._stats)
                except Refusal as why:
                    self._warn(f"The changed files could not be listed: {why}.")
                    return
                if not self._turn.session.deleted:
                    self._services.store.records.update(self._turn.session.record, files=files)

    def _owner_of(self, path: bytes) -> Owner:
        """What a task changes outside its worktree is not merged: it is done, and the user's turn did it."""
        root = self._turn.root
        return self.owner if is_within(path, self._root) else Owner(root.session.id, root.seq)

    def _tree_spans(self, command: str, in_background: bool = False) -> list[Span]:
        line = command.encode(errors="replace")
        return [
            Span(self._owner_of(root), root, True, line, self._since_ns, root != self._root, in_background)
            for root in (self._root, *self._added)
        ]

    def _may_have_news(self) -> bool:
        """What a turn changed before a restart is in the ledger alone."""
        progress, checkpoints = self._turn.progress, self._checkpoints
        is_back = progress.was_resumed and not progress.files and self._turn.phase != "ended" and checkpoints.exists
        return checkpoints.take_news(self.owner) or is_back

    def _stats(self, ledger: Ledger) -> tuple[list[FileStat], list[FileStat]]:
        stack = UndoStack(self._checkpoints, ledger, self.owner.session)
        return stack.stats(self._root, self.owner.seq), stack.stats(self._root)

    async def _take_up_jobs(self) -> None:
        """A turn that was parked goes on with the span of its jobs. Any other has started none of those that run."""
        if self._older_jobs is None:
            try:
                self._job_spans = await self._checkpoints.job_spans_of(self.owner) if self._turn is self._owning else []
            except TROUBLE as why:
                self._warn(f"{UNCOVERED}: {why}.")
            self._older_jobs = set() if self._job_spans else {job.id for job in self._jobs()}

    def _own_jobs(self) -> list[JobStatus]:
        return [job for job in self._jobs() if job.id not in (self._older_jobs or ())]

    async def _follow_jobs(self) -> None:
        if not (jobs := self._own_jobs()):
            await self._end_job_spans(ran_to_end=True)
        elif not self._job_spans and self._turn.is_active:
            self._job_spans = self._tree_spans("\n".join(job.command for job in jobs), in_background=True)
            await self._begin(self._job_spans)

    async def _end_job_spans(self, ran_to_end: bool) -> None:
        """A job that has run to its end was a command like any other; one that has not may be a server."""
        spans, self._job_spans = self._job_spans, []
        for span in spans:
            span.in_background = not ran_to_end
        await self._end(spans)

    async def _begin(self, spans: Sequence[Span], unsaved: bytes | None = None) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._services.spawn(self._settle_when_ended)
        for span in spans:
            with self._warning_if_uncovered(span):
                await self._checkpoints.begin(span, unsaved)

    async def _end(self, spans: Sequence[Span]) -> None:
        for span in spans:
            with self._warning_if_uncovered(span):
                await self._checkpoints.end(span)

    async def _settle_when_ended(self) -> None:
        """For a turn that ends without its task: while it is parked, or when a host call is stuck."""
        await self._turn.until(lambda: self._turn.phase == "ended")
        await self.settle()
        self._checkpoints.prepare_next_turn(self._root)

    @contextmanager
    def _warning_if_uncovered(self, span: Span) -> Iterator[None]:
        try:
            yield
        except Uncovered as why:
            self._warn(f"{UNCOVERED}{f' in {shown(span.path)}' * span.is_added}: {why}.")

    def _warn(self, notice: str) -> None:
        if notice not in self._told and self._turn.root.phase != "ended":
            self._told.add(notice)
            self._turn.root.notify(notice)
