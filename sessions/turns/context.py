"""The narrow view of a turn that its host functions get. `tools.function.ToolContext` describes it."""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol

import trio

from protocol.content import Mode
from protocol.events import Action, RequestOpened, TurnQueued
from sandbox.budget import Budget
from sandbox.types import HostError, Limits
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.services import Services
from sessions.settings.schema import Settings
from sessions.store.store import SavedChange, pack
from sessions.tools.function import FileChange, ToolError
from sessions.tools.toolbox import Toolbox
from sessions.turns import tasks
from sessions.turns.turn import Refused, Turn


class Supervisor(Protocol):
    """What a running turn asks of the runner above it."""

    def give_up_on(self, turn: Turn) -> None: ...
    async def park_if_draining(self, turn: Turn) -> None: ...
    async def run_child(self, parent: tuple[Turn, Settings], queued: TurnQueued, **fields: object) -> Turn: ...


class TurnTools:
    """A task agent's approvals and file changes go to the turn that the user sees."""

    clock_stopped: Callable[[], AbstractContextManager[None]]  # set by each cell

    def __init__(self, services: Services, supervisor: Supervisor, turn: Turn, settings: Settings) -> None:
        assert turn.caller is not None and turn.progress.mode is not None
        self._services = services
        self._supervisor = supervisor
        self._turn = turn
        self.session_id = turn.session.id
        self.workspace = turn.session.record.workspace
        self.environ = services.environ_for(turn.caller.environ)
        self.settings = settings
        self.model: str | None = None  # of a turn that talks to one
        grants = turn.root.session.record.grants
        self.policy = Policy(settings.permissions, turn.progress.mode, self.workspace, services.paths, grants)
        self.emit, self.check_fence, self.redact = turn.emit, turn.check_fence, services.secrets.redact
        self.give_up = partial(supervisor.give_up_on, turn)
        self._task_slots = trio.Semaphore(tasks.AT_ONCE)
        self._on_disk = False

    async def approve(self, action: Action, decision: Decision) -> None:
        await self._ask("denied", action=action, reason=decision.reason, rules=list(decision.rules))

    async def ask(self, question: str, choices: Sequence[str]) -> str:
        return await self._ask("not answered", question=question, choices=list(choices))

    async def _ask(self, if_refused: str, **request: Any) -> str:
        self.check_fence()
        await self._supervisor.park_if_draining(self._turn.root)
        try:
            with self.clock_stopped():
                return await self._turn.root.ask(RequestOpened("req_" + os.urandom(8).hex(), **request))
        except Refused as reason:
            raise ToolError(f"{if_refused}: {reason}") from None

    async def before_side_effect(self) -> None:
        if not self._on_disk:
            await self._services.store.flusher.sync()
            self._on_disk = True
        self.check_fence()

    async def prepare_record(self, change: FileChange) -> Callable[[], None]:
        root, before = self._turn.root, change.before
        withheld = before is not None and self._services.secrets.in_file(before)
        packed = None if before is None or withheld else await pack(before)

        def record() -> None:
            self.check_fence()
            saved = SavedChange(change.path, change.after_digest, withheld, packed)
            self._services.store.save_change(root.session.record, root.id, saved)

        return record

    async def run_task(self, prompt: str, mode: Mode | None) -> str:
        self.check_fence()
        queued, narrowed = tasks.prepare(self._turn, prompt, mode)
        parent, model = (self._turn, self.settings), self.model or self._turn.session.record.model
        with self.clock_stopped():
            async with self._task_slots:
                return await tasks.report(await self._supervisor.run_child(parent, queued, mode=narrowed, model=model))


class CellHost:
    """Carries one cell's calls to the toolbox."""

    def __init__(self, tools: TurnTools, toolbox: Toolbox, limits: Limits) -> None:
        self._tools = tools
        self._toolbox = toolbox
        self._limits = limits
        self.stuck = tools.give_up
        self.budget: Budget | None = None

    def start_clock(self) -> Budget:
        self.budget = Budget(self._limits)
        self._tools.clock_stopped = self.budget.waiting
        return self.budget

    async def call(self, name: str, args: list[Any]) -> Any:
        self._tools.check_fence()
        try:
            return await self._toolbox.call(self._tools, name, args)
        except ToolError as error:
            raise HostError(str(error)) from None
