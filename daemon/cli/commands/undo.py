"""Taking back a turn's changes."""

from argparse import Namespace

from daemon.cli.connection.follower import Follower
from daemon.cli.connection.launcher import Launcher
from daemon.cli.output import say, write, write_json
from daemon.cli.parser import as_json, command, session_or_latest


@command("revert the files that the last turn wrote or edited", "turnd undo fix-login")
@session_or_latest
@as_json
def undo(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        follower.find(args.session)
        undone = follower.call("_turnd/undo", {"sessionId": follower.session_id})
    if args.json:
        write_json(undone, indent=2)
    elif undone["reverted"]:
        write("".join(f"reverted {path}\n" for path in undone["reverted"]))
    else:
        say("Nothing to undo.")
