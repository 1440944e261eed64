"""The lines that have become final and wait to be printed, with the reply that is still arriving below them."""

from collections.abc import Iterable

from rich.console import RenderableType

from daemon.cli.terminal import widgets
from daemon.cli.terminal.markdown import MarkdownBlock, MarkdownStream
from daemon.cli.terminal.painter import Painter


class Page:
    def __init__(self, painter: Painter, indent: int) -> None:
        """`indent` is that of the reply."""
        self._indent = indent
        self.reply = MarkdownStream()
        self.tail: list[str] = []  # of the reply, as of the last `take`
        self.last: str | None = None  # the `mark` of what ends the final lines
        self._painter = painter
        self._final: list[str] = []

    @property
    def width(self) -> int:
        return self._painter.console.width

    def add(self, renderable: RenderableType, *, gap: bool = True, mark: str | None = None) -> None:
        """Make `renderable` final, after whatever of the reply is final already."""
        self._add_blocks(self.reply.settle())
        self._final += [""] * gap + self._painter.lines(renderable)
        self.last = mark

    def remark(self, message: str, style: str = "yellow") -> None:
        """Yellow is for marks alone: words in it are hard to read on a light background."""
        self.add(widgets.Gutter("• ", style, widgets.plain(message, "" if style == "yellow" else style)))

    def end_reply(self) -> None:
        self._add_blocks(self.reply.finish())

    def take(self) -> str:
        self._add_blocks(self.reply.settle())
        tail = self.reply.tail()
        self.tail = self._block_lines(tail) if tail else []
        lines, self._final = self._final, []
        return "".join(line + "\n" for line in lines)

    def _add_blocks(self, blocks: Iterable[MarkdownBlock]) -> None:
        for block in blocks:
            self._final += self._block_lines(block)
            self.last = None

    def _block_lines(self, block: MarkdownBlock) -> list[str]:
        lines = self._painter.lines(widgets.Gutter(" " * self._indent, "none", block))
        if lines[:1] == [""] and block.parsed[0].type != "fence":  # rich starts some blocks with a gap of its own
            del lines[0]
        return lines if block.continues or not lines else ["", *lines]
