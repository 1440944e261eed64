"""What the chat does with a line: its `/commands`, a `!command`, an answer or a message."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from rich.text import Text

from daemon.cli.display.renderer import handle_of
from daemon.cli.errors import UsageError
from daemon.cli.output import counted, exact, format_cost, format_duration, format_files, one_line
from daemon.cli.terminal import widgets
from daemon.cli.terminal.completion import attachments
from daemon.cli.terminal.conversation import Conversation
from daemon.cli.terminal.reports import Reports, facts
from daemon.cli.terminal.shell_line import as_typed, shell_turn
from protocol.client import Json
from protocol.slash import SHARED, TITLE_CHARACTERS

MOST_SESSIONS = 200  # in the picker
COMMANDS = {  # the argument, and what it does
    "/help": ("", "list the commands and keys"),
    "/clear": ("", "start a new session"),
    "/resume": ("[SESSION]", "go to another session of this folder"),
    **{f"/{name}": (command.hint, command.purpose) for name, command in SHARED.items()},
    "/mode": ("[MODE]", "switch what is allowed without asking"),
    "/model": ("[MODEL]", "switch the model"),
    "/permissions": ("[remove RULE]", "list or remove the rules that you added"),
    "/context": ("", "show how full the context is, and what is loaded"),
    "/jobs": ("", "list the background jobs"),
    "/js": ("CODE", "run code in this session's sandbox"),
    "/trust": ("", "use this project's own settings, as they were shown"),
    "/quit": ("", "leave; a running turn goes on"),
}
KEYS = {
    "Enter": "send; during a turn, steer it",
    "Shift-Enter, Alt-Enter": "start a new line, as does Ctrl-J",
    "Esc": "cancel the turn",
    "Shift-Tab": "switch between ask, auto and plan",
    "@path, Tab": "mention a file or attach an image",
    "!command": "run it yourself; the model sees the output",
    "Ctrl-O": "open folded code and output, the latest first",
    "Ctrl-G": "write the message in $EDITOR",
    "Up, Ctrl-R": "recall or search earlier messages",
    "Ctrl-C": "cancel the turn, or clear the input",
    "Ctrl-D": "leave; a running turn goes on",
}
_REPORTS = ("/diff", "/undo", "/redo", "/merge", "/permissions", "/cost", "/context", "/jobs")  # shown under their name
_PURPOSES = {name: purpose for name, (_, purpose) in COMMANDS.items()}
_COMMAND = re.compile(r"(/[\w:-]+)(?:\s+(.*))?", re.DOTALL)


class Input(Protocol):
    def offer(self, text: str) -> None:
        """Put `text` in the input and show how it completes, unless the user is typing something else."""

    def use_vi_keys(self, wanted: bool) -> None: ...


@dataclass
class Line:
    typed: str  # in which a long paste is a label, so that it mentions no file and is no command
    whole: str
    begun_at: Json | None  # the request that was answerable then


class Interpreter:
    def __init__(self, conversation: Conversation, input: Input) -> None:
        self._conversation = conversation
        self._page, self._call, self._completer = conversation.page, conversation.call, conversation.completer
        self._show = Reports(conversation)
        self._input, self._offer = input, input.offer
        self._untrusted: Json | None = None  # what `/trust` would trust, as it was shown
        self._completer.commands = _PURPOSES

    def look_at_project(self) -> None:
        """Learn its commands and skills, and offer to trust it."""
        self._call("_turnd/setup", {}, self._learn)

    def take(self, line: Line) -> bool:
        """False if the line was an answer. One that makes no sense raises `UsageError`, and `/quit` `EOFError`."""
        command = _COMMAND.fullmatch(line.whole) if line.typed.startswith("/") else None
        if command and command[1] in COMMANDS:
            self._run(command[1], command[2] or "", line)
        elif command and command[1] in self._completer.commands:
            self._say(line, "queue")
        elif self._conversation.answer(line.whole, line.begun_at):
            return False
        elif command:
            raise UsageError(f"There is no command {command[1]}: see /help.")
        elif re.match(r"!\s*[^\s\[]", line.typed) or line.typed.startswith("![Pasted"):  # `![` starts a Markdown image
            self._submit(shell_turn(line.whole[1:].strip()), line)
        else:
            self._say(line, "steer")
        return True

    def _say(self, line: Line, delivery: str) -> None:
        prompt = [{"type": "text", "text": line.whole}]
        prompt += attachments(line.typed, self._conversation.session["workspace"])
        self._submit({"prompt": prompt, "delivery": delivery}, line)

    def _submit(self, turn: Json, line: Line) -> None:
        self._conversation.submit(turn, partial(self._offer, line.typed))

    def _run(self, command: str, argument: str, line: Line) -> None:
        wanted, conversation = COMMANDS[command][0], self._conversation
        usage = UsageError(f"Usage: {command} {wanted}")
        if bool(argument) != bool(wanted) and not wanted.startswith("["):
            raise usage
        shared = SHARED.get(command[1:])
        if not (given := re.fullmatch(shared.arguments if shared else "(?s:.*)", argument.strip())):
            raise usage
        if command in _REPORTS:
            self._page.add(widgets.prompt(line.typed))
        match command, argument.split():
            case "/help", _:
                own = [(f"{name} {argument}", purpose) for name, (argument, purpose) in COMMANDS.items()]
                others = [row for row in self._completer.commands.items() if row[0] not in COMMANDS]
                self._page.add(widgets.listing([*own, *others, ("", ""), *KEYS.items()]))
            case "/quit", _:
                raise EOFError
            case "/js", _:
                self._submit({"code": argument}, line)
            case "/mode" | "/model", []:
                self._pick(command, self._completer.choices[command], "No model is set up: run `turnd login`.")
            case "/mode", _:
                if argument not in (modes := self._completer.choices["/mode"]):
                    raise UsageError(f"The modes are {', '.join(modes)}.")
                conversation.switch_mode(argument)
            case "/model", _:
                self._call("_turnd/configure", {"model": argument})
            case "/resume", []:
                self._ask("_turnd/sessions", {"cwd": conversation.project, "limit": MOST_SESSIONS}, self._pick_session)
            case "/clear" | "/resume", _:
                conversation.switch_session(argument or None)
                self.look_at_project()
            case "/undo", _:
                self._call(
                    "_turnd/undo", {"force": bool(argument)}, partial(self._show.restored, "Reverted", "reverted")
                )
            case "/redo", _:
                self._call(
                    "_turnd/redo", {"force": bool(argument)}, partial(self._show.restored, "Restored", "restored")
                )
            case "/merge", _:
                self._call(
                    "_turnd/merge", {"markers": bool(argument)}, partial(self._show.restored, "Merged", "merged")
                )
            case "/diff", _:
                self._call("_turnd/diff", {"turn": int(argument) if argument else None}, self._show.diff)
            case "/rewind", []:
                self._call("_turnd/turns", {}, self._pick_turn)
            case "/rewind", _:
                params = {"to": int(given[1]), "only": given[2], "force": bool(given[3])}
                self._call("_turnd/rewind", params, partial(self._rewound, given[2] != "files"))
            case "/rename", words:
                self._call("_turnd/configure", {"title": " ".join(words)[:TITLE_CHARACTERS]}, self._renamed)
            case "/permissions", []:
                self._call("_turnd/permissions", {"cwd": conversation.project}, self._show.rules)
            case "/permissions", ["remove", _, *_]:
                params = {"cwd": conversation.project, "rules": [argument.split(maxsplit=1)[1]]}
                self._call("_turnd/remove_permissions", params, self._show.removed_rules)
            case "/cost", _:
                self._ask("_turnd/usage", {"days": 1}, self._show.cost)
            case "/context", _:
                self._call("_turnd/setup", {}, self._show.context)
            case "/trust", _ if self._untrusted:
                params = {"cwd": conversation.session["workspace"], "digest": self._untrusted["digest"]}
                self._untrusted = None
                self._ask("_turnd/trust", params, lambda _: self._page.remark("This project is trusted.", "dim"))
                self.look_at_project()  # which shows it again if it has changed meanwhile
            case "/trust", _:
                self._call("_turnd/setup", {}, partial(self._learn, if_trusted="There is nothing new to trust."))
            case "/jobs", _:
                self._ask("_turnd/status", {}, self._show.jobs)
            case "/goal" | "/compact" | "/reload", _:  # the daemon's own
                self._say(line, "queue")
                if command == "/reload":
                    self.look_at_project()
            case _:
                raise usage

    def _ask(self, method: str, params: Json, done: Callable[[Json], None]) -> None:
        """Make a request that names no session."""
        self._conversation.thread.send(lambda follower: follower.call(method, params), done)

    def _learn(self, setup: Json, if_trusted: str = "") -> None:
        added = {f"/{one_line(each['name'])}": facts(each["hint"], each["description"]) for each in setup["commands"]}
        self._completer.commands = _PURPOSES | added | _PURPOSES
        self._input.use_vi_keys(setup["viKeys"])
        untrusted, before = setup["untrusted"], self._untrusted
        self._untrusted = untrusted
        if untrusted and untrusted != before:
            heading, footing = "This project has settings that are not in use", "Type /trust to use them."
            self._page.add(widgets.box(heading, [Text(exact(line)) for line in untrusted["lines"]], footing))
        elif if_trusted:
            self._page.remark(if_trusted, "dim")

    def _pick(self, command: str, choices: dict[str, str], if_none: str) -> None:
        self._completer.choices[command] = choices
        if choices:
            self._offer(f"{command} ")
        else:
            self._page.remark(if_none, "dim")

    def _pick_session(self, page: Json) -> None:
        choices = {
            handle_of(each): facts(
                f"{format_duration(time.time() - each['updatedAt'])} ago",
                one_line(as_typed(each["title"] or ""), 40),
                each["state"],
                _files(each["files"]),
                format_cost(each["cost"]) if each["cost"] else "",
            )
            for each in page["sessions"]
            if each["sessionId"] != self._conversation.session["sessionId"] and (each["title"] or each["name"])
        }
        self._pick("/resume", choices, "This folder has no other session.")

    def _pick_turn(self, listed: Json) -> None:
        choices = {
            str(turn["number"]): facts(one_line(as_typed(turn["summary"]), 50), _files(turn["files"]))
            for turn in reversed(listed["turns"])
        }
        self._pick("/rewind", choices, "There is no turn to go back to.")

    def _renamed(self, session: Json) -> None:
        self._page.remark(f"The session is now called: {one_line(session['title'])}", "dim")

    def _rewound(self, forgot_prompt: bool, result: Json) -> None:
        self._completer.choices.pop("/rewind", None)
        self._show.restored("Restored", "files", result)
        if forgot_prompt:
            self._offer(as_typed(result["prompt"]))


def _files(files: list[Json]) -> str:
    return f"{counted(len(files), 'file')} {format_files(files).partition(' ')[2]}" if files else ""
