"""A command in a real pseudo-terminal, and the screen that a person would see."""

import fcntl
import os
import select
import struct
import subprocess
import termios
import time

import pyte

from daemon.cli.terminal.conversation import READING_SECONDS
from tests.support.client import PATIENCE_S
from tests.support.daemon import EXECUTABLE

ENTER, CTRL_C, CTRL_D, CTRL_U, TAB, UP, ALT_ENTER = "\r", "\x03", "\x04", "\x15", "\t", "\x1b[A", "\x1b\r"
ESC, DOWN, SHIFT_TAB, CTRL_G, CTRL_O = "\x1b", "\x1b[B", "\x1b[Z", "\x07", "\x0f"


class Screen(pyte.Screen):
    """Keeps the lines that scroll off the top."""

    def __init__(self, columns, rows):
        self.scrollback = []
        super().__init__(columns, rows)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append("".join(self.buffer[0][x].data for x in range(self.columns)))
        super().index()


class Terminal:
    def __init__(self, turnd, *args, columns=100, rows=30, env=None, screen=Screen):
        self.screen = screen(columns, rows)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self._master, slave = os.openpty()
        self.resize(columns, rows)
        self._settings = termios.tcgetattr(self._master)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", EXECUTABLE, *args],  # so that Ctrl-C and resizing send their signals
            stdin=slave,
            stdout=slave,
            stderr=slave,
            cwd=turnd.workspace,
            env=turnd.env | {"TERM": "xterm-256color"} | (env or {}),
        )
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    @property
    def visible(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    @property
    def text(self):
        """The scrollback and the screen."""
        return "".join(line.rstrip() + "\n" for line in self.screen.scrollback) + self.visible

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(self, *keys):
        os.write(self._master, "".join(keys).encode())

    def enter(self, line):
        self.press(line, ENTER)

    def paste(self, text):
        self.press("\x1b[200~", text, "\x1b[201~")

    def answer(self, line, cue="Allow?"):
        """Answer a request of the chat as a person does: after reading it."""
        self.expect(cue)
        self.press("¬")  # its echo proves that the chat has finished the frame from which it counts the time to read
        self.expect("¬")
        self.press("\x7f")
        self.expect_gone("¬")
        time.sleep(READING_SECONDS)
        self.enter(line)

    def until(self, condition, what="a condition"):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{self.text[-5000:]}"
            assert self._read() or condition(), f"the command ended before {what}:\n{self.text[-5000:]}"

    def expect(self, text):
        self.until(lambda: text in self.text, repr(text))

    def expect_gone(self, text):
        self.until(lambda: text not in self.text, f"{text!r} to go")

    def style_of(self, text):
        """The first character of `text` on the screen, with its colours."""
        [row, *_] = [row for row, line in enumerate(self.screen.display) if text in line]
        return self.screen.buffer[row][self.screen.display[row].index(text)]

    def finish(self):
        """Wait for the exit code, and check that the terminal is left as it was found."""
        deadline = time.monotonic() + PATIENCE_S
        while self._read():
            assert time.monotonic() < deadline, f"the command did not end:\n{self.text[-5000:]}"
        assert termios.tcgetattr(self._master) == self._settings
        assert not self.screen.cursor.hidden
        return self.process.wait(PATIENCE_S)

    def _read(self):
        """Take in a burst of output, so that a frame is rarely seen half drawn. False at the end of the output."""
        patience = 0.05
        for _ in range(64):
            if not select.select([self._master], [], [], patience)[0]:
                break
            try:
                data = os.read(self._master, 1 << 16)
            except OSError:  # how Linux says that the other side has closed
                return False
            self.raw += data
            self._stream.feed(data)
            patience = 0.002
        return True
