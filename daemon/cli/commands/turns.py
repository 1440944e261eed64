"""The commands that run or follow turns."""

import json
import os
import sys
import time
from argparse import ArgumentTypeError, Namespace

from daemon.cli.connection.follower import Follower, recall, workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import AnswerRenderer, JsonRenderer, PlainRenderer, Renderer, subject_of
from daemon.cli.display.watch import CtrlC, Watch
from daemon.cli.errors import CANCELLED, DONE, CommandError, UsageError, need_terminal
from daemon.cli.output import say, write, write_json
from daemon.cli.parser import Option, command, duration_ms, one_of, session_flags, session_or_latest
from protocol.client import READ_BYTES, Json, readable
from protocol.errors import RpcError
from protocol.framing import MAX_MESSAGE_BYTES

SILENT_INPUT_SECONDS = 2.0
MODES = ("plan", "ask", "auto", "yolo")

mode = Option("--mode", choices=MODES, help="what may run without asking, for this command's turns")
model = Option("--model", metavar="PROVIDER/MODEL", help="switch the session to this model")
as_events = Option("--json", action="store_true", help="print the turn's events as JSON Lines")
detach = Option("--detach", action="store_true", help="print the session's id and leave the turn running")
worktree = Option("--worktree", action="store_true", help="give a new session a git worktree and branch of its own")


def count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 100_000:
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 100000")
    return int(text)


def dollars(text: str) -> float:
    if not 0 < (amount := float(text.removeprefix("$"))) < float("inf"):
        raise ArgumentTypeError(f"{text!r} is not an amount above zero, such as 2.50")
    return amount


def time_limit(text: str) -> int:
    if not (limit := duration_ms(text + "s" * text.isdecimal())):
        raise ArgumentTypeError("must be above zero")
    return limit


def folder(text: str) -> str:
    if not os.path.isdir(text):
        raise ArgumentTypeError(f"{text!r} is not a folder")
    return os.path.abspath(text)


allow = Option("--allow", action="append", default=[], metavar="RULE", help="allow this for the turn; may be repeated")
add_dir = Option("--add-dir", action="append", default=[], type=folder, metavar="DIR", help="let it write there too")


def json_schema(path: str) -> Json:
    try:
        with open(path, "rb") as file:
            schema = json.loads(file.read(MAX_MESSAGE_BYTES))
    except (OSError, ValueError, RecursionError) as error:
        raise ArgumentTypeError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(schema, dict):
        raise ArgumentTypeError(f"{path} does not hold a JSON object, as a schema would")
    return schema


@command("run one turn and print the answer", 'git diff | turnd ask -s review "what did I break?"')
@Option("prompt", nargs="*", metavar="PROMPT", help="piped standard input is added to it")
@Option("--image", action="append", default=[], metavar="FILE", help="attach an image; may be repeated")
@Option("--goal", metavar="CONDITION", help="keep going until this holds")
@session_flags
@worktree
@model
@mode
@allow
@add_dir
@Option("--timeout", type=time_limit, metavar="TIME", help="fail the turn after so long, such as 90s or 30m")
@Option("--max-steps", type=count, metavar="N", help="stop after so many requests to the model")
@Option("--max-cost", type=dollars, metavar="DOLLARS", help="fail the turn once it has cost so much")
@Option("--output-schema", type=json_schema, metavar="FILE", help="print the answer as JSON that meets this schema")
@one_of(Option("-q", "--quiet", action="store_true", help="print the final answer alone"), as_events)
@detach
def ask(args: Namespace, launcher: Launcher) -> int:
    words = "" if args.prompt == ["-"] else " ".join(args.prompt)
    text = "\n\n".join(part for part in (words, _piped_input()) if part.strip())
    if not text:
        raise UsageError("ask needs a prompt, as an argument or on standard input")
    prompt: list[Json] = [{"type": "text", "text": text}]
    if args.image:
        from daemon.cli.connection.images import image_block

        prompt += map(image_block, args.image)
    turn = {"prompt": prompt, "model": args.model, "goal": args.goal, "allow": args.allow, "addDirs": args.add_dir}
    turn |= {"timeoutMs": args.timeout, "maxSteps": args.max_steps, "maxCost": args.max_cost}
    return _run(args, launcher, turn | {"outputSchema": args.output_schema})


@command("run JavaScript in a session's sandbox, with no model", "turnd eval '(await glob(\"**/*.py\")).length'")
@Option("code", nargs="?", metavar="CODE", help="JavaScript; by default, standard input")
@session_flags
@mode
@allow
@as_events
@detach
def evaluate(args: Namespace, launcher: Launcher) -> int:
    code = _piped_input() if args.code in (None, "-") else args.code
    if not code.strip():
        raise UsageError("eval needs code, as an argument or on standard input")
    return _run(args, launcher, {"code": code, "allow": args.allow})


def _open(follower: Follower, args: Namespace) -> Json:
    named = args.session is not None
    if not getattr(args, "worktree", False):
        return follower.open(args.session, latest=args.latest, create=named)
    if args.latest:
        raise UsageError("--worktree makes a new session, so it cannot go with -c")
    # Not repeated on a lost connection, as `open` is: each repeat would leave a worktree behind.
    params = {"cwd": workspace(), "channel": "cli", "session": args.session, "create": named, "worktree": True}
    opened = follower.call("_turnd/open", params)
    follower.open(opened["session"]["sessionId"])
    return opened


