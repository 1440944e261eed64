"""The slash commands that an editor is offered, and those of them that are answered without a turn."""

import os
import re
from collections.abc import Awaitable, Callable
from typing import Final, Literal

import structlog
from msgspec import Struct

from daemon.acp import options
from daemon.acp.updates import Update, changed_files, message
from daemon.connection import Connection
from daemon.methods import changes, core
from protocol import changes as wire
from protocol.content import ADDED_TEXT, Block, Resource, ResourceBlock, TextBlock, own_words
from protocol.errors import INVALID_PARAMS, REFUSED, RpcError
from protocol.markdown import fenced
from protocol.methods import Rewind, SessionRef
from protocol.setup import CommandInfo, DescribeSetup
from protocol.slash import SHARED
from sessions.inbox import cost_of
from sessions.session import Session
from sessions.settings.errors import SettingsError
from sessions.tools.clipping import clip

TYPED = re.compile(r"\s*/(\w+)(?:\s+(.*?))?\s*", re.DOTALL)
MOST_TYPED = 2_000
PATCH_CHARACTERS = 200_000
MOST_LISTED = 50


class Answer(Struct):
    text: str
    changed: list[str] = []  # absolute paths


async def _undo(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    undone = await changes.undo(client, wire.Undo(session.id, bool(given[0])))
    return _report(session, "Reverted", undone.reverted, undone.notes)


async def _redo(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    redone = await changes.redo(client, wire.Undo(session.id, bool(given[0])))
    return _report(session, "Restored", redone.restored, redone.notes)


async def _merge(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    merged = await changes.merge(client, wire.Merge(session.id, bool(given[0])))
    return _report(session, "Merged", merged.merged, merged.notes)


async def _diff(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    shown = await changes.diff(client, wire.ShowDiff(session.id, int(given[0]) if given[0] else None))
    parts = [fenced(clip(shown.patch, PATCH_CHARACTERS), "diff") if shown.patch else "No file was changed."]
    if len(shown.patch) > PATCH_CHARACTERS:
        parts.append(f"`turnd diff {session.id[:8]}` prints all of it.")
    return Answer("\n\n".join(parts + shown.notes))


async def _rewind(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    if not given[0]:
        turns = (await core.turns(client, SessionRef(session.id))).turns[-MOST_LISTED:]
        rows = [f"{t.number:>3}  {t.summary}" + f"  ({changed_files(t.files)})" * bool(t.files) for t in turns]
        return Answer(
            fenced("\n".join(rows)) + "\n\n`/rewind N` goes back to before turn N." if rows else "No turns yet."
        )
    only: Literal["files", "chat"] | None = "files" if given[2] == "files" else "chat" if given[2] else None
    done = await core.rewind(client, Rewind(session.id, int(given[1]), only, bool(given[3])))
    prompt = [f"Turn {given[1]} was:\n\n{fenced(done.prompt)}"] * (only != "files")
    return _report(session, "Reverted", done.files, done.notes + prompt)


async def _rename(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    return Answer(f"The session is now called: {options.rename(client, session, given[0])}")


async def _cost(client: Connection, session: Session, given: re.Match[str]) -> Answer:
    cost = cost_of(session.record, client.engine.turns(session))
    return Answer("A model's price is unknown." if cost is None else f"This session has cost ${cost:,.4f}.")


def _report(session: Session, verb: str, paths: list[str], notes: list[str]) -> Answer:
    folder = os.path.join(session.record.workspace, "")
    names = [path.removeprefix(folder) for path in paths[:MOST_LISTED]]
    names += [f"and {len(paths) - MOST_LISTED} more"] * (len(paths) > MOST_LISTED)
    listing = f"{verb}:\n\n" + fenced("\n".join(names)) if paths else "No file was changed."
    return Answer("\n\n".join([listing, *notes]), paths)


# Each of the others is a turn.
ANSWERED: Final[dict[str, Callable[[Connection, Session, re.Match[str]], Awaitable[Answer]]]] = {
    "diff": _diff,
    "undo": _undo,
    "redo": _redo,
    "rewind": _rewind,
    "merge": _merge,
    "rename": _rename,
    "cost": _cost,
}
NEVER_TWICE = ("undo", "redo", "rewind", "merge")


async def advertise(client: Connection, session: Session) -> None:
    """Send turnd's own commands, then the skills and commands of the user and the project."""
    try:
        wanted = DescribeSetup(session.id, only_commands=True)
        found = (await client.engine.describe_setup(wanted, client.own_environ)).commands
    except (SettingsError, RpcError) as error:  # the session's next turn reports it
        structlog.get_logger().warning("commands not found", session=session.id, error=str(error))
        found = []
    own = [
        CommandInfo(name, command.purpose.capitalize(), command.hint)
        for name, command in SHARED.items()
        if name != "merge" or session.record.project
    ]
    offered = [
        {"name": each.name, "description": each.description} | ({"input": {"hint": each.hint}} if each.hint else {})
        for each in (*own, *(each for each in found if each.name not in SHARED))
    ]
    update = {"sessionUpdate": "available_commands_update", "availableCommands": offered}
    client.peer.notify("session/update", {"sessionId": session.id, "update": update})


def with_command_first(prompt: list[Block]) -> list[Block]:
    """The texts that an editor puts around a command become attachments, so that it is known for one."""
    words = own_words(prompt) if len(prompt) > 1 else ""
    if not words.startswith("/"):
        return prompt
    return [
        ResourceBlock(Resource("editor:context", block.text))
        if isinstance(block, TextBlock) and block.text.startswith(ADDED_TEXT)
        else block
        for block in prompt
    ]


def typed_in(prompt: list[Block]) -> tuple[str, str] | None:
    """The name and the arguments, if the prompt is a command that is answered here."""
    words = own_words(prompt)
    found = TYPED.fullmatch(words) if len(words) <= MOST_TYPED else None
    return (found[1], found[2] or "") if found and found[1] in ANSWERED else None


async def run(client: Connection, session: Session, name: str, arguments: str, *, is_resent: bool) -> list[Update]:
    command = SHARED[name]
    if not (given := re.fullmatch(command.arguments, arguments)):
        raise RpcError(INVALID_PARAMS, f"usage: /{name} {command.hint}".rstrip())
    if is_resent and name in NEVER_TWICE:
        raise RpcError(REFUSED, f"the daemon restarted under /{name}, which may have run: check with /diff")
    answer, own_id = await ANSWERED[name](client, session, given), f"{name}-{os.urandom(6).hex()}"
    # An edit with its locations is what makes an editor load those files again.
    card: Update = {"sessionUpdate": "tool_call", "toolCallId": own_id, "title": name.title(), "kind": "edit"}
    card |= {"status": "completed", "locations": [{"path": path} for path in answer.changed]}
    return [card] * bool(answer.changed) + [message(own_id, answer.text)]
