"""One command's time in the jail."""

from typing import BinaryIO

import trio
from msgspec import Struct

from sessions.policy.decision import Place
from sessions.tools.shell.jailing import leftovers
from sessions.tools.shell.jailing.gitcopy import GitCopy, NotPublished
from sessions.tools.shell.jailing.hints import UNJAILED
from sessions.tools.shell.jailing.publishing import Publication
from sessions.tools.shell.jailing.view import View
from sessions.tools.shell.temp import try_to_remove
from sessions.tools.web.proxy import Visit


class Stay:
    def __init__(self, place: Place, view: View, cwd: str, copies: list[GitCopy]) -> None:
        self.place = place
        self.view = view
        self.cwd = cwd
        self.copies = copies
        self.visit: Visit | None = None
        self.in_background = False
        self.may_plant: list[str] = []  # what was missing when it began, and would act outside the jail
        self.unpublished = False  # git's changes were refused
        self.has_processes = True
        self.notes: list[str] = []
        self._due: list[tuple[GitCopy, BinaryIO]] = []

    def mark_copies(self) -> None:
        """From here on they are published, if need be by the next daemon."""
        for copy in self.copies:
            self._due.append((copy, leftovers.mark(copy)))

    async def publish(self) -> None:
        """End the line's processes, and let git's changes through, once."""
        with trio.CancelScope(shield=True):
            self.view.kill()
            await self.view.gone.wait()
            self.has_processes = False
            while self._due:
                await trio.to_thread.run_sync(self._publish, *self._due.pop(0))

    def _publish(self, copy: GitCopy, mark: BinaryIO) -> None:
        publication, common = Publication(copy), copy.repository.common
        try:
            publication.run()
        except NotPublished as why:
            self.unpublished = True
            self.notes.append(
                f"the jail did not apply this line's changes to {common}: {why}. Changes to files stand; see "
                f"`git status`, then try again or {UNJAILED}"
            )
        if publication.needs_copy:
            self.copies.remove(copy)
        if publication.left_config:
            self.notes.append(f"the jail did not apply this line's changes to {common}/config; for those, {UNJAILED}")
        leftovers.unmark(mark)


class SavedStay(Struct):
    place: Place
    view: int
    cwd: str
    copies: list[GitCopy]
    may_plant: list[str] = []


async def discard(copies: list[GitCopy]) -> None:
    with trio.CancelScope(shield=True):
        for copy in copies:
            await trio.to_thread.run_sync(try_to_remove, copy.folder)
