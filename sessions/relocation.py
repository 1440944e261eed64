"""Where a session works: following a project that has moved, and the folders beside its workspace."""

import os
from collections.abc import Sequence

import trio

from protocol.errors import INVALID_PARAMS, REFUSED, RpcError
from protocol.events import Reminder
from sessions.cache.cache import Cache
from sessions.changes import Changes
from sessions.registry import Registry, normal_folders, normal_workspace
from sessions.services import Services
from sessions.session import Session
from sessions.turns.runner import Runner

LOOK_SECONDS = 1  # another project's folder may be on a mount that hangs


class Relocation:
    """A session moves only to a folder that a client has named, so a link that a command plants leads nowhere."""

    def __init__(self, services: Services, registry: Registry, cache: Cache, runner: Runner, changes: Changes) -> None:
        self._records, self._changes = services.store.records, changes
        self._registry, self._cache, self._runner = registry, cache, runner

    async def follow_links(self, cwd: str) -> None:
        """Move to `cwd` the sessions whose folder is now a link to it. One that is busy follows at a later call."""
        here = normal_workspace(cwd)
        if not (others := [folder for folder in self._records.homes() if folder != here]):
            return
        moved: list[str] = []
        with trio.move_on_after(LOOK_SECONDS):
            moved = await trio.to_thread.run_sync(_leading_to, here, others, abandon_on_cancel=True)
        for session in [self._registry.of(record) for folder in moved for record in self._records.at_home_in(folder)]:
            if not self._runner.turns(session):
                await self._move(session, here)

    async def settle(self, session: Session, cwd: str, folders: Sequence[str]) -> None:
        """From now on the session works in `cwd`, and may write just these other folders."""
        record, here, beside = session.record, normal_workspace(cwd), normal_folders(folders)
        if here not in (record.workspace, record.project):
            if not os.path.isdir(here):
                raise RpcError(INVALID_PARAMS, f"the workspace {cwd} is not a folder")
            if self._runner.turns(session):
                raise RpcError(REFUSED, f"the session has a turn under way in {record.workspace}, not in {cwd}")
            if record.project and os.path.isdir(record.project) and os.path.realpath(record.project) != here:
                raise RpcError(REFUSED, f"the session has a worktree of {record.project}, not of {cwd}")
            await self._move(session, here)
        if beside != record.folders:
            self._records.update(record, folders=beside)

    async def _move(self, session: Session, here: str) -> None:
        record = session.record
        async with self._cache.hold(session) as environment:
            await environment.variables.save()
            self._cache.drop(session)  # its jail, its config and its instructions are of the old folder
            if session.deleted or here in (record.workspace, record.project):
                return
            old, changes = record.checkout, dict[str, str | None]()
            await self._changes.move(record, old, here)
            # The new folder may have a session by that name already. This one is then found by its id.
            if record.name and self._records.by_name(here, record.name):
                changes["name"] = None
            if record.external_id and self._records.by_external_id(here, record.channel, record.external_id):
                changes["external_id"] = None
            changes["project" if record.project else "workspace"] = here
            self._records.update(record, **changes)
            session.log.append(None, Reminder(f"The project is now in {here}; it was in {old}."))


def _leading_to(here: str, folders: list[str]) -> list[str]:
    return [folder for folder in folders if os.path.realpath(folder) == here]
