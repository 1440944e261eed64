"""`turnd top`: the sessions that are live or need the user, and keys to act on them. It never starts the daemon.

Invariant: `y` approves only a request that has been on the screen, to its end, for a moment.
"""

import math
import os
import re
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rich.console import RenderableType
from rich.text import Text

from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import APPROVALS, handle_of, numbered_choices
from daemon.cli.errors import EXPECTED, CommandError, DaemonStopped
from daemon.cli.terminal import overview, widgets
from daemon.cli.terminal.conversation import READING_SECONDS
from daemon.cli.terminal.diffs import patch
from daemon.cli.terminal.keyboard import run_turnd
from daemon.cli.terminal.painter import Painter
from protocol.client import Client, Json, readable

REFRESH_SECONDS = 1.0
ANSWER_SECONDS = 2.0
DIFF_SECONDS = 30.0
_KEY = re.compile(r"\x1b[\[O][\d;]*[\w~]|.", re.DOTALL)
_MOVES = {"k": -1, "\x1b[A": -1, "\x1bOA": -1, "j": 1, "\x1b[B": 1, "\x1bOB": 1}
_PAGES = {"b": -1, "\x1b[5~": -1, " ": 1, "\x1b[6~": 1}


def top(launcher: Launcher) -> None:
    painter = Painter()
    with closing(_Daemon(launcher)) as daemon:
        if not (os.isatty(0) and sys.stdout.isatty()) or painter.console.is_dumb_terminal:
            status, sessions = daemon.sample()
            painter.console.print(overview.heading(status, sessions))
            painter.console.print(overview.table(sessions, None, painter.console.width))
            return
        board = _Board(daemon, painter)
        with suppress(KeyboardInterrupt):
            while session := board.run():
                folder = session["workspace"] if os.path.isdir(session["workspace"]) else None
                if run_turnd("chat", "-s", session["sessionId"], cwd=folder):
                    board.message = "The chat failed; its message is on the screen behind this one."


class _Daemon:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._client: Client | None = None

    def call(self, method: str, params: Json | None = None, seconds: float = ANSWER_SECONDS) -> Json:
        if self._client is None and os.path.exists(self._launcher.paths.stop_marker):
            raise DaemonStopped  # under systemd, connecting would start it
        self._client = self._client or self._launcher.find()
        if self._client is None:
            raise CommandError("the daemon is not running")
        try:
            return self._client.call(method, params, seconds)
        except EXPECTED:
            self.close()
            raise

    def sample(self) -> tuple[Json, list[Json]]:
        status = self.call("_turnd/status")
        return status, overview.merged(status["environments"], self.call("_turnd/inbox", {"busy": True})["items"])

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None


