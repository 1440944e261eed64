"""The exit codes, and the failures that end a command with a message in place of a traceback."""

import os

from protocol.client import ConnectionLost
from protocol.errors import RpcError

DONE = 0
FAILED = 1
USAGE = 2
CANCELLED = 130


class CommandError(Exception):
    """The command cannot go on; the message says why and what to do."""


class UsageError(CommandError):
    pass


class DaemonStopped(CommandError):
    """The daemon was stopped on purpose, so a client that lost its connection leaves it down."""

    def __init__(self) -> None:
        super().__init__("the daemon was stopped by `turnd stop`")


EXPECTED = (CommandError, RpcError, ConnectionLost, OSError)  # their text is meant for the user


def need_terminal(name: str, otherwise: str) -> None:
    if not (os.isatty(0) and os.isatty(1)):
        raise UsageError(f"{name} needs a terminal; in a script, use {otherwise}")
    if os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        raise UsageError(f"{name} needs a terminal that can move its cursor, but TERM is dumb; use {otherwise}")
