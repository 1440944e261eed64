"""The `turnd` command: parses the arguments, runs one command, and turns how it ended into an exit code."""

import gc
import io
import os
import sys

from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CANCELLED, DONE, EXPECTED, FAILED, USAGE, UsageError
from daemon.cli.output import say
from daemon.cli.parser import parse


def main() -> int:
    _open_closed_streams()
    argv = sys.argv[1:]
    has_chat_options = argv and argv[0].startswith("-") and argv[0] not in ("-h", "--help", "--version")
    if has_chat_options or (not argv and os.isatty(0) and os.isatty(1)):
        argv.insert(0, "chat")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a character that a model wrote
    try:
        try:
            return _run(argv)
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
    except BrokenPipeError:
        return FAILED
    except KeyboardInterrupt:
        return CANCELLED


def _open_closed_streams() -> None:
    """After `>&-`, the daemon's socket would take the free number, and be written to as if it were that stream."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115


def _run(argv: list[str]) -> int:
    args = parse(argv)
    gc.freeze()
    gc.enable()
    try:
        return args.run(args, Launcher(os.environ)) or DONE
    except BrokenPipeError:
        raise
    except EXPECTED as error:
        say(f"turnd: {error}")
        return USAGE if isinstance(error, UsageError) else FAILED
