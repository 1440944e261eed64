"""A session's events as lines: those that are final, to be printed once, and a few live ones to be redrawn.

It writes nothing itself.
"""

import time

from rich.console import Group, RenderableType
from rich.text import Text

from daemon.cli.display.renderer import describe_outcome, describe_wait, remark_on
from daemon.cli.terminal import widgets
from daemon.cli.terminal.calls import Calls
from daemon.cli.terminal.page import Page
from daemon.cli.terminal.painter import Painter
from daemon.cli.terminal.shell_line import command_of, words_of
from protocol.client import Json

SPIN_SECONDS = 0.1
FRAME_SECONDS = 0.03
LONG_SECONDS = 10  # after which the user may be looking elsewhere
PROMPT_LINES = 8
MOST_WAITING = 4  # messages that are listed
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ANSWERS = {
    "allow_once": "allowed once",
    "allow_always": "allowed for this session",
    "allow_project": "allowed for this project",
    "deny": "denied",
}


class Feed:
    def __init__(self, painter: Painter, *, in_chat: bool) -> None:
        """`in_chat`, what the user sent is shown too, keys are named, and the bell rings."""
        self.page = Page(painter, indent=2 if in_chat else 0)
        self._painter = painter
        self._in_chat = in_chat
        self._ring = False
        self.reset()

    def reset(self) -> None:
        """Forget the session, so as to show another."""
        self.page.end_reply()
        self.calls = Calls(self.page, " (Ctrl-O opens)" * self._in_chat)
        self.running: str | None = None
        self.requests: dict[str, Json] = {}
        self._started_at = 0.0
        self._attended_at = 0.0  # when the turn started, or was last answered
        self._activity = ""
        self._thought = ""
        self._waiting: Json | None = None
        self._queued: dict[str, Json] = {}
        self._steering: list[Json] = []
        self._presented: Json | None = None  # the request that was put to the user last

    @property
    def oldest_turn(self) -> str | None:
        return self.running or next(iter(self._queued), None)

    @property
    def redraw_seconds(self) -> float | None:
        """How soon the live lines change with no event."""
        if not self.oldest_turn or self.requests:
            return None
        return 1.0 if self._waiting else SPIN_SECONDS

    def show(self, event: Json) -> None:
        self.calls.show(event)
        match event["type"]:
            case "text":
                self.page.reply.feed(event["text"])
                self._activity, self._thought = "Writing", ""
            case "thought":
                self._activity, self._thought = "Thinking", (self._thought + event["text"])[-200:]
            case "reply.ended":
                self._end_reply()
            case "turn.queued":
                self._queued[event["turnId"]] = event
            case "turn.started":
                self._start_turn(event["turnId"])
            case "turn.steered":
                self._steering.append(event)
            case "steering.taken":
                self._take_steering()
            case "turn.waiting":
                self._waiting = event
            case "turn.parked":
                self._activity = "Waiting for the daemon"
            case "turn.ended":
                self._end_turn(event)
            case "request.opened":
                self.requests[event["requestId"]] = event
                self._call_back()
            case "request.closed" if request := self.requests.pop(event["requestId"], None):
                self._close_request(request, event.get("answer"))
            case "plan":
                self.page.add(widgets.plan(event["entries"]))
        if event["type"] != "turn.waiting" and (remark := remark_on(event)):  # a wait has the live line
            self.page.remark(remark)

    def present(self, request: Json) -> None:
        """Show all of the request that the user is about to answer."""
        self.page.add(widgets.request(request), mark=request.get("action", {}).get("id"))
        self._presented = request

    def take_final(self, *, closing: bool = False) -> str:
        """The text to print above the live lines."""
        if closing:
            self.page.end_reply()
        ring, self._ring = self._ring, False
        return self.page.take() + "\a" * ring

    def live(self, height: int) -> list[str]:
        """The live lines as of the last `take_final`: at most `height`, and none wider than the terminal."""
        rows: list[RenderableType] = []
        if self.oldest_turn and not self.requests:
            if actions := self.calls.live():
                rows += [Text(), *actions]
            rows += [Text(), self._spinner()]
            if thought := self._thought.strip().rpartition("\n")[2][-self._painter.console.width + 4 :]:
                rows.append(widgets.Gutter("  ", "none", widgets.row(thought, "dim italic")))
        if self._in_chat:
            waiting = [*map(words_of, [*self._steering, *self._queued.values()][0 if self.running else 1 :])]
            if len(waiting) > MOST_WAITING:
                waiting[MOST_WAITING - 1 :] = [f"and {len(waiting) - MOST_WAITING + 1} more"]
            rows += (widgets.Gutter("  next: ", "dim", widgets.row(words, "dim")) for words in waiting)
        return (self.page.tail + self._painter.lines(Group(*rows)))[-max(1, height) :]

    def _spinner(self) -> Text:
        now = time.monotonic()
        mark, activity = _SPINNER[int(now / SPIN_SECONDS) % len(_SPINNER)], self._activity
        facts = [_clock(now - self._started_at)]
        if not self.running:
            activity, facts = "Queued", []
        elif self._waiting:
            mark, activity = "◷", describe_wait(self._waiting)
            if until := self._waiting.get("until"):
                facts = [f"{_clock(until - time.time())} left"]
        details = " · ".join(facts + ["Esc cancels"] * self._in_chat)
        details = f" ({details})" * bool(details)
        return Text.assemble((mark, "cyan"), f" {activity}", (details, "dim"), no_wrap=True, overflow="ellipsis")

    def _call_back(self) -> None:
        if self._in_chat and self.running and time.monotonic() - self._attended_at >= LONG_SECONDS:
            self._ring = True

    def _end_reply(self) -> None:
        self.page.end_reply()
        self._activity, self._thought = "Working", ""

    def _start_turn(self, turn_id: str) -> None:
        self._activity, self._waiting = "Working", None
        if self.running != turn_id:  # else it carries on after a wait or a restart
            self.running, queued = turn_id, self._queued.get(turn_id, {})
            self._started_at = self._attended_at = time.monotonic()
            is_command = self._in_chat and command_of(queued) is not None
            self.calls.start_turn(typed_code="code" in queued, typed_command=is_command)
            self._dequeue(turn_id)

    def _dequeue(self, turn_id: str) -> None:
        if (queued := self._queued.pop(turn_id, None)) and (self._in_chat or "code" in queued):
            self._echo(queued)

    def _echo(self, submitted: Json) -> None:
        words = words_of(submitted)
        self.page.add(widgets.prompt(self.calls.brief(words, PROMPT_LINES, lambda: widgets.prompt(words))))

    def _take_steering(self) -> None:
        for message in self._steering:
            self._echo(message)
        self._steering = []

    def _end_turn(self, ended: Json) -> None:
        self._dequeue(ended["turnId"])
        if self.running not in (ended["turnId"], None):
            return
        self._end_reply()
        self._take_steering()
        self.calls.end_turn()
        facts = describe_outcome(ended)
        if self.running and (seconds := time.monotonic() - self._started_at) >= LONG_SECONDS:
            facts.append(_clock(seconds))
        if facts:
            self.page.add(widgets.Gutter("  ", "none", widgets.plain(" · ".join(facts), "dim")))
        if ended["status"] != "cancelled":
            self._call_back()
        self.running, self.requests, self._waiting = None, {}, None

    def _close_request(self, request: Json, answer: str | None) -> None:
        self._attended_at = time.monotonic()
        if self._presented and self._presented["requestId"] == request["requestId"]:
            said = "withdrawn" if answer is None else _ANSWERS.get(answer, answer)
            self.page.add(widgets.Gutter("  → ", "yellow", widgets.plain(said)), gap=False, mark=self.page.last)


def _clock(elapsed: float) -> str:
    minutes, seconds = divmod(max(0, int(elapsed)), 60)
    if minutes >= 60:
        return f"{minutes // 60}h {minutes % 60:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
