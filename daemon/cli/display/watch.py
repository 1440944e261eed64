"""Shows turns as they run, and sees that what they ask gets an answer."""

import json
import os
import sys
import time
from collections import deque

from daemon.cli.connection.follower import Follower
from daemon.cli.display.renderer import Renderer, subject_of
from daemon.cli.errors import CANCELLED, DONE, FAILED, CommandError, DaemonStopped
from daemon.cli.output import counted, one_line, say
from protocol.client import Json, readable

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # `signal` adds only enums, which take a millisecond to build


class CtrlC:
    """Within `with`, Ctrl-C or SIGTERM sets `pressed` and makes `descriptor` readable. A second Ctrl-C interrupts.

    A second SIGTERM does not, since `timeout` sends two at once. SIGHUP keeps its default, and so cancels nothing.
    """

    def __enter__(self) -> "CtrlC":
        self.pressed = False
        self.descriptor, self._writer = os.pipe()
        self._previous = {number: signal.signal(number, self._on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)
        os.close(self.descriptor)
        os.close(self._writer)

    def _on_signal(self, number: int, _: object) -> None:
        if not self.pressed:
            self.pressed = True
            os.write(self._writer, b"\0")
        elif number == signal.SIGINT:
            raise KeyboardInterrupt


class Endings:
    """How turns end for whoever ran them: one that stopped early, or whose typed cell threw, has failed."""

    def __init__(self) -> None:
        self._cell_errors: dict[str, Json | None] = {}  # by the id of each turn that runs the user's own cell

    def take(self, event: Json) -> tuple[str, str | None] | None:
        """The status and the error's message, if the event ends a turn."""
        match event["type"]:
            case "turn.queued" if "code" in event:
                self._cell_errors[event["turnId"]] = None
            case "call.ended" if event["turnId"] in self._cell_errors:
                self._cell_errors[event["turnId"]] = event.get("error")
            case "turn.ended":
                status = event["status"]
                if (cell_error := self._cell_errors.pop(event["turnId"], None)) and status != "cancelled":
                    return "failed", f"{cell_error['kind']}: {cell_error['message']}"
                if status == "completed" and event.get("stopReason", "end_turn") != "end_turn":
                    return "failed", STOPPED_EARLY[event["stopReason"]]
                return status, event.get("error", {}).get("message")
        return None


class Watch:
    """Feeds a follower's events to a renderer, and closes the renderer at the end."""

    def __init__(self, follower: Follower, renderer: Renderer, ctrl_c: CtrlC) -> None:
        self._follower = follower
        self._renderer = renderer
        self._ctrl_c = ctrl_c
        self._wake = [ctrl_c.descriptor]
        self._backlog: deque[Json] = deque()  # events that came during a prompt
        self._endings = Endings()
        self._last_end: tuple[str, str | None] = ("completed", None)
        self._denied: list[str] = []  # for lack of a terminal

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._renderer.close()
        if isinstance(error, DaemonStopped):
            raise CommandError(f"{error}; to carry on, run `turnd attach {self._follower.session_id}`")

    def own(self, turn_id: str) -> None:
        """Follow a turn of this command to its end. Ctrl-C cancels it; what nobody here can answer is denied."""
        mode = None
        while True:
            if self._ctrl_c.pressed and self._wake:
                self._wake = []
                self._follower.cancel(turn_id)
            event = self.next_event()
            if event is None or event.get("turnId") != turn_id:
                continue
            if event["type"] == "turn.ended":
                self.show(event | {"denied": self._denied} if self._denied else event)
                return
            self.show(event)
            mode = event.get("mode", mode)
            if event["type"] == "request.opened" and not self.put_to_user(event):
                reason = _why_denied(event, mode)
                if self._follower.answer(event["requestId"], "deny", reason):
                    self._denied.append(subject_of(event))
                    say(f"turnd: denied `{one_line(subject_of(event))}`: {reason}")

    def next_event(self) -> Json | None:
        """The next event; None at a tick or at Ctrl-C."""
        if self._backlog:
            return self._backlog.popleft()
        if event := self._follower.next_event(0, self._wake):
            return event
        self._renderer.tick()
        return self._follower.next_event(self._renderer.tick_seconds, self._wake)

    def show(self, event: Json) -> None:
        self._renderer.show(event)
        self._last_end = self._endings.take(event) or self._last_end

    def put_to_user(self, request: Json) -> bool:
        """Have the person at the terminal answer a request. False if there is none."""
        if self._is_moot(request):
            return True
        keyboard = _open_keyboard()
        if keyboard is None:
            return False

        def wait() -> bool:
            while not self._is_moot(request):
                if event := self._follower.next_event(wake=[keyboard, *self._wake]):
                    self._backlog.append(event)
                elif readable([keyboard], time.monotonic()):
                    return True
            return False

        try:
            if (answer := self._renderer.prompt(request, keyboard, wait)) is not None:
                self._follower.answer(request["requestId"], answer)
        except EOFError:
            self._follower.answer(request["requestId"], "deny", "the user gave no answer")
        finally:
            os.close(keyboard)
        return True

    def report(self) -> int:
        """Say what went wrong with the last turn that ended, and return the exit code for it."""
        status, error = self._last_end
        if status != "completed":
            say(f"turnd: {error or f'the turn was {status}'}")
        if self._denied:
            subjects = one_line(", ".join(f"`{subject}`" for subject in dict.fromkeys(self._denied)), 200)
            say(f"turnd: {counted(len(self._denied), 'request')} denied for lack of a terminal: {subjects}")
        return {"completed": DONE, "cancelled": CANCELLED}.get(status, FAILED)

    def _is_moot(self, request: Json) -> bool:
        return self._ctrl_c.pressed or any(
            (event["type"] == "request.closed" and event["requestId"] == request["requestId"])
            or (event["type"] == "turn.ended" and event["turnId"] == request["turnId"])
            for event in self._backlog
        )


STOPPED_EARLY = {
    "max_tokens": "the reply was cut off at the model's output limit",
    "max_turn_requests": "the turn stopped at its limit of steps (`--max-steps`, or `turns.max_steps`)",
    "refusal": "the model refused to go on",
}


def _open_keyboard() -> int | None:
    """The terminal at which a person sees this command's prompts, also when standard input is a pipe."""
    if not sys.stderr.isatty():
        return None
    if os.isatty(0):
        return os.dup(0)
    try:
        return os.open("/dev/tty", os.O_RDONLY)
    except OSError:  # no controlling terminal
        return None


def _why_denied(request: Json, mode: str | None) -> str:
    if "action" not in request:
        return "nobody can answer in a non-interactive run; use a terminal, or --detach and `turnd answer`"
    auto_helps = mode != "auto" and request["action"]["kind"] in ("edit", "execute") and request.get("rules")
    narrower = "--mode auto (edits, jailed commands) or " if auto_helps else ""
    remedy = f"pass {narrower}--mode yolo, or use --detach and `turnd approve`"
    if rules := request.get("rules"):
        quoted = ", ".join(json.dumps(rule, ensure_ascii=False) for rule in rules)
        remedy = f"add {quoted} to permissions.allow or give it to --allow, {remedy}"
    return f"nobody can approve this in a non-interactive run; {remedy}"
