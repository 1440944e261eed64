"""What the chat knows of its session, and how it sends messages and answers. No keys or layout are here.

Invariant: a line answers a request only if it was begun after that request had been on the screen for a moment.
So nothing typed ahead approves anything, and a half-written message is never taken over.
"""

import math
import os
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

from rich.text import Text

from daemon.cli.connection.follower import Follower, recall
from daemon.cli.display.renderer import APPROVALS, numbered_choices
from daemon.cli.display.watch import STOPPED_EARLY
from daemon.cli.output import one_line
from daemon.cli.terminal import widgets
from daemon.cli.terminal.completion import ChatCompleter
from daemon.cli.terminal.feed import Feed
from daemon.cli.terminal.file_index import FileIndex
from daemon.cli.terminal.follower_thread import FollowerThread
from protocol import VERSION
from protocol.client import Json

READING_SECONDS = 0.4  # quicker than anyone reads a request, slower than the gap between two keys


@dataclass
class Joined:
    """A session that a follower has turned to."""

    opened: Json
    options: list[Json]  # ACP's `configOptions`
    stored: int  # the latest event at that time
    recalled: set[str]  # the turns to show of those that are stored


def join(follower: Follower, opened: Json, model: str | None = None) -> Joined:
    session = {"sessionId": follower.session_id}
    if model:
        follower.call("_turnd/configure", session | {"model": model})
    options = follower.call("session/resume", session)["configOptions"]
    now = follower.attach()
    cursor, recalled = recall(follower, now)
    follower.attach(cursor, carry_on=True)
    return Joined(opened | {"model": model or opened["model"]}, options, now["seq"], recalled)


