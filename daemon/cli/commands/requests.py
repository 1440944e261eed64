"""The commands that answer what a turn asks."""

from argparse import Namespace

from daemon.cli.connection.follower import Follower
from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import subject_of
from daemon.cli.errors import CommandError
from daemon.cli.output import say
from daemon.cli.parser import Option, command, session_flags, session_or_latest
from protocol.client import Json

which_request = Option("--request", metavar="ID", help="this request, as `turnd queue` lists it; else the oldest")


@command("allow what a turn is waiting to do", "turnd approve fix-login --always")
@session_or_latest
@which_request
@Option("--always", action="store_true", help="also allow the request's rules for this session")
def approve(args: Namespace, launcher: Launcher) -> None:
    request = _respond(args, launcher, "action", "allow_always" if args.always else "allow_once")
    say(f"Approved: {subject_of(request)}")
    if args.always and request.get("rules"):
        say(f"Allowed for this session: {', '.join(request['rules'])}")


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
        follower.find(args.session)
        requests: list[Json] = follower.attach()["requests"]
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
