"""Task agents: child sessions that do one job for a parent turn and report back."""

from typing import get_args

from protocol.content import Mode, TextBlock
from protocol.events import TurnEnded, TurnQueued
from sessions.agent.history import History
from sessions.providers.messages import AssistantMessage
from sessions.registry import Registry
from sessions.session import Session
from sessions.tools.function import ToolError
from sessions.turns.running import TurnContext
from sessions.turns.turn import Turn

MAX_DEPTH = 2
NARROWEST_FIRST = get_args(Mode)
BRIEFING = (
    "<turnd>Another agent gave you this task, and will see only your last message. Make it a full report.</turnd>"
)


def prepare(registry: Registry, parent: TurnContext, prompt: str, mode: Mode | None) -> tuple[Session, TurnQueued]:
    if parent.depth >= MAX_DEPTH:
        raise ToolError(f"tasks nest at most {MAX_DEPTH} deep: do this one yourself")
    if not prompt.strip():
        raise ToolError("a task needs a prompt")
    narrowed = min(mode or parent.mode, parent.mode, key=NARROWEST_FIRST.index)
    record = parent.turn.session.record
    model = parent.model or record.model
    session = registry.create(parent.workspace, "task", parent=record.number, mode=narrowed, model=model)
    return session, TurnQueued([TextBlock(prompt), TextBlock(BRIEFING)])


async def report(turn: Turn) -> str:
    ending = turn.ending
    assert isinstance(ending, TurnEnded), "a task agent's turn is never parked"
    if ending.status != "completed":
        raise ToolError(f"the task {ending.status}" + (f": {ending.error.message}" if ending.error else ""))
    history = History(turn.session.log)
    await history.catch_up()
    answer = next((message.text for message in reversed(history.messages) if isinstance(message, AssistantMessage)), "")
    return answer if ending.stop_reason == "end_turn" else f"{answer}\n[the task stopped early: {ending.stop_reason}]"
