"""Adding MCP servers, seeing whether they work, and logging in to them."""

import argparse
import re
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar

from daemon.cli.connection.follower import workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import DONE, FAILED, CommandError, UsageError
from daemon.cli.output import counted, say, write, write_json
from daemon.cli.parser import Option, as_json, command, group

if TYPE_CHECKING:
    from sessions.tools.mcp.launch import Launch

Result = TypeVar("Result")


def _pair(separator: str) -> Callable[[str], tuple[str, str]]:
    def parse(text: str) -> tuple[str, str]:
        name, found, value = text.partition(separator)
        if not (name.strip() and found):  # the text is not shown, as it may be a bare secret
            raise argparse.ArgumentTypeError(f"must be NAME{separator}VALUE")
        return name.strip(), value.strip()

    return parse


@command(
    "add or replace a server in your config", "turnd mcp add files -- npx -y @modelcontextprotocol/server-filesystem"
)
@Option("name", metavar="NAME")
@Option("target", nargs="+", metavar="TARGET", help="a URL, or a command and its arguments after --")
@Option("-e", "--env", action="append", type=_pair("="), metavar="NAME=VALUE", help="a variable for the command")
@Option("-H", "--header", action="append", type=_pair(":"), metavar="NAME:VALUE", help="a header for the URL")
@Option("-t", "--transport", choices=("stdio", "http", "sse"), help="needed only for sse, the older HTTP transport")
@Option("--client-id", metavar="ID", help="an OAuth client that you have registered")
@Option("--client-secret-env", metavar="VARIABLE", help="the variable that holds that client's secret")
@Option("--issuer", metavar="URL", help="the authorization server that may get the secret")
@Option("--callback-port", type=int, metavar="PORT", help="for the redirect URI http://localhost:PORT/callback")
def add(args: Namespace, launcher: Launcher) -> None:
    from sessions.settings.editing import set_server
    from sessions.settings.errors import SettingsError

    if not re.fullmatch(r"\w[\w-]*", args.name):
        raise UsageError("a server's name is letters, digits, _ and -; it comes before the URL or the command")
    typed = sys.argv[sys.argv.index("--") + 1 :] if "--" in sys.argv else []  # argparse may drop a second `--`
    target, *arguments = typed if typed[:1] == args.target[:1] else args.target
    is_url = args.transport != "stdio" if args.transport else re.match(r"(?i)https?://", target)
    keys = ("client_id", "client_secret_env", "issuer", "callback_port")
    table = {
        "url" if is_url else "command": target,
        "args": arguments,
        "env": dict(args.env or ()),
        "headers": dict(args.header or ()),
        "sse": args.transport == "sse",
        "oauth": {key: value for key in keys if (value := getattr(args, key)) is not None},
    }
    try:
        set_server(launcher.paths, args.name, {key: value for key, value in table.items() if value})
    except SettingsError as error:
        raise CommandError(str(error)) from None
    say(f"Saved {args.name} in {launcher.paths.config}. `turnd mcp list` tries it.")
    if client := launcher.find_running():
        with client:
            for warning in client.call("_turnd/reload")["warnings"]:
                say(warning)


@command("start this folder's servers, and show what each offers or why it fails", "turnd mcp list")
@as_json
def list_servers(args: Namespace, launcher: Launcher) -> int:
    from sessions.tools.mcp import management, prompts

    launches = _launches(launcher)
    rows: list[dict[str, Any]] = [
        {
            "name": launch.name,
            "target": launch.secrets.redact(
                launch.config.url or " ".join([launch.config.command or "", *launch.config.args])
            ),
            "problem": finding.problem,
            "tools": list(finding.offer.tools),
            "commands": [each.name for each in prompts.known_commands(launch.paths, {launch.name: launch.config})],
            "resources": finding.offer.has_resources,
        }
        for launch, finding in zip(launches, _run(management.check, launches), strict=True)
    ]
    if args.json:
        write_json({"servers": rows}, indent=2)
    elif rows:
        write("".join(map(_describe, rows)))
    else:
        say("No MCP servers; `turnd mcp add` adds one.")
    return FAILED if any(row["problem"] for row in rows) else DONE


def _target(launch: "Launch") -> str:
    config = launch.config
    return launch.secrets.redact(config.url or " ".join([config.command or "", *config.args]))


def _describe(row: dict[str, Any]) -> str:
    offers = [counted(len(row["tools"]), "tool"), counted(len(row["commands"]), "prompt")]
    state = row["problem"] or ", ".join(offers + ["resources"] * row["resources"])
    return f"{row['name']}: {row['target']}\n" + "".join(f"  {line}\n" for line in state.splitlines())


@command("log in to a server with OAuth, in your browser", "turnd mcp login tracker")
@Option("name", metavar="NAME")
def login(args: Namespace, launcher: Launcher) -> None:
    launch = _named(launcher, args.name)
    from sessions.tools.mcp import management

    _run(management.log_in, launch)
    say(f"Logged in to {args.name}.")


@command("delete and revoke a server's tokens", "turnd mcp logout tracker")
@Option("name", metavar="NAME")
def logout(args: Namespace, launcher: Launcher) -> None:
    launch = _named(launcher, args.name)
    from sessions.tools.mcp import management

    say(f"Logged out of {args.name}: {_run(management.log_out, launch)}.")


def _launches(launcher: Launcher) -> "list[Launch]":
    """The servers that a session in this folder would have."""
    from sessions.policy.credentials import in_variables
    from sessions.secrets import Secrets
    from sessions.settings.errors import SettingsError
    from sessions.settings.loader import Config
    from sessions.settings.variables import expand_servers
    from sessions.tools.mcp.launch import Launch, credentials

    folder, environ, secrets = workspace(), launcher.turn_environment(), Secrets()
    try:
        resolved = Config(launcher.paths).resolve(folder)
    except SettingsError as error:
        raise CommandError(str(error)) from None
    servers, unset = expand_servers(resolved.settings.mcp, environ, resolved.root)
    for notice in (*resolved.notices, *(f"The MCP server {name} {lack}." for name, lack in unset.items())):
        say(notice)
    secrets.learn(in_variables(environ))
    launches = []
    for name, config in sorted(servers.items()):
        for value in credentials(config):
            secrets.add(value)
        launches.append(Launch(name, config, [folder], resolved.settings, environ, launcher.paths, secrets))
    return launches


def _named(launcher: Launcher, name: str) -> "Launch":
    launches = {launch.name: launch for launch in _launches(launcher)}
    if name not in launches:
        known = f"this folder has {', '.join(launches)}" if launches else "`turnd mcp add` adds one"
        raise CommandError(f"there is no MCP server {name!r}; {known}")
    return launches[name]


def _run(task: Callable[[Any], Awaitable[Result]], argument: object) -> Result:
    import logging

    import structlog
    import trio

    from sessions.tools.function import ToolError

    # Each failure is printed as a result. A log's line would say it twice, and without redaction.
    logging.disable()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        return trio.run(task, argument)
    except ToolError as error:
        raise CommandError(str(error)) from None
    except BaseExceptionGroup as failures:
        if failures.subgroup(KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise


mcp = group(
    "add MCP servers, try them, and log in to them",
    "turnd mcp add tracker https://tracker.example.com/mcp",
    {"add": add, "list": list_servers, "login": login, "logout": logout},
)
