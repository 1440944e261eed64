"""Task agents: child sessions that do one job for a parent turn and report back."""

from typing import get_args

from protocol.content import Mode, TextBlock
from protocol.events import TurnEnded, TurnQueued
from sessions.agent.history import History
from sessions.tools.function import ToolError
from sessions.turns.turn import Turn

MAX_DEPTH = 2
AT_ONCE = 4  # for each parent
NARROWEST_FIRST = get_args(Mode)
BRIEFING = (
    "<turnd>Another agent gave you this task, and will see only your last message. Make it a full report.</turnd>"
)


def prepare(parent: Turn, prompt: str, mode: Mode | None) -> tuple[TurnQueued, Mode]:
    """The task's turn, and the mode that it may have."""
    if _depth(parent) >= MAX_DEPTH:
        raise ToolError(f"tasks nest at most {MAX_DEPTH} deep: do this one yourself")
    if not prompt.strip():
        raise ToolError("a task needs a prompt")
    widest = mode_in_force(parent)
    return TurnQueued([TextBlock(prompt), TextBlock(BRIEFING)]), min(mode or widest, widest, key=NARROWEST_FIRST.index)


def mode_in_force(turn: Turn) -> Mode:
    """A task agent's mode narrows with its parent's."""
    assert turn.mode is not None
    return min(turn.mode, mode_in_force(turn.parent), key=NARROWEST_FIRST.index) if turn.parent else turn.mode


def _depth(turn: Turn) -> int:
    return 1 + _depth(turn.parent) if turn.parent else 0


async def report(turn: Turn) -> str:
    ending = turn.ending
    assert isinstance(ending, TurnEnded), "a task agent's turn is never parked"
    if ending.status != "completed":
        raise ToolError(f"the task {ending.status}" + (f": {ending.error.message}" if ending.error else ""))
    history = History(turn.session.log)
    await history.catch_up()
    answer = history.last_answer
    return answer if ending.stop_reason == "end_turn" else f"{answer}\n[the task stopped early: {ending.stop_reason}]"
