"""The narrow view of a turn that a call's host functions get. `tools.function.ToolContext` describes it."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import count
from typing import Protocol

import trio
from msgspec.structs import replace

from protocol import events
from protocol.content import Mode
from protocol.events import Action, Event, RequestClosed, RequestOpened, TurnQueued, TurnWaiting, WaitsFor
from sandbox.budget import Budget
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.providers.catalog import check_model
from sessions.providers.messages import ProviderError
from sessions.services import Services
from sessions.settings.schema import Settings
from sessions.store.seen import SeenFiles
from sessions.tools import function
from sessions.tools.function import ToolError
from sessions.tools.shell.temp import session_temp
from sessions.turns import isolation, tasks
from sessions.turns.changes import TurnChanges
from sessions.turns.turn import Turn
from sessions.workspace.repository import folders_from_root


class Supervisor(Protocol):
    """What a running turn asks of the runner above it."""

    def attend(self, turn: Turn, /) -> None: ...
    def call_for(self, turn: Turn, what: str, detail: str) -> None: ...
    def give_up_on(self, turn: Turn) -> None: ...
    async def park_if_draining(self, turn: Turn) -> None: ...
    async def run_child(self, parent: tuple[Turn, Settings], queued: TurnQueued, **fields: object) -> Turn: ...


class TurnContext:
    """What a turn's calls share, from its launch until it ends or is parked."""

    changes: TurnChanges  # set by whoever runs the turn

    def __init__(self, services: Services, supervisor: Supervisor, turn: Turn, settings: Settings) -> None:
        assert turn.caller is not None
        self.services = services
        self.supervisor = supervisor
        self.turn = turn
        self.caller = turn.caller
        self.settings = settings
        self.environ = services.environ_for(turn.caller.environ)
        self.model: str | None = None  # of a turn that talks to one
        self.task_slots = trio.Semaphore(tasks.AT_ONCE)
        self.complete_policy: Callable[[Policy], None] = lambda policy: None  # a turn that only talks needs none
        self._policy: Policy | None = None
        self._on_disk = False
        self._syncing: int | None = None  # the commits that hold the running call

    def policy(self) -> Policy:
        mode, record = tasks.mode_in_force(self.turn), self.turn.session.record
        if self._policy is None:
            root, paths, permissions = self.turn.root, self.services.paths, self.settings.permissions
            permissions = replace(permissions, allow=(*permissions.allow, *root.queued.allow))
            folders = root.session.record.folders
            self._policy = Policy(permissions, mode, record.workspace, paths, root.session.grants, folders)
            self._policy.temp = session_temp(paths, record.id)
            self.complete_policy(self._policy)
        self._policy.mode = mode
        return self._policy

    async def learn_secrets(self, naming: str = "", cwd: str | None = None) -> Collection[str]:
        policy, record = self.policy(), self.turn.session.record
        original = folders_from_root(record.project)[:1] if record.project else []  # it has a worktree's git config
        files = self.services.secret_files(record.workspace)
        roots = (policy.repository, *original, *policy.writable)
        await files.look(roots, naming, cwd or record.workspace, policy.paths.home)
        return files.holders

    @contextmanager
    def expecting_effect(self) -> Iterator[None]:
        """Start the sync that `make_durable` will wait for, so that it runs while the effect is judged."""
        if not self._on_disk:
            self._syncing = self.services.store.database.commits
            self.services.store.flusher.sync_soon()
        try:
            yield
        finally:
            self._syncing = None

    async def make_durable(self) -> None:
        if not self._on_disk:
            await self.services.store.flusher.sync(self._syncing)
            self._on_disk = True
        self.turn.check_fence()

    async def wait(self, waiting: TurnWaiting) -> None:
        """Wait with nothing under way. The turn may be parked here, and then this does not return."""
        self.turn.emit(waiting)
        if self.turn.parent and waiting.until:
            self.turn.root.notify(f"A task agent waits until {time.strftime('%X', time.localtime(waiting.until))}.")
        await self.see_wait_through()

    async def see_wait_through(self) -> None:
        self.services.store.flusher.sync_soon()
        self.supervisor.attend(self.turn)
        if self.turn.parent is None:
            await self.supervisor.park_if_draining(self.turn)
        await self.until_wait_is_over()

    async def until_wait_is_over(self) -> None:
        turn = self.turn
        await turn.until(lambda: turn.wait_is_over)
        await trio.lowlevel.checkpoint_if_cancelled()
        if turn.progress.wait is not None and turn.mode:  # several calls may have waited together
            turn.begin(turn.mode)
            self._on_disk, self._syncing = False, None  # or a power cut could bring the wait back, and with it the call


