"""What a turn does once it holds its session's environment."""

import time
from collections.abc import Sequence
from typing import Literal

import structlog

from protocol import events
from protocol.events import Failure, TurnEnded
from sandbox.types import SandboxUnavailable
from sessions.agent.loop import Agent, AgentFailed
from sessions.agent.model import Model
from sessions.agent.situation import situation
from sessions.cache.environment import Environment, WorkspaceGone
from sessions.cache.reload import Reloader, ReloadIncomplete
from sessions.providers.catalog import NO_PROVIDER
from sessions.providers.messages import ProviderError, Tool
from sessions.services import Services
from sessions.settings.errors import SettingsError
from sessions.store import StoreError
from sessions.turns import isolation
from sessions.turns.calls import Calls
from sessions.turns.changes import TurnChanges
from sessions.turns.context import CallContext, Supervisor, TurnContext
from sessions.turns.hooks import TurnHooks
from sessions.turns.meter import TurnMeter
from sessions.turns.setup import TurnSetup
from sessions.turns.turn import Fenced, Turn


def explain(error: BaseException) -> Failure:
    """An exception as the reason that a turn failed."""
    match error:
        case BaseExceptionGroup():
            return explain(error.exceptions[0])
        case ProviderError() | AgentFailed():
            return Failure(error.kind, str(error))
        case SettingsError() | ReloadIncomplete():
            return Failure("config", str(error))
        case SandboxUnavailable():
            return Failure("sandbox", f"The sandbox could not be started: {error}")
        case Fenced():  # a call that unwinds as its turn is parked; that ending stands
            return Failure("interrupted", "The turn was parked.")
        case WorkspaceGone():
            return Failure("workspace", str(error))
        case StoreError():
            return Failure("store", str(error))
    structlog.get_logger().error("turn failed unexpectedly", exc_info=error)
    return Failure("internal", f"turnd hit an internal error ({type(error).__name__}); its log has the details.")


class RunningTurn:
    """Also the stage on which the agent acts."""

    _context: TurnContext
    _calls: Calls
    _hooks: TurnHooks

    def __init__(self, services: Services, supervisor: Supervisor, environment: Environment, turn: Turn) -> None:
        self._services = services
        self._supervisor = supervisor
        self._environment = environment
        self._turn, self.emit = turn, turn.emit

    async def run(self, reloader: Reloader) -> TurnEnded:
        changes = TurnChanges(self._services, self._turn, self._environment.toolbox.shell.running_jobs)
        try:
            return self._turn.conclude(await self._run(reloader, changes))
        finally:
            await changes.settle()

    async def _run(self, reloader: Reloader, changes: TurnChanges) -> TurnEnded:
        services, environment, turn = self._services, self._environment, self._turn
        queued, session = turn.queued, turn.session
        assert turn.caller is not None
        notices = () if queued.command == "reload" else await environment.open()  # a reload mends a bad config
        settings = turn.inherited or environment.settings
        if turn.progress.mode is None:
            session.change(model=queued.model)
        today = situation(session.record.workspace) if queued.prompt is not None else None
        turn.begin(turn.mode or queued.mode or session.mode(settings), today)
        if queued.command == "reload":
            for line in (*await reloader.reload(), "Reloaded the config and the extensions."):
                turn.notify(line)
            return TurnEnded("completed")

        context = self._context = TurnContext(services, self._supervisor, turn, settings)
        context.changes = changes
        setup = TurnSetup(context, environment, await services.guidance.current(session.record.workspace))
        self._calls, self._hooks = Calls(context, environment, setup), setup.hooks
        services.learn_keys(settings, context.environ)
        for notice in (*notices, *await environment.prepare_tools(turn.caller)):
            turn.notify(notice)
        if environment.toolbox.shell.commands:  # jobs of earlier turns
            environment.toolbox.shell.disarm()
            environment.toolbox.shell.attend(CallContext(context, "jobs", is_direct=False))
        if session.record.project and not turn.progress.was_resumed:
            await isolation.set_up(services, CallContext(context, "set_up", is_direct=False), environment.toolbox)
        if queued.code is not None:
            ended = await self._calls.cell(f"eval_{turn.id}", queued.code)
            return TurnEnded("failed" if ended.error else "completed", ended.error)

        services.forks.warm()  # it starts while the model thinks
        changes.warm()
        name = queued.model or session.model(settings, context.environ)
        if name is None:
            raise ProviderError(NO_PROVIDER, "config")
        if not (session.record.model or settings.model):  # or a client with other keys would switch it unasked
            services.store.records.update(session.record, model=name)
        context.model = name
        router = environment.router_for(name, context.environ, turn.notify)
        model = Model(router, name, self, services.secrets, TurnMeter(services, turn))
        system = setup.system_prompt()
        tools = tuple(Tool(tool.name, tool.description, tool.parameters) for tool in environment.toolbox.direct)
        agent = Agent(self, turn.progress, environment.history, model, services.secrets.redact(system), tools)
        if queued.command == "compact":
            await agent.compact()
            turn.notify("Compacted the conversation.")
            return TurnEnded("completed")
        await setup.take_prompt()
        return await agent.run(queued, turn.root.queued.max_steps or settings.turns.max_steps)

    async def step_boundary(self) -> None:
        self._hooks.check_halt()
        if self._turn.parent is None:  # a task agent is part of its parent's step
            await self._supervisor.park_if_draining(self._turn)
        for news in self._environment.toolbox.shell.news():
            self.emit(events.Reminder(news))
        for instructions in self._environment.toolbox.servers.instructions():
            await self._environment.history.catch_up()
            if instructions not in self._environment.history.reminders:  # a compaction forgets them
                self.emit(events.Reminder(instructions))

    async def run_calls(self, calls: Sequence[events.ToolCall]) -> list[events.CallEnded]:
        return await self._calls.run(calls)

    def job_runs(self) -> bool:
        return bool(self._environment.toolbox.shell.running_jobs())

    async def lets_stop(self) -> bool:
        return await self._hooks.lets_stop()

    async def after_compaction(self) -> None:
        await self._hooks.session_start("compact")

    async def variables(self) -> list[str]:
        return await self._environment.variables.names(self._environment.limits, self._calls.tell_both)

    async def wait_for_provider(self, on: Literal["rate_limit", "outage"], seconds: float, reason: str) -> None:
        now = time.time()
        await self._context.wait(events.TurnWaiting(on, now, now + seconds, reason=reason))

    def waited_for_provider(self) -> float:
        since = self._turn.progress.blocked_since
        return 0.0 if since is None else time.time() - since
