"""The command that editors run."""

from argparse import Namespace

from daemon.cli.bridge.pump import Bridge
from daemon.cli.connection.launcher import Launcher
from daemon.cli.parser import command


@command(
    "speak the Agent Client Protocol on standard input and output",
    "acpx --agent 'turnd acp' exec 'explain this project'",
)
def acp(args: Namespace, launcher: Launcher) -> None:
    Bridge(launcher).run()
