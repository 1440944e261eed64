"""A session while something refers to it: its record, its log, its queue and its open requests."""

from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

import trio

from protocol.errors import INVALID_PARAMS, RpcError
from protocol.events import RequestClosed, RequestOpened, SessionChanged
from sessions.store.log import Entry, Log
from sessions.store.records import Record
from sessions.store.store import Store

if TYPE_CHECKING:
    from sessions.turns.turn import Turn

APPROVAL_ANSWERS = ("allow_once", "allow_always", "deny")


class Request:
    """A wait on a person. Its turn opens it, and takes it out of the session when it stops waiting."""

    entry: Entry  # as clients see it, redacted

    def __init__(self, turn: "Turn", opened: RequestOpened) -> None:
        self.turn = turn
        self.opened = opened
        self.answered = trio.Event()
        self.answer = ""
        self.refusal: str | None = None


class Session:
    def __init__(self, store: Store, record: Record, log: Log) -> None:
        self._store = store
        self.id = record.id
        self.record = record
        self.log = log
        self.turns: deque[Turn] = deque()  # those that have not ended, oldest first; only the first may run
        self.requests: dict[str, Request] = {}
        self.on_store_failure: list[Callable[[str, str], None]] = []  # called with a turn's id and the message
        self.deleted = False

    @property
    def has_work(self) -> bool:
        """Whether a turn runs or is about to. One that waits for its client to come back is not."""
        return bool(self.turns) and self.turns[0].launched

    @property
    def queued(self) -> int:
        return len(self.turns) - self.has_work

    def turn(self, turn_id: str) -> "Turn | None":
        return next((turn for turn in self.turns if turn.id == turn_id), None)

    def change(self, change: SessionChanged) -> None:
        """Switch the mode or the model, from the next turn on."""
        self._store.records.update(
            self.record, mode=change.mode or self.record.mode, model=change.model or self.record.model
        )
        self.log.append(None, change)

    def open_request(self, turn: "Turn", opened: RequestOpened) -> Request:
        # Listed before it is announced, since watchers only put a request to a person while it is open.
        request = self.requests[opened.request_id] = Request(turn, opened)
        try:
            request.entry = turn.emit(opened)
        except BaseException:
            del self.requests[opened.request_id]
            raise
        return request

    def answer(self, request_id: str, answer: str, reason: str | None = None) -> bool:
        """Close a request with this answer. Returns False if it was closed already."""
        request = self.requests.get(request_id)
        if request is None:
            return False
        is_approval = request.opened.action is not None
        if is_approval and answer not in APPROVAL_ANSWERS:
            raise RpcError(INVALID_PARAMS, f"an approval's answer is one of {', '.join(APPROVAL_ANSWERS)}")
        granted = request.opened.rules if answer == "allow_always" else []
        if granted:
            self._grant(granted)
        request.turn.emit(RequestClosed(request_id, answer))
        del self.requests[request_id]
        request.answer = answer
        if answer == "deny" and (is_approval or reason is not None):
            request.refusal = reason or "the user said no"
        request.answered.set()
        for other in list(self.requests.values()) if granted else ():
            if other.opened.rules and set(other.opened.rules) <= set(granted):
                self.answer(other.opened.request_id, "allow_once")
        return True

    def _grant(self, rules: list[str]) -> None:
        grants = self.record.grants  # running policies hold this very list
        added = [rule for rule in rules if rule not in grants]
        self._store.records.update(self.record, grants=grants + added)
        grants += added
        self.record.grants = grants
