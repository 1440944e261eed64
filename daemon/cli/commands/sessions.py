"""The `turnd sessions` commands."""

import time
from argparse import Namespace

from daemon.cli.commands.undo import turn_number
from daemon.cli.connection.follower import Follower, workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.transcript import markdown
from daemon.cli.output import (
    counted,
    format_bytes,
    format_cost,
    format_duration,
    format_files,
    one_line,
    say,
    write,
    write_json,
    write_result,
    write_table,
)
from daemon.cli.parser import SESSION_HELP, Option, as_json, command, duration_ms, group, label, session_or_latest
from protocol.client import Json

force = Option("-f", "--force", action="store_true", help="also those whose worktree has unmerged work")


@command("list this folder's sessions, the latest first", "turnd sessions list --all")
@Option("-a", "--all", action="store_true", help="those of every folder")
@as_json
def list_sessions(args: Namespace, launcher: Launcher) -> None:
    params = {"cwd": None if args.all else workspace()}
    with launcher.connect() as client:
        page = client.call("_turnd/sessions", params)
        sessions: list[Json] = page["sessions"]
        while page["nextCursor"]:
            page = client.call("_turnd/sessions", params | {"cursor": page["nextCursor"]})
            sessions += page["sessions"]
    if args.json:
        write_json(sessions)
    elif sessions:
        columns = 8 if args.all else 7
        header = ("ID", "NAME", "STATE", "FILES", "COST", "USED", "TITLE", "WORKSPACE")
        write_table(header[:columns], [_row(session)[:columns] for session in sessions])
    else:
        say("No sessions." if args.all else "No sessions in this folder; --all lists those of every folder.")


def _row(session: Json) -> tuple[str, ...]:
    used = f"{format_duration(time.time() - session['updatedAt'])} ago"
    title = one_line(session["title"] or "-", 60)
    state = session["state"] + " (worktree)" * bool(session["project"])
    progress = (state, format_files(session["files"]), format_cost(session["cost"]))
    return (
        session["sessionId"],
        session["name"] or "-",
        *progress,
        used,
        title,
        session["project"] or session["workspace"],
    )


@command("show a session's details and transcript", "turnd sessions show fix-login")
@session_or_latest
@as_json
def show(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        opened = follower.find(args.session)
        if args.json:
            write_json(opened["session"] | {"events": list(follower.history())})
        else:
            for piece in markdown(opened, follower.history(), brief=True):
                write(piece)


@command("print a whole session as Markdown or JSON Lines", "turnd sessions export fix-login > fix-login.md")
@session_or_latest
@Option("--format", choices=("markdown", "jsonl"), default="markdown")
@Option("--json", dest="format", action="store_const", const="jsonl", help="same as --format jsonl")
def export(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        opened = follower.find(args.session)
        if args.format == "jsonl":
            for event in follower.history():
                write_json(event)
        else:
            for piece in markdown(opened, follower.history(), brief=False):
                write(piece)


@command("copy a session with its variables", "turnd sessions fork fix-login --name other-way")
@session_or_latest
@Option("--name", type=label, help="a name for the copy")
@Option("--at", type=turn_number, metavar="N", help="as the session was before this turn; files stay as they are")
@as_json
def fork(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        follower.find(args.session)
        copy = follower.call("_turnd/fork", {"sessionId": follower.session_id, "name": args.name, "at": args.at})
    write_result(args.json, copy, copy["sessionId"] + "\n")


@command("delete sessions and all that belongs to them", "turnd sessions rm fix-login")
@Option("sessions", nargs="+", type=label, metavar="SESSION", help=SESSION_HELP)
@force
@as_json
def remove(args: Namespace, launcher: Launcher) -> None:
    with Follower(launcher) as follower:
        # All are looked up first, so that a mistyped name deletes nothing.
        ids = list(dict.fromkeys(follower.open(session)["session"]["sessionId"] for session in args.sessions))
        follower.call("_turnd/remove", {"sessionIds": ids, "force": args.force})
    if args.json:
        write_json({"removed": ids}, indent=2)
    else:
        say(f"Removed {counted(len(ids), 'session')}.")


@command("delete old sessions of every folder and give their disk space back", "turnd sessions prune --older-than 30d")
@Option("--older-than", required=True, type=duration_ms, metavar="AGE", help="such as 12h, 30d or 8w")
@force
@as_json
def prune(args: Namespace, launcher: Launcher) -> None:
    pruned = launcher.call("_turnd/prune", {"olderThanMs": args.older_than, "force": args.force})
    size = format_bytes(pruned["storeBytes"])
    write_result(args.json, pruned, f"Removed {counted(pruned['removed'], 'session')}; the store takes {size}.\n")
    for why in () if args.json else pruned["kept"]:
        say(f"Kept, unless --force is given: {why}")


SESSIONS = {"list": list_sessions, "show": show, "export": export, "fork": fork, "rm": remove, "prune": prune}
sessions = group("list, show, export, fork and delete sessions", "turnd sessions list", SESSIONS)