class Conversation:
    def __init__(self, follower: Follower, joined: Joined, feed: Feed, mode: str | None, folders: list[str]) -> None:
        self.feed = feed
        self.page = feed.page
        self.thread = FollowerThread(follower, self._on_event, lambda message: self.page.remark(message, "red"))
        self.completer = ChatCompleter(joined.opened["session"]["workspace"])
        self.turn_mode = mode  # from `--mode`, which is for this chat's turns and does not stay with the session
        self._folders = folders  # from `--add-dir`
        self.request: Json | None = None  # the one on the screen
        self._drawn_at = math.inf
        self.enter(joined)

    def enter(self, joined: Joined) -> None:
        self._joined = joined
        self.session: Json = joined.opened["session"]
        self.project: str = self.session["project"] or self.session["workspace"]
        self.model: str | None = joined.opened["model"]
        self.cost: float | None = self.session["cost"]
        self.context: Json | None = None  # the latest `usage` event that tells how full it is
        self.used = False
        self._session_mode: str = joined.opened["mode"]
        self._running_mode: str | None = None
        self._typed_code: set[str] = set()  # turns
        self._shown_error: Json | None = None  # of the latest call, which a typed cell's turn ends with again
        self.feed.reset()
        self.completer.choices = {"/mode": {}, "/model": {}}
        for option in joined.options:
            values = {one_line(each["value"]): each.get("description", "") for each in option["options"]}
            self.completer.choices[f"/{option['id']}"] = values
        if self.completer.files.root != self.session["workspace"]:
            self.completer.files = FileIndex(self.session["workspace"])
        names = (self.session["name"] or self.session["title"], widgets.short_path(self.session["workspace"]))
        place = widgets.plain(f" {VERSION} · {' · '.join(filter(None, names))}", "dim")
        self.page.add(Text.assemble(("turnd", "bold"), place))
        for note in joined.opened.get("notes", []):
            self.page.remark(note)

    @property
    def mode(self) -> str:
        """That of the next turn."""
        return self.turn_mode or self._session_mode

    @property
    def running_mode(self) -> str | None:
        """That of the model's running turn, if it is another."""
        return self._running_mode if self.feed.running and self._running_mode != self.mode else None

    @property
    def context_tokens(self) -> int:
        return self.context["tokens"]["input"] + self.context["tokens"]["output"] if self.context else 0

    @property
    def is_disposable(self) -> bool:
        """Whether the session was made for this chat and never used."""
        is_plain = not (self.session["name"] or self.session["project"])
        return bool(self._joined.opened["created"] and is_plain and not self.used)

    @property
    def way_back(self) -> str:
        state = "The turn goes on. " if self.feed.oldest_turn else ""
        return f"{state}To come back: turnd chat -s {shlex.quote(self.session['name'] or self.session['sessionId'])}"

    def catch_up(self) -> None:
        """Take in what has arrived, and present the oldest open request."""
        self.thread.drain()
        oldest = next(iter(self.feed.requests.values()), None)
        if oldest is not self.request:
            self.request, self._drawn_at = oldest, math.inf
            if oldest:
                self.feed.present(oldest)

    def drawn(self) -> None:
        """The screen is up to date. A long diff on a slow terminal takes a while, which is no time to read it in."""
        self._drawn_at = min(self._drawn_at, time.monotonic())

    def answerable(self) -> Json | None:
        """The request that a line begun now would answer."""
        return self.request if time.monotonic() - self._drawn_at >= READING_SECONDS else None

    def offers_auto(self) -> bool:
        kind = (self.request or {}).get("action", {}).get("kind")
        return self._running_mode == "ask" and kind in ("edit", "execute")

    def call(self, method: str, params: Json, done: Callable[[Json], None] = lambda _: None) -> None:
        """Make a request about the session."""
        self.thread.send(lambda follower: follower.call(method, {"sessionId": follower.session_id} | params), done)

    def submit(self, turn: Json, give_back: Callable[[], None]) -> None:
        """`give_back` is called if the daemon refuses the turn."""
        self.used, turn = True, {"mode": self.turn_mode, "addDirs": self._folders} | turn
        self.thread.send(lambda follower: follower.submit(turn), failed=give_back)

    def switch_mode(self, mode: str) -> None:
        self.turn_mode, self._session_mode = None, mode
        self.call("_turnd/configure", {"mode": mode})

    def switch_session(self, session: str | None) -> None:
        """Turn to another session, or to a new one with this one's model and mode."""
        left, is_disposable, way_back, mode = self.session["sessionId"], self.is_disposable, self.way_back, self.mode
        model = self.model

        def turn_to(follower: Follower) -> Joined:
            opened = follower.open(session)
            if is_disposable and follower.session_id != left:
                follower.call("session/delete", {"sessionId": left})
            return join(follower, opened, model if session is None and model != opened["model"] else None)

        def arrive(joined: Joined) -> None:
            if not is_disposable:
                self.page.add(widgets.plain(way_back, "dim"))
            self.enter(joined)
            if session is None and self.mode != mode:
                self.switch_mode(mode)

        self.thread.send(turn_to, arrive)

    def cancel(self, *, explain: bool) -> None:
        """Cancel the oldest turn, even one that was sent a moment ago and has not been heard of yet."""

        def done(cancelled: Json) -> None:
            if explain and cancelled["turnId"] is None:
                self.page.remark("Nothing is running. To leave, press Ctrl-D.", "dim")

        if turn_id := self.feed.oldest_turn:
            self.thread.send(lambda follower: follower.cancel(turn_id))
        else:
            self.call("_turnd/cancel", {}, done)

    def answer(self, line: str, begun_at: Json | None) -> bool:
        """Take a line that was begun when `begun_at` was answerable. False if it is not meant as an answer."""
        request = begun_at or self.request
        if request is None:
            return False
        reason, to_auto = None, False
        if "action" in request:
            word, *rest = line.split(maxsplit=1)
            word, reason = word.lower().rstrip(",."), "".join(rest) or None
            to_auto = word == "auto" and self.offers_auto()
            answer = "allow_once" if to_auto else APPROVALS.get(word)
            if answer is None or (reason and (answer != "deny" or not begun_at)):
                return False
        elif begun_at:
            answer = numbered_choices(request).get(line, line)
        else:
            return False
        if begun_at is None:
            self.page.remark("That was typed before the request came, so it does not answer it.")
        elif request is not self.request:
            self.page.remark("That request has been closed meanwhile.")
        else:
            if to_auto:
                self.switch_mode("auto")
            self.thread.send(lambda follower: follower.answer(request["requestId"], answer, reason))
        return True

    def relative(self, path: str) -> str:
        inside = (os.path.join(folder, "") for folder in (self.session["workspace"], self.project))
        return path.removeprefix(next(filter(path.startswith, inside), ""))

    def _on_event(self, event: Json) -> None:
        self.used = self.used or event["turnId"] is not None
        is_live = event["seq"] > self._joined.stored
        if not is_live and event["turnId"] not in self._joined.recalled:
            return
        self.feed.show(event)
        match event["type"]:
            case "turn.queued" if "code" in event:
                self._typed_code.add(event["turnId"])
            case "turn.started" | "turn.mode":
                self._running_mode = None if event["turnId"] in self._typed_code else event["mode"]
            case "call.ended":
                self._shown_error = event.get("error") if event["turnId"] in self._typed_code else None
            case "usage":
                self.context = self.context if event.get("side") else event
                if is_live and self.cost is not None:
                    self.cost = None if event.get("cost") is None else self.cost + event["cost"]
            case "compacted" | "rewound":
                self.context = None
            case "session.changed":
                self._changed(event)
            case "turn.ended":
                self._ended(event)

    def _ended(self, event: Json) -> None:
        self._typed_code.discard(event["turnId"])
        if event["status"] == "cancelled":
            self.page.remark("Cancelled.")
        elif "error" in event and event["error"] != self._shown_error:
            self.page.remark(f"The turn {event['status']}: {event['error']['message']}", "red")
        elif why := STOPPED_EARLY.get(event.get("stopReason", "")):
            self.page.remark(why)

    def _changed(self, event: Json) -> None:
        if mode := event.get("mode"):
            self._session_mode, self.turn_mode = mode, None
        if "model" in event and event["model"] != self.model:
            self.model = event["model"]
            self.page.remark(
                f"The model is {self.model} {'from the next turn on' if self.feed.running else 'now'}.", "dim"
            )