def _run(args: Namespace, launcher: Launcher, turn: Json) -> int:
    quiet, has_schema = getattr(args, "quiet", False), turn.get("outputSchema") is not None
    with Follower(launcher) as follower, CtrlC() as ctrl_c:
        opened = _open(follower, args)
        ahead = [] if args.detach else follower.attach(opened["seq"])["turns"]
        try:
            turn_id = follower.submit(turn | {"mode": args.mode})
        except RpcError:
            if opened["created"]:
                follower.call("session/delete", {"sessionId": follower.session_id})
            raise
        if opened["created"] and not quiet:
            if args.session:
                say(f"Created session {args.session}.")
            if opened["session"]["project"]:
                name = args.session or follower.session_id[:8]
                say(f"It works in {opened['session']['workspace']}; `turnd merge -s {name}` brings that back.")
        for note in opened.get("notes", []):
            say(note)
        if args.detach:
            if args.json:
                write_json({"sessionId": follower.session_id, "turnId": turn_id})
            else:
                write(follower.session_id + "\n")
            return DONE
        if not quiet and (ahead := [turn for turn in ahead if turn["state"] != "waiting_for_client"]):
            say(f"Queued behind {len(ahead)} other turn(s): see `turnd queue {follower.session_id}`.")
        if (quiet or has_schema) and not args.json:
            renderer: Renderer = AnswerRenderer(quiet=quiet, has_schema=has_schema)
        else:
            renderer = _renderer(args.json, rich="prompt" in turn)
        with Watch(follower, renderer, ctrl_c) as watch:
            watch.own(turn_id)
        return watch.report()


def cursor(text: str) -> int:
    if not text.isdecimal():
        raise ArgumentTypeError(f"{text!r} is not an event's `seq`, or 0")
    return int(text)


@command("follow a session's running turn, or show its last one", "turnd attach fix-login")
@session_or_latest
@Option("--after", type=cursor, metavar="SEQ", help="start after this event; 0 shows the whole session")
@Option("-f", "--follow", action="store_true", help="stay for later turns")
@Option("--json", action="store_true", help="print events as JSON Lines")
def attach(args: Namespace, launcher: Launcher) -> int:
    """Show the turns that have not ended, from their start, or else the last one. Ctrl-C leaves them running."""
    with Follower(launcher) as follower, CtrlC() as ctrl_c:
        follower.find(args.session)
        now = follower.attach()
        unended = {turn["turnId"] for turn in now["turns"]}
        unanswered = {request["requestId"] for request in now["requests"]}
        cursor, shown = recall(follower, now) if args.after is None else (args.after, None)
        follower.attach(cursor, carry_on=True)

        with Watch(follower, _renderer(args.json, rich=True), ctrl_c) as watch:
            while (cursor < now["seq"] or unended or args.follow) and not ctrl_c.pressed:
                if not (event := watch.next_event()):
                    continue
                cursor = event["seq"]
                live = cursor > now["seq"]
                if live or shown is None or event.get("turnId") in shown:
                    watch.show(event)
                match event["type"]:
                    case "turn.queued" if live:
                        unended.add(event["turnId"])
                    case "turn.ended":
                        unended.discard(event["turnId"])
                    case "request.opened" if live or event["requestId"] in unanswered:
                        if not watch.put_to_user(event):
                            _say_how_to_answer(event)
        return CANCELLED if ctrl_c.pressed else watch.report()


@command("talk with the agent in the terminal", "turnd chat -c")
@session_flags
@worktree
@model
@mode
@add_dir
def chat(args: Namespace, launcher: Launcher) -> int:
    need_terminal("chat", "`turnd ask`")
    from daemon.cli.terminal.chat import chat
    from daemon.cli.terminal.keyboard import run_turnd

    with Follower(launcher) as follower:
        opened = _open(follower, args)
        if not (opened["model"] or args.model) and run_turnd("login") == DONE:
            opened["model"] = follower.open(follower.session_id)["model"]
        return chat(follower, opened, args.mode, args.model, args.add_dir)


def _say_how_to_answer(request: Json) -> None:
    session = request["sessionId"]
    command = f"turnd approve {session}" if "action" in request else f"turnd answer -s {session} TEXT"
    say(f"Waiting on: {subject_of(request)}\nRun `{command}` or `turnd deny {session}`.")


def _renderer(as_json: bool, *, rich: bool) -> Renderer:
    if as_json:
        return JsonRenderer()
    if rich and sys.stdout.isatty() and sys.stderr.isatty():
        from daemon.cli.terminal.renderer import TerminalRenderer

        return TerminalRenderer()
    return PlainRenderer()


def _piped_input() -> str:
    """All of standard input, unless it is a terminal."""
    if sys.stdin.isatty():
        return ""
    # A pipe that nobody will write to cannot be told from a slow command's, so wait, but not in silence.
    if not readable([0], time.monotonic() + SILENT_INPUT_SECONDS):
        say("turnd: waiting for standard input to end; if there is none, add </dev/null")
    data = bytearray()
    while readable([0], None) and (more := os.read(0, READ_BYTES)):  # a parent may have left it non-blocking
        data += more
        if len(data) > MAX_MESSAGE_BYTES:
            raise CommandError(f"standard input is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB")
    if b"\0" in data:
        raise CommandError("standard input is not UTF-8 text: it holds NUL bytes, as binary and UTF-16 files do")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        say(f"turnd: standard input is not valid UTF-8 at byte {error.start}; such bytes are sent as \ufffd")
        return data.decode("utf-8-sig", errors="replace")
