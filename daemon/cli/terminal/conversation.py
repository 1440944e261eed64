"""What the chat does with a line or a Ctrl-C, and what it knows of the session. No keys or layout are here.

Invariant: a line answers a request only if it was begun after that request had been on the screen for a moment.
So nothing typed ahead approves anything, and a half-written message is never taken over.
"""

import math
import os
import re
import time
from collections.abc import Callable

from rich.table import Table
from rich.text import Text

from daemon.cli.connection.follower import Follower, recall
from daemon.cli.display.renderer import APPROVALS, numbered_choices
from daemon.cli.display.watch import STOPPED_EARLY
from daemon.cli.errors import UsageError
from daemon.cli.output import one_line
from daemon.cli.terminal import widgets
from daemon.cli.terminal.completion import COMMANDS, prompt_blocks
from daemon.cli.terminal.feed import Feed
from daemon.cli.terminal.follower_thread import FollowerThread
from protocol.client import Json

READING_SECONDS = 0.4  # quicker than anyone reads a request, slower than the gap between two keys
_COMMAND = re.compile(r"(/[a-z]+)(?:\s+(.*))?", re.DOTALL)
_KEYS = {
    "Enter": "send; during a turn, steer it",
    "Alt-Enter, Ctrl-J": "start a new line",
    "Tab": "complete a command or an @path",
    "Up, Ctrl-R": "recall or search earlier messages",
    "Ctrl-C": "cancel the turn, or clear the input",
    "Ctrl-D": "leave; a running turn goes on",
}


