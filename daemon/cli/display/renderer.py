"""What shows a turn's events to the user, and the two plain ways of doing it: text and JSON Lines.

How a turn ended is reported by the command, after the renderer has closed.
"""

import os
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable

from daemon.cli.output import exact, one_line, sanitize, say, write, write_json
from protocol.client import Json


class Renderer(ABC):
    tick_seconds: float | None = None  # the longest wait between calls to `tick`; None if it animates nothing

    @abstractmethod
    def show(self, event: Json) -> None:
        """Show the params of a `_turnd/event`. Unknown types are ignored."""

    @abstractmethod
    def tick(self) -> None:
        """No event is at hand: bring the screen up to date."""

    @abstractmethod
    def prompt(self, request: Json, keyboard: int, wait: Callable[[], bool]) -> str | None:
        """Put a `request.opened` event to the person at the terminal `keyboard`, and return the answer.

        Call `wait` before each read. It gives True once `keyboard` has input, and False if another client has
        answered or the turn is being cancelled: then return None. Raise `EOFError` if the person declines to
        answer at all. Events that arrive meanwhile are shown afterwards.
        """

    @abstractmethod
    def close(self) -> None:
        """Finish the output and leave the terminal as it was found."""


APPROVALS = {"y": "allow_once", "yes": "allow_once", "a": "allow_always", "always": "allow_always"}
APPROVALS |= {"n": "deny", "no": "deny"}


def subject_of(request: Json) -> str:
    """What a `request.opened` event asks about."""
    subject: str = request["action"]["title"] if "action" in request else request.get("question", "")
    return subject


def numbered_choices(request: Json) -> dict[str, str]:
    """A question's choices, by what the person types to pick one."""
    return {str(number): choice for number, choice in enumerate(request.get("choices", []), 1)}


class PlainRenderer(Renderer):
    """The model's words on standard output and progress on standard error."""

    def __init__(self) -> None:
        self._mid_line = False
        self._asked_about: set[str] = set()
        self._typed_code: set[str] = set()  # the turns that run the user's own cell, whose output is their result

    def show(self, event: Json) -> None:
        match event["type"]:
            case "text":
                self._write(event["text"])
            case "reply.ended":
                self._end_line()
            case "turn.queued" if "code" in event:
                self._typed_code.add(event["turnId"])
            case "turn.ended":
                self._end_line()
                self._typed_code.discard(event["turnId"])
            case "call.ended" if event["turnId"] in self._typed_code:
                self._write(event["output"])
            case "action.started":
                self.progress(f"[{event['action']['kind']}] {one_line(event['action']['title'])}")
            case "request.opened" if "action" in event:
                self._asked_about.add(event["action"]["id"])
            case "action.ended" if event.get("output", "").startswith("denied: "):
                if event["actionId"] not in self._asked_about:  # whoever answered knows
                    self.progress(one_line(event["output"]))
            case "notice":
                self.progress(event["text"])
            case "provider.retry":
                self.progress(f"{event['reason']}; trying {event['model']} in {event['delayMs'] / 1000:.1f} s")
            case "turn.parked":
                self.progress("The daemon is stopping; the next one carries this turn on.")
            case "compacted":
                self.progress("The conversation so far was summarized to make room.")
            case "goal":
                self.progress(f"Goal {event['verdict'].replace('_', ' ')}: {event['reason']}")

    def tick(self) -> None:
        sys.stdout.flush()

    def prompt(self, request: Json, keyboard: int, wait: Callable[[], bool]) -> str | None:
        import termios

        self.progress(describe_request(request))
        termios.tcflush(keyboard, termios.TCIFLUSH)  # what was typed before the question is no answer to it
        if "action" in request:
            answers = APPROVALS
            always = f", [a]lways allow {', '.join(request['rules'])}" if request.get("rules") else ""
            cue = f"Allow? [y]es{always}, [n]o: "
        else:
            answers = numbered_choices(request)
            cue = "Answer: "
        while True:
            print(sanitize(cue), end="", file=sys.stderr, flush=True)
            if not wait():
                say("")
                return None
            if not (typed := os.read(keyboard, 4096)):
                say("")
                raise EOFError
            reply = typed.decode(errors="replace").strip()
            if answer := answers.get(reply.lower(), None if "action" in request else reply):
                return answer

    def close(self) -> None:
        self._end_line()
        sys.stdout.flush()

    def _write(self, text: str) -> None:
        if text:
            write(text)
            self._mid_line = not text.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def progress(self, message: str) -> None:
        if sys.stdout.isatty():
            self._end_line()
        say(message)


class JsonRenderer(PlainRenderer):
    """Each event as one line of JSON."""

    def show(self, event: Json) -> None:
        write_json(event)


def describe_request(request: Json) -> str:
    """The whole of what is asked: the exact command or diff, or the question with its choices."""
    lines = [subject_of(request)]
    lines += [f"  {number}. {choice}" for number, choice in numbered_choices(request).items()]
    if diff := request.get("action", {}).get("diff"):
        lines += diff_lines(diff)
    if reason := request.get("reason"):
        lines.append(f"({reason})")
    return exact("\n".join(lines))


def diff_lines(diff: Json) -> list[str]:
    """An action's `diff` as the body of a unified diff."""
    from difflib import unified_diff

    # Only LF ends a line here, so that a change of line endings, or of the last newline, shows as a change.
    old, new = (re.findall(r".*\n|.+", diff.get(side, "")) for side in ("oldText", "newText"))
    lines = list(unified_diff(old, new))[3:]  # past the names and the first range
    body = [line[:-1] if line.endswith("\n") else f"{line}  (no newline at the end)" for line in lines]
    return [*body, "(the change goes on beyond this)"] if diff.get("truncated") else body
