"""Shows a session to an ACP client: events become updates, and open requests are put to its user."""

from functools import partial
from typing import Any

import msgspec
import structlog

from daemon.acp import options
from daemon.acp.updates import Update, chunk, echo, remark_for, tool_call, update_for
from daemon.connection import Connection
from protocol import events
from protocol.events import RequestOpened, TurnEnded
from protocol.peer import Message
from sessions.session import Session
from sessions.settings.loader import SettingsError
from sessions.store import StoreError
from sessions.store.log import Entry
from sessions.turns.turn import APPROVAL_ANSWERS

IN_CHAT = "the user will answer in their next message, so end your reply with the question"


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class AcpView:
    merges_deltas = shows = True

    def __init__(self, client: Connection, session: Session, resent_keys: list[str]) -> None:
        """`resent_keys` are of prompts that the client is about to send again, after a restart."""
        self._client = client
        self._peer = client.peer
        self._session = session
        # The bridge relies on this start and on the place of `_meta`, to track cursors without parsing.
        self._start = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%b",' % session.id.encode()
        self._resent_keys = resent_keys
        self._asked: set[str] = set()

    @property
    def own_keys(self) -> list[str]:
        """Of this client's prompts, which it shows by itself."""
        return [*self._resent_keys, *(key for session, key in self._client.prompts if session == self._session.id)]

    def show(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, RequestOpened):
            if event.request_id in self._client.engine.requests(self._session):
                self._put_to_user(event)
        elif isinstance(event, events.RequestClosed):
            self._withdraw(event.request_id)
        elif update := update_for(event) or self._update_for_this_client(entry):
            meta = b',"_meta":{"turnd":{"seq":%d}}}}\n' % entry.seq
            self._peer.outbox.send(b'%b"update":%b%b' % (self._start, msgspec.json.encode(update), meta))

    async def advertise_commands(self) -> None:
        update = {"sessionUpdate": "available_commands_update", "availableCommands": options.COMMANDS}
        self._peer.notify("session/update", {"sessionId": self._session.id, "update": update})

    def store_failed(self, turn_id: str, message: str) -> None:
        """An ACP client learns of it from the answer to its prompt."""

    def close(self) -> None:
        for request_id in list(self._asked):
            self._withdraw(request_id)

    def _update_for_this_client(self, entry: Entry) -> Update | None:
        event, remark = entry.event, remark_for(entry.event)
        if isinstance(event, events.TurnQueued | events.TurnSteered):
            return None if event.key in self.own_keys else echo(event)
        if isinstance(event, events.SessionChanged):
            return self._config_update()
        own_turns = (self._session.log.turn_with_key(key) for key in self.own_keys)
        if isinstance(event, TurnEnded) and event.error and entry.turn_id not in own_turns:
            remark = f"The turn {event.status}: {event.error.message}"
        if remark is None:
            return None
        if _dig(self._client.capabilities, "session", "notices") is not None:
            return {"sessionUpdate": "notice", "severity": "info", "title": remark}
        return chunk("agent_message", f"\n\n[turnd] {remark}\n\n")

    def _config_update(self) -> Update | None:
        try:
            described = options.describe(self._client, self._session)
        except SettingsError as error:  # the session's next turn reports it
            structlog.get_logger().warning("config options not sent", session=self._session.id, error=str(error))
            return None
        return {"sessionUpdate": "config_option_update", "configOptions": described["configOptions"]}

    def _put_to_user(self, opened: RequestOpened) -> None:
        params: dict[str, Any] = {"sessionId": self._session.id}
        method = "session/request_permission"
        if opened.action is not None:
            choices = [("allow_once", "Allow", "allow_once"), ("deny", "Deny", "reject_once")]
            if opened.rules:
                choices.insert(1, ("allow_always", f"Always allow {', '.join(opened.rules)}", "allow_always"))
            params["toolCall"] = tool_call(opened.action)
        elif _dig(self._client.capabilities, "elicitation", "form") is not None:
            method, choices = "elicitation/create", []
            field = {"type": "string", "title": "Answer"} | ({"enum": opened.choices} if opened.choices else {})
            schema = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
            params |= {"mode": "form", "message": opened.question, "requestedSchema": schema}
        else:
            choices = [(f"choice_{index}", choice, "allow_once") for index, choice in enumerate(opened.choices)]
            choices.append(("in_chat", "Answer in the chat", "reject_once"))
            params["toolCall"] = {"toolCallId": opened.request_id, "title": opened.question, "kind": "other"}
        if choices:
            params["options"] = [{"optionId": key, "name": name, "kind": kind} for key, name, kind in choices]
        self._asked.add(opened.request_id)
        self._peer.request(opened.request_id, method, params, partial(self._on_response, opened))

    def _on_response(self, opened: RequestOpened, response: Message) -> None:
        self._asked.discard(opened.request_id)
        engine = self._client.engine
        if opened.request_id not in engine.requests(self._session):
            return
        turn = engine.turns(self._session)[0]
        answer = _answer_in(opened, response.get("result"))
        # A client that only watches may shrug a request off; the one whose turn it is must not leave it hanging.
        if answer is None and turn.queued.key in self.own_keys:
            if _dig(response, "result", "outcome", "outcome") == "cancelled":
                engine.cancel([turn])
            else:
                answer = "deny", "the editor could not ask the user"
        try:
            if answer is not None:
                engine.answer(self._session, opened.request_id, *answer)
        except StoreError as error:
            engine.cancel([turn], TurnEnded("failed", events.Failure("store", str(error))))

    def _withdraw(self, request_id: str) -> None:
        self._asked.discard(request_id)
        if self._peer.withdraw(request_id):
            self._peer.notify("$/cancel_request", {"requestId": request_id})


def _answer_in(opened: RequestOpened, result: object) -> tuple[str, str | None] | None:
    """The answer and the reason for a refusal, or None if the client gave no answer."""
    option = _dig(result, "outcome", "optionId")
    if opened.action is not None:
        return (option, None) if option in APPROVAL_ANSWERS else None
    if option == "in_chat":
        return "deny", IN_CHAT
    for index, choice in enumerate(opened.choices):
        if option == f"choice_{index}":
            return choice, None
    if _dig(result, "action") in ("decline", "cancel"):
        return "deny", "the user declined to answer"
    text = _dig(result, "content", "answer")
    return (text, None) if isinstance(text, str) else None
