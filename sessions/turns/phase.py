"""The phases of a turn, and every legal move between them. No I/O.

Invariants:
1. A turn is in one phase, and only the `Turn` itself moves.
2. A task works for the turn in the `ACTIVE` phases alone. What it does later is fenced off.
3. Whatever a turn waits for, it is `waiting` while it has its task and `parked` without one. The log says what for.
4. Every phase can `end`, and nothing leaves `ended`.
"""

from typing import Final, Literal

Phase = Literal["queued", "starting", "running", "waiting", "stopping", "parked", "ended"]
Move = Literal["launch", "begin", "wait", "wake", "stop", "park", "end"]

MOVES: Final[dict[Phase, dict[Move, Phase]]] = {
    "queued": {"launch": "starting", "park": "parked", "end": "ended"},  # parked: read back after a restart
    "starting": {"begin": "running", "stop": "stopping", "end": "ended"},
    "running": {"wait": "waiting", "stop": "stopping", "end": "ended"},
    "waiting": {"wake": "running", "stop": "stopping", "end": "ended"},
    "stopping": {"park": "parked", "end": "ended"},
    "parked": {"launch": "starting", "end": "ended"},
    "ended": {},
}
ACTIVE: Final[frozenset[Phase]] = frozenset({"starting", "running", "waiting", "stopping"})


class IllegalMove(Exception):
    pass


def allows(phase: Phase, move: Move) -> bool:
    return move in MOVES[phase]


def after(phase: Phase, move: Move) -> Phase:
    if not allows(phase, move):
        raise IllegalMove(f"a turn that is {phase} cannot {move}")
    return MOVES[phase][move]
