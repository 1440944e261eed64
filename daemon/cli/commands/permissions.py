"""Seeing the rules that hold in a project, and taking back those that answers gave."""

from argparse import Namespace

from daemon.cli.connection.follower import Follower, workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CommandError
from daemon.cli.output import exact, say, write, write_json
from daemon.cli.parser import Option, as_json, command, session_flags
from protocol.client import Json


@command("list the project's rules, or remove some", "turnd permissions remove 'net(pypi.org)'")
@Option("verb", nargs="?", choices=("list", "remove"), default="list", help="by default, list")
@Option("rules", nargs="*", metavar="RULE", help="a rule to remove, as it is listed")
@session_flags
@as_json
def permissions(args: Namespace, launcher: Launcher) -> None:
    removes = args.verb == "remove"
    if removes != bool(args.rules):
        raise CommandError("usage: turnd permissions [list], or turnd permissions remove RULE...")
    params: Json = {"cwd": workspace(), "rules": args.rules} if removes else {"cwd": workspace()}
    with Follower(launcher) as follower:
        if args.session or args.latest:
            follower.find(args.session)
            params["sessionId"] = follower.session_id
        result = follower.call("_turnd/remove_permissions" if removes else "_turnd/permissions", params)
    if args.json:
        write_json(result, indent=2)
    elif removes:
        for each in result["rules"]:
            say(f"Removed {each['rule']} from {_holder(each)}")
    elif result["rules"]:
        width = max(len(_holder(each)) for each in result["rules"])
        for each in result["rules"]:  # whole, however long, so that it can be copied
            write(f"{_holder(each):{width}}  {each['effect']:5}  {exact(each['rule'])}\n")
    else:
        say(f"No rules in {result['project']}.")


def _holder(rule: Json) -> str:
    session = rule["sessionName"] or (rule["sessionId"] or "")[:8]
    return f"session {exact(session)}" if session else str(rule["scope"])
