"""What a turn does once it holds its session's lock."""

import structlog

from protocol import events
from protocol.content import Mode
from protocol.events import Failure, TurnEnded
from sandbox.types import SandboxUnavailable
from sessions.agent.loop import Agent, AgentFailed
from sessions.agent.model import Model
from sessions.cache.environment import Environment, WorkspaceGone
from sessions.cache.reload import Reloader, ReloadIncomplete
from sessions.providers.messages import ProviderError
from sessions.providers.router import NO_PROVIDER, choose_model
from sessions.services import Services
from sessions.settings.loader import SettingsError
from sessions.store import StoreError
from sessions.turns.running import Supervisor, TurnContext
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


async def conduct(
    services: Services, reloader: Reloader, supervisor: Supervisor, environment: Environment, turn: Turn
) -> TurnEnded:
    queued = turn.queued
    if queued.command == "reload":  # before the environment opens, since a reload is how a bad config is mended
        turn.emit(events.TurnStarted(_mode(environment, turn)))
        for line in (*await reloader.reload(), "Reloaded the config and the extensions."):
            turn.emit(events.Notice(line))
        return TurnEnded("completed")

    assert turn.caller is not None
    notices = await environment.open()
    mode = _mode(environment, turn)
    context = TurnContext(services, environment, turn, mode, supervisor)
    services.learn_keys(context.settings, context.environ)
    turn.emit(events.TurnStarted(mode, resumed=turn.parked))
    for notice in (*notices, *await environment.prepare_tools(turn.caller)):
        context.notify(notice)

    if queued.code is not None:
        ended = await context.run_cell(f"eval_{turn.id}", queued.code)
        return TurnEnded("failed" if ended.error else "completed", ended.error)

    services.forks.warm()  # it starts while the model thinks
    name = _model_name(services, context)
    router = environment.router_for(name, context.environ, context.notify)
    model = Model(router, name, context.emit, services.secrets)
    system = environment.instructions.system_prompt(environment.toolbox.declarations(), context.notify)
    agent = Agent(context, turn, environment.history, model, services.secrets.redact(system))
    if queued.command == "compact":
        await agent.compact()
        context.notify("Compacted the conversation.")
        return TurnEnded("completed")
    return TurnEnded("completed", stop_reason=await agent.run(queued.goal, context.settings.turns.max_steps))


def _mode(environment: Environment, turn: Turn) -> Mode:
    return turn.mode or turn.queued.mode or turn.session.record.mode or environment.settings.mode


def _model_name(services: Services, context: TurnContext) -> str:
    record = context.turn.session.record
    name = context.turn.queued.model or record.model or context.settings.model
    if name is None:
        name = choose_model(context.settings, context.environ)
        if name is None:
            raise ProviderError(NO_PROVIDER, "config")
        services.store.records.update(record, model=name)  # or a client with other keys would switch it unasked
    context.model = name
    return name
