"""The command that editors run."""

from argparse import Namespace

from daemon.cli.bridge.pump import Bridge
from daemon.cli.connection.launcher import Launcher
from daemon.cli.parser import Option, Run, command, parse


@command(
    "speak the Agent Client Protocol on standard input and output",
    "acpx --agent 'turnd acp' exec 'explain this project'",
)
@Option("--login", action="store_true", help="do as `turnd login`; an editor adds this to set up a provider")
def acp(args: Namespace, launcher: Launcher) -> int | None:
    if args.login:
        login: Run = (args := parse(["login"])).run
        return login(args, launcher)
    Bridge(launcher).run()
    return None
