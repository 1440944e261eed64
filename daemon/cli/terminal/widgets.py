"""How the parts of a turn look. Each function takes raw text and shows it as text, never as markup or controls."""

from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.text import Text

from daemon.cli.display.renderer import diff_lines, numbered_choices
from daemon.cli.output import exact, one_line, sanitize
from protocol.client import Json

PROMPT_MARK = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
BRIEF_LINES = 8
BRIEF_DIFF_LINES = 40
BRIEF_LINE_CHARACTERS = 400
_DIFF_STYLES = {"+": "green", "-": "red", "@": "cyan"}
_PLAN_MARKS = {"pending": ("○", ""), "in_progress": ("◐", "bold"), "completed": ("●", "dim")}


class Gutter:
    """`body` with `first` before its first line and `rest` before the others; without `rest`, spaces."""

    def __init__(self, first: str, style: str, body: RenderableType, rest: str | None = None) -> None:
        self._first, self._rest = first, rest or " " * len(first)
        self._style = style
        self._body = body

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        inner = options.update_width(options.max_width - len(self._first))
        style = console.get_style(self._style)
        for number, line in enumerate(console.render_lines(self._body, inner, pad=False)):
            yield from (Segment(self._rest if number else self._first, style), *line, Segment.line())


def plain(text: str, style: str = "") -> Text:
    return Text(sanitize(text), style)


def row(text: str, style: str = "") -> Text:
    """`text` on a single row."""
    return Text(one_line(text[:BRIEF_LINE_CHARACTERS], BRIEF_LINE_CHARACTERS), style, no_wrap=True, overflow="ellipsis")


def short_path(path: str) -> str:
    home = Path.home()
    return str("~" / Path(path).relative_to(home)) if Path(path).is_relative_to(home) else path


def highlighted(code: str, language: str) -> Text:
    code = sanitize(code)
    text = Syntax(code, language, theme="ansi_dark", word_wrap=True).highlight(code)
    text.justify = "default"
    if not code.endswith("\n"):
        text.remove_suffix("\n")
    return text


def brief(text: str, most: int = BRIEF_LINES) -> str:
    """The start of `text`, saying how much is left out."""
    lines = text.rstrip("\n").split("\n", most + 1)
    if len(lines) > most + 1:
        more = lines[-1].count("\n") + 2
        lines[most:] = [f"… {more:,} more lines"]
    limit = BRIEF_LINE_CHARACTERS
    return "\n".join(line if len(line) <= limit else line[:limit] + "…" for line in lines)


def prompt(submitted: Json) -> RenderableType:
    """What a `turn.queued` or `turn.steered` event says."""
    return Gutter(PROMPT_MARK, "bold cyan", plain(brief(words_of(submitted), BRIEF_DIFF_LINES), "bold"))


def words_of(submitted: Json) -> str:
    if "code" in submitted:
        return f"/js {submitted['code']}"
    return "\n".join(block["text"] for block in submitted["prompt"] if block["type"] == "text") or "(an attachment)"


def cell(code: str) -> RenderableType:
    return Gutter("js ", "bold magenta", highlighted(brief(code.strip()), "javascript"))


def output(text: str, style: str = "dim") -> RenderableType:
    return Gutter("  └ ", "dim", plain(text.rstrip("\n"), style))


def action(done: Json, *, failed: bool) -> RenderableType:
    title = brief(done["title"])
    body = Text.assemble("$ ", highlighted(title, "bash")) if done["kind"] == "execute" else plain(title)
    return Gutter("✗ " if failed else "● ", "red" if failed else "green", body)


def change(diff: Json) -> RenderableType:
    return Gutter("  ", "none", _diff(sanitize(brief("\n".join(diff_lines(diff)), BRIEF_DIFF_LINES))))


def plan(entries: list[Json]) -> RenderableType:
    steps = [(*_PLAN_MARKS[entry["status"]], entry["content"]) for entry in entries]
    return Group(Text("Plan", "bold"), *(Gutter(f"{mark} ", "cyan", plain(step, style)) for mark, style, step in steps))


def request(opened: Json) -> RenderableType:
    """The whole of a `request.opened` event. The bar marks where it ends, so its text cannot pose as turnd's."""
    if asked := opened.get("action"):
        heading, body = _approval(asked)
    else:
        heading, body = "Question", [plain(opened.get("question", ""))]
        body += (Gutter(f"{n}. ", "cyan", plain(choice)) for n, choice in numbered_choices(opened).items())
    notes = [f"always adds the rule {rule}" for rule in opened.get("rules", [])]
    if reason := opened.get("reason"):
        notes.insert(0, reason)
    body += (Text(exact(note), "dim") for note in notes[:-1])
    return Group(
        Gutter("╭ ", "yellow", Text(heading, "bold yellow"), "│ "),
        Gutter("│ ", "yellow", Group(*body), "│ "),
        Gutter("╰ ", "yellow", Text(exact("".join(notes[-1:])), "dim")),
    )


def _approval(asked: Json) -> tuple[str, list[RenderableType]]:
    title = exact(asked["title"])
    if asked["kind"] == "execute":
        lines = title.count("\n") + 1
        size = f" of {lines} lines" if lines > 1 else ""
        place = f" in {exact(asked['path'])}" if "path" in asked else ""
        return f"Run this command{size}{place}?", [Text(title, "bold")]
    if "diff" in asked:
        return "Make this change?", [Text(title, "bold"), _diff(exact("\n".join(diff_lines(asked["diff"]))))]
    return "Allow this?", [Text(title, "bold")]


def _diff(body: str) -> Text:
    return Text("\n").join(Text(line, _DIFF_STYLES.get(line[:1], "dim")) for line in body.split("\n"))
