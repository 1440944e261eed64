"""The verbs for what sessions have changed: undo, redo, rewind, diff, and those of worktrees."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import TypeVar

import trio

from protocol import changes as wire
from protocol.errors import REFUSED, RpcError
from protocol.events import FileStat, Reminder
from protocol.methods import Open, Rewind
from sessions.cache.cache import Cache
from sessions.cache.environment import Environment
from sessions.registry import Registry, normal_workspace
from sessions.services import Services
from sessions.session import Session
from sessions.store.records import Record
from sessions.timeline import has_turn_without_changes
from sessions.turns.changes import learn_secrets
from sessions.turns.runner import Runner
from sessions.workspace import format_1, worktrees
from sessions.workspace.ledger import Ledger
from sessions.workspace.patch import patch
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.repository import folders_from_root
from sessions.workspace.spans import Owner
from sessions.workspace.undo_stack import Restored, UndoStack

T = TypeVar("T")

PASSED_OVER = (
    "A later turn ran commands but changed no file that checkpoints cover, so this undid an earlier one. "
    "What those commands did in ignored folders or elsewhere stays."
)
MOST_NAMED = 50


class Changes:
    """Besides RpcError, every verb raises `workspace.checkpoints.Refusal`."""

    def __init__(self, services: Services, registry: Registry, cache: Cache, runner: Runner) -> None:
        self._services, self._registry, self._cache, self._runner = services, registry, cache, runner
        self._store, self._checkpoints, self._worktrees = services.store, services.checkpoints, services.worktrees
        self._checkpoints.learn_secrets = partial(learn_secrets, services)
        if self._checkpoints.exists:
            services.spawn(self._recover)

    async def undo(self, session: Session, force: bool) -> Restored:
        async with self.between_turns(session):
            undone = await self._restore(session, lambda stack: stack.undo(force))
            self._remind(session, "The user undid your last changes to", undone)
            if undone.seq and await has_turn_without_changes(session.log, undone.seq):
                undone.notes.append(PASSED_OVER)
        return undone

    async def redo(self, session: Session, force: bool) -> Restored:
        async with self.between_turns(session):
            redone = await self._restore(session, lambda stack: stack.redo(force))
            self._remind(session, "The user brought back your undone changes to", redone)
        return redone

    async def rewind(self, session: Session, seq: int, wanted: Rewind) -> Restored:
        """Put the files back as they were before the turn whose `turn.queued` has this seq. Call it `between_turns`."""
        undone = await self._restore(session, lambda stack: stack.rewind(seq, wanted.force))
        if wanted.only == "files":
            self._remind(session, "The user undid your recent changes to", undone)
        return undone

    async def diff(self, session: Session, seq: int | None, stat_only: bool) -> wire.Patch:
        workspace = os.fsencode(session.record.workspace)

        def describe(ledger: Ledger) -> wire.Patch:
            stack = UndoStack(self._checkpoints, ledger, session.id)
            text, notes = ("", []) if stat_only else patch(ledger, stack.net_changes(seq), workspace)
            return wire.Patch(
                self._services.secrets.redact(text), stack.stats(workspace, seq, most=None), notes + stack.gaps(seq)
            )

        await self._learn_secrets(session.record)
        await self._adopt_format_1(session.record)
        return await self._checkpoints.attempt(workspace, describe)

    async def copy(self, source: Session, fork: Session, before_seq: int) -> None:
        """Let a fork take back the turns that it has inherited."""
        await self._adopt_format_1(source.record)
        if self._checkpoints.exists:
            await self._checkpoints.attempt(
                EVERYWHERE, lambda ledger: ledger.copy_steps(source.id, fork.id, before_seq)
            )
            await self._refresh_files(fork)

    async def move(self, record: Record, old: str, new: str) -> None:
        """Before a session goes to another folder: if that is its old one, moved, its checkpoints follow."""

        def follow(ledger: Ledger) -> None:
            source, target = os.fsencode(old), os.fsencode(new)
            if worktree := worktrees.find(ledger, os.fsencode(record.workspace)):
                target = os.fsencode(next(iter(folders_from_root(new)), new))
                source = os.path.normpath(os.path.join(source, os.path.relpath(target, os.fsencode(new))))
                worktrees.follow_checkout(ledger, worktree, target)
            with ledger.transaction():
                ledger.move_steps(record.id, source, target)

        if self._checkpoints.exists and (not os.path.isdir(old) or os.path.realpath(old) == new):
            await self._checkpoints.attempt(EVERYWHERE, follow)

    # Worktrees

    async def open_in_worktree(self, wanted: Open) -> tuple[Session, bool]:
        project = normal_workspace(wanted.cwd)
        if session := self._registry.find(wanted):
            if session.record.project is None:
                raise RpcError(REFUSED, "that session has no worktree: only a new session can be given one")
            return session, False
        await learn_secrets(self._services, os.fsencode(project))
        copy = self._services.config.resolve(project).settings.worktree.copy
        with trio.CancelScope(shield=True):
            workspace = await self._worktrees.create(project, wanted.session, copy)
            if session := self._registry.find(wanted):  # another client has made it meanwhile
                await self._worktrees.remove(workspace)
                return session, False
        fields = {"name": wanted.session, "external_id": wanted.external_id, "project": project}
        return self._registry.create(workspace, wanted.channel, **fields), True

    async def merge(self, session: Session, markers: bool) -> Restored:
        if session.record.project is None:
            raise RpcError(REFUSED, "this session has no worktree: its changes are in the checkout already")
        async with self.between_turns(session):
            await self._learn_secrets(session.record)
            owner = Owner(session.id, session.log.seq)
            return await self._worktrees.merge(session.record.workspace, owner, "merge", markers=markers)

    async def unmerged(self, sessions: Sequence[Session]) -> list[str]:
        """One line for each worktree that has unmerged work, and that would go with these sessions."""
        found = []
        for record in self._last_users(self._with_tasks(session.record for session in sessions)):
            if work := await self._worktrees.unmerged(record.workspace):
                found.append(f"{record.name or record.id} has unmerged work in {record.workspace}: {work}")
        return found

    async def forget(self, record: Record) -> None:
        """Remove a session's checkpoints and, unless another session works there, its worktree."""

        def delete(ledger: Ledger) -> None:
            with ledger.transaction():
                # A fork may share the worktree, and an undone merge must not come to count as made.
                ledger.run(
                    "DELETE FROM bases WHERE step IN (SELECT number FROM steps WHERE undone AND session = ?)", record.id
                )
                for table in ("steps", "tree_users", "pending"):
                    ledger.run(f"DELETE FROM {table} WHERE session = ?", record.id)

        if self._checkpoints.exists:
            for last in self._last_users([record]):
                await self._worktrees.remove(last.workspace)
            await self._checkpoints.attempt(os.fsencode(record.workspace), delete)

    async def shrink(self) -> None:
        if self._checkpoints.exists:
            await self._checkpoints.attempt(EVERYWHERE, self._checkpoints.tidy)

    def _with_tasks(self, records: Iterable[Record]) -> list[Record]:
        return [
            each for record in records for each in (record, *self._with_tasks(self._store.records.children(record)))
        ]

    def _last_users(self, leaving: Sequence[Record]) -> list[Record]:
        """One of these records for each worktree that no other session works in."""
        numbers = {record.number for record in leaving}
        last: dict[str, Record] = {}
        sql = "SELECT number FROM sessions WHERE workspace = ? AND project IS NOT NULL"
        for record in leaving:
            if record.project and {row[0] for row in self._store.database.query(sql, record.workspace)} <= numbers:
                last.setdefault(record.workspace, record)
        return list(last.values())

    # Shared by the verbs

    @asynccontextmanager
    async def between_turns(self, session: Session) -> AsyncIterator[Environment]:
        if self._runner.turns(session):
            raise RpcError(REFUSED, "a turn is running in this session: wait for it, or cancel it")
        async with self._cache.hold(session) as environment:
            if session.deleted:
                self._cache.drop(session)
                raise RpcError(REFUSED, "the session was deleted")
            with trio.CancelScope(shield=True):  # a client that leaves must not keep the model from being told
                yield environment

    async def _learn_secrets(self, record: Record) -> None:
        """No turn may have run since the daemon started."""
        for folder in filter(None, (record.workspace, record.project)):
            await learn_secrets(self._services, os.fsencode(folder))

    async def _restore(self, session: Session, verb: Callable[[UndoStack], Restored]) -> Restored:
        await self._learn_secrets(session.record)
        await self._adopt_format_1(session.record)
        restored = await self._with_stack(session, EVERYWHERE, verb)
        await self._refresh_files(session)
        return restored

    async def _with_stack(self, session: Session, path: bytes, job: Callable[[UndoStack], T]) -> T:
        return await self._checkpoints.attempt(
            path, lambda ledger: job(UndoStack(self._checkpoints, ledger, session.id))
        )

    async def _refresh_files(self, session: Session) -> None:
        workspace = os.fsencode(session.record.workspace)
        files: list[FileStat] = await self._with_stack(session, workspace, lambda stack: stack.stats(workspace))
        if not session.deleted:
            self._store.records.update(session.record, files=files)

    def _remind(self, session: Session, what: str, restored: Restored) -> None:
        if restored.paths and not session.deleted:
            rest = len(restored.paths) - MOST_NAMED
            paths = ", ".join(restored.paths[:MOST_NAMED]) + f" and {rest} more" * (rest > 0)
            session.log.append(None, Reminder(f"{what}: {paths}."))

    async def _recover(self) -> None:
        """Opening the ledger completes what a killed daemon left."""
        await self._worktrees.remove_half_made()
        for session_id in self._checkpoints.recovered:
            if record := self._store.records.by_id(session_id):
                await self._refresh_files(self._registry.of(record))

    async def _adopt_format_1(self, record: Record) -> None:
        query, holds_secret = self._store.database.query, self._checkpoints.holds_secret
        sql = "SELECT turn, path, after_digest, withheld, before FROM changes WHERE session = ?"
        if not (rows := query(sql, record.number)):
            return
        sql = "SELECT min(position) FROM events WHERE position > ? AND position < ? AND turn = ?"
        owner = Owner(record.id, query(sql, record.origin, record.horizon, rows[0][0])[0][0] - record.origin)
        kept = [row[1:] for row in rows]
        await self._checkpoints.attempt(EVERYWHERE, lambda ledger: format_1.adopt(ledger, owner, kept, holds_secret))
        self._store.database.commit([("DELETE FROM changes WHERE session = ?", (record.number,))])
