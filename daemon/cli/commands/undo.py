"""Showing, taking back and merging what a session has changed."""

from argparse import ArgumentTypeError, Namespace

from daemon.cli.connection.follower import Follower
from daemon.cli.connection.launcher import Launcher
from daemon.cli.output import format_files, say, write, write_json, write_table
from daemon.cli.parser import Option, as_json, command, session_or_latest
from protocol.client import Json

force = Option("-f", "--force", action="store_true", help="overwrite later changes that conflict")


def turn_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and 0 < int(text) < 2**31):
        raise ArgumentTypeError(f"{text!r} is not a turn's number; the first is 1")
    return int(text)


def _call(args: Namespace, launcher: Launcher, method: str, params: Json) -> Json:
    with Follower(launcher) as follower:
        follower.find(args.session)
        return follower.call(method, {"sessionId": follower.session_id, **params})


def _report(args: Namespace, result: Json, key: str, verb: str, otherwise: str) -> None:
    if args.json:
        write_json(result, indent=2)
        return
    write("".join(f"{verb} {path}\n" for path in result[key]))
    for note in [otherwise] * (not result[key]) + result.get("notes", []):
        say(note)


@command("take back the newest turn that changed files; again, the one before", "turnd undo fix-login")
@session_or_latest
@force
@as_json
def undo(args: Namespace, launcher: Launcher) -> None:
    undone = _call(args, launcher, "_turnd/undo", {"force": args.force})
    _report(args, undone, "reverted", "reverted", "Undoing that turn restored no file.")


@command("take back the newest undo, or the files of the newest rewind", "turnd redo fix-login")
@session_or_latest
@force
@as_json
def redo(args: Namespace, launcher: Launcher) -> None:
    redone = _call(args, launcher, "_turnd/redo", {"force": args.force})
    _report(args, redone, "restored", "restored", "Redoing that turn changed no file.")


@command("print what a session has changed, as a patch", "turnd diff fix-login --stat")
@session_or_latest
@Option("--turn", type=turn_number, metavar="N", help="only what this turn changed; the first is 1")
@Option("--stat", action="store_true", help="only each file's added and removed lines")
@as_json
def diff(args: Namespace, launcher: Launcher) -> None:
    shown = _call(args, launcher, "_turnd/diff", {"turn": args.turn, "stat": args.stat})
    if args.json:
        write_json(shown, indent=2)
        return
    write(shown["patch"])
    if args.stat and shown["files"]:
        rows = [(f"+{file['added']}", f"-{file['removed']}", file["path"]) for file in shown["files"]]
        write_table(("ADDED", "REMOVED", "FILE"), rows)
    for note in shown["notes"]:
        say(note)


@command("put files, conversation and variables back as they were before a turn", "turnd rewind --to 3")
@session_or_latest
@Option("--to", type=turn_number, metavar="N", help="the first turn to take back; without it, the turns are listed")
@Option("--only", choices=("files", "chat"), help="leave the rest as it is; the variables go with the chat")
@force
@as_json
def rewind(args: Namespace, launcher: Launcher) -> None:
    if args.to is None:
        _list_turns(args, _call(args, launcher, "_turnd/turns", {})["turns"])
        say("Nothing was rewound: choose a turn with --to N.")
        return
    done = _call(args, launcher, "_turnd/rewind", {"to": args.to, "only": args.only, "force": args.force})
    _report(args, done, "files", "reverted", "No file was changed.")
    if not args.json:
        say(f"Rewound {'the ' + args.only + ' ' if args.only else ''}to before turn {args.to}.")


def _list_turns(args: Namespace, turns: list[Json]) -> None:
    if args.json:
        write_json(turns, indent=2)
    else:
        rows = [(str(turn["number"]), format_files(turn["files"]), turn["summary"]) for turn in turns]
        write_table(("TURN", "FILES", "PROMPT"), rows)


@command("bring the work in a session's worktree into the original checkout", "turnd merge fix-login")
@session_or_latest
@Option("--markers", action="store_true", help="on a conflict, merge anyway and mark it in the file as git does")
@as_json
def merge(args: Namespace, launcher: Launcher) -> None:
    merged = _call(args, launcher, "_turnd/merge", {"markers": args.markers})
    _report(args, merged, "merged", "merged", "Nothing to merge.")
