"""How the parts of a turn look. Each function takes raw text and shows it as text, never as markup or controls."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.text import Text

from daemon.cli.display.renderer import hunks, numbered_choices
from daemon.cli.output import exact, one_line, sanitize
from daemon.cli.terminal.diffs import Hunks
from protocol.client import Json

PROMPT_MARK = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT} "
BRIEF_LINE_CHARACTERS = 400
BAR_CELLS = 20
_PLAN_MARKS = {"pending": ("○", ""), "in_progress": ("◐", "bold"), "completed": ("✓", "dim")}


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


def brief(text: str, most: int, hint: str = "", *, keep_end: bool = False) -> str:
    """The start of `text`, or its end, saying how much is left out."""
    lines, limit = text.rstrip("\n").split("\n"), BRIEF_LINE_CHARACTERS
    if (more := len(lines) - most) > 1:
        note = f"… {more:,} {'earlier' if keep_end else 'more'} lines{hint}"
        lines = [note, *lines[more:]] if keep_end else [*lines[:most], note]
    return "\n".join(line if len(line) <= limit else line[:limit] + "…" for line in lines)


def prompt(words: str) -> RenderableType:
    return Gutter(PROMPT_MARK, "bold cyan", plain(words, "bold"))


def cell(code: str) -> RenderableType:
    return Gutter("js ", "bold magenta", highlighted(code.strip(), "javascript"))


def output(text: str, style: str = "dim") -> RenderableType:
    return Gutter("  └ ", "dim", plain(text.rstrip("\n"), style))


def glimpse(text: str) -> RenderableType:
    """Output that is no more than a sign of life: each line keeps to one row."""
    return Gutter("  └ ", "dim", Text(sanitize(text), "dim", no_wrap=True, overflow="ellipsis"))


def title(action: Json, most: int = 3) -> Text:
    """An action in words, after the label of its task agent."""
    words = brief(action["title"], most)
    label = plain(f"[{one_line(action['task'], 30)}] " if "task" in action else "", "magenta")
    if action["kind"] == "execute":
        return Text.assemble(label, ("$ ", "bold"), highlighted(words, "bash"))
    verb, space, rest = sanitize(words).partition(" ")
    is_verb = action["kind"] != "other" and verb.islower()
    return Text.assemble(label, (verb.capitalize() if is_verb else verb, "bold"), space, rest)


def done(heading: Text, *, failed: bool) -> RenderableType:
    return Gutter("✗ " if failed else "● ", "red" if failed else "green", heading)


def listing(rows: Iterable[Sequence[str]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="cyan", overflow="fold")
    table.add_column(overflow="fold")
    for cells in rows:
        table.add_row(*map(plain, cells))
    return table


def bar(used: float, whole: float) -> Text:
    filled = min(BAR_CELLS, round(BAR_CELLS * used / whole))
    return Text.assemble(("█" * filled, "red" if used > whole else "green"), ("░" * (BAR_CELLS - filled), "dim"))


def plan(entries: list[Json]) -> RenderableType:
    steps = [(*_PLAN_MARKS[entry["status"]], entry["content"]) for entry in entries]
    rows = (Gutter(f"  {mark} ", "cyan", plain(step, style)) for mark, style, step in steps)
    return Group(done(Text("Plan", "bold"), failed=False), *rows)


def request(opened: Json) -> RenderableType:
    """The whole of a `request.opened` event. The bar marks where it ends, so its text cannot pose as turnd's."""
    if asked := opened.get("action"):
        heading, body = _approval(asked)
        if "task" in asked:
            heading = f"[{one_line(asked['task'], 30)}] {heading}"
    else:
        heading, body = "Question", [plain(opened.get("question", ""))]
        body += (Gutter(f"{n}. ", "cyan", plain(choice)) for n, choice in numbered_choices(opened).items())
    notes = [f"always adds {', '.join(opened['rules'])}"] if opened.get("rules") else []
    if (reason := opened.get("reason")) and reason != f"no rule allows {(asked or {}).get('title')!r}":  # says nothing
        notes.insert(0, reason)
    body += (Text(exact(note), "dim") for note in notes[:-1])
    return box(heading, body, "".join(notes[-1:]))


def box(heading: str, body: list[RenderableType], footing: str) -> RenderableType:
    return Group(
        Gutter("╭ ", "yellow", Text(exact(heading), "bold"), "│ "),
        Gutter("│ ", "yellow", Group(*body), "│ "),
        Gutter("╰ ", "yellow", Text(exact(footing), "dim")),
    )


def _approval(asked: Json) -> tuple[str, list[RenderableType]]:
    words = Text(exact(asked["title"]), "cyan")
    if asked["kind"] == "execute":
        lines = asked["title"].count("\n") + 1
        size = f" of {lines} lines" if lines > 1 else ""
        place = f" in {asked['path']}" if "path" in asked else ""
        return f"Run this command{size}{place}?", [words]
    if diff := asked.get("diff"):
        return "Make this change?", [words, Hunks(list(map(exact, hunks(diff))), diff.get("line", 1))]
    return "Allow this?", [words]
