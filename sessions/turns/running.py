"""A running turn as its cells and host functions see it."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import trio

from protocol import events
from protocol.content import Mode
from protocol.events import Action, Event, Failure, RequestClosed, RequestOpened
from sandbox.budget import Budget
from sandbox.types import HostError
from sessions.cache.environment import Environment
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.services import Services
from sessions.session import Request
from sessions.settings.schema import Settings
from sessions.store.store import SavedChange, pack
from sessions.tools.function import FileChange, ToolError
from sessions.turns.turn import Turn

TASKS_AT_ONCE = 4


class Supervisor(Protocol):
    """What a running turn asks of the runner above it."""

    def give_up_on(self, turn: Turn) -> None: ...
    async def park_if_draining(self, turn: Turn) -> None: ...
    async def run_task(self, parent: "TurnContext", prompt: str, mode: Mode | None) -> str: ...


class TurnContext:
    """A task agent's context hands approvals, actions, usage and file changes up to the turn that the user sees."""

    def __init__(
        self, services: Services, environment: Environment, turn: Turn, mode: Mode, supervisor: Supervisor
    ) -> None:
        assert turn.caller is not None
        self._services = services
        self._environment = environment
        self._supervisor = supervisor
        self.turn = turn
        self.mode = mode
        self.model: str | None = None  # of a turn that talks to one
        self.root: TurnContext = turn.parent.root if turn.parent else self
        self.depth: int = turn.parent.depth + 1 if turn.parent else 0
        self.session_id = turn.session.id
        self.workspace = turn.session.record.workspace
        self.environ: Mapping[str, str] = services.environ_for(turn.caller.environ)
        self.settings: Settings = turn.parent.settings if turn.parent else environment.settings
        grants = self.root.turn.session.record.grants
        self.policy = Policy(self.settings.permissions, mode, self.workspace, services.paths, grants)
        self._budget: Budget | None = None
        self._task_slots: trio.Semaphore | None = None
        self._on_disk = False
        self._has_changes = False

    def emit(self, event: Event) -> None:
        self.turn.emit(event)
        if self.root is self:
            return
        if isinstance(event, events.ActionStarted | events.ActionEnded):
            self.root.turn.emit(event)
        elif isinstance(event, events.Usage):
            self.root.turn.emit(events.Usage(event.tokens, event.model, event.context_window, side=True))

    def redact(self, text: str) -> str:
        return self._services.secrets.redact(text)

    def notify(self, text: str) -> None:
        self.emit(events.Notice(text))

    async def step_boundary(self) -> None:
        if self.root is self:  # a task agent is part of its parent's step
            await self._supervisor.park_if_draining(self.turn)

    # Cells

    async def run_cell(self, call_id: str, code: str, args: object = None) -> events.CallEnded:
        worker, toolbox, limits = self._environment.variables, self._environment.toolbox, self._environment.limits

        def start_clock() -> Budget:
            self._budget = Budget(limits)
            return self._budget

        def shown(output: str) -> str:
            return toolbox.show(self.redact(output)) if self.turn.talks_to_model else output

        self.emit(events.CallStarted(call_id, code))
        self._budget = None
        try:
            result = await worker.execute(code, args, toolbox.names, self, limits, start_clock, self._tell_both)
        except trio.Cancelled:
            self.turn.partial_output = shown(worker.partial_output) if self._budget else ""
            raise
        error = Failure(result.error.kind, shown(result.error.message)) if result.error else None
        ended = events.CallEnded(call_id, shown(result.output), error)
        self.emit(ended)
        return ended

    async def variables(self) -> list[str]:
        return await self._environment.variables.variables(self._environment.limits, self._tell_both)

    async def call(self, name: str, args: list[Any]) -> Any:
        self.turn.check_fence()
        try:
            return await self._environment.toolbox.call(self, name, args)
        except ToolError as error:
            raise HostError(str(error)) from None

    def stuck(self) -> None:
        self._supervisor.give_up_on(self.turn)

    def _tell_both(self, text: str) -> None:
        self.notify(text)
        self.emit(events.Reminder(text))

    # People

    async def approve(self, action: Action, decision: Decision) -> None:
        opened = RequestOpened(_request_id(), action, decision.reason, list(decision.rules))
        request = await self._wait_for_person(opened)
        if request.refusal is not None:
            raise ToolError(f"denied: {request.refusal}")

    async def ask(self, question: str, choices: Sequence[str]) -> str:
        request = await self._wait_for_person(RequestOpened(_request_id(), question=question, choices=list(choices)))
        if request.refusal is not None:
            raise ToolError(f"not answered: {request.refusal}")
        return request.answer

    async def _wait_for_person(self, opened: RequestOpened) -> Request:
        self.turn.check_fence()
        turn = self.root.turn
        await self._supervisor.park_if_draining(turn)
        request = turn.session.open_request(turn, opened)
        try:
            with self._clock_stopped():
                await request.answered.wait()
        finally:
            if turn.session.requests.pop(opened.request_id, None):
                turn.emit(RequestClosed(opened.request_id))
        return request

    @contextmanager
    def _clock_stopped(self) -> Iterator[None]:
        assert self._budget is not None, "only a cell's host calls wait"
        with self._budget.waiting():
            yield

    # Effects

    async def before_side_effect(self) -> None:
        if not self._on_disk:
            await self._services.store.flusher.sync()
            self._on_disk = True
        self.turn.check_fence()

    async def prepare_record(self, change: FileChange) -> Callable[[], None]:
        root, before = self.root, change.before
        withheld = before is not None and self._services.secrets.in_file(before)
        packed = None if before is None or withheld else await pack(before)

        def record() -> None:
            self.turn.check_fence()
            saved = SavedChange(change.path, change.after_digest, withheld, packed)
            self._services.store.save_change(root.turn.session.record, root.turn.id, saved, not root._has_changes)
            root._has_changes = True

        return record

    async def run_task(self, prompt: str, mode: Mode | None) -> str:
        self.turn.check_fence()
        self._task_slots = self._task_slots or trio.Semaphore(TASKS_AT_ONCE)
        with self._clock_stopped():
            async with self._task_slots:
                return await self._supervisor.run_task(self, prompt, mode)


def _request_id() -> str:
    return "req_" + os.urandom(8).hex()
