"""Puts a span around each action of a turn that may change files. A task agent's go to the turn that the user sees."""

import os
from collections.abc import Callable, Sequence

import trio

from protocol.events import Action, FileStat, TurnParked
from protocol.methods import JobStatus
from sessions.services import Services
from sessions.turns.turn import Turn
from sessions.workspace.checkpoints import Uncovered
from sessions.workspace.history import History
from sessions.workspace.ledger import Ledger
from sessions.workspace.spans import Owner, Span

MOST_GUARDED = 200  # each is a mount in the jail, and a library's tests may have thousands of keys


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
        self._open: dict[str, Span] = {}
        self._job_span: Span | None = None
        self._older_jobs: set[int] | None = None
        self._is_watched = False
        self._told: set[str] = set()

    @property
    def secret_files(self) -> list[str]:
        """Those that no checkpoint has a copy of, so that no command should change them."""
        nearest_first = sorted(self._checkpoints.secret_files(self._root), key=lambda path: (path.count(b"/"), path))
        return [os.fsdecode(path) for path in nearest_first[:MOST_GUARDED]]

    def carry_on(self) -> None:
        """For a turn whose jobs have outlived the last daemon: what they change is still the turn's."""
        self._checkpoints.carried_on.add(self.owner)
        self._services.spawn(self._settle_when_ended)

    async def before(self, action: Action | None, unsaved: bytes | None) -> None:
        await self._take_up_jobs()
        if action is None:  # a job is about to be stopped, so it did not run to its end
            await self._end_job_span(ran_to_end=False)
            return
        if action.kind not in ("edit", "execute", "other"):
            return
        await self._follow_jobs()
        if action.kind == "edit" and action.path:
            span = Span(self.owner, os.fsencode(action.path), is_tree=False)
            for earlier in [key for key, each in self._open.items() if each.path == span.path]:
                await self._end(self._open.pop(earlier))
        else:
            span = Span(self.owner, self._root, is_tree=True, command=action.title.encode(errors="replace"))
        self._open[action.id] = span
        await self._begin(span, unsaved)

    async def after(self, action: Action) -> None:
        if span := self._open.pop(action.id, None):
            with trio.CancelScope(shield=True):
                await self._end(span)
                await self._follow_jobs()

    async def settle(self) -> None:
        """End what is open, and note the changed files in the turn and its session."""
        with trio.CancelScope(shield=True):
            await self._take_up_jobs()
            while self._open:
                await self._end(self._open.popitem()[1])
            if not isinstance(self._turn.ending, TurnParked):
                await self._end_job_span(ran_to_end=not self._own_jobs())
            if self._turn is self._owning and self._may_have_news():
                self._turn.progress.files, files = await self._checkpoints.work(self._root, self._stats)
                if not self._turn.session.deleted:
                    self._services.store.records.update(self._turn.session.record, files=files)

    def _may_have_news(self) -> bool:
        """What a turn changed before a restart is in the ledger alone."""
        progress, checkpoints = self._turn.progress, self._checkpoints
        is_back = progress.was_resumed and not progress.files and self._turn.phase != "ended" and checkpoints.exists
        return checkpoints.take_news(self.owner) or is_back

    def _stats(self, ledger: Ledger) -> tuple[list[FileStat], list[FileStat]]:
        history = History(self._checkpoints, ledger, self.owner.session)
        return history.stats(self._root, self.owner.seq), history.stats(self._root)

    async def _take_up_jobs(self) -> None:
        """A turn that was parked goes on with the span of its jobs. Any other has started none of those that run."""
        if self._older_jobs is None:
            self._job_span = await self._checkpoints.job_span_of(self.owner) if self._turn is self._owning else None
            self._older_jobs = set() if self._job_span else {job.id for job in self._jobs()}

    def _own_jobs(self) -> list[JobStatus]:
        return [job for job in self._jobs() if job.id not in (self._older_jobs or ())]

    async def _follow_jobs(self) -> None:
        if not (jobs := self._own_jobs()):
            await self._end_job_span(ran_to_end=True)
        elif self._job_span is None and self._turn.is_active:
            commands = "\n".join(job.command for job in jobs).encode(errors="replace")
            self._job_span = Span(self.owner, self._root, is_tree=True, command=commands, in_background=True)
            await self._begin(self._job_span)

    async def _end_job_span(self, ran_to_end: bool) -> None:
        """A job that has run to its end was a command like any other; one that has not may be a server."""
        if span := self._job_span:
            self._job_span, span.in_background = None, not ran_to_end
            await self._end(span)

    async def _begin(self, span: Span, unsaved: bytes | None = None) -> None:
        if not self._is_watched:
            self._is_watched = True
            self._services.spawn(self._settle_when_ended)
        try:
            await self._checkpoints.begin(span, unsaved)
        except Uncovered as why:
            self._warn(why)

    async def _end(self, span: Span) -> None:
        try:
            await self._checkpoints.end(span)
        except Uncovered as why:
            self._warn(why)

    async def _settle_when_ended(self) -> None:
        """For a turn that ends without its task: while it is parked, or when a host call is stuck."""
        await self._turn.until(lambda: self._turn.phase == "ended")
        await self.settle()

    def _warn(self, why: Uncovered) -> None:
        if str(why) not in self._told and self._turn.root.phase != "ended":
            self._told.add(str(why))
            self._turn.root.notify(f"No checkpoint was taken, so undo may miss changes of this turn: {why}.")