class CallContext:
    """A task agent's approvals and file changes go to the turn that the user sees."""

    def __init__(self, shared: TurnContext, call_id: str, *, is_direct: bool) -> None:
        self._shared = shared
        self._turn = turn = shared.turn
        self.call_id = call_id
        self._actions = count(1)
        self._can_park = is_direct and turn.parent is None  # until it has had an effect
        self.budget: Budget | None = None  # of a cell, once it runs
        self.preapproved = False  # by a hook: the call itself, and not what its command goes on to ask for
        self.replayed = call_id in turn.progress.calls
        self.session_id, self.turn_id = turn.session.id, turn.id
        self.workspace = turn.session.record.workspace
        self.project = turn.session.record.checkout
        self.seen: function.SeenFiles = SeenFiles(shared.services.store.database, turn.session.record.number)
        self.writable: Sequence[str] = tuple(turn.root.session.record.folders)
        self.environ, self.settings = shared.environ, shared.settings
        self.secrets, self.learn_secrets = shared.services.secrets, shared.learn_secrets
        self.umask, self.editor = shared.caller.umask, (turn.root.caller or shared.caller).editor

    @property
    def unkept_files(self) -> Sequence[str]:
        return self._shared.changes.secret_files

    @property
    def policy(self) -> Policy:
        """A switch of mode holds at once, also for the rest of a cell."""
        return self._shared.policy()

    async def earlier_contents(self, path: str) -> Sequence[bytes]:
        return await self._shared.services.checkpoints.earlier_contents(os.fsencode(path))

    def action_id(self) -> str:
        """A direct call that is run again gives its actions the same ids."""
        return f"act_{self.call_id}_{next(self._actions)}" if self._can_park else "act_" + os.urandom(8).hex()

    def emit(self, event: Event) -> None:
        if isinstance(event, events.ActionStarted):
            if event.action.id in self._turn.progress.actions:
                return self._turn.check_fence()
            event = replace(event, action=replace(event.action, call_id=self.call_id))
        return self._turn.emit(event)

    def remind(self, text: str) -> None:
        self.emit(events.Reminder(text))

    def redact(self, text: str) -> str:
        return self._shared.services.secrets.redact(text)

    def extend_clock(self, ms: int) -> None:
        if self.budget is not None:
            self.budget.extend(ms)

    # Waiting

    async def approve(self, action: Action, decision: Decision) -> None:
        if self.preapproved or (decision.rules and self._turn.root.progress.allowed_hosts.issuperset(decision.rules)):
            return
        action = self._turn.labelled(replace(action, call_id=self.call_id))
        approved, closed = self._turn.progress.answered.get(action.id, (None, None))
        as_stored = self._turn.session.log.as_stored(events.ActionStarted(action))
        if not (approved and closed and closed.answer and events.ActionStarted(approved) == as_stored):
            opened = RequestOpened(_request_id(), action, decision.reason, list(decision.rules))
            closed = await self._ask(opened, self._can_park)
        if closed.reason is not None:
            raise ToolError(f"denied: {closed.reason}")

    async def ask(self, question: str, choices: Sequence[str]) -> str:
        closed = await self._ask(RequestOpened(_request_id(), question=question, choices=list(choices)), False)
        if closed.reason is not None:
            raise ToolError(f"not answered: {closed.reason}")
        return closed.answer or ""

    async def _ask(self, opened: RequestOpened, can_park: bool) -> RequestClosed:
        shared, root = self._shared, self._turn.root
        if can_park or self._turn is not root:
            self._turn.check_fence()
        if not can_park and root.is_active:
            await shared.supervisor.park_if_draining(root)
        begins_wait = can_park and root.progress.wait is None
        root.open_request(opened, *([TurnWaiting("person", time.time())] if begins_wait else []))
        shared.supervisor.call_for(root, "needs you", opened.action.title if opened.action else opened.question or "")
        if can_park:
            await (shared.see_wait_through() if begins_wait else shared.until_wait_is_over())
        with self.clock_stopped():
            return await root.answer_to(opened.request_id)

    async def wait(self, on: WaitsFor, until: float | None = None, job: int | None = None) -> None:
        if not self._turn.progress.has_waited:
            await self._shared.wait(TurnWaiting(on, time.time(), until, job))
        if self._turn.progress.steered:
            self.remind("The user's message ended the wait early.")
        elif self._turn.woken_by == "queued":
            self.remind("The wait ended early: the user has sent a new prompt, which you get once you end this turn.")

    def clock_stopped(self) -> AbstractContextManager[None]:
        return self.budget.waiting() if self.budget else nullcontext()

    # Effects

    async def before_side_effect(self, action: Action | None = None, unsaved: bytes | None = None) -> None:
        self._can_park = self.preapproved = False
        await self._shared.make_durable()
        await self._shared.changes.before(action, unsaved, self.policy.writable)
        self._turn.check_fence()

    async def after_side_effect(self, action: Action) -> None:
        await self._shared.changes.after(action)

    async def merge_task(self, task: str) -> list[str]:
        return await isolation.merge_task(self._shared.services, self, self._turn, task)

    async def run_task(self, prompt: str, mode: Mode | None, model: str | None = None, worktree: bool = False) -> str:
        shared, turn = self._shared, self._turn
        turn.check_fence()
        queued, narrowed = tasks.prepare(turn, prompt, mode)
        if model is not None:
            try:
                check_model(shared.settings, model)
            except ProviderError as error:
                raise ToolError(str(error)) from None
        model = model or shared.model or turn.session.record.model
        with self.clock_stopped():
            async with shared.task_slots:
                run = partial(shared.supervisor.run_child, (turn, shared.settings), queued, mode=narrowed, model=model)
                return await (
                    isolation.run_apart(shared.services, self, run) if worktree else tasks.report(await run())
                )


def _request_id() -> str:
    return "req_" + os.urandom(8).hex()
