"""Turns rich renderables into lines for the terminal.

Invariant: the only controls in a painted line are its colours, whatever the renderable held.
"""

from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.theme import Theme

from daemon.cli.output import sanitize

NARROWEST = 12  # below this, gutters and bullets would leave no room for the text itself

# The terminal's own sixteen colours and no backgrounds, so that light and dark themes both work.
_THEME = Theme(
    {"markdown.code": "cyan", "markdown.block_quote": "none", "markdown.thread": "none"}
    | {"markdown.h2": "bold magenta", "markdown.table.header": "bold", "markdown.table.border": "dim"}
)


class Painter:
    def __init__(self) -> None:
        self.console = Console(theme=_THEME, markup=False, emoji=False, highlight=False)

    def lines(self, renderable: RenderableType) -> list[str]:
        options = self.console.options.update_width(max(self.console.width, NARROWEST))
        segments: list[Segment] = []
        for line in self.console.render_lines(renderable, options, pad=False):
            while line and not line[-1].text.strip(" "):  # padding would be copied along, and wrap after a resize
                line.pop()
            if line:
                line[-1] = Segment(line[-1].text.rstrip(" "), line[-1].style)
            segments += (Segment(sanitize(segment.text), segment.style) for segment in line)
            segments.append(Segment.line())
        with self.console.capture() as capture:
            self.console.print(Segments(segments), crop=False)
        return capture.get().split("\n")[:-1]
