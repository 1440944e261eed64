"""What shows a turn's events to the user, and the plain ways of doing it: text, the answer alone, JSON Lines.

How a turn ended is reported by the command, after the renderer has closed.
"""

import os
import re
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from daemon.cli.output import counted, exact, format_cost, format_duration, one_line, sanitize, say, write, write_json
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
APPROVALS |= {"p": "allow_project", "project": "allow_project", "n": "deny", "no": "deny"}
MOST_FILES_NAMED = 3
_WAITS = {"person": "for you", "rate_limit": "out a rate limit", "outage": "out an outage"}


def subject_of(request: Json) -> str:
    """What a `request.opened` event asks about."""
    subject: str = request["action"]["title"] if "action" in request else request.get("question", "")
    return subject


def handle_of(session: Json) -> str:
    """What commands accept for a session."""
    return one_line(session["name"] or session["sessionId"][:8], 256)


def numbered_choices(request: Json) -> dict[str, str]:
    """A question's choices, by what the person types to pick one."""
    return {str(number): choice for number, choice in enumerate(request.get("choices", []), 1)}


def target_of(call: Json) -> str:
    """What a direct call is about: its file, command or job."""
    args = call.get("args")
    if not isinstance(args, dict):
        return ""
    return f"job {args['job']}" if args.get("job") else str(args.get("path") or args.get("command") or "")


def output_of(ended: Json) -> str:
    """An `action.ended` event's output, without the line that repeats its `exitCode`."""
    output: str = ended.get("output", "")
    return output.removesuffix(f"[exit code {ended.get('exitCode')}]").strip("\n")


def describe_wait(waiting: Json) -> str:
    """A `turn.waiting` event, such as `Waiting for job 2 until 14:05:30`."""
    words = ["Waiting", f"for job {waiting.get('job')}" if waiting["on"] == "job" else _WAITS.get(waiting["on"])]
    if until := waiting.get("until"):
        is_today = time.localtime(until)[:3] == time.localtime()[:3]
        words.append(time.strftime("until %H:%M:%S" if is_today else "until %a %H:%M", time.localtime(until)))
    return " ".join(filter(None, words))


def describe_outcome(ended: Json) -> list[str]:
    """The files that a turn changed and what it cost, as far as there is something to say."""
    files, cost = ended.get("files", []), ended.get("usage", {}).get("cost")
    facts = [
        one_line(file["path"]) + f" +{file['added']} -{file['removed']}" * bool(file["added"] or file["removed"])
        for file in files[:MOST_FILES_NAMED]
    ]
    if len(files) > MOST_FILES_NAMED:
        facts.append(counted(len(files) - MOST_FILES_NAMED, "more file"))
    return [f"changed {', '.join(facts)}"] * bool(files) + [format_cost(cost)] * bool(cost)


def remark_on(event: Json) -> str | None:
    """The sentence for an event that takes no more than one."""
    match event["type"]:
        case "notice":
            return str(event["text"])
        case "provider.retry":
            delay = f"in {format_duration(event['delayMs'] / 1000)}" if event["delayMs"] >= 1000 else "now"
            return f"{event['reason']}; trying {event['model']} {delay}"
        case "turn.waiting" if event["on"] != "person":
            return describe_wait(event) + "."  # a provider's reason came with `provider.retry`
        case "turn.parked":
            return "The daemon is stopping; the next one carries this turn on."
        case "compacted":
            return "The conversation so far was summarized to make room."
        case "rewound":
            return f"The conversation is as it was before turn {event['turn']}."
        case "goal":
            return f"Goal {event['verdict'].replace('_', ' ')}: {event['reason']}"
    return None


