"""Markdown that arrives in pieces, split into blocks that are final and a tail that may still change.

Invariant: the tail is bounded. A block that outgrows it is cut at a line, item or word and carried on, so a reply
of any length and shape costs linear time.
"""

from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown, TableElement
from rich.padding import Padding
from rich.table import Table

from daemon.cli.output import sanitize
from daemon.cli.terminal.widgets import highlighted, plain

TAIL_CHARACTERS = 2_000
TAIL_LINES = 40
_INDENT = 4  # columns, at most, for each level of nesting
_LISTS = ("bullet_list_open", "ordered_list_open")
# rich drops HTML, link definitions and images' targets, so `List<String>` would lose a word: here they stay text.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable(["reference", "image"])


class _Code(CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Padding.indent(highlighted(self.text.plain.removesuffix("\n"), self.lexer_name), 2)


class _Heading(Heading):
    LEVEL_ALIGN = {}  # all at the left


class _Table(TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            if isinstance(table, Table):
                table.show_edge = False
                for column in table.columns:
                    column.overflow = "fold"  # rich would cut long words short
            yield table


class MarkdownBlock(Markdown):
    """`continues` says that this is the rest of the block before it, so that no gap belongs between them."""

    elements = Markdown.elements | {"fence": _Code, "code_block": _Code, "heading_open": _Heading, "table_open": _Table}

    def __init__(self, source: str, continues: bool) -> None:
        super().__init__("", hyperlinks=False)  # a link's target is shown, not hidden behind its words
        self.parsed = _PARSER.parse(source)
        self.continues = continues
        for token in self.parsed:
            for child in token.children or ():
                child.content = sanitize(child.content)  # character references have been decoded by now
        self.markup = source

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # The parser drops what is nested past its limit, and rich what indentation leaves no room for.
        depth = max((token.level for token in self.parsed), default=0)
        if depth >= _PARSER.options["maxNesting"] - 1 or _INDENT * depth >= options.max_width:
            yield plain(self.markup.strip("\n"))
        else:
            yield from super().__rich_console__(console, options)


class MarkdownStream:
    def __init__(self) -> None:
        self._arrived: list[str] = []
        self._tail = ""
        self._continues = False

    def feed(self, text: str) -> None:
        self._arrived.append(text)

    def settle(self) -> Iterator[MarkdownBlock]:
        """The blocks that have become final."""
        text = "".join(self._arrived)
        self._arrived = ["\r"] if text.endswith("\r") else []  # perhaps half of a line ending
        text = sanitize(text.removesuffix("\r"))
        for start in range(0, len(text), TAIL_CHARACTERS):
            self._tail += text[start : start + TAIL_CHARACTERS]
            yield from self._split()

    def tail(self) -> MarkdownBlock | None:
        return MarkdownBlock(self._tail, self._continues) if self._tail.strip() else None

    def finish(self) -> Iterator[MarkdownBlock]:
        """All that is left. The stream then starts afresh."""
        yield from self.settle()
        if tail := self.tail():
            yield tail
        self._arrived, self._tail, self._continues = [], "", False

    def _split(self) -> Iterator[MarkdownBlock]:
        # Only whole lines count: `2` starts a paragraph, but `2.` carries a list on.
        lines = [line + "\n" for line in self._tail.split("\n")[:-1]]
        tokens = _PARSER.parse("".join(lines))
        starts = [(index, token.map[0]) for index, token in enumerate(tokens) if token.level == 0 and token.map]
        if starts:
            index, line = starts[-1]
            if done := "".join(lines[:line]):
                yield self._take(len(done), continues=self._continues and len(starts) == 1)
            if len(lines) - line > TAIL_LINES or len(self._tail) > TAIL_CHARACTERS:
                yield from self._cut(tokens[index:], lines, line)
        while len(self._tail) > 2 * TAIL_CHARACTERS:  # one endless line
            head = self._tail[: self._tail.find("\n", 0, 100) + 1]
            opening = head if any(token.type == "fence" for token in _PARSER.parse(head)) else ""
            space = self._tail.rfind(" ", TAIL_CHARACTERS, 2 * TAIL_CHARACTERS)
            yield self._take(space + 1 or 2 * TAIL_CHARACTERS, opening)

    def _cut(self, tokens: list[Token], lines: list[str], first: int) -> Iterator[MarkdownBlock]:
        """Make most of an overgrown block final. It starts at `lines[first]`."""
        block, end, opening = tokens[0], len(lines) - 1, ""
        assert block.map
        if block.map[1] < len(lines):  # it has ended, and blank lines follow
            yield self._take(sum(map(len, lines[first:])), continues=False)
            return
        if block.type == "fence":
            # A blank line is least likely to be inside a string or a comment, whose colour the cut would lose.
            blank = (line for line in range(end - 1, (first + end) // 2, -1) if not lines[line].strip())
            end, opening = next(blank, end - 1), lines[first]
        elif block.type == "table_open":
            opening = "".join(lines[first : first + 2])
        elif block.type in _LISTS:
            items = [token.map[0] for token in tokens if token.level == 1 and token.map]
            if len(items) == 1 and len(self._tail) <= 2 * TAIL_CHARACTERS:
                return
            end = items[-1] if len(items) > 1 else end
        if (length := sum(map(len, lines[first:end]))) > 2 * len(opening):
            yield self._take(length, opening, continues=block.type != "table_open")

    def _take(self, length: int, opening: str = "", *, continues: bool = True) -> MarkdownBlock:
        block = MarkdownBlock(self._tail[:length], self._continues)
        self._tail, self._continues = opening + self._tail[length:], continues
        return block
