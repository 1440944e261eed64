"""Puts a session's open requests to an ACP client's user, and takes the answers to the turn."""

from collections.abc import Callable
from functools import partial
from typing import Any

from daemon.acp.calls import action_card
from daemon.acp.updates import content, dig
from daemon.connection import Connection
from protocol.events import Action, Failure, RequestOpened, TurnEnded
from protocol.markdown import fenced
from protocol.peer import Message
from sessions.session import Session
from sessions.store import StoreError
from sessions.turns.turn import APPROVAL_ANSWERS

IN_CHAT = "the user will answer in their next message, so end your reply with the question"


class Requests:
    def __init__(
        self,
        client: Connection,
        session: Session,
        own_keys: Callable[[], list[str]],
        remark: Callable[[str, str], None],
    ) -> None:
        """`remark` takes an id and a text for the user."""
        self._client = client
        self._session = session
        self._own_keys = own_keys
        self._remark = remark
        self._asked: set[str] = set()

    def approve(self, opened: RequestOpened, action: Action, card_id: str) -> None:
        rules = ", ".join(opened.rules)
        always = [
            ("allow_always", f"Allow {rules} in this session", "allow_always"),
            ("allow_project", f"Allow {rules} in this project", "allow_always"),
        ]
        where = f"it runs in {action.path}" if action.kind == "execute" and action.path else ""
        why = "; ".join(filter(None, (opened.reason, where)))
        if self._client.is_codecompanion:  # it has one key for each kind of option, and shows no name or reason
            del always[1]
            offer = f"`Always accept` allows `{rules}` in this session." if rules else ""
            self._remark(opened.request_id, f"Asks because: {why}. {offer}".rstrip() if why else offer)
        card = action_card(action) | {"toolCallId": card_id, "status": "pending"}
        if why:
            card["content"] = [*card.get("content", []), content(fenced(why))]
        choices = [("allow_once", "Allow", "allow_once"), *(always if rules else ()), ("deny", "Deny", "reject_once")]
        self._offer(opened, card, choices)

    def ask(self, opened: RequestOpened) -> None:
        if dig(self._client.capabilities, "elicitation", "form") is not None:
            field = {"type": "string", "title": "Answer"} | ({"enum": opened.choices} if opened.choices else {})
            schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
            form = {"mode": "form", "message": opened.question, "requestedSchema": schema}
            self._send(opened, "elicitation/create", form)
            return
        offered = [] if self._client.is_codecompanion else opened.choices  # there, all would be one key, "Accept"
        choices = [(f"choice_{index}", choice, "allow_once") for index, choice in enumerate(offered)]
        choices.append(("in_chat", "Answer in the chat", "reject_once" if offered else "allow_once"))
        self._offer(opened, {"toolCallId": opened.request_id, "title": opened.question, "kind": "other"}, choices)

    def withdraw(self, request_id: str) -> None:
        self._asked.discard(request_id)
        if self._client.peer.withdraw(request_id):
            self._client.peer.notify("$/cancel_request", {"requestId": request_id})

    def close(self) -> None:
        for request_id in list(self._asked):
            self.withdraw(request_id)

    def _offer(self, opened: RequestOpened, card: dict[str, Any], choices: list[tuple[str, str, str]]) -> None:
        options = [{"optionId": key, "name": name, "kind": kind} for key, name, kind in choices]
        self._send(opened, "session/request_permission", {"toolCall": card, "options": options})

    def _send(self, opened: RequestOpened, method: str, params: dict[str, Any]) -> None:
        self._asked.add(opened.request_id)
        params = {"sessionId": self._session.id, **params}
        self._client.peer.request(opened.request_id, method, params, partial(self._on_response, opened))

    def _on_response(self, opened: RequestOpened, response: Message) -> None:
        self._asked.discard(opened.request_id)
        engine = self._client.engine
        if opened.request_id not in engine.requests(self._session):
            return
        turn = engine.turns(self._session)[0]
        answer = _answer_in(opened, response.get("result"))
        # A client that only watches may shrug a request off; the one whose turn it is must not leave it hanging.
        if answer is None and turn.queued.key in self._own_keys():
            if dig(response, "result", "outcome", "outcome") == "cancelled":
                engine.cancel([turn])
            else:
                answer = "deny", "the editor could not ask the user"
        try:
            if answer is not None:
                engine.answer(self._session, opened.request_id, *answer)
        except StoreError as error:
            engine.cancel([turn], TurnEnded("failed", Failure("store", str(error))))


def _answer_in(opened: RequestOpened, result: object) -> tuple[str, str | None] | None:
    """The answer and the reason for a refusal, or None if the client gave no answer."""
    option = dig(result, "outcome", "optionId")
    if opened.action is not None:
        return (option, None) if option in APPROVAL_ANSWERS else None
    if option == "in_chat":
        return "deny", IN_CHAT
    for index, choice in enumerate(opened.choices):
        if option == f"choice_{index}":
            return choice, None
    if dig(result, "action") in ("decline", "cancel"):
        return "deny", "the user declined to answer"
    text = dig(result, "content", "answer")
    return (text, None) if isinstance(text, str) else None
