"""The renderer of `ask` and `attach` on a terminal: the chat's feed, without the input line."""

import sys
import time
from collections.abc import Callable

from daemon.cli.display.renderer import Renderer, read_answer
from daemon.cli.terminal.feed import FRAME_SECONDS, SPIN_SECONDS, Feed
from daemon.cli.terminal.painter import NARROWEST, Painter
from protocol.client import Json


class TerminalRenderer(Renderer):
    """The live lines are drawn below the cursor, so a stray Enter or a message from elsewhere erases nothing final."""

    def __init__(self) -> None:
        self._painter = Painter()
        self._feed = Feed(self._painter, in_chat=False)
        self._drawn_at = 0.0

    def show(self, event: Json) -> None:
        self._feed.show(event)
        if event["type"] == "request.opened":
            self._draw(live=False)
        elif time.monotonic() - self._drawn_at > SPIN_SECONDS:  # a busy stream leaves no room for `tick`
            self._draw()

    def tick(self) -> None:
        if time.monotonic() - self._drawn_at < FRAME_SECONDS:
            self.tick_seconds = FRAME_SECONDS
        else:
            self._draw()
            self.tick_seconds = self._feed.redraw_seconds

    def prompt(self, request: Json, keyboard: int, wait: Callable[[], bool]) -> str | None:
        self._feed.present(request)
        self._draw(live=False)
        return read_answer(request, keyboard, wait)

    def close(self) -> None:
        self._draw(live=False, closing=True)

    def _draw(self, *, live: bool = True, closing: bool = False) -> None:
        console, frame = self._painter.console, self._feed.take_final(closing=closing)
        if not console.is_dumb_terminal:
            lines = self._feed.live(console.height - 2) if live and console.width >= NARROWEST else []
            frame = "\r\x1b[J" + frame + "\n".join(lines) + "\r"  # erase to the end of the screen
            if len(lines) > 1:
                frame += f"\x1b[{len(lines) - 1}A"  # and back up
        sys.stdout.write(frame)
        sys.stdout.flush()
        self._drawn_at = time.monotonic()
