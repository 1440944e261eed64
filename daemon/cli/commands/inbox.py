"""The commands that supervise sessions which run with no client."""

import time
from argparse import Namespace

from daemon.cli.commands.turns import time_limit
from daemon.cli.connection.follower import Follower, recall
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import describe_outcome, handle_of, subject_of
from daemon.cli.display.watch import Endings
from daemon.cli.errors import DONE, FAILED, CommandError
from daemon.cli.output import format_cost, format_duration, format_files, one_line, say, write, write_json, write_table
from daemon.cli.parser import SESSION_HELP, Option, as_json, command, label
from protocol.client import Json


@command("list the sessions that need you, in every folder", "turnd inbox")
@Option("--clear", action="store_true", help="then take the endings that were listed out of the inbox")
@as_json
def inbox(args: Namespace, launcher: Launcher) -> None:
    with launcher.connect() as client:
        items = client.call("_turnd/inbox")["items"]
        if args.json:
            write_json(items, indent=2)
        elif items:
            write_table(("ID", "NAME", "STATE", "FILES", "COST", "AGE", "ABOUT"), [*map(_row, items)])
            say("\nNext: `turnd attach ID`, `turnd approve ID` or `turnd diff -s ID`; or all of it in `turnd top`.")
        else:
            say("Nothing needs you.")
        for item in items if args.clear else ():
            if item["state"] != "waiting":
                client.call("_turnd/seen", {"sessionId": item["sessionId"]})


def _row(item: Json) -> tuple[str, ...]:
    work = item["state"], format_files(item["files"]), format_cost(item["cost"])
    about = item["question"] or item["error"] or item["title"] or "-"
    return item["sessionId"][:8], item["name"] or "-", *work, format_duration(time.time() - item["updatedAt"]), about


@command("wait until sessions have no turn left, and fail if one did", "turnd wait fix-login upgrade")
@Option("sessions", nargs="*", type=label, metavar="SESSION", help=f"{SESSION_HELP}; by default, the folder's latest")
@Option("--timeout", type=time_limit, metavar="TIME", help="give up after so long, and leave the turns running")
@as_json
def wait(args: Namespace, launcher: Launcher) -> int:
    deadline = None if args.timeout is None else time.monotonic() + args.timeout / 1000
    results = []
    with Follower(launcher) as follower:
        # All are looked up first, so that a mistyped name fails now and not in an hour.
        found = [follower.find(session) for session in args.sessions or [None]]
        for opened in {each["session"]["sessionId"]: each for each in found}.values():
            result = _await_end(follower, opened, deadline)
            results.append(result)
            if not args.json:
                facts = [result["status"], *filter(None, [result["error"]]), *describe_outcome(result)]
                write(one_line(f"{handle_of(opened['session'])}: {'; '.join(facts)}", 500) + "\n")
    if args.json:
        write_json(results, indent=2)
    return DONE if all(result["status"] in ("completed", "idle") for result in results) else FAILED


def _await_end(follower: Follower, opened: Json, deadline: float | None) -> Json:
    """How the first turn that did not complete ended, or else the last. No person sees it, so it stays in the inbox."""
    session, endings = opened["session"], Endings()
    follower.open(session["sessionId"])
    now = follower.attach(shows=False)
    cursor, unended = recall(follower, now)
    pending = follower.attach(cursor, carry_on=True, shows=False)["turns"]
    if any(turn["state"] == "waiting_for_client" for turn in pending):
        say(f"{handle_of(session)} needs its client again: run `turnd attach` on it from the shell that sent it.")
    asking = {request["requestId"] for request in now["requests"]}
    result: Json = {"status": "idle", "error": None}
    while unended:
        event = follower.next_event(None if deadline is None else max(0, deadline - time.monotonic()))
        if event is None:
            raise CommandError(f"the time is up, and {handle_of(session)} has not ended")
        is_live = event["seq"] > now["seq"]
        if event["type"] == "turn.queued" and is_live:
            unended.add(event["turnId"])
        elif event["type"] == "request.opened" and (is_live or event["requestId"] in asking):
            say(f"{handle_of(session)} waits on you: {one_line(subject_of(event))}")
        if event["turnId"] in unended and (ending := endings.take(event)):
            unended.remove(event["turnId"])
            if result["status"] in ("idle", "completed"):
                result = {"status": ending[0], "error": ending[1], "turnId": event["turnId"]}
                result |= {name: event[name] for name in ("files", "usage", "output") if name in event}
    return {"sessionId": session["sessionId"], "name": session["name"]} | result
