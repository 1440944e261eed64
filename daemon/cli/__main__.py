"""The entry point of `turnd`, and of `python -m daemon.cli`: spares a command the interpreter's housekeeping."""

import gc
import os
import sys


def start() -> None:
    gc.disable()  # collecting while importing would only cost time; `main` turns it on again
    from daemon.cli.main import main

    code = main()
    if sys.argv[1:2] == ["serve"]:  # extensions may have exit hooks
        sys.exit(code)
    os._exit(code)  # taking the interpreter apart would take as long as a turn


if __name__ == "__main__":
    start()