class _Board:
    def __init__(self, daemon: _Daemon, painter: Painter) -> None:
        self.message = ""
        self._daemon = daemon
        self._painter = painter
        self._heading: RenderableType = Text()
        self._sessions: list[Json] = []
        self._chosen: Json | None = None
        self._diff: list[str] | None = None  # which fills the screen while it is open
        self._scroll = 0  # within the diff, or the details
        self._room = 1  # for them
        self._read: tuple[str | None, float] = (None, math.inf)  # a request, and since when its end has been shown

    def run(self) -> Json | None:
        """Until the user quits, or picks a session to attach to."""
        with _full_screen():
            self._read, refresh_at = (None, math.inf), 0.0
            while True:
                if time.monotonic() >= refresh_at:
                    self._sample()
                    refresh_at = time.monotonic() + REFRESH_SECONDS
                self._draw()
                if not readable([0], refresh_at):
                    continue
                for key in _KEY.findall(os.read(0, 1024).decode(errors="replace") or "\x04"):
                    self.message = ""
                    if key == "\x04" or (key == "q" and self._diff is None):
                        return None
                    if key in "\r\n" and self._chosen and self._diff is None:
                        return self._chosen
                    if not self._navigate(key) and self._chosen:
                        self._act(key, self._chosen)
                        refresh_at = 0.0

    def _sample(self) -> None:
        try:
            status, self._sessions = self._daemon.sample()
            self._heading = overview.heading(status, self._sessions)
        except EXPECTED as error:
            self._heading, self._sessions = widgets.plain(f"turnd: {error}.", "red"), []
        chosen = (each for each in self._sessions if self._chosen and each["sessionId"] == self._chosen["sessionId"])
        self._chosen = next(chosen, next(iter(self._sessions), None))

    def _navigate(self, key: str) -> bool:
        if key in _PAGES:
            self._scroll += _PAGES[key] * self._room
        elif self._diff is not None:
            self._scroll += _MOVES.get(key, 0)
            if key in ("q", "d", "\x1b"):
                self._diff, self._scroll = None, 0
        elif key in _MOVES and self._chosen:
            index = self._sessions.index(self._chosen) + _MOVES[key]
            self._chosen, self._scroll = self._sessions[max(0, min(index, len(self._sessions) - 1))], 0
        else:
            return False
        return True

    def _act(self, key: str, session: Json) -> None:
        reference, name = {"sessionId": session["sessionId"]}, handle_of(session)
        request: Json = next(iter(session["requests"]), {})
        answers = APPROVALS if "action" in request else numbered_choices(request)
        try:
            if request and (key in answers or key == "n"):
                self._answer(request, None if key == "n" else answers[key])
            elif key == "c":
                cancelled = self._daemon.call("_turnd/cancel", reference)["turnId"]
                self.message = f"Cancelled the turn of {name}." if cancelled else f"{name} has no turn to cancel."
            elif key == "x":
                self._daemon.call("_turnd/seen", reference)
            elif key == "d":
                changes = self._daemon.call("_turnd/diff", reference, DIFF_SECONDS)
                if changes["patch"]:
                    self._diff, self._scroll = self._painter.lines(patch(changes["patch"])), 0
                self.message = (
                    " ".join(changes.get("notes", [])) if changes["patch"] else f"{name} has changed no file."
                )
        except EXPECTED as error:
            self.message = str(error)

    def _answer(self, request: Json, answer: str | None) -> None:
        shown, since = self._read
        if answer and (shown != request["requestId"] or time.monotonic() - since < READING_SECONDS):
            self.message = "Not answered: read the request to its end first."
            return
        params = {"answer": answer} if answer else {"answer": "deny", "reason": "the user declined"}
        params |= {name: request[name] for name in ("sessionId", "requestId")}
        if not self._daemon.call("_turnd/answer", params)["accepted"]:
            self.message = "That request has been closed meanwhile."

    def _draw(self) -> None:
        console, paint, chosen = self._painter.console, self._painter.lines, self._chosen
        request = next(iter(chosen["requests"]), None) if chosen and self._diff is None else None
        request_id = request["requestId"] if request else None
        if request_id != self._read[0]:
            self._read, self._scroll = (request_id, math.inf), 0 if self._diff is None else self._scroll
        if self._diff is None:
            most = max(1, (console.height - 6) // 2)
            first = max(0, self._sessions.index(chosen) - most + 1) if chosen else 0
            table = overview.table(self._sessions[first : first + most], chosen, console.width)
            hidden = len(self._sessions) - first - most
            lines = [*paint(self._heading), *paint(table), *paint(Text(f"  … {hidden} more" * (hidden > 0), "dim"))]
            details, keys = (paint(overview.details(chosen)), overview.keys(chosen)) if chosen else ([], "q quit")
        else:
            lines, details, keys = [], self._diff, "↑↓ scroll · q back"
        lines = lines[: max(0, console.height - 2)]
        self._room = max(1, console.height - len(lines) - 1)
        self._scroll = max(0, min(self._scroll, len(details) - self._room))
        at_end = self._scroll + self._room >= len(details)
        lines += details[self._scroll : self._scroll + self._room]
        footer = (
            widgets.row(self.message, "bold")
            if self.message
            else widgets.row("Space more · " * (not at_end) + keys, "dim")
        )
        lines += [""] * (console.height - len(lines) - 1) + paint(footer)
        sys.stdout.write("\x1b[H" + "\n".join(f"\x1b[2K{line}" for line in lines))
        sys.stdout.flush()
        if at_end:
            self._read = (request_id, min(self._read[1], time.monotonic()))


@contextmanager
def _full_screen() -> Iterator[None]:
    """The alternate screen, with no cursor, and keys as they are pressed."""
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    sys.stdout.write("\x1b[?1049h\x1b[?25l")
    try:
        yield
    finally:
        sys.stdout.write("\x1b[?25h\x1b[?1049l")
        sys.stdout.flush()
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
