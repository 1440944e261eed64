"""A command with what the shell knows of it, and what the next daemon needs of that."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from sessions.tools.shell.command import Command, SavedCommand

if TYPE_CHECKING:
    from sessions.tools.shell.jailing.stay import Stay


class Run(Command):
    cwd = "/"
    secret_files: Collection[str] = ()
    stay: "Stay | None" = None
    is_told = False  # the model knows that it has ended

    @property
    def shown_code(self) -> int:
        if self.timed_out:
            return 124  # as with timeout(1)
        return -1 if self.code is None else self.code or int(bool(self.stay and self.stay.unpublished))


class SavedRun(Struct):
    command: SavedCommand
    job: int | None
    cwd: str
    is_told: bool
    descriptors: list[int]  # by their index
    stay: Any  # for the jail to read, if it ran there


class SavedShell(Struct):
    runs: list[SavedRun]
    last_job: int
    jail: Any
