"""`turnd import`: takes over permission rules, hooks and MCP servers from Claude Code and Codex."""

import json
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from daemon.cli.connection.follower import workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CommandError
from daemon.cli.output import exact, say, write
from daemon.cli.parser import Option, command

if TYPE_CHECKING:
    from sessions.settings.foreign import Translation
    from sessions.settings.takeover import Takeover


@command("take over Claude Code's and Codex's rules, hooks and MCP servers", "turnd import")
@Option("-y", "--yes", action="store_true", help="write without asking")
def take_over(args: Namespace, launcher: Launcher) -> None:
    from sessions.settings import takeover
    from sessions.settings.errors import SettingsError

    try:
        plan = takeover.plan(launcher.paths, os.path.realpath(workspace()))
        write("".join(f"{exact(line)}\n" for line in _preview(plan)))
        if not (changes := [each for each in plan if each.additions()]):
            say("There is nothing new to import.")
            return
        for change in changes:
            if args.yes or _confirmed(change.target):
                is_in_use = takeover.carry_out(launcher.paths, change)
                say(f"Wrote {change.target}." + ("" if is_in_use else " Read all of it, then run `turnd trust`."))
    except SettingsError as error:
        raise CommandError(str(error)) from None
    if client := launcher.find_running():
        with client:
            client.call("_turnd/reload")


def _confirmed(target: str) -> bool:
    if not os.isatty(0):
        say(f"{target} was not written. To write it, run `turnd import --yes`.")
        return False
    try:
        return input(f"Write {exact(target)}? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _preview(plan: list["Takeover"]) -> Iterator[str]:
    for change in plan:
        for found in change.sources:
            if lines := list(_additions(found, is_private=change is plan[0])):
                yield from (f"From {found.source} to {change.target}:", *(f"  {_inert(line)}" for line in lines))
    if any(found.allow for found in plan[-1].sources):
        yield "In this project, its `allow` rules take the place of your own."
    for found in (found for change in plan for found in change.sources if found.skipped):
        yield f"Not taken from {found.source}:"
        yield from (f"  {_inert(each.name)}: {_inert(each.reason)}" for each in found.skipped)


def _additions(found: "Translation", is_private: bool) -> Iterator[str]:
    yield from (f"allow {rule}" for rule in found.allow)
    yield from (f"deny {rule}" for rule in found.deny)
    for event, hooks in found.hooks.items():
        yield from (f"hook {event} {json.dumps(hook, ensure_ascii=False)}" for hook in hooks)
    for name, table in found.servers.items():
        yield f"server {name} {json.dumps(_without_secrets(table) if is_private else table, ensure_ascii=False)}"


def _without_secrets(server: dict[str, Any]) -> dict[str, Any]:
    """Only of the user's own: a project's may be a stranger's, and must be seen whole."""
    hidden = {
        key: {name: text if re.fullmatch(r"(\w+ )?\$\{\w+\}", text) else "[hidden]" for name, text in values.items()}
        for key, values in server.items()
        if key in ("env", "headers")
    }
    return server | hidden


def _inert(text: str) -> str:
    return text.replace("\n", "\\n")
