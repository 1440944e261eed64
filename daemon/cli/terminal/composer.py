"""The chat's input: its text, its pastes and its keys."""

import os
import re

from prompt_toolkit.application import get_app
from prompt_toolkit.completion import ThreadedCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.enums import EditingMode
from prompt_toolkit.filters import Condition, has_completions, has_focus, vi_mode, vi_navigation_mode
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.layout.processors import AfterInput, ConditionalProcessor
from prompt_toolkit.widgets import SearchToolbar, TextArea

from daemon.cli.errors import UsageError
from daemon.cli.output import counted
from daemon.cli.terminal import widgets
from daemon.cli.terminal.completion import is_image
from daemon.cli.terminal.conversation import Conversation
from daemon.cli.terminal.history import InputHistory
from daemon.cli.terminal.slash import Interpreter, Line
from protocol.client import Json
from protocol.paths import Paths

LONG_PASTE_LINES = 5
LONG_PASTE_CHARACTERS = 800
_NEXT_MODE = {"ask": "auto", "auto": "plan"}  # and else `ask`: no single key leads to `yolo`
_PASTE = re.compile(r"\[Pasted #\d+: [\d,]+ \w+\]")


class Composer:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._page = conversation.page
        self._pastes: dict[str, str] = {}  # by label
        self.is_empty = True
        self.begun_at: Json | None = None  # the request that was answerable when the input was begun
        self.search = SearchToolbar()
        self.area = TextArea(
            history=InputHistory(Paths(os.environ).state_dir, self._page.remark),
            completer=ThreadedCompleter(conversation.completer),
            get_line_prefix=self._prefix,
            input_processors=[ConditionalProcessor(AfterInput(self._invitation), Condition(lambda: self.is_empty))],
            search_field=self.search,
            dont_extend_height=True,
        )
        self.buffer = self.area.buffer
        self.buffer.tempfile_suffix = ".md"
        self.buffer.on_text_changed += self._on_edit
        self.interpreter = Interpreter(conversation, self)

    def offer(self, text: str) -> None:
        if self.is_empty and text:
            self.buffer.document = Document(text)
            self.begun_at = None
            if text.endswith(" "):
                self.buffer.start_completion()

    def use_vi_keys(self, wanted: bool) -> None:
        get_app().editing_mode = EditingMode.VI if wanted else EditingMode.EMACS

    def keys(self) -> KeyBindings:
        keys, buffer, conversation = KeyBindings(), self.buffer, self._conversation
        typing = has_focus(self.area)
        keys.add("enter", filter=typing)(self._enter)
        keys.add("c-c", filter=typing)(self._interrupt)
        keys.add("<sigint>")(self._interrupt)
        for newline in (("escape", "enter"), ("c-j",), ("escape", *"[13;2u")):  # the last is Shift-Enter
            keys.add(*newline, filter=typing)(lambda _: buffer.newline(copy_margin=False))
        # Alt and a key arrive as Esc and that key at once, so an Esc that nothing follows is the key itself.
        alone = typing & Condition(lambda: not get_app().key_processor.input_queue)
        keys.add("escape", filter=alone & (~vi_mode | vi_navigation_mode), eager=True)(self._escape)
        keys.add("s-tab", filter=typing & ~has_completions)(
            lambda _: conversation.switch_mode(_NEXT_MODE.get(conversation.mode, "ask"))
        )
        keys.add("c-o", filter=typing)(self._unfold)
        keys.add("c-g", filter=typing)(self._open_editor)
        keys.add(Keys.BracketedPaste, filter=typing)(self._paste)
        keys.add("backspace", filter=typing & Condition(lambda: bool(self._label_before_cursor())))(self._unpaste)
        keys.add("c-d", filter=typing & Condition(lambda: self.is_empty))(lambda event: event.app.exit())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        return keys

    def _prefix(self, line: int, wraps: int) -> StyleAndTextTuples:
        style = "class:shell" if self.buffer.text.startswith("!") else "class:cue"
        return [(style, "  " if line or wraps else widgets.PROMPT_MARK)]

    def _invitation(self) -> StyleAndTextTuples:
        if self._conversation.request:
            return [("class:quiet", "Answer, then Enter")]
        is_busy = self._conversation.feed.oldest_turn
        return [("class:quiet", "Type to steer the turn" if is_busy else "Ask anything, or use @file, !command, /help")]

    def _on_edit(self, _: object) -> None:
        if self.is_empty:
            self.begun_at = self._conversation.answerable()
        self.is_empty = not self.buffer.text

    def _clear(self) -> None:
        self.buffer.reset()
        get_app().vi_state.reset()
        self.is_empty = True

    def _enter(self, event: KeyPressEvent) -> None:
        buffer, menu = self.buffer, self.buffer.complete_state
        is_command = buffer.text.startswith("/") and "@" not in buffer.text
        if event.data == "\x1b[27;2;13~":  # Shift-Enter, which prompt_toolkit reads as Enter
            buffer.newline(copy_margin=False)
        elif menu and menu.current_completion and not is_command:
            buffer.complete_state = None
        elif (
            menu
            and is_command
            and buffer.text.partition(" ")[2 if " " in buffer.text else 0]
            not in (each.text for each in menu.completions)
        ):
            buffer.complete_next()
        elif buffer.document.char_before_cursor == "\\" and buffer.cursor_position:
            buffer.delete_before_cursor()
            buffer.newline(copy_margin=False)
        elif typed := buffer.text.strip():
            self._send(typed)

    def _send(self, typed: str) -> None:
        line = Line(_encodable(typed), _encodable(self._expanded(typed)), self.begun_at)
        before, is_private = self.buffer.document, self.buffer.text.startswith(" ")
        self._clear()  # first, since a command may offer something in its place
        try:
            if self.interpreter.take(line) and not is_private:
                self.buffer.history.append_string(line.whole)
        except UsageError as error:
            self._page.remark(str(error), "red")
            self.buffer.document = before
            self.begun_at = line.begun_at
        except EOFError:
            get_app().exit()

    def _interrupt(self, _: KeyPressEvent) -> None:
        if self._conversation.feed.oldest_turn or self.is_empty:
            self._conversation.cancel(explain=True)
        else:
            self._clear()

    def _escape(self, _: KeyPressEvent) -> None:
        if not self.buffer.complete_state:
            self._conversation.cancel(explain=False)
            return
        self.buffer.cancel_completion()
        if re.fullmatch(r"/\S+ ", self.buffer.text):  # a picker
            self._clear()

    def _unfold(self, _: KeyPressEvent) -> None:
        if not self._conversation.feed.calls.unfold():
            self._page.remark("Nothing more is folded. `turnd sessions export` has the whole session.", "dim")
        if request := self._conversation.request:  # an answer belongs right below what it answers
            self._conversation.feed.present(request)

    def _open_editor(self, _: KeyPressEvent) -> None:
        self.buffer.document = Document(_encodable(self._expanded(self.buffer.text)))
        self.buffer.open_in_editor()

    def _paste(self, event: KeyPressEvent) -> None:
        text = re.sub(r"\r\n?", "\n", event.data)
        lines, path = text.rstrip("\n").count("\n") + 1, text.strip().strip("'").replace("\\ ", " ")
        if lines > LONG_PASTE_LINES or len(text) > LONG_PASTE_CHARACTERS:
            size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
            label = f"[Pasted #{len(self._pastes) + 1}: {size}]"
            self._pastes[label], text = text, label
        elif os.path.isabs(path) and is_image(path) and not self.buffer.text.startswith("!"):  # a dropped file
            gap = " " * bool(self.buffer.document.text_before_cursor[-1:].strip())
            text = gap + "@" + path.replace(" ", "\\ ") + " "
        self.buffer.insert_text(text)

    def _label_before_cursor(self) -> str:
        return next(filter(self.buffer.document.text_before_cursor.endswith, self._pastes), "")

    def _unpaste(self, _: KeyPressEvent) -> None:
        self.buffer.delete_before_cursor(len(self._label_before_cursor()))

    def _expanded(self, text: str) -> str:
        return _PASTE.sub(lambda label: self._pastes.get(label[0], label[0]), text)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
