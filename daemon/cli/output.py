"""What commands print: results on standard output, all else on standard error.

Invariant: text from a model, a file or a command reaches a terminal only through `sanitize`.
"""

import json
import sys
from collections.abc import Sequence

from protocol.client import Json

_C0 = {code: chr(0x2400 + code) for code in range(0x20) if chr(code) not in "\t\n"}  # as pictures, such as ␛
_C1 = {code: f"\\x{code:02x}" for code in range(0x7F, 0xA0)}
_REORDERING = {code: f"\\u{code:04x}" for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}
_VISIBLE = _C0 | _C1 | _REORDERING


def sanitize(text: str) -> str:
    """Make every control but tab and newline visible and inert. Safe on any piece of a stream: it needs no state."""
    return text.replace("\r\n", "\n").translate(_VISIBLE)


def one_line(text: str, width: int = 100) -> str:
    """`text` sanitized and cut to fit a table cell or a progress line."""
    line = " ".join(sanitize(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"


def say(message: str) -> None:
    """Tell the user something that is not the result."""
    sys.stdout.flush()
    print(sanitize(message), file=sys.stderr, flush=True)


def write(text: str) -> None:
    """Write part of the result: sanitized for a terminal, exact for a file or a pipe."""
    sys.stdout.write(sanitize(text) if sys.stdout.isatty() else text)


def write_json(value: object, indent: int | None = None) -> None:
    """Write JSON in ASCII, which leaves no control unescaped."""
    sys.stdout.write(json.dumps(value, indent=indent) + "\n")


def write_result(as_json: bool, value: object, text: str) -> None:
    write(json.dumps(value, indent=2) + "\n" if as_json else text)


def write_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    cells = [header, *([one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    write("".join("  ".join(map(str.ljust, row, widths)).rstrip() + "\n" for row in cells))


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}"
        count /= 1024
    return f"{count:.1f} GiB"


def format_duration(seconds: float) -> str:
    """A duration in its largest unit, such as 40s or 3h."""
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f}{unit}"
    return f"{max(0, int(seconds))}s"


def format_cost(dollars: float | None) -> str:
    """Neither an unknown cost nor a small one reads as zero."""
    if dollars is None:
        return "unknown"
    return "<$0.01" if 0 < dollars < 0.01 else f"${dollars:,.2f}"


def format_files(files: Sequence[Json]) -> str:
    """A list of `FileStat` in a table's cell, such as `2 +10 -3`."""
    if not files:
        return "-"
    return f"{len(files)} +{sum(file['added'] for file in files)} -{sum(file['removed'] for file in files)}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def exact(text: str) -> str:
    """For what a person approves: also spell out what has no shape, such as a zero-width space."""

    def visible(character: str) -> str:
        return character if character.isprintable() or character in "\t\n" else ascii(character)[1:-1]

    return "".join(map(visible, text))
