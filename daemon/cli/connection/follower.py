"""Follows one session across lost connections.

Invariants: events come in order with no gap or repeat, because each new connection attaches at the cursor. A turn
runs once, because it is submitted by key; until its end is seen it is submitted again on each new connection, which
gives a parked turn this client's environment back. Only a new turn undoes `turnd stop`.

One thread owns a follower. To have it do something else while it waits, make a descriptor in `wake` readable.
"""

import os
from collections.abc import Iterator, Sequence

from daemon.cli.connection.launcher import Launcher, is_utf8
from daemon.cli.errors import CommandError
from protocol.client import Client, ConnectionLost, Json
from protocol.errors import CURSOR_AHEAD, RpcError

MAX_ATTEMPTS = 10  # connections lost in a row before they were of any use; more means a crash loop


def workspace() -> str:
    """The current folder, by which names and `-c` find a session."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        raise CommandError("the current folder no longer exists") from None
    if not is_utf8(folder):
        raise CommandError(f"the name of the current folder is not valid UTF-8: {os.fsencode(folder)!r}")
    return folder


class Follower:
    """Any method may raise one of `errors.EXPECTED`, such as `DaemonStopped`, and can be called again after it."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._client: Client | None = launcher.connect()
        self._unended: dict[str, list[Json]] = {}  # by turn id, what this client submitted to it
        self._attaching: Json = {}
        self._cursor: int | None = None  # the last event handed out; None until attached
        self.session_id = ""

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Drop the connection. The session's turns go on."""
        if self._client:
            self._client.close()
            self._client = None

    def open(self, session: str | None = None, *, latest: bool = False, create: bool = False) -> Json:
        """Turn to a session of the current folder: the one named, the `latest`, or else a new one. Gives `Opened`."""
        params = {"cwd": workspace(), "channel": "cli", "session": session, "latest": latest, "create": create}
        opened = self._insist("_turnd/open", params)  # at worst, a repeat leaves an empty session
        if self._cursor is not None:
            self._insist("_turnd/detach", {"sessionId": self.session_id})
        self.session_id, self._cursor, self._unended = opened["session"]["sessionId"], None, {}
        return opened

    def find(self, session: str | None) -> Json:
        """Turn to a session that exists: the one named, or else the latest."""
        return self.open(session, latest=session is None)

    def attach(self, after: int | None = None, *, carry_on: bool = False, shows: bool = True) -> Json:
        """Get the events past `after`; without it, the open requests and then live events. Gives `Attached`.

        With `carry_on`, a turn that has waited since a restart for an environment like this one goes on.
        """
        self._attaching = {"sessionId": self.session_id, "shows": shows}
        attached = self._insist("_turnd/attach", self._attaching | {"after": after, "carryOn": carry_on})
        self._connected().drop_notifications()  # those of an earlier attachment
        self._cursor = attached["seq"] if after is None else after
        return attached

    def submit(self, turn: Json) -> str:
        """Admit a turn, given as the params of `_turnd/submit` without the session, and return its id."""
        params = {"sessionId": self.session_id, "key": os.urandom(16).hex()} | turn
        turn_id: str = self._insist("_turnd/submit", params, deliberate=True)["turnId"]
        self._unended.setdefault(turn_id, []).append(params)
        return turn_id

    def cancel(self, turn_id: str) -> bool:
        """False if the turn had ended already."""
        return self._insist("_turnd/cancel", {"sessionId": self.session_id, "turnId": turn_id})["turnId"] is not None

    def answer(self, request_id: str, answer: str, reason: str | None = None) -> bool:
        """False if the request was closed already."""
        params = {"sessionId": self.session_id, "requestId": request_id, "answer": answer, "reason": reason}
        return bool(self._insist("_turnd/answer", params)["accepted"])

    def call(self, method: str, params: Json | None = None) -> Json:
        """Make any request. It may not be safe to repeat, so losing the connection under it raises."""
        try:
            return self._connected().call(method, params)
        except ConnectionLost:
            self.close()
            raise

    def next_event(self, timeout: float | None = None, wake: Sequence[int] = ()) -> Json | None:
        """The session's next event; None after `timeout` seconds, or once a descriptor in `wake` is readable."""
        while True:
            client = self._connected()
            try:
                message = client.notification(timeout, wake)
            except ConnectionLost:
                self.close()
                continue
            if message is None:
                return None
            event: Json = message["params"]
            if event.get("sessionId") != self.session_id:
                continue
            if message["method"] == "_turnd/store_failed":
                raise CommandError(event["message"])
            if message["method"] == "_turnd/event":
                self._cursor = max(self._cursor or 0, event["seq"])
                if event["type"] == "turn.ended":
                    self._unended.pop(event["turnId"], None)
                return event

    def history(self, after: int = 0, *, shows: bool = True) -> Iterator[Json]:
        """Attach, and give the stored events past `after`."""
        latest = self.attach(after, shows=shows)["seq"]
        while after < latest:
            if event := self.next_event():
                after = event["seq"]
                yield event

    def _insist(self, method: str, params: Json, *, deliberate: bool = False) -> Json:
        """Make a request that is safe to repeat, on as many connections as it takes."""
        for _ in range(MAX_ATTEMPTS):
            client = self._connected(deliberate=deliberate)
            deliberate = False  # a stop that comes after the request stands
            try:
                return client.call(method, params)
            except ConnectionLost:
                self.close()
        raise ConnectionLost

    def _connected(self, *, deliberate: bool = False) -> Client:
        for _ in range(MAX_ATTEMPTS):
            if self._client:
                return self._client
            self._client = self._launcher.reach(deliberate=deliberate)
            try:
                self._restore(self._client)
            except ConnectionLost:
                self.close()
            except BaseException:
                self.close()
                raise
        raise ConnectionLost

    def _restore(self, client: Client) -> None:
        if self._cursor is not None:
            try:
                client.call("_turnd/attach", self._attaching | {"after": self._cursor})
            except RpcError as error:
                if error.code == CURSOR_AHEAD:  # the store lost events: the caller decides where to start over
                    self._cursor = None
                raise
        for submissions in self._unended.values():
            for params in submissions:
                client.call("_turnd/submit", params)


def recall(follower: Follower, attached: Json) -> tuple[int, set[str]]:
    """What to show on joining a session: the unended turns, or else the last one. Gives a cursor and their ids."""
    turns = attached["turns"] or _last_turn(follower, attached["seq"])
    return min((turn["seq"] - 1 for turn in turns), default=attached["seq"]), {turn["turnId"] for turn in turns}


def _last_turn(follower: Follower, latest: int) -> list[Json]:
    """The `turn.queued` event of the turn that ended last, if any, found by reading ever more of the log's end."""
    span = 64
    while True:
        recent = follower.history(max(0, latest - span), shows=False)
        marks = [e for e in recent if e["type"] in ("turn.queued", "turn.ended")]
        found = [e for e in marks if e["type"] == "turn.queued" and e["turnId"] == marks[-1]["turnId"]]
        if found or span >= latest:
            return found
        span *= 4
