"""What the programs that take over the keyboard have in common."""

import os
import subprocess
import sys

from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output

ESCAPE_SECONDS = 0.05  # after which an Esc is no start of another key's sequence


def screen_output() -> Vt100_Output:
    output = Vt100_Output.from_pty(sys.stdout, os.environ.get("TERM"), ColorDepth.from_env(), enable_bell=False)
    output.enable_cpr = False  # no layout here needs the cursor's position, and not every terminal tells it
    return output


def run_turnd(*arguments: str, cwd: str | None = None) -> int:
    """Hand the terminal to another command. `-P` keeps a project's own `daemon` folder from being imported."""
    return subprocess.call([sys.executable, "-P", "-m", "daemon.cli", *arguments], cwd=cwd)
