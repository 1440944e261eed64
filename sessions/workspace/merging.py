"""Makes, merges and removes sessions' worktrees. Each is known by a session's workspace, which is in it."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Literal, TypeVar

from sessions.workspace import worktrees
from sessions.workspace.checkpoints import Checkpoints, Refusal
from sessions.workspace.ledger import Ledger
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.restoring import Plan, notes_on
from sessions.workspace.spans import Owner
from sessions.workspace.undo_stack import Restored, UndoStack, files_of
from sessions.workspace.versions import WHY_NO_COPY, named, shown
from sessions.workspace.worktrees import Work, Worktree

T = TypeVar("T")


class Worktrees:
    """Every method raises Refusal."""

    def __init__(self, checkpoints: Checkpoints, folder: str) -> None:
        self._checkpoints, self._folder = checkpoints, folder
        self._holds_secret = checkpoints.holds_secret

    async def create(self, workspace: str, name: str | None, copy: Sequence[str]) -> str:
        """Returns the workspace's place in a new worktree."""
        path = worktrees.new_path(os.path.realpath(self._folder), workspace, name)

        def make(ledger: Ledger) -> bytes:
            return worktrees.create(
                ledger, path, os.fsencode(workspace), copy, self._holds_secret, self._checkpoints.baton
            )

        return os.fsdecode(await self._checkpoints.attempt(path, make))

    async def needs_set_up(self, workspace: str) -> bool:
        return bool(await self._with(workspace, lambda _, worktree: not worktree.is_set_up))

    async def note_set_up(self, workspace: str) -> None:
        def note(ledger: Ledger, worktree: Worktree) -> None:
            worktree.is_set_up = True
            worktree.save(ledger)

        await self._with(workspace, note)

    async def unmerged(self, workspace: str) -> str | None:
        """A few words on what removing it would lose."""

        def describe(ledger: Ledger, worktree: Worktree) -> str | None:
            if changes := Work(ledger, worktree, self._holds_secret).changes:
                return named([os.path.relpath(change.path, worktree.checkout) for change in changes], 10)
            return f"commits on {worktree.branch}" if worktrees.has_commits_left_behind(worktree) else None

        return await self._with(workspace, describe)

    async def paths_to_merge(self, workspace: str) -> list[str]:
        work = await self._with(workspace, lambda ledger, worktree: Work(ledger, worktree, self._holds_secret))
        return [os.fsdecode(change.path) for change in work.changes] if work else []

    async def merge(
        self,
        workspace: str,
        owner: Owner,
        kind: Literal["turn", "merge"],
        only: Collection[str] | None = None,
        markers: bool = False,
    ) -> Restored:
        """It is a step of its own for `undo`, or part of a turn's."""
        work = await self._with(workspace, lambda ledger, worktree: Work(ledger, worktree, self._holds_secret))
        if work is None or not os.path.isdir(workspace):
            raise Refusal(f"the worktree {workspace} is gone")
        session, seq = owner.session, owner.seq
        allowed = None if only is None else set(map(os.fsencode, only))

        def land(ledger: Ledger) -> Restored:
            stack = UndoStack(self._checkpoints, ledger, session)
            if finished := stack.finished_by_recovery("merge"):
                return finished
            changes = [work.kept(change) for change in work.changes if allowed is None or change.path in allowed]
            left = {c.path: f"{WHY_NO_COPY[c.gap]}; copy it from {workspace} yourself" for c in changes if c.gap}
            due = [change for change in changes if not change.gap]
            plan = Plan(ledger, self._holds_secret, "mark" if markers else "refuse")
            plan.add_with_folders(due, work.checkout)
            if plan.conflicts:
                remedy = "; --markers merges anyway, and marks the conflicts" * (kind == "merge" and not markers)
                conflicts = named(sorted(set(plan.conflicts)))
                raise Refusal(f"nothing was merged, because both sides changed: {conflicts}{remedy}")

            def bookkeeping() -> None:
                step = ledger.turn_step(session, seq) if kind == "turn" else ledger.add_step(session, seq, kind)
                ledger.record(step, plan.changes)
                work.note_merged(step, due)

            if due:
                failed = stack.land("merge", plan.changes, bookkeeping)
                work.note_unmerged(failed)
                left |= failed
                if kind == "turn":
                    self._checkpoints.give_news(owner)
            notes = [f"{shown(path)} conflicts: {outcome}" for path, outcome in plan.overruled.items()] + notes_on(left)
            return Restored(files_of(change for change in plan.changes if change.path not in left), notes)

        return await self._checkpoints.attempt(EVERYWHERE, land)

    async def remove(self, workspace: str) -> None:
        await self._with(workspace, worktrees.remove)

    async def remove_half_made(self) -> None:
        def sweep(ledger: Ledger) -> None:
            for worktree in worktrees.all_worktrees(ledger):
                if not worktree.is_whole:
                    worktrees.remove(ledger, worktree)

        await self._checkpoints.attempt(EVERYWHERE, sweep)

    async def _with(self, workspace: str, job: Callable[[Ledger, Worktree], T]) -> T | None:
        def found(ledger: Ledger) -> T | None:
            worktree = worktrees.find(ledger, os.fsencode(workspace))
            return job(ledger, worktree) if worktree else None

        return await self._checkpoints.attempt(os.fsencode(workspace), found)
