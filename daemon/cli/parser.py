"""How commands declare their help and arguments, and the table that finds them.

A run imports one command's module and builds one parser, since all of them would take longer than a turn. Only help
and completion import every module, so a command imports what is heavy inside its function.
"""

import argparse
from argparse import ArgumentParser
from collections.abc import Callable
from operator import methodcaller

from daemon.cli.connection.launcher import Launcher
from protocol import VERSION

# In the order of the help: each command's module in `commands`, then its function if that has another name.
COMMANDS = {
    "ask": "turns",
    "eval": "turns:evaluate",
    "chat": "turns",
    "attach": "turns",
    "inbox": "inbox",
    "wait": "inbox",
    "queue": "queue",
    "cancel": "queue",
    "approve": "requests",
    "deny": "requests",
    "answer": "requests",
    "diff": "undo",
    "permissions": "permissions",
    "undo": "undo",
    "redo": "undo",
    "rewind": "undo",
    "merge": "undo",
    "sessions": "sessions",
    "top": "status",
    "status": "status",
    "metrics": "status",
    "models": "costs",
    "usage": "costs",
    "reload": "config",
    "reap": "lifecycle",
    "restart": "lifecycle",
    "stop": "lifecycle",
    "serve": "lifecycle",
    "doctor": "status",
    "login": "login",
    "trust": "config",
    "import": "importing:take_over",
    "provider": "config",
    "mcp": "mcp",
    "service": "lifecycle",
    "acp": "acp",
    "schema": "reference",
    "completion": "reference",
}
SESSION_HELP = "a name, an id, or the first eight or more characters of an id"

Run = Callable[[argparse.Namespace, Launcher], int | None]  # gives the exit code; None is success


class Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=30, width=80)  # without a width, argparse imports shutil


class Declaration:
    """What the decorators below make of a command's function. A group of commands has none."""

    def __init__(self, run: Run | None, summary: str = "", example: str = "") -> None:
        self.run, self.summary, self.example = run, summary, example
        self.options: list[Callable[[ArgumentParser], object]] = []

    def build(self, new_parser: Callable[..., ArgumentParser], **naming: str) -> ArgumentParser:
        parser = new_parser(
            **naming,
            description=f"{self.summary[0].upper()}{self.summary[1:]}.",
            epilog=f"example:\n  {self.example}",
            formatter_class=Formatter,
        )
        parser.set_defaults(run=self.run)
        for add in reversed(self.options):  # decorators apply from the bottom up
            add(parser)
        return parser


Decorator = Callable[[Run | Declaration], Declaration]


def _declare(target: Run | Declaration, *options: Callable[[ArgumentParser], object]) -> Declaration:
    declaration = target if isinstance(target, Declaration) else Declaration(target)
    declaration.options += options
    return declaration


def command(summary: str, example: str) -> Decorator:
    def decorate(target: Run | Declaration) -> Declaration:
        declaration = _declare(target)
        declaration.summary, declaration.example = summary, example
        return declaration

    return decorate


class Option:
    """A decorator that gives a command an argument. It takes what `add_argument` takes."""

    def __init__(self, *names: str, **settings: object) -> None:
        self.add_to = methodcaller("add_argument", *names, **settings)

    def __call__(self, target: Run | Declaration) -> Declaration:
        return _declare(target, self.add_to)


def one_of(*options: Option) -> Decorator:
    def add(parser: ArgumentParser) -> None:
        exclusive = parser.add_mutually_exclusive_group()
        for option in options:
            option.add_to(exclusive)

    return lambda target: _declare(target, add)


def group(summary: str, example: str, members: dict[str, Declaration]) -> Declaration:
    def add(parser: ArgumentParser) -> None:
        commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True, prog=parser.prog)
        for name, member in members.items():
            member.build(commands.add_parser, name=name, help=member.summary)

    return _declare(Declaration(None, summary, example), add)


def parse(argv: list[str]) -> argparse.Namespace:
    if argv and argv[0] in COMMANDS:
        return _load(argv[0]).build(ArgumentParser, prog=f"turnd {argv[0]}").parse_args(argv[1:])
    return build_parser().parse_args(argv)


def build_parser() -> ArgumentParser:
    summary = "run coding-agent turns in a daemon. On a terminal, `turnd` alone opens a chat"
    turnd = group(summary, 'turnd ask "why does the build fail?"', {name: _load(name) for name in COMMANDS})
    return Option("--version", action="version", version=f"turnd {VERSION}")(turnd).build(ArgumentParser, prog="turnd")


def _load(name: str) -> Declaration:
    module, _, function = COMMANDS[name].partition(":")
    return _declare(getattr(__import__(f"daemon.cli.commands.{module}", fromlist=["*"]), function or name))


def label(text: str) -> str:
    if not 0 < len(text) <= 256:
        raise argparse.ArgumentTypeError("must have 1 to 256 characters")
    return text


def duration_ms(text: str) -> int:
    seconds = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}.get(text[-1:])
    if seconds is None or not text[:-1].isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number followed by s, m, h, d or w, such as 30d")
    return int(text[:-1]) * seconds * 1000


as_json = Option("--json", action="store_true", help="print JSON")
session_flags = one_of(
    Option("-s", "--session", type=label, help=SESSION_HELP),
    Option("-c", "--continue", dest="latest", action="store_true", help="the folder's latest session"),
)


def session_or_latest(target: Run | Declaration) -> Declaration:
    text = "as for -s; by default, the folder's latest session"
    return Option("session", nargs="?", metavar="SESSION", default=argparse.SUPPRESS, help=text)(session_flags(target))
