"""A session's events as lines: those that are final, to be printed once, and a few live ones to be redrawn.

It writes nothing itself. An action stays live until it ends, so that its output lands under its own title even when
several run at once.
"""

import time
from collections.abc import Callable, Iterable

from rich.console import Group, RenderableType
from rich.text import Text

from daemon.cli.display.renderer import PlainRenderer
from daemon.cli.terminal import widgets
from daemon.cli.terminal.markdown import MarkdownBlock, MarkdownStream
from daemon.cli.terminal.painter import Painter
from protocol.client import Json

SPIN_SECONDS = 0.1
FRAME_SECONDS = 0.03
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MOST_LISTED = 4  # running actions, and waiting messages
_ANSWERS = {"allow_once": "allowed once", "allow_always": "allowed for this session", "deny": "denied"}


class Remarks(PlainRenderer):
    """The plain renderer's wording, handed to `take` instead of printed."""

    def __init__(self, take: Callable[[str], None]) -> None:
        super().__init__()
        self._take = take

    def progress(self, message: str) -> None:
        self._take(message)


class Feed:
    def __init__(self, painter: Painter, *, echo: bool) -> None:
        """With `echo`, what the user sent is shown too."""
        self._painter = painter
        self._echo = echo
        self._remarks = Remarks(self.remark)
        self._reply = MarkdownStream()
        self._tail: list[str] = []
        self._final: list[str] = []
        self._started_at = 0.0
        self._activity = ""
        self._thought = ""
        self._queued: dict[str, Json] = {}
        self._steering: list[Json] = []
        self._actions: dict[str, Json] = {}
        self._presented: Json | None = None  # the request that was put to the user last
        self._titled: str | None = None  # the action whose title ends the final lines
        self._typed_code = False  # whether the running turn is the user's own cell
        self._cell_acted = False
        self.running: str | None = None
        self.requests: dict[str, Json] = {}

    @property
    def oldest_turn(self) -> str | None:
        return self.running or next(iter(self._queued), None)

    def show(self, event: Json) -> None:
        match event["type"]:
            case "text":
                self._reply.feed(event["text"])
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
            case "turn.ended":
                self._end_turn(event["turnId"])
            case "call.started":
                self._activity, self._thought, self._cell_acted = "Running", "", False
                if not (self._typed_code and self._echo):
                    self.add(widgets.cell(event["code"]))
            case "call.ended":
                self._end_cell(event)
            case "action.started":
                self._actions[event["action"]["id"]] = event["action"]
            case "action.ended" if action := self._actions.pop(event["actionId"], None):
                self._end_action(action, event)
            case "request.opened":
                self.requests[event["requestId"]] = event
            case "request.closed" if request := self.requests.pop(event["requestId"], None):
                self._close_request(request, event.get("answer"))
            case "plan":
                self.add(widgets.plan(event["entries"]))
            case "turn.parked":
                self._activity = "Waiting for the daemon"
                self._remarks.show(event)
            case _:
                self._remarks.show(event)

    def add(self, renderable: RenderableType, *, gap: bool = True) -> None:
        """Make `renderable` final, after whatever of the reply is final already."""
        self._add_blocks(self._reply.settle())
        self._final += [""] * gap + self._painter.lines(renderable)
        self._titled = None

    def remark(self, message: str, style: str = "yellow") -> None:
        self.add(widgets.Gutter("• ", style, widgets.plain(message, style)))

    def present(self, request: Json) -> None:
        """Show all of the request that the user is about to answer."""
        self.add(widgets.request(request))
        self._presented, self._titled = request, request.get("action", {}).get("id")

    def take_final(self, *, closing: bool = False) -> str:
        """The text to print above the live lines."""
        self._add_blocks(self._reply.finish() if closing else self._reply.settle())
        tail = self._reply.tail()
        self._tail = self._block_lines(tail) if tail else []
        lines, self._final = self._final, []
        return "".join(line + "\n" for line in lines)

    def live(self, height: int, hint: str) -> list[str]:
        """The live lines as of the last `take_final`: at most `height`, and none wider than the terminal."""
        rows: list[RenderableType] = []
        if self.oldest_turn and not self.requests:
            rows += [Text(), self._spinner(hint)]
            if thought := self._thought.strip().rpartition("\n")[2][-self._painter.console.width + 4 :]:
                rows.append(widgets.Gutter("  ", "none", widgets.row(thought, "dim italic")))
            rows += _listed("  └ ", [action["title"] for action in self._actions.values()])
        if self._echo:
            waiting = [*self._steering, *self._queued.values()][0 if self.running else 1 :]
            rows += _listed("  next: ", [widgets.words_of(message) for message in waiting])
        return (self._tail + self._painter.lines(Group(*rows)))[-max(1, height) :]

    def _spinner(self, hint: str) -> Text:
        now = time.monotonic()
        mark = _SPINNER[int(now / SPIN_SECONDS) % len(_SPINNER)]
        if not self.running:
            return Text.assemble((mark, "cyan"), " Queued", no_wrap=True)
        minutes, seconds = divmod(int(now - self._started_at), 60)
        elapsed = f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"
        parts = (mark, "cyan"), f" {self._activity} ", (f"{elapsed}{hint}", "dim")
        return Text.assemble(*parts, no_wrap=True, overflow="ellipsis")

    def _add_blocks(self, blocks: Iterable[MarkdownBlock]) -> None:
        for block in blocks:
            self._final += self._block_lines(block)

    def _block_lines(self, block: MarkdownBlock) -> list[str]:
        lines = self._painter.lines(block)
        if lines[:1] == [""] and block.parsed[0].type != "fence":  # rich starts some blocks with a gap of its own
            del lines[0]
        return lines if block.continues or not lines else ["", *lines]

    def _end_reply(self) -> None:
        self._add_blocks(self._reply.finish())
        self._activity, self._thought = "Working", ""

    def _start_turn(self, turn_id: str) -> None:
        self._activity = "Working"
        if self.running != turn_id:  # else it carries on after a restart
            self.running, self._started_at = turn_id, time.monotonic()
            self._typed_code = "code" in self._queued.get(turn_id, ())
            self._dequeue(turn_id)

    def _dequeue(self, turn_id: str) -> None:
        if (queued := self._queued.pop(turn_id, None)) and self._echo:
            self.add(widgets.prompt(queued))

    def _take_steering(self) -> None:
        for message in self._steering:
            self.add(widgets.prompt(message))
        self._steering = []

    def _end_turn(self, turn_id: str) -> None:
        self._dequeue(turn_id)
        if self.running in (turn_id, None):
            self._end_reply()
            self._take_steering()
            self.running, self._actions, self.requests = None, {}, {}

    def _end_cell(self, ended: Json) -> None:
        self._activity = "Working"
        if self._typed_code and ended["output"]:
            self.add(widgets.output(ended["output"], ""), gap=False)
        elif ended["output"] and not self._cell_acted:  # else it mostly repeats what its actions showed
            self.add(widgets.output(widgets.brief(ended["output"])), gap=False)
        if (error := ended.get("error")) and error["kind"] != "cancelled":
            self.add(widgets.output(widgets.brief(f"{error['kind']}: {error['message']}"), "red"), gap=False)

    def _end_action(self, action: Json, ended: Json) -> None:
        self._cell_acted, failed = True, ended.get("failed", False)
        if self._titled != action["id"]:
            self.add(widgets.action(action, failed=failed), gap=False)
            if "diff" in action and not failed:
                self.add(widgets.change(action["diff"]), gap=False)
        if text := ended.get("output", "").strip("\n"):
            self.add(widgets.output(widgets.brief(text), "red" if failed else "dim"), gap=False)

    def _close_request(self, request: Json, answer: str | None) -> None:
        if self._presented and self._presented["requestId"] == request["requestId"]:
            titled = self._titled
            said = "withdrawn" if answer is None else _ANSWERS.get(answer, answer)
            self.add(widgets.Gutter("  → ", "yellow", widgets.plain(said)), gap=False)
            self._titled = titled


def _listed(mark: str, titles: list[str]) -> list[RenderableType]:
    if len(titles) > _MOST_LISTED:
        titles[_MOST_LISTED - 1 :] = [f"and {len(titles) - _MOST_LISTED + 1} more"]
    return [widgets.Gutter(mark, "dim", widgets.row(title, "dim")) for title in titles]
