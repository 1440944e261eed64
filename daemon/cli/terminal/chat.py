"""`turnd chat`: the keys and the layout. The live lines and the input sit below ordinary scrollback."""

import asyncio
import os
import shlex
import sys
from contextlib import suppress

from prompt_toolkit import ANSI, Application
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, has_focus
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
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
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.styles import Style
from prompt_toolkit.widgets import SearchToolbar, TextArea
from rich.text import Text

from daemon.cli.connection.follower import Follower
from daemon.cli.errors import DONE, CommandError, UsageError
from daemon.cli.output import one_line, say
from daemon.cli.terminal import widgets
from daemon.cli.terminal.completion import ChatCompleter
from daemon.cli.terminal.conversation import Conversation
from daemon.cli.terminal.feed import FRAME_SECONDS, SPIN_SECONDS, Feed
from daemon.cli.terminal.history import InputHistory
from daemon.cli.terminal.painter import Painter
from protocol import VERSION
from protocol.client import Json
from protocol.paths import Paths

MENU_ROWS = 9
_BEGIN_FRAME, _END_FRAME = "\x1b[?2026h", "\x1b[?2026l"  # synchronized output: no flicker between erase and redraw
_STYLE = {
    "cue": "bold ansicyan",
    "request": "bold ansiyellow",
    "quiet": "dim",
    "alarm": "bold ansired",
    "completion-menu": "bg:default default",
    "completion-menu.completion.current": "bg:default ansicyan reverse",
    "completion-menu.meta.completion": "bg:default default dim",
    "completion-menu.meta.completion.current": "bg:default default nodim",
    "scrollbar.background": "bg:default",
}


def chat(follower: Follower, opened: Json, mode: str | None, model: str | None) -> int:
    painter, session = Painter(), opened["session"]
    conversation = None
    try:
        if painter.console.is_dumb_terminal:
            raise UsageError("chat needs a terminal that can move its cursor, but TERM is dumb; use `turnd ask`")
        feed = Feed(painter, in_chat=True)
        feed.page.add(_banner(session), gap=False)
        conversation = Conversation(follower, opened, feed, mode, model)
        Screen(conversation).run()
    finally:
        if conversation and not conversation.thread.stop():
            raise CommandError("the daemon does not answer, so what was sent last may not have reached it")
        # An empty session would be the one that `-c` finds.
        unused = opened["created"] and not session["name"] and not (conversation and conversation.used)
        if unused and not os.path.exists(Paths(os.environ).stop_marker):
            follower.call("session/delete", {"sessionId": follower.session_id})
    sys.stdout.write(feed.take_final(closing=True))
    if not unused:
        state = "The turn goes on. " if feed.oldest_turn else ""
        say(f"\n{state}To come back: turnd chat -s {shlex.quote(session['name'] or session['sessionId'])}")
    return DONE


def _banner(session: Json) -> Text:
    place = " · ".join(filter(None, (session["name"] or session["title"], widgets.short_path(session["workspace"]))))
    return Text.assemble(("turnd", "bold"), widgets.plain(f" {VERSION} · {place}", "dim"))


