"""The commands that list and cancel a session's unfinished turns."""

from argparse import Namespace

from daemon.cli.connection.follower import Follower
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import describe_request, describe_wait
from daemon.cli.output import say, write, write_json, write_table
from daemon.cli.parser import Option, as_json, command, one_of, session_or_latest
from protocol.client import Json


@command("list a session's unfinished turns and open requests", "turnd queue fix-login")
@session_or_latest
@as_json
def queue(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        follower.find(args.session)
        now = follower.attach(shows=False)
    if args.json:
        write_json({"turns": now["turns"], "requests": now["requests"]}, indent=2)
        return
    if now["turns"]:
        rows = [(turn["turnId"], _state(turn), turn["summary"]) for turn in now["turns"]]
        write_table(("TURN", "STATE", "PROMPT"), rows)
    else:
        say("No turn is running or queued.")
    for request in now["requests"]:
        write(f"\nRequest {request['requestId']} waits for {'approval' if 'action' in request else 'an answer'}:\n")
        write(describe_request(request) + "\n")


def _state(turn: Json) -> str:
    state: str = describe_wait(turn["waiting"]) if turn["waiting"] else turn["state"].replace("_", " ")
    return state[0].lower() + state[1:]


@command("cancel the running turn, or a queued one", "turnd cancel fix-login")
@session_or_latest
@one_of(
    Option("--turn", metavar="ID", help="this turn, as `turnd queue` lists it"),
    Option("--all", action="store_true", help="the running turn and every queued one"),
)
def cancel(args: Namespace, launcher: Launcher) -> None:
    """Cancel, and wait for the end, so that the command that comes next finds the session free."""
    with Follower(launcher) as follower:
        follower.find(args.session)
        unended = [turn["turnId"] for turn in follower.attach()["turns"]]
        # Newest first, or a queued turn would start as the one before it ends.
        chosen = [args.turn] if args.turn else unended[::-1] if args.all else unended[:1]
        ending = {turn_id for turn_id in chosen if follower.cancel(turn_id)}
        if not ending:
            say("Nothing to cancel.")
        while ending:
            event = follower.next_event()
            if event and event["type"] == "turn.ended" and event["turnId"] in ending:
                ending.remove(event["turnId"])
                say(f"Turn {event['turnId']} ended as {event['status']}.")
