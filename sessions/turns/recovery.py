"""Takes up the turns that the last daemon left open. Nothing that had begun is run again."""

import trio

from protocol.events import Notice, TurnQueued
from sessions.caller import Caller
from sessions.secrets import MASK
from sessions.session import Session
from sessions.turns.runner import Runner, interrupted
from sessions.turns.turn import Turn

QUIET_WAIT_S = 1.5
WAITING = "This turn needs its client's environment, and waits for it to come back. A new prompt ends the wait."


def _open_turns(session: Session) -> list[Turn]:
    """The turns that the log has not ended, oldest first, as far as each had come."""
    admitted = session.log.open_turns()
    turns: dict[str | None, Turn] = {}
    cursor = min(admitted.values(), default=session.log.seq + 1) - 1
    while page := session.log.read(cursor, merged=True):
        for entry in page:
            if entry.turn_id in admitted and isinstance(entry.event, TurnQueued):
                turns[entry.turn_id] = Turn(session, entry, None if entry.event.needs_env else Caller())
            elif entry.turn_id in turns:
                turns[entry.turn_id].note(entry.event)
        cursor = page[-1].seq
    return list(turns.values())


def recover(runner: Runner, session: Session) -> None:
    turns = _open_turns(session)
    for turn in turns:
        runner.enqueue(turn)
    # Last first, since ending the first would launch the one behind it.
    for turn in reversed(turns):
        was_running = turn.mode is not None and not turn.parked
        if was_running or session.record.parent is not None:
            runner.stop(turn, interrupted("The daemon died while this turn ran."))
        elif MASK in (turn.queued.code or ""):
            runner.stop(turn, interrupted("The daemon restarted, and a credential in this code had not been stored."))
    runner.advance(session)


async def announce_wait(session: Session) -> None:
    """Say that a turn waits for its client, unless the client is back before anyone would wonder."""
    await trio.sleep(QUIET_WAIT_S)
    waiting = next((turn for turn in session.turns if turn.caller is None and turn.ending is None), None)
    if waiting is not None:
        waiting.emit(Notice(WAITING))
