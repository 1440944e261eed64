"""What a turn does once it holds its session's environment."""

import structlog
import trio

from protocol import events
from protocol.events import Failure, TurnEnded
from sandbox.types import SandboxUnavailable
from sessions.agent.loop import Agent, AgentFailed
from sessions.agent.model import Model
from sessions.cache.environment import Environment, WorkspaceGone
from sessions.cache.reload import Reloader, ReloadIncomplete
from sessions.providers.catalog import NO_PROVIDER
from sessions.providers.messages import ProviderError
from sessions.services import Services
from sessions.settings.loader import SettingsError
from sessions.store import StoreError
from sessions.turns.context import CellHost, Supervisor, TurnTools
from sessions.turns.turn import Turn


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
        case WorkspaceGone():
            return Failure("workspace", str(error))
        case StoreError():
            return Failure("store", str(error))
    structlog.get_logger().error("turn failed unexpectedly", exc_info=error)
    return Failure("internal", f"turnd hit an internal error ({type(error).__name__}); its log has the details.")


class RunningTurn:
    """Also the stage on which the agent acts."""

    _tools: TurnTools

    def __init__(self, services: Services, supervisor: Supervisor, environment: Environment, turn: Turn) -> None:
        self._services = services
        self._supervisor = supervisor
        self._environment = environment
        self._turn, self.emit = turn, turn.emit

    async def run(self, reloader: Reloader) -> TurnEnded:
        services, environment, turn = self._services, self._environment, self._turn
        queued, session = turn.queued, turn.session
        assert turn.caller is not None
        notices = () if queued.command == "reload" else await environment.open()  # a reload mends a bad config
        settings = turn.inherited or environment.settings
        if turn.progress.mode is None:
            session.change(model=queued.model)
        turn.begin(turn.progress.mode or queued.mode or session.mode(settings))
        if queued.command == "reload":
            for line in (*await reloader.reload(), "Reloaded the config and the extensions."):
                turn.notify(line)
            return TurnEnded("completed")

        tools = self._tools = TurnTools(services, self._supervisor, turn, settings)
        services.learn_keys(settings, tools.environ)
        for notice in (*notices, *await environment.prepare_tools(turn.caller)):
            turn.notify(notice)
        if queued.code is not None:
            ended = await self.run_cell(f"eval_{turn.id}", queued.code)
            return TurnEnded("failed" if ended.error else "completed", ended.error)

        services.forks.warm()  # it starts while the model thinks
        name = queued.model or session.model(settings, tools.environ)
        if name is None:
            raise ProviderError(NO_PROVIDER, "config")
        if not (session.record.model or settings.model):  # or a client with other keys would switch it unasked
            services.store.records.update(session.record, model=name)
        tools.model = name
        model = Model(environment.router_for(name, tools.environ, turn.notify), name, turn.emit, services.secrets)
        system = environment.instructions.system_prompt(environment.toolbox.declarations(), turn.notify)
        agent = Agent(self, turn.progress, environment.history, model, services.secrets.redact(system))
        if queued.command == "compact":
            await agent.compact()
            turn.notify("Compacted the conversation.")
            return TurnEnded("completed")
        return TurnEnded("completed", stop_reason=await agent.run(queued.goal, settings.turns.max_steps))

    async def step_boundary(self) -> None:
        if self._turn.parent is None:  # a task agent is part of its parent's step
            await self._supervisor.park_if_draining(self._turn)

    async def run_cell(self, call_id: str, code: str, args: object = None) -> events.CallEnded:
        variables, toolbox, limits = self._environment.variables, self._environment.toolbox, self._environment.limits
        host = CellHost(self._tools, toolbox, limits)

        def shown(output: str) -> str:
            return toolbox.show(self._services.secrets.redact(output)) if self._turn.talks_to_model else output

        self.emit(events.CallStarted(call_id, code))
        try:
            result = await variables.execute(code, args, toolbox.names, host, limits, host.start_clock, self._tell_both)
        except trio.Cancelled:
            if host.budget and self._turn.is_active:
                self._turn.progress.calls[call_id] = shown(variables.partial_output)
            raise
        error = Failure(result.error.kind, shown(result.error.message)) if result.error else None
        self.emit(ended := events.CallEnded(call_id, shown(result.output), error))
        return ended

    async def variables(self) -> list[str]:
        return await self._environment.variables.names(self._environment.limits, self._tell_both)

    def _tell_both(self, text: str) -> None:
        self.emit(events.Notice(text))
        self.emit(events.Reminder(text))
