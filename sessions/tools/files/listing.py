"""A file's text as the model reads it: numbered lines. No I/O.

The text must be redacted first, since a number or a cut inside a secret would keep it from being recognised.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from sessions.tools.function import ToolError

PAGE_LINES = 2_000
PAGE_CHARS = 28_000  # with its last line, a page stays within what the model is shown of any result
LINE_CHARS = 2_000
CONTEXT_LINES = 3
MOST_PLACES = 5
PLACE_LINES = 24


def split(text: str) -> list[str]:
    """Only LF ends a line, as for grep and editors."""
    return text.removesuffix("\n").split("\n") if text else []


def length(text: str) -> int:
    return text.count("\n") + (text[-1:] not in ("", "\n"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def page(text: str, first: int, limit: int | None) -> str:
    """Whole lines from line `first`, and how to go on if there are more."""
    total = length(text)
    if not text:
        return "[The file is empty.]"
    if first > total:
        raise ToolError(f"it has {counted(total, 'line')}, so `offset` {first} is past its end")
    count = min(limit or PAGE_LINES, PAGE_CHARS, total - first + 1)
    rows, room = [], PAGE_CHARS
    for row in numbered(text.split("\n", first - 1 + count)[first - 1 : first - 1 + count], first):
        if (room := room - len(row) - 1) < 0:
            break
        rows.append(row)
    last = first + len(rows) - 1
    if last < total:
        rows.append(f"[Lines {first}-{last} of {total}. Read on with offset {last + 1}.]")
    return "\n".join(rows)


def numbered(lines: Sequence[str], first: int) -> Iterator[str]:
    for number, line in enumerate(lines, first):
        line = line.removesuffix("\r")
        if len(line) > LINE_CHARS:
            line = f"{line[:LINE_CHARS]}[... {len(line) - LINE_CHARS:,} more characters; `read` in js gives them]"
        yield f"{number}\t{line}"


def stretch(lines: Sequence[str], first: int, last: int) -> str:
    """Lines `first` to `last`, as far as there are such. The middle of a long stretch is left out."""
    first, last = max(first, 1), min(last, len(lines))
    if last - first < PLACE_LINES + CONTEXT_LINES:
        return "\n".join(numbered(lines[first - 1 : last], first))
    half = PLACE_LINES // 2
    return f"{stretch(lines, first, first + half - 1)}\n...\n{stretch(lines, last - half + 1, last)}"


def starts(text: str, part: str, step: int = 1) -> Iterator[int]:
    """The line of each occurrence of `part` that begins at least `step` characters after the last."""
    line, counted_to, found = 1, 0, text.find(part)
    while found >= 0:
        line += text.count("\n", counted_to, found)
        yield line
        counted_to, found = found, text.find(part, found + step)


def changes(before: str, old: str, new: str, after: str) -> str:
    """The lines of `after` around the first few places where `new` has replaced `old`."""
    growth = new.count("\n") - old.count("\n")
    spans: list[list[int]] = []
    for index, line in enumerate(islice(starts(before, old, len(old)), MOST_PLACES)):
        first = line + index * growth
        last = first + new.removesuffix("\n").count("\n") + CONTEXT_LINES
        if spans and first - CONTEXT_LINES <= spans[-1][1] + 1:
            spans[-1][1] = last
        else:
            spans.append([first - CONTEXT_LINES, last])
    lines = split(after)
    return "\n...\n".join(stretch(lines, *span) for span in spans)
