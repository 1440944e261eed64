"""The commands that answer what a turn asks."""

from argparse import Namespace

from daemon.cli.connection.follower import Follower, workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import subject_of
from daemon.cli.errors import CommandError
from daemon.cli.output import say
from daemon.cli.parser import Option, command, one_of, session_flags, session_or_latest
from protocol.client import Json

which_request = Option("--request", metavar="ID", help="this request, as `turnd queue` lists it; else the oldest")


@command("allow what a turn is waiting to do", "turnd approve fix-login --always")
@session_or_latest
@which_request
@one_of(
    Option("--always", action="store_true", help="also allow the request's rules for this session"),
    Option("--project", action="store_true", help="also allow them for all sessions of this project"),
)
def approve(args: Namespace, launcher: Launcher) -> None:
    scope = "project" if args.project else "session" if args.always else ""
    answers = {"project": "allow_project", "session": "allow_always", "": "allow_once"}
    request = _respond(args, launcher, "action", answers[scope])
    say(f"Approved: {subject_of(request)}")
    if scope and request.get("rules"):
        say(f"Allowed for this {scope}: {', '.join(request['rules'])}")


@command(
    "refuse what a turn is waiting to do, or decline its question",
    'turnd deny fix-login --reason "use the staging database"',
)
@session_or_latest
@which_request
@Option("--reason", metavar="TEXT", help="what the model is told")
def deny(args: Namespace, launcher: Launcher) -> None:
    request = _respond(args, launcher, "requestId", "deny", args.reason or "the user declined")
    say(f"Denied: {subject_of(request)}")


@command("answer a turn's question", 'turnd answer -s fix-login "the second one"')
@Option("text", metavar="TEXT")
@session_flags
@which_request
def answer(args: Namespace, launcher: Launcher) -> None:
    say(f"Answered: {subject_of(_respond(args, launcher, 'question', args.text))}")


_NONE_OPEN = {
    "action": "no approval is open; for a question, use `turnd answer`",
    "question": "no question is open; for an approval, use `turnd approve`",
    "requestId": "no approval or question is open",
}


def _respond(args: Namespace, launcher: Launcher, having: str, answer: str, reason: str | None = None) -> Json:
    """Answer the chosen request, or else the oldest, among those that have the field `having`."""
    with Follower(launcher) as follower:
        follower.find(args.session if args.session or args.latest else _waiting_session(follower, args.request))
        requests: list[Json] = follower.attach(shows=False)["requests"]
        if args.request:
            requests = [request for request in requests if request["requestId"] == args.request]
            if not requests:
                raise CommandError(f"request {args.request} is not open: see `turnd queue`")
        request = next((request for request in requests if having in request), None)
        if request is None:
            raise CommandError(_NONE_OPEN[having if requests else "requestId"])
        if not follower.answer(request["requestId"], answer, reason):
            raise CommandError("another client answered first")
    return request


def _waiting_session(follower: Follower, request_id: str | None) -> str | None:
    """The session that is meant when none is named: the one with this request, or the folder's only one that asks."""
    asking = [item for item in follower.call("_turnd/inbox", {})["items"] if item["requests"]]
    if request_id:
        asking = [item for item in asking if any(each["requestId"] == request_id for each in item["requests"])]
    elif asking:
        here = {each["sessionId"] for each in follower.call("_turnd/sessions", {"cwd": workspace()})["sessions"]}
        asking = [item for item in asking if item["sessionId"] in here]
    if len(asking) > 1:
        for item in asking:
            say(f"{item['name'] or item['sessionId'][:8]}: {subject_of(item['requests'][0])}")
        raise CommandError(f"{len(asking)} sessions are waiting, so nothing was answered: name one with -s")
    return asking[0]["sessionId"] if asking else None
