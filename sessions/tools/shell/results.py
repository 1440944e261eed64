"""A command's output as a reader should get it: while it runs, and at its end."""

import re
from collections.abc import Awaitable, Callable

import trio
from msgspec import Struct

from protocol.events import ActionOutput
from sessions.secrets import Secrets, StreamRedactor
from sessions.tools.clipping import Capture
from sessions.tools.function import Shown, ToolContext

ESCAPE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|[()][0-9A-Z]|[78=>MDEc])")
TO_LINE_START = re.compile(r"\x1b\[[01]?G")
LONE_RETURN = re.compile(r"\r(?!\n)")
LIVE_BYTES = 8 << 10  # in one event
LIVE_SECONDS = 0.1  # between events at first
LIVE_DOUBLING = 32 << 10  # the pause doubles after this much, so that an endless stream adds little to the log
EVENT_BYTES = 256  # what an event costs beside its text


class ShResult(Struct, rename="camel", omit_defaults=True):
    code: int | None  # None while a job runs
    stdout: str
    stderr: str
    timed_out: bool = False
    job: int | None = None


def plain(text: str) -> str:
    """Without colour codes, and with the last state of each line that was overwritten. Data with a NUL is no text."""
    if "\0" in text:
        return text
    if "\x1b" in text:
        text = ESCAPE.sub("", TO_LINE_START.sub("\r", text))
    if not LONE_RETURN.search(text):
        return text
    return "\n".join(_last_state(line) if "\r" in line else line for line in text.split("\n"))


def _last_state(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2] + ("\r" if line.count("\r") == 1 and line.endswith("\r") else "")


def take_text(capture: Capture, secrets: Secrets, more_to_come: bool) -> str:
    """No secret is cut in two by the limit, or by the moment of reading."""
    text = plain(capture.take(more_to_come, lambda head, tail: secrets.mend_cut(plain(head), plain(tail))))
    if more_to_come and (held := secrets.unfinished(text)):
        capture.put_back(text[-held:])
        return text[:-held]
    return text


def output_of(result: ShResult) -> str:
    between = "\n" if result.stdout and result.stderr and not result.stdout.endswith("\n") else ""
    return result.stdout + between + result.stderr


def show(result: ShResult) -> Shown:
    ending = f"exit code {result.code}"
    if result.job is not None:
        running = f"job {result.job} is running; `wait` follows it"
        ending = running if result.code is None else f"job {result.job} ended with {ending}"
    output = output_of(result).rstrip("\n")
    return Shown(f"{output}\n[{ending}]" if output else f"[{ending}]", failed=bool(result.code))


class LiveOutput:
    """Both streams of a running command, as events. What comes too fast is left out."""

    def __init__(self) -> None:
        self._capture = Capture(LIVE_BYTES)
        self._is_fresh = False
        self._quiet = trio.CancelScope()

    def add(self, chunk: bytes) -> None:
        self._capture.add(chunk)
        if chunk:
            self._is_fresh = True
            self._quiet.cancel()

    async def send(
        self, context: ToolContext, action_id: str, learn_secrets: Callable[[], Awaitable[object]], end: trio.Event
    ) -> None:
        """Until `end`. `action.ended` has the last of the output."""
        redactor, sent = StreamRedactor(context.secrets), 0
        while True:
            if not self._is_fresh:
                with trio.CancelScope() as self._quiet:
                    await end.wait()
            with trio.move_on_after(LIVE_SECONDS * 2 ** (sent / LIVE_DOUBLING)):
                await end.wait()
                return
            await learn_secrets()
            self._is_fresh = False
            text = self._capture.take(True, lambda head, tail: context.secrets.mend_cut(plain(head), plain(tail)))
            lines, newline, last = text.rpartition("\n")
            if "\r" in last or "\x1b" in ESCAPE.sub("", last):  # it is being redrawn, or a code is half there
                self._capture.put_back(last[max(0, last.rstrip("\r").rfind("\r")) :])
                text = lines + newline
            if text := redactor.feed(plain(text)):
                context.emit(ActionOutput(action_id, text))
                sent += len(text) + EVENT_BYTES
