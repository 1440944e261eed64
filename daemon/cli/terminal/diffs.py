"""Unified diffs, drawn with line numbers."""

import re
from collections.abc import Iterator
from itertools import accumulate, takewhile
from operator import eq

from rich.cells import chop_cells
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.text import Text

from daemon.cli.output import sanitize

MOST_PATCH_LINES = 3_000  # which take about half a second to draw
_RANGE = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_STYLES = {"+": "green", "-": "red", " ": "dim"}


class Hunks:
    """The body of one file's diff, whose ranges count from the line `first`."""

    def __init__(self, lines: list[str], first: int = 1) -> None:
        self._lines = [sanitize(line).expandtabs(4) for line in lines]
        self._first = first

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        rows = list(self._numbered())
        digits = max((len(number) for number, _, _ in rows), default=0)
        for number, sign, text in rows:
            # Cut at the edge, not at words, so that every space of the line is there to be seen.
            room = max(1, options.max_width - digits - 3)
            cuts = list(accumulate(map(len, chop_cells(text.plain, room)[:-1])))
            for index, piece in enumerate(text.divide(cuts) if cuts else [text]):
                margin = (" " * digits if index else number.rjust(digits), "dim")
                yield Text.assemble(margin, (f" {' ' if index else sign} ", _STYLES[sign]), piece)

    def _numbered(self) -> Iterator[tuple[str, str, Text]]:
        old = new = self._first
        for index, line in enumerate(self._lines):
            sign = line[:1]
            if found := _RANGE.match(line):
                old, new = (max(1, int(start)) + self._first - 1 for start in found.groups())
                if index:
                    yield "⋮", " ", Text()
            elif sign in _STYLES:
                yield str(old if sign == "-" else new), sign, self._text(index)
                old, new = old + (sign != "+"), new + (sign != "-")
            else:
                yield "", " ", Text(line, "dim")

    def _text(self, index: int) -> Text:
        """Where one line replaces another, what differs stands out."""
        sign, words = self._lines[index][0], self._lines[index][1:]
        text = Text(words, _STYLES[sign])
        if sign == " ":
            return text
        pair = index - (sign == "+")
        signs = "".join(line[:1] for line in self._lines[max(0, pair - 1) : pair + 3])
        if pair and re.fullmatch(r"[^-]-\+[^+]?", signs):
            both = [line[1:] for line in self._lines[pair : pair + 2]]
            start = _shared(*both)
            end = _shared(*(line[start:][::-1] for line in both))
            text.stylize("bold", start, len(words) - end)
        return text


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    return sum(takewhile(bool, map(eq, one, other)))


def tally(lines: list[str]) -> Text:
    added, removed = (sum(line.startswith(sign) for line in lines) for sign in "+-")
    return Text.assemble((f" +{added}", "green"), (f" -{removed}", "red"))


def patch(text: str) -> RenderableType:
    """A patch in git's format, file by file."""
    lines = text.rstrip("\n").split("\n")
    parts: list[RenderableType] = []
    for section in re.split(r"^diff --git ", "\n".join(lines[:MOST_PATCH_LINES]), flags=re.MULTILINE)[1:]:
        head, mark, rest = section.partition("\n@@ ")
        names, *facts = head.partition("\nGIT binary patch")[0].split("\n")
        body = (mark + rest).removesuffix("\n").split("\n")[1:]
        name = sanitize(re.split(r' "?b/', names)[-1].rstrip('"'))
        notes = [fact for fact in facts if not fact.startswith(("index ", "--- ", "+++ ", "similarity "))]
        heading = Text.assemble((name, "bold"), tally(body) if body else "", (sanitize("  " + ", ".join(notes)), "dim"))
        parts += [*[Text()] * bool(parts), heading, Hunks(body)]
    if len(lines) > MOST_PATCH_LINES:
        parts.append(Text(f"… {len(lines) - MOST_PATCH_LINES:,} more lines: see `turnd diff`", "dim"))
    return Group(*parts)
