"""What state a session is in, and which sessions need the user."""

from collections.abc import Sequence

from protocol.events import RequestOpened
from protocol.methods import InboxItem, SessionInfo, SessionState
from sessions.store.records import Record, Records
from sessions.turns.runner import Runner
from sessions.turns.turn import Turn

NEEDS_CLIENT = "The daemon restarted without this turn's environment. `turnd attach` from its shell carries it on."
AS_STORED = frozenset(SessionInfo.__struct_fields__) - {"session_id", "state", "cost"}
MOST_URGENT_FIRST: Sequence[SessionState] = ("waiting", "failed", "done", "running", "sleeping")


def state_of(record: Record, turns: Sequence[Turn]) -> SessionState:
    if not turns:
        return "failed" if record.error else "done" if record.outcome == "completed" else "idle"
    if turns[0].requests or turns[0].caller is None:
        return "waiting"
    return "sleeping" if turns[0].progress.wait else "running"


def cost_of(record: Record, turns: Sequence[Turn]) -> float | None:
    """With what the running turn has spent so far."""
    spent = turns[0].progress.spent if turns else None
    if spent is None or record.cost is None:
        return record.cost
    return None if spent.cost is None else record.cost + spent.cost


class Inbox:
    def __init__(self, records: Records, runner: Runner) -> None:
        self._records = records
        self._runner = runner

    def info(self, record: Record) -> SessionInfo:
        turns = self._runner.turns(record)
        stored = {field: getattr(record, field) for field in AS_STORED}
        return SessionInfo(record.id, state=state_of(record, turns), cost=cost_of(record, turns), **stored)

    def items(self, busy: bool) -> list[InboxItem]:
        states = MOST_URGENT_FIRST if busy else MOST_URGENT_FIRST[:3]
        items = [item for item in map(self._item, self._records.needing_attention()) if item.state in states]
        return sorted(items, key=lambda item: states.index(item.state))

    def _item(self, record: Record) -> InboxItem:
        turns = self._runner.turns(record)
        requests = list(turns[0].requests.values()) if turns else []
        question = NEEDS_CLIENT if turns and turns[0].caller is None else None
        request_id, is_approval = None, False
        if requests and isinstance(opened := requests[0].event, RequestOpened):
            question = opened.action.title if opened.action else opened.question
            request_id, is_approval = opened.request_id, opened.action is not None
        return InboxItem(
            session_id=record.id,
            name=record.name,
            title=record.title,
            workspace=record.workspace,
            state=state_of(record, turns),
            question=question,
            request_id=request_id,
            is_approval=is_approval,
            needs_client=bool(turns) and turns[0].caller is None,
            requests=[entry.params(record.id) for entry in requests],
            error=None if turns else record.error,
            waiting=turns[0].progress.wait if turns else None,
            files=record.files,
            cost=cost_of(record, turns),
            updated_at=record.updated_at,
        )
