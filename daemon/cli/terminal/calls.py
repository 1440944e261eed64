"""A turn's calls, shown by what they do. Code and long output are folded away, and can be opened later.

An action stays live until it ends, so that its output lands under its own title even when several run at once.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from daemon.cli.display.renderer import hunks, output_of, target_of
from daemon.cli.terminal import widgets
from daemon.cli.terminal.diffs import Hunks, tally
from daemon.cli.terminal.page import Page
from protocol.client import Json

OUTPUT_LINES = 4
FAILURE_LINES = 10
TYPED_LINES = 50  # of the output of the user's own command
DIFF_LINES = 30
NEW_FILE_LINES = 10
LIVE_LINES = 5
MOST_RUNNING = 4  # that are listed
MOST_FOLDS = 100
_ONE_LINER = "one-liner"  # these follow each other with no gap
_READ_VERBS = {"grep": "search", "glob": "list"}

Fold = list[Callable[[], RenderableType]]  # drawn only if it is opened


@dataclass
class _Call:
    started: Json
    fold: Fold = field(default_factory=list)
    acted: bool = False
    failure: str = ""  # of its action that failed last


@dataclass
class _Running:
    action: Json
    output: str = ""


class Calls:
    def __init__(self, page: Page, hint: str) -> None:
        """`hint` says how to open what is folded."""
        self._page = page
        self._hint = hint
        self._calls: dict[str, _Call] = {}
        self._running: dict[str, _Running] = {}
        self._folds: deque[Fold] = deque(maxlen=MOST_FOLDS)
        self._typed_code = self._typed_command = False

    def start_turn(self, *, typed_code: bool, typed_command: bool) -> None:
        """What the user typed is on the screen already, and its output is what they asked for."""
        self._typed_code, self._typed_command = typed_code, typed_command

    def end_turn(self) -> None:
        self._calls, self._running = {}, {}

    def show(self, event: Json) -> None:
        match event["type"]:
            case "call.started":
                call = self._calls[event["callId"]] = _Call(event)
                if "tool" not in event and not self._typed_code:
                    self._fold(call.fold, lambda: widgets.cell(event.get("code", "")))
            case "call.ended":
                self._end_call(self._calls.pop(event["callId"], _Call({})), event)
            case "action.started":
                self._running[event["action"]["id"]] = _Running(event["action"])
            case "action.output" if running := self._running.get(event["actionId"]):
                running.output += event["text"]
            case "action.ended" if running := self._running.pop(event["actionId"], None):
                self._end_action(running, event)

    def brief(self, text: str, most: int, whole: Callable[[], RenderableType]) -> str:
        """The start of a text that belongs to no call."""
        if (short := widgets.brief(text, most, self._hint)) != text:
            self._fold([], whole)
        return short

    def unfold(self) -> bool:
        """Show the latest thing that is folded, in full. False if there is none."""
        if not self._folds:
            return False
        fold = self._folds.pop()
        self._page.add(Group(*(part() for part in fold)))
        fold.clear()
        return True

    def live(self) -> list[RenderableType]:
        running = list(self._running.values())
        rows: list[RenderableType] = []
        for each in running[:MOST_RUNNING]:
            rows.append(widgets.Gutter("○ ", "cyan", _title_row(each.action)))
            if end := each.output[-4096:].rstrip():
                lines = end.split("\n")[-max(1, LIVE_LINES // len(running)) :]
                rows.append(widgets.glimpse("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)))
        if len(running) > MOST_RUNNING:
            rows.append(Text(f"  and {len(running) - MOST_RUNNING} more", "dim"))
        return rows

    def _fold(self, fold: Fold, part: Callable[[], RenderableType]) -> None:
        if not fold:
            self._folds.append(fold)
        fold.append(part)

    def _add(self, heading: Text, body: list[RenderableType], *, failed: bool) -> None:
        mark = None if body else _ONE_LINER
        gap = not mark or self._page.last != mark
        self._page.add(Group(widgets.done(heading, failed=failed), *body), gap=gap, mark=mark)

    def _end_call(self, call: _Call, ended: Json) -> None:
        output, error, tool = ended["output"].rstrip("\n"), ended.get("error"), call.started.get("tool")
        body: list[RenderableType] = []
        if self._typed_code:
            body += [widgets.output(output, "")] * bool(output and not self._typed_command)
        elif not tool:
            self._add_reads(call, ended.get("reads", []))
            if output:
                self._fold(call.fold, lambda: widgets.output(output))
            if output and not call.acted:  # else it mostly repeats what its actions showed
                body.append(widgets.glimpse(widgets.brief(output, OUTPUT_LINES - 1, self._hint)))
        elif tool == "wait" and output:
            body.append(widgets.glimpse(widgets.brief(output, OUTPUT_LINES, keep_end=True)))
        is_told = call.failure and error and (tool or call.failure in error["message"])
        if error and error["kind"] != "cancelled" and not is_told:
            message = error["message"] if tool else f"{error['kind']}: {error['message']}"
            body.append(widgets.output(widgets.brief(message, FAILURE_LINES), "red"))
        if self._typed_code or call.acted:
            if body:
                self._page.add(Group(*body), gap=False)
        elif not tool:
            self._add(Text.assemble(("Script", "bold"), (self._hint, "dim")), body, failed=bool(error))
        else:
            target = target_of(call.started)
            kind, title = ("execute", target) if tool == "sh" else (tool, f"{tool} {target}")
            self._add(widgets.title({"kind": kind, "title": title}), body, failed=bool(error))

    def _add_reads(self, call: _Call, reads: list[str]) -> None:
        """One row for each function that the cell read with."""
        targets: dict[str, list[str]] = {}
        for function, _, target in (read.partition(" ") for read in dict.fromkeys(reads)):
            targets.setdefault(_READ_VERBS.get(function, function), []).append(target)
        for verb, each in targets.items():
            self._add(_title_row({"kind": "read", "title": f"{verb} {', '.join(each)}"}), [], failed=False)
            call.acted = True

    def _end_action(self, running: _Running, ended: Json) -> None:
        action, failed, output = running.action, ended.get("failed", False), output_of(ended)
        # A task agent's action names a call of its own session, and an older event names none.
        call = self._calls.get(action.get("callId", "")) or next(reversed(self._calls.values()), _Call({}))
        call.acted, call.failure = True, (output or "failed") if failed else call.failure
        heading, is_titled = widgets.title(action), self._page.last == action["id"] or self._typed_command
        body: list[RenderableType] = []
        if "diff" in action and not failed and not is_titled:
            lines, first = hunks(action["diff"]), action["diff"].get("line", 1)
            heading += tally(lines)
            most = DIFF_LINES if "oldText" in action["diff"] else NEW_FILE_LINES
            short = widgets.brief("\n".join(lines), most + 1, self._hint).split("\n")
            body.append(Padding.indent(Hunks(short, first), 2))
            if short != lines:
                self._fold(call.fold, lambda: Group(widgets.done(heading, failed=False), Hunks(lines, first)))
        is_command = action["kind"] == "execute"
        if output and (failed or action["kind"] not in ("read", "search", "edit")):
            most = TYPED_LINES if self._typed_command else FAILURE_LINES if failed else OUTPUT_LINES
            end = widgets.brief(output, most, self._hint, keep_end=is_command)
            if failed or self._typed_command:
                body.append(widgets.output(end, "red" if failed and "exitCode" not in ended else ""))
            else:
                body.append(widgets.glimpse(end))
            whole = max(output, running.output.rstrip("\n"), key=len)
            is_cut = end != whole or max(map(len, end.split("\n"))) > self._page.width - 4
            if is_cut or widgets.brief(action["title"], 3) != action["title"]:
                titled = widgets.done(widgets.title(action, len(action["title"])), failed=failed)
                self._fold(call.fold, lambda: Group(titled, widgets.output(whole, "")))
        if code := ended.get("exitCode"):
            body.append(widgets.Gutter("    " if output else "  └ ", "dim", Text(f"exit code {code}", "red")))
        if not is_titled:
            self._add(heading, body, failed=failed)
        elif body:
            self._page.add(Group(*body), gap=False)


def _title_row(action: Json) -> Text:
    heading = widgets.title(action | {"title": widgets.row(action["title"]).plain})
    heading.no_wrap, heading.overflow = True, "ellipsis"
    return heading
