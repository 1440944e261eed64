"""One command's time in the jail."""

import trio
from msgspec import Struct

from sessions.policy.decision import Place
from sessions.tools.shell.jailing.gitcopy import GitCopy, NotPublished
from sessions.tools.shell.jailing.hints import UNJAILED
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
        self.may_plant = ""  # a `.turnd` that was missing when it began
        self.unpublished = False  # git's changes were refused
        self.notes: list[str] = []

    def publish(self) -> None:
        """Let git's changes through. Blocks."""
        for copy in self.copies:
            try:
                copy.publish()
            except (NotPublished, OSError, RecursionError) as error:
                self.unpublished = True
                self.notes.append(
                    f"the jail did not apply this line's changes to {copy.repository.common}: {error}. Changes to "
                    f"files stand; see `git status`, then try again or {UNJAILED}"
                )


class SavedStay(Struct):
    place: Place
    view: int
    cwd: str
    copies: list[GitCopy]


async def discard(copies: list[GitCopy]) -> None:
    with trio.CancelScope(shield=True):
        for copy in copies:
            await trio.to_thread.run_sync(try_to_remove, copy.folder)
