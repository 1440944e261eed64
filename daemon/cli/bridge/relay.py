"""What the bridge must know to carry an editor's ACP connection from one daemon to the next. It does no I/O.

Invariants:
- Only whole lines are passed on, and each of the editor's requests is answered once.
- A session's cursor is the last event whose update was passed on, so resuming there leaves no gap or repeat.
- On a new connection, `initialize` and the sessions are restored first. Only then do the editor's unanswered
  requests go out again, in their first order, each followed by the cancel that it has had.
- A prompt has a key, so sending it again waits for the same turn.
"""

import json
import os

from daemon.cli.output import say
from protocol.client import MAX_INCOMING_BYTES, Json, encode, too_large
from protocol.errors import CURSOR_AHEAD, INTERNAL_ERROR, RpcError
from protocol.framing import LineFramer

# The daemon writes updates in this fixed shape, so nearly all traffic skips parsing, which takes four times as long.
_UPDATE_START = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"'
_SEQ_START = b',"_meta":{"turnd":{"seq":'
_SEQ_END = b"}}}}"
_SEQ_SPAN = len(_SEQ_START) + 20 + len(_SEQ_END)

_OPENING = ("session/new", "session/load", "session/resume")
_DELIBERATE = ("initialize", "session/prompt", *_OPENING)  # a person is behind these, so they undo `turnd stop`


class EditorRequest:
    """One of the editor's requests that waits for its answer."""

    def __init__(self, message: Json) -> None:
        self.message = message
        self.method: str = message["method"]
        self.params: Json = message["params"] if isinstance(message.get("params"), dict) else {}
        self.session = _session_of(self.params)
        self.cancel = b""  # the line by which the editor has cancelled it


