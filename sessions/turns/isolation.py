"""A turn's part in worktrees: setting up its own, and giving task agents theirs and merging those."""

import os
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import msgspec
import trio

from protocol.events import Action
from sessions.policy.decision import Decision
from sessions.services import Services
from sessions.tools.function import ToolContext, ToolError, performing
from sessions.tools.toolbox import Toolbox
from sessions.turns import tasks
from sessions.turns.changes import owning_turn
from sessions.turns.turn import Turn
from sessions.workspace.checkpoints import Refusal
from sessions.workspace.spans import Owner

SET_UP_TIMEOUT_MS = 30 * 60_000
TASK_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
STRICTEST_FIRST = ("deny", "ask", "allow")


async def set_up(services: Services, context: ToolContext, toolbox: Toolbox) -> None:
    """Run the project's set-up command in a new worktree. It is judged and jailed as any other command is."""
    command = context.settings.worktree.setup
    if not command or context.policy.mode == "plan":
        return
    if await services.worktrees.needs_set_up(context.workspace):
        arguments = msgspec.json.encode({"command": command, "timeoutMs": SET_UP_TIMEOUT_MS}).decode()
        shown = await toolbox.call_direct(context, "sh", arguments)
        await services.worktrees.note_set_up(context.workspace)
        if shown.failed:
            context.remind(f"The worktree's set-up command `{command}` failed:\n{shown.text}")


async def run_apart(services: Services, context: ToolContext, run_task: Callable[..., Awaitable[Turn]]) -> str:
    """Run a task in a new worktree, which is removed again if nothing was done in it. Returns the report."""
    with _worded(), trio.CancelScope(shield=True):
        workspace = await services.worktrees.create(context.workspace, "task", context.settings.worktree.copy)
    try:
        task = await run_task(workspace=workspace, project=context.project)
    finally:
        with _worded(), trio.CancelScope(shield=True):
            if not (unmerged := await services.worktrees.unmerged(workspace)):
                await services.worktrees.remove(workspace)
    note = "\n[It changed nothing in its worktree.]"
    if unmerged:
        note = f'\n[Its work is in a worktree: {unmerged}. To bring it here, call merge("{task.session.id}") in js.]'
    try:
        return await tasks.report(task) + note
    except ToolError as error:
        raise ToolError(f"{error}{note}") from None


@contextmanager
def _worded() -> Iterator[None]:
    try:
        yield
    except Refusal as why:
        raise ToolError(str(why)) from None


async def merge_task(services: Services, context: ToolContext, turn: Turn, task: str) -> list[str]:
    parent, owning = turn.session.record, owning_turn(turn)
    ids = TASK_ID.findall(task)
    record = services.store.records.by_id(ids[-1]) if ids else None
    if record is None or record.parent != parent.number or record.workspace == parent.workspace:
        raise ToolError("merge takes the report, or the id in it, of a task of yours that changed its worktree")
    with _worded():
        paths = await services.worktrees.paths_to_merge(record.workspace)
        policy = context.policy.for_thread()
        decisions = await trio.to_thread.run_sync(lambda: [policy.write(path, path) for path in paths])
        decision = min(decisions, key=lambda each: STRICTEST_FIRST.index(each.verdict), default=Decision("allow"))
        names = ", ".join(os.path.relpath(path, context.workspace) for path in paths[:50])
        action = Action(context.action_id(), "other", f"merge a task's {len(paths)} file(s): {names}")
        async with performing(context, action, decision):
            merged = await services.worktrees.merge(
                record.workspace, Owner(owning.session.id, owning.seq), "turn", only=paths
            )
            if not merged.notes:
                await services.worktrees.remove(record.workspace)
    for note in merged.notes:
        context.remind(note)
    return [os.path.relpath(path, context.workspace) for path in merged.paths]