class PlainRenderer(Renderer):
    """The model's words on standard output and progress on standard error."""

    def __init__(self) -> None:
        self._mid_line = False
        self._asked_about: set[str] = set()
        self._typed_code: set[str] = set()  # the turns that run the user's own cell, whose output is their result
        self._unshown: dict[str, Json] = {}  # direct calls that no action has stood for yet
        self._partial: dict[str, str] = {}  # by running command, the start of its next line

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
                if facts := describe_outcome(event):
                    self.progress(f"[turn] {'; '.join(facts)}")
            case "call.started" if "tool" in event:
                self._unshown[event["callId"]] = event
            case "call.ended" if event["turnId"] in self._typed_code:
                self._write(event["output"])
            case "call.ended" if call := self._unshown.pop(event["callId"], None):
                problem = f": {event['error']['message']}" if "error" in event else ""
                if problem or call["tool"] != "wait":
                    self.progress(one_line(f"[{call['tool']}] {target_of(call)}".rstrip() + problem, 200))
            case "action.started":
                action = event["action"]
                self._unshown.pop(action.get("callId"), None)
                task = f"({one_line(action['task'])}) " if "task" in action else ""
                self.progress(f"[{action['kind']}] {task}{one_line(action['title'])}")
            case "action.output" if event["turnId"] not in self._typed_code:
                lines, _, rest = (self._partial.get(event["actionId"], "") + event["text"]).rpartition("\n")
                self._partial[event["actionId"]] = rest
                self._quote(lines)
            case "request.opened" if "action" in event:
                self._asked_about.add(event["action"]["id"])
            case "action.ended":
                self._end_action(event)
            case _ if remark := remark_on(event):
                self.progress(remark)

    def _end_action(self, ended: Json) -> None:
        output, partial = output_of(ended), self._partial.pop(ended["actionId"], None)
        if "exitCode" in ended and ended["turnId"] not in self._typed_code:
            self._quote(output if partial is None else partial)
            if ended["exitCode"]:
                self.progress(f"  exit code {ended['exitCode']}")
        elif output.startswith("denied: ") and ended["actionId"] not in self._asked_about:  # whoever answered knows
            self.progress(one_line(output))
        elif partial:
            self._quote(partial)

    def _quote(self, output: str) -> None:
        """The bar keeps a command's output from posing as turnd's."""
        if output:
            self.progress("  | " + output.replace("\n", "\n  | "))

    def tick(self) -> None:
        sys.stdout.flush()

    def prompt(self, request: Json, keyboard: int, wait: Callable[[], bool]) -> str | None:
        self._end_line()
        say(describe_request(request))
        return read_answer(request, keyboard, wait)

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


class AnswerRenderer(PlainRenderer):
    """The final answer alone on standard output: the value that met the turn's schema, or else the last reply."""

    def __init__(self, *, quiet: bool, has_schema: bool) -> None:
        super().__init__()
        self._quiet, self._has_schema = quiet, has_schema
        self._reply: list[str] = []
        self._answer = ""

    def show(self, event: Json) -> None:
        if event["type"] == "text":
            self._reply.append(event["text"])
            return
        if event["type"] == "reply.ended":
            self._answer, self._reply = "" if event.get("calls") else "".join(self._reply), []
        super().show(event)
        if event["type"] == "turn.ended" and event["status"] == "completed":
            if not self._has_schema:
                self._write(self._answer)
            elif event.get("stopReason", "end_turn") == "end_turn":
                write_json(event.get("output"))

    def progress(self, message: str) -> None:
        if not self._quiet:
            super().progress(message)


def read_answer(request: Json, keyboard: int, wait: Callable[[], bool]) -> str | None:
    """`Renderer.prompt`, once the request is on the screen."""
    import termios

    termios.tcflush(keyboard, termios.TCIFLUSH)  # what was typed before the question is no answer to it
    if "action" in request:
        answers = APPROVALS
        rules = ", ".join(request.get("rules", []))
        always = f", [a]lways allow {rules}, also in later sessions of this [p]roject" if rules else ""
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
    """An action's `diff` as the body of a unified diff, less the first range."""
    return hunks(diff)[1:]


def hunks(diff: Json) -> list[str]:
    """An action's `diff` as the body of a unified diff, whose ranges count from the start of the excerpt."""
    from difflib import unified_diff

    # Only LF ends a line here, so that a change of line endings, or of the last newline, shows as a change.
    old, new = (re.findall(r".*\n|.+", diff.get(side, "")) for side in ("oldText", "newText"))
    lines = list(unified_diff(old, new, n=2))[2:] or ["@@ -0,0 +0,0 @@\n"]  # past the names
    body = [line[:-1] if line.endswith("\n") else f"{line}  (no newline at the end)" for line in lines]
    return [*body, "(the change goes on beyond this)"] if diff.get("truncated") else body