class Relay:
    """Takes bytes from both sides, and leaves what each should get in `to_editor` and `to_daemon`."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.to_editor = bytearray()
        self.to_daemon = bytearray()
        self.held = bytearray()  # for the daemon, once it is `ready`
        self.ready = False
        self._environment = environment
        self._editor_lines = LineFramer()
        self._daemon_lines = LineFramer(MAX_INCOMING_BYTES)
        self._unanswered: dict[object, EditorRequest] = {}
        self._asked: set[str] = set()  # the daemon's requests that the editor has not answered
        self._greeting: Json | None = None  # the params of the `initialize` that succeeded
        self._sessions: dict[bytes, Json] = {}  # the params that would resume each open session
        self._cursors: dict[bytes, int] = {}
        self._restoring: dict[object, Json] = {}  # the relay's own requests, by id

    @property
    def may_start_daemon(self) -> bool:
        return any(request.method in _DELIBERATE for request in self._unanswered.values())

    @property
    def owes_answers(self) -> bool:
        """Whether an answer is due soon. A prompt's is not: its turn outlives the editor."""
        return any(request.method != "session/prompt" for request in self._unanswered.values())

    def from_editor(self, data: bytes) -> None:
        for line in self._editor_lines.feed(data):
            if line is None:
                self._fail(None, too_large())
            else:
                self._editor_line(line)

    def from_daemon(self, data: bytes) -> None:
        for line in self._daemon_lines.feed(data):
            if line is None:
                say("turnd: dropped a message from the daemon that is too large to read")
                continue
            if line.startswith(_UPDATE_START):
                self._note_cursor(line)
            elif not self._daemon_message(json.loads(line)):
                continue
            self.to_editor += line
            self.to_editor += b"\n"

    def connected(self) -> None:
        if self._greeting is not None:
            self._restore("initialize", self._greeting)
        loading = {request.session for request in self._unanswered.values() if request.method == "session/load"}
        for session, params in self._sessions.items():
            if session not in loading:
                self._restore("session/resume", _with_meta(params, self._catching_up(session)))
        self._release()

    def disconnected(self) -> None:
        """Whatever was on its way to or from the daemon is gone."""
        self.ready = False
        self.to_daemon.clear()
        self.held.clear()
        self._restoring.clear()
        self._daemon_lines = LineFramer(MAX_INCOMING_BYTES)
        for request_id in self._asked:
            self.to_editor += encode(
                {"jsonrpc": "2.0", "method": "$/cancel_request", "params": {"requestId": request_id}}
            )
        self._asked.clear()
        for key, request in list(self._unanswered.items()):
            if request.method.startswith("_"):  # such as undo or fork, which must not run twice
                del self._unanswered[key]
                self._fail(key, RpcError(INTERNAL_ERROR, "the connection to the daemon was lost under this request"))
                continue
            if request.method == "session/load":
                request.message["params"] = _with_meta(request.params, self._catching_up(request.session))
            elif request.method == "session/prompt":
                request.message["params"] = _with_meta(request.params, {"resent": True})
            self.held += encode(request.message) + request.cancel

    def give_up(self, reason: str) -> None:
        """No daemon is to be had: fail what waits for one. The sessions are restored if one comes later."""
        for request_id in self._unanswered:
            self._fail(request_id, RpcError(INTERNAL_ERROR, f"turnd: {reason}"))
        self._unanswered.clear()
        self.held.clear()

    def _editor_line(self, line: bytes) -> None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            message = None
        match message:
            case {"jsonrpc": "2.0", "method": str(), "id": str() | int() as request_id}:
                request = EditorRequest(message)
                if request.method == "initialize":
                    request.params = message["params"] = _with_meta(request.params, {"env": self._environment})
                elif request.method == "session/prompt":
                    request.params = message["params"] = _with_meta(request.params, {"key": os.urandom(16).hex()})
                elif request.method == "session/load":
                    self._cursors.pop(request.session, None)
                try:
                    self._send(encode(message))
                except RpcError as error:
                    self._fail(request_id, error)
                else:
                    self._unanswered[request_id] = request
                return
            case {"method": "session/cancel", "params": dict() as params}:
                for request in self._unanswered.values():
                    if request.method == "session/prompt" and request.session == _session_of(params):
                        # By its key, since the prompt may be over by the time that this is sent again.
                        keys = [request.params["_meta"]["turnd"]["key"]]
                        request.cancel = encode(message | {"params": _with_meta(params, {"keys": keys})})
            case {"method": "$/cancel_request", "params": {"requestId": str() | int() as request_id}}:
                if request_id in self._unanswered:
                    self._unanswered[request_id].cancel = line + b"\n"
            case {"id": str() as request_id} if "method" not in message:
                if request_id not in self._asked:  # it was withdrawn
                    return
                self._asked.remove(request_id)
        self._send(line + b"\n")  # what is malformed, too: the daemon knows which error it earns

    def _daemon_message(self, message: Json | list[Json]) -> bool:
        """Take note of a message, and say whether it is meant for the editor."""
        if isinstance(message, list):  # the answer to a batch, which ACP does not use
            return True
        request_id = message.get("id")
        if message.get("method") == "$/cancel_request":
            self._asked.discard(message["params"]["requestId"])
        elif "method" in message:
            if request_id is not None:
                self._asked.add(request_id)
        elif request_id in self._restoring:
            self._restored(self._restoring.pop(request_id), message)
            return False
        elif (request := self._unanswered.pop(request_id, None)) and "result" in message:
            self._succeeded(request, message["result"] or {})
        return True

    def _note_cursor(self, update: bytes) -> None:
        seq = update[-_SEQ_SPAN:].rpartition(_SEQ_START)[2][: -len(_SEQ_END)]
        if seq.isdigit():
            session = update[len(_UPDATE_START) : update.index(b'"', len(_UPDATE_START))]
            self._cursors[session.lower()] = int(seq)

    def _succeeded(self, request: EditorRequest, result: Json) -> None:
        if request.method == "initialize":
            self._greeting = request.params
        elif request.method in _OPENING:
            opened = request.params | ({"sessionId": result["sessionId"]} if request.method == "session/new" else {})
            session = _session_of(opened)
            self._sessions[session] = {name: value for name, value in opened.items() if name != "_meta"}
            self._cursors[session] = max(self._cursors.get(session, 0), _seq_of(result))
        elif request.method in ("session/close", "session/delete"):
            self._forget(request.session)

    def _catching_up(self, session: bytes) -> Json:
        """Where the editor stands in a session, and which prompts are its own and need no echo."""
        prompts = [r for r in self._unanswered.values() if r.method == "session/prompt" and r.session == session]
        keys = [prompt.params["_meta"]["turnd"]["key"] for prompt in prompts]
        return {"after": self._cursors.get(session, 0), "keys": keys}

    def _restore(self, method: str, params: Json) -> None:
        request_id = f"turnd-acp-{os.urandom(8).hex()}"
        self._restoring[request_id] = params
        self.to_daemon += encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    def _restored(self, params: Json, response: Json) -> None:
        session, error = _session_of(params), response.get("error")
        if error and error["code"] == CURSOR_AHEAD:
            del params["_meta"]["turnd"]["after"]
            self._restore("session/resume", params)
        elif error:
            say(f"turnd: could not restore {params.get('sessionId', 'the connection')}: {error['message']}")
            self._forget(session)
        elif session and "after" not in params["_meta"]["turnd"]:
            self._cursors[session] = _seq_of(response["result"])
        self._release()

    def _release(self) -> None:
        self.ready = not self._restoring
        if self.ready:
            self.to_daemon += self.held
            self.held.clear()

    def _forget(self, session: bytes) -> None:
        self._sessions.pop(session, None)
        self._cursors.pop(session, None)

    def _send(self, line: bytes) -> None:
        (self.to_daemon if self.ready else self.held).extend(line)

    def _fail(self, request_id: object, error: RpcError) -> None:
        failure = {"code": error.code, "message": error.message}
        self.to_editor += encode({"jsonrpc": "2.0", "id": request_id, "error": failure})


def _session_of(params: Json) -> bytes:
    """A session's id in the one form by which the relay knows it."""
    return str(params.get("sessionId", "")).encode(errors="replace").lower()


def _seq_of(result: Json) -> int:
    return int(result.get("_meta", {}).get("turnd", {}).get("seq", 0))


def _with_meta(params: Json, fields: Json) -> Json:
    """`params` with `fields` under `_meta.turnd`, where the editor has not set them itself."""
    meta = params["_meta"] if isinstance(params.get("_meta"), dict) else {}
    own = meta["turnd"] if isinstance(meta.get("turnd"), dict) else {}
    return params | {"_meta": meta | {"turnd": fields | own}}
