"""`turnd chat`: the layout. The live lines and the input sit below ordinary scrollback."""

import asyncio
import os
import sys
from contextlib import suppress

from prompt_toolkit import ANSI, Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout import (
    AnyContainer,
    ConditionalContainer,
    FormattedTextControl,
    HSplit,
    Layout,
    VerticalAlign,
    Window,
)
from prompt_toolkit.layout.menus import CompletionsMenu
from prompt_toolkit.styles import Style

from daemon.cli.connection.follower import Follower
from daemon.cli.errors import DONE, CommandError
from daemon.cli.output import format_cost, one_line, say
from daemon.cli.terminal.composer import Composer
from daemon.cli.terminal.conversation import Conversation, join
from daemon.cli.terminal.feed import FRAME_SECONDS, Feed
from daemon.cli.terminal.keyboard import ESCAPE_SECONDS, screen_output
from daemon.cli.terminal.painter import Painter
from protocol.client import Json
from protocol.paths import Paths

MENU_ROWS = 9
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # synchronized output: no flicker between erase and redraw
_STYLE = {
    "cue": "bold ansicyan",
    "shell": "bold ansimagenta",
    "plan": "ansicyan",
    "auto": "ansigreen",
    "yolo": "bold ansired",
    "request": "bold",
    "quiet": "dim",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default ansicyan reverse",
    "completion-menu.meta.completion": "bg:default default dim",
    "completion-menu.meta.completion.current": "bg:default default nodim",
    "scrollbar.background": "bg:default",
}


def chat(follower: Follower, opened: Json, mode: str | None, model: str | None, folders: list[str]) -> int:
    feed = Feed(Painter(), in_chat=True)
    conversation = Conversation(follower, join(follower, opened, model), feed, mode, folders)
    try:
        Screen(conversation).run()
    finally:
        if not conversation.thread.stop():
            raise CommandError("the daemon does not answer, so what was sent last may not have reached it")
        if conversation.is_disposable and not os.path.exists(Paths(os.environ).stop_marker):
            follower.call("session/delete", {"sessionId": conversation.session["sessionId"]})
    sys.stdout.write(feed.take_final(closing=True))
    if not conversation.is_disposable:
        say(f"\n{conversation.way_back}")
    return DONE


class Screen:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._feed = conversation.feed
        self._composer = composer = Composer(conversation)
        self._live: list[str] = []
        self._spin: asyncio.TimerHandle | None = None
        self._in_frame = False

        live = Window(FormattedTextControl(lambda: ANSI("\n".join(self._live))), dont_extend_height=True)
        cue = Window(FormattedTextControl(self._cue), dont_extend_height=True, wrap_lines=True)
        rows: list[AnyContainer] = [
            ConditionalContainer(live, Condition(lambda: bool(self._live))),
            ConditionalContainer(cue, Condition(lambda: conversation.request is not None)),
            Window(height=1),
            Window(char="─", height=1, style="class:quiet"),
            composer.area,
            Window(char="─", height=1, style="class:quiet"),
            composer.search,
            CompletionsMenu(max_height=MENU_ROWS),
            Window(FormattedTextControl(self._status), height=1),
        ]
        self._app: Application[None] = Application(
            Layout(HSplit(rows, align=VerticalAlign.TOP, window_too_small=composer.area.window), composer.area),
            style=Style.from_dict(_STYLE),
            key_bindings=composer.keys(),
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._before_render,
            after_render=self._after_render,
            output=screen_output(),
        )
        self._app.ttimeoutlen = ESCAPE_SECONDS
        composer.interpreter.look_at_project()

    def run(self) -> None:
        with suppress(EOFError):  # the terminal has gone
            self._app.run(pre_run=lambda: self._conversation.thread.start(self._app.invalidate))

    def _before_render(self, app: Application[None]) -> None:
        try:
            self._conversation.catch_up()
            final = self._feed.take_final()
            height = app.output.get_size().rows - 7 - min(self._composer.buffer.document.line_count, MENU_ROWS)
            self._live = self._feed.live(height)
        except Exception as bug:  # or the event loop would log it and leave the screen frozen
            if not app.is_done:
                app.exit(exception=bug)
            return
        if final:
            # Not `run_in_terminal`, which leaves raw mode: keys typed meanwhile would be echoed or become signals.
            app.output.write_raw(_BEGIN_FRAME)
            self._in_frame = True
            app.renderer.erase()
            app.output.write_raw(final)
        if self._spin:
            self._spin.cancel()
        if seconds := self._feed.redraw_seconds:
            self._spin = asyncio.get_running_loop().call_later(seconds, app.invalidate)

    def _after_render(self, app: Application[None]) -> None:
        if self._in_frame:
            self._in_frame = False
            app.output.write_raw(_END_FRAME)
            app.output.flush()
        self._conversation.drawn()

    def _cue(self) -> StyleAndTextTuples:
        request = self._conversation.request or {}
        if not self._composer.is_empty and self._composer.begun_at is not request:
            return [("class:request", "To answer, first send or clear (Ctrl-U) what you were typing.")]
        if "action" not in request:
            return [("class:request", "Type a number or your own answer." if "choices" in request else "Your answer?")]
        keys = {"y": "once"} | ({"a": "always", "p": "in the project"} if request.get("rules") else {})
        keys |= ({"auto": "switch to auto"} if self._conversation.offers_auto() else {}) | {"n": "[why] deny"}
        cue: StyleAndTextTuples = [("class:request", "Allow?")]
        for key, meaning in keys.items():
            cue += [("class:cue", f"  {key}"), ("", f" {meaning}")]
        return cue

    def _status(self) -> StyleAndTextTuples:
        conversation = self._conversation
        facts = [one_line(conversation.model or "no model")]
        if usage := conversation.context:
            facts.append(f"{conversation.context_tokens / usage['contextWindow']:.0%} of context")
        facts.append("cost unknown" if conversation.cost is None else format_cost(conversation.cost))
        mode: StyleAndTextTuples = [(f"class:{conversation.mode}", f"  {conversation.mode}")]
        if running := conversation.running_mode:
            mode += [(f"class:{running}", f" (this turn: {running})")]
        status = [*mode, ("class:quiet", "".join(f" · {fact}" for fact in facts))]
        hint = "↑↓ choose · Esc closes" if self._composer.buffer.complete_state else "Shift-Tab changes the mode"
        room = self._app.output.get_size().columns - sum(len(part[1]) for part in status) - 1
        return [*status, ("class:quiet", hint.rjust(room) if room > len(hint) + 1 else "")]