class Screen:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._feed = conversation.feed
        self._live: list[str] = []
        self._spin: asyncio.TimerHandle | None = None
        self._in_frame = False
        self._is_empty = True
        self._begun_at: Json | None = None  # the request that was answerable when the input was begun

        search = SearchToolbar()
        self._input = TextArea(
            history=InputHistory(Paths(os.environ).state_dir, self._feed.page.remark),
            completer=ChatCompleter(conversation.choices),
            get_line_prefix=lambda line, wraps: [("class:cue", "  " if line or wraps else widgets.PROMPT_MARK)],
            search_field=search,
            dont_extend_height=True,
        )
        self._buffer = self._input.buffer
        self._buffer.on_text_changed += self._on_edit
        live = Window(FormattedTextControl(lambda: ANSI("\n".join(self._live))), dont_extend_height=True)
        cue = Window(FormattedTextControl(self._cue), dont_extend_height=True, wrap_lines=True)
        rows: list[AnyContainer] = [
            ConditionalContainer(live, Condition(lambda: bool(self._live))),
            ConditionalContainer(cue, Condition(lambda: conversation.request is not None)),
            Window(height=1),
            Window(char="─", height=1, style="class:quiet"),
            self._input,
            search,
            CompletionsMenu(max_height=MENU_ROWS),
            Window(FormattedTextControl(self._status), height=1),
        ]
        output = Vt100_Output.from_pty(sys.stdout, os.environ.get("TERM"), ColorDepth.from_env(), enable_bell=False)
        output.enable_cpr = False  # the layout has no use for the cursor's position, and not every terminal tells it
        self._app: Application[None] = Application(
            Layout(HSplit(rows, align=VerticalAlign.TOP, window_too_small=self._input.window), self._input),
            style=Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=FRAME_SECONDS,
            terminal_size_polling_interval=None,
            before_render=self._before_render,
            after_render=self._after_render,
            output=output,
        )

    def run(self) -> None:
        with suppress(EOFError):  # the terminal has gone
            self._app.run(pre_run=lambda: self._conversation.thread.start(self._app.invalidate))

    def _before_render(self, app: Application[None]) -> None:
        try:
            self._conversation.catch_up()
            final = self._feed.take_final()
            height = app.output.get_size().rows - 6 - min(self._buffer.document.line_count, MENU_ROWS)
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
        if self._feed.oldest_turn and not self._conversation.request:
            self._spin = asyncio.get_running_loop().call_later(SPIN_SECONDS, app.invalidate)

    def _after_render(self, app: Application[None]) -> None:
        if self._in_frame:
            self._in_frame = False
            app.output.write_raw(_END_FRAME)
            app.output.flush()
        self._conversation.drawn()

    def _cue(self) -> StyleAndTextTuples:
        request = self._conversation.request or {}
        if not self._is_empty and self._begun_at is not request:
            return [("class:request", "To answer, first send or clear (Ctrl-U) what you were typing.")]
        if "action" not in request:
            return [("class:request", "Type a number or your own answer." if "choices" in request else "Your answer?")]
        keys = {"y": "once", "a": "always", "n": "deny"} if request.get("rules") else {"y": "once", "n": "deny"}
        cue: StyleAndTextTuples = [("class:request", "Allow?")]
        for key, meaning in keys.items():
            cue += [("class:cue", f"  {key}"), ("", f" {meaning}")]
        return [*cue, ("class:quiet", "  then Enter; a reason may follow n")]

    def _status(self) -> StyleAndTextTuples:
        mode, used = self._conversation.mode, self._conversation.context_used
        rest = "/help" if used is None else f"{used:.0%} of context"
        return [
            ("class:alarm" if mode == "yolo" else "class:quiet", f"  {mode}"),
            ("class:quiet", f" · {one_line(self._conversation.model or 'no model')} · {rest}"),
        ]

    def _on_edit(self, _: object) -> None:
        if self._is_empty:
            self._begun_at = self._conversation.answerable()
        self._is_empty = not self._buffer.text

    def _clear(self) -> None:
        self._buffer.reset()
        self._is_empty = True

    def _enter(self, _: KeyPressEvent) -> None:
        buffer, menu = self._buffer, self._buffer.complete_state
        if menu and menu.current_completion and not buffer.text.startswith("/"):
            buffer.complete_state = None
        elif buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        elif line := buffer.text.strip().encode(errors="replace").decode():
            self._send(line)

    def _send(self, line: str) -> None:
        def give_back() -> None:
            if self._is_empty:
                self._buffer.document = Document(line)

        try:
            if self._conversation.take(line, self._begun_at, give_back) and not self._buffer.text.startswith(" "):
                self._buffer.history.append_string(line)
        except UsageError as error:
            self._feed.page.remark(str(error), "red")
        except EOFError:
            self._app.exit()
        else:
            self._clear()

    def _interrupt(self, _: KeyPressEvent) -> None:
        if self._feed.oldest_turn or self._is_empty:
            self._conversation.cancel()
        else:
            self._clear()

    def _keys(self) -> KeyBindings:
        keys = KeyBindings()
        typing = has_focus(self._input)
        keys.add("enter", filter=typing)(self._enter)
        keys.add("c-c", filter=typing)(self._interrupt)
        keys.add("<sigint>")(self._interrupt)
        for newline in (("escape", "enter"), ("c-j",)):
            keys.add(*newline, filter=typing)(lambda _: self._buffer.newline(copy_margin=False))
        keys.add("c-d", filter=typing & Condition(lambda: self._is_empty))(lambda _: self._app.exit())
        keys.add("c-z")(lambda _: self._app.suspend_to_background())
        return keys