class Conversation:
    def __init__(self, follower: Follower, opened: Json, feed: Feed, mode: str | None, model: str | None) -> None:
        self.feed = feed
        self.thread = FollowerThread(follower, self._on_event, lambda message: feed.page.remark(message, "red"))
        self._mode: str = mode or opened["mode"]
        self._running_mode = self._mode
        self.model: str | None = model or opened["model"]
        self.context_used: float | None = None
        self.choices: dict[str, dict[str, str]] = {}
        self.request: Json | None = None  # the one on the screen
        self.used = False
        self._session = {"sessionId": follower.session_id}
        self._turn_mode = mode  # from `--mode`, which is for this chat's turns and does not stay with the session
        self._drawn_at = math.inf

        if model:
            follower.call("session/set_config_option", self._session | {"configId": "model", "value": model})
        self._learn(follower.call("session/resume", self._session))
        now = follower.attach()
        cursor, self._recalled = recall(follower, now)
        self._stored: int = now["seq"]
        follower.attach(cursor, carry_on=True)

    @property
    def mode(self) -> str:
        """A running turn may have a mode of its own."""
        return self._running_mode if self.feed.running else self._mode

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

    def take(self, line: str, begun_at: Json | None, give_back: Callable[[], None]) -> bool:
        """Act on a line that was begun when `begun_at` was answerable. False if it was no message or command.

        `give_back` is called if the daemon refuses the line. A line that makes no sense raises `UsageError`.
        """
        command = _COMMAND.fullmatch(line)
        if command and command[1] in COMMANDS:
            self._run(command[1], command[2] or "", give_back)
            return True
        if self._answer(line, begun_at):
            return False
        if command:
            raise UsageError(f"There is no command {command[1]}: see /help.")
        self._submit({"prompt": prompt_blocks(line), "delivery": "steer"}, give_back)
        return True

    def cancel(self) -> None:
        """Cancel the oldest turn, even one that was sent a moment ago and has not been heard of yet."""

        def explain(cancelled: Json) -> None:
            if cancelled["turnId"] is None:
                self.feed.page.remark("Nothing is running. To leave, press Ctrl-D.", "dim")

        if turn_id := self.feed.oldest_turn:
            self.thread.send(lambda follower: follower.cancel(turn_id))
        else:
            self.thread.send(lambda follower: follower.call("_turnd/cancel", self._session), explain)

    def _answer(self, line: str, begun_at: Json | None) -> bool:
        """False if the line is not meant as an answer."""
        request = begun_at or self.request
        if request is None:
            return False
        reason = None
        if "action" in request:
            word, *rest = line.split(maxsplit=1)
            answer, reason = APPROVALS.get(word.lower().rstrip(",.")), "".join(rest) or None
            if answer is None or (reason and (answer != "deny" or not begun_at)):
                return False
        elif begun_at:
            answer = numbered_choices(request).get(line, line)
        else:
            return False
        if begun_at is None:
            self.feed.page.remark("That was typed before the request came, so it does not answer it.")
        elif request is not self.request:
            self.feed.page.remark("That request has been closed meanwhile.")
        else:
            self.thread.send(lambda follower: follower.answer(request["requestId"], answer, reason))
        return True

    def _run(self, command: str, argument: str, give_back: Callable[[], None]) -> None:
        wanted = COMMANDS[command][0]
        if bool(argument) != bool(wanted) and not wanted.startswith("["):
            raise UsageError(f"Usage: {command} {wanted}")
        match command:
            case "/help":
                commands = {f"{name} {argument}": purpose for name, (argument, purpose) in COMMANDS.items()}
                self.feed.page.add(_listing(commands | {"": ""} | _KEYS))
            case "/quit":
                raise EOFError
            case "/js":
                self._submit({"code": argument}, give_back)
            case "/mode" | "/model" if not argument:
                self._list_choices(command, self.mode if command == "/mode" else self.model)
            case "/mode":
                self._switch_mode(argument)
            case "/model":
                params = self._session | {"configId": "model", "value": argument}
                self.thread.send(lambda follower: follower.call("session/set_config_option", params), self._learn)
            case "/undo":
                self.thread.send(lambda follower: follower.call("_turnd/undo", self._session), self._undone)
            case _:  # the daemon's own
                self._submit({"prompt": prompt_blocks(f"{command} {argument}".strip())}, give_back)

    def _submit(self, turn: Json, give_back: Callable[[], None]) -> None:
        self.used, turn = True, turn | {"mode": self._turn_mode}
        self.thread.send(lambda follower: follower.submit(turn), failed=give_back)

    def _list_choices(self, command: str, current: str | None) -> None:
        rows = {("● " if name == current else "  ") + name: meaning for name, meaning in self.choices[command].items()}
        self.feed.page.add(_listing(rows) if rows else Text("No model is set up: see `turnd provider set --help`."))

    def _switch_mode(self, mode: str) -> None:
        if mode not in self.choices["/mode"]:
            raise UsageError(f"The modes are {', '.join(self.choices['/mode'])}.")
        self._turn_mode = None
        self.thread.send(lambda follower: follower.call("session/set_mode", self._session | {"modeId": mode}))

    def _learn(self, described: Json) -> None:
        self.choices |= {"/mode": {}, "/model": {}}
        for option in described["configOptions"]:
            values = {one_line(each["value"]): each.get("description", "") for each in option["options"]}
            self.choices[f"/{option['id']}"] = values

    def _undone(self, undone: Json) -> None:
        names = [os.path.relpath(path) if os.path.isabs(path) else path for path in undone["reverted"]]
        self.feed.page.remark(f"Reverted {', '.join(names)}." if names else "There is nothing to undo.", "dim")

    def _on_event(self, event: Json) -> None:
        self.used = self.used or event["turnId"] is not None
        if event["seq"] <= self._stored and event["turnId"] not in self._recalled:
            return
        self.feed.show(event)
        match event["type"]:
            case "turn.started":
                self._running_mode = event["mode"]
            case "usage" if not event.get("side"):
                self.context_used = (event["tokens"]["input"] + event["tokens"]["output"]) / event["contextWindow"]
            case "compacted":
                self.context_used = None
            case "session.changed":
                self._changed(event)
            case "turn.ended" if event["status"] == "cancelled":
                self.feed.page.remark("Cancelled.")
            case "turn.ended" if "error" in event:
                self.feed.page.remark(f"The turn {event['status']}: {event['error']['message']}", "red")
            case "turn.ended" if why := STOPPED_EARLY.get(event.get("stopReason", "")):
                self.feed.page.remark(why)

    def _changed(self, event: Json) -> None:
        when = "from the next turn on" if self.feed.running else "now"
        if "mode" in event:
            self._mode, self._turn_mode = event["mode"], None
            self.feed.page.remark(f"The mode is {self._mode} {when}.", "dim")
        if "model" in event and event["model"] != self.model:
            self.model = event["model"]
            self.feed.page.remark(f"The model is {self.model} {when}.", "dim")


def _listing(rows: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for name, meaning in rows.items():
        table.add_row(widgets.plain(name), widgets.plain(meaning))
    return table
