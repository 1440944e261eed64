"""A session's turns by number, as `rewind`, `diff` and `fork` count them: from 1, without those that were rewound."""

from msgspec import Struct

from protocol import events
from protocol.content import text_of
from protocol.errors import NOT_FOUND, RpcError
from sessions.store.log import Log, headline


class Mark(Struct):
    turn_id: str
    seq: int  # of its `turn.queued`
    summary: str
    prompt: str
    began: int | None = None  # the seq of its `turn.started`
    files: list[events.FileStat] = []


async def timeline(log: Log) -> list[Mark]:
    marks: dict[str | None, Mark] = {}
    async for page in log.pages(0):
        for entry in page:
            match event := entry.event:
                case events.TurnQueued() if entry.turn_id:
                    prompt = event.code or text_of(event.prompt or [])
                    marks[entry.turn_id] = Mark(entry.turn_id, entry.seq, headline(event), prompt)
                case events.TurnStarted() | events.TurnEnded() if mark := marks.get(entry.turn_id):
                    mark.began = mark.began or (entry.seq if isinstance(event, events.TurnStarted) else None)
                    mark.files = event.files if isinstance(event, events.TurnEnded) else []
                case events.Rewound():
                    marks = {turn_id: mark for turn_id, mark in marks.items() if mark.seq < event.to}
    return list(marks.values())


async def has_turn_without_changes(log: Log, after: int) -> bool:
    """Whether a turn that was queued after this seq ran a command, and yet lists no changed file."""
    later: dict[str | None, bool] = {}
    async for page in log.pages(after):
        for entry in page:
            match event := entry.event:
                case events.TurnQueued():
                    later[entry.turn_id] = False
                case events.ActionStarted() if event.action.kind == "execute" and entry.turn_id in later:
                    later[entry.turn_id] = True
                case events.TurnEnded() if later.get(entry.turn_id) and not event.files:
                    return True
    return False


def began_at(marks: list[Mark], number: int) -> int | None:
    """The seq before which nothing of this turn or a later one had run."""
    return next((mark.began for mark in marks[number - 1 :] if mark.began), None)


def numbered(marks: list[Mark], number: int) -> Mark:
    if number > len(marks):
        raise RpcError(NOT_FOUND, f"there is no turn {number}: the session has {len(marks)}")
    return marks[number - 1]
