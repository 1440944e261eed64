"""Checkpoints of one folder, without a daemon."""

import time
import zlib

from sessions.secrets import Secrets
from sessions.workspace.checkpoints import Checkpoints
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.spans import Owner, Span
from sessions.workspace.undo_stack import UndoStack
from tests.support.trees import shell

TOKEN = "token-1234567890"


class Bench:
    def __init__(self, nursery, tmp_path):
        self.work, self.folder, self.secrets, self.seq = tmp_path / "work", tmp_path / "kept", Secrets(), 0
        self.work.mkdir()
        self.nursery = nursery
        self.restart()

    def restart(self):
        self.checkpoints = Checkpoints(self.nursery, str(self.folder), (), self.secrets)

    async def turn(self, line):
        self.seq, self.since_ns = self.seq + 1, time.time_ns()
        await self.command(line)

    async def command(self, line, shown=""):
        """One more of the latest turn. `shown` is the line as the checkpoints get to see it."""
        span = Span(Owner("session", self.seq), bytes(self.work), True, shown.encode(), self.since_ns)
        try:
            await self.checkpoints.begin(span)
            shell(self.work, line)
        finally:
            await self.checkpoints.end(span)

    async def undo(self, force=False):
        """Returns the notes."""
        undone = await self.checkpoints.work(
            EVERYWHERE, lambda ledger: UndoStack(self.checkpoints, ledger, "session").undo(force)
        )
        return [note.replace(f"{self.work}/", "") for note in undone.notes]

    def stored(self):
        return b"".join(path.read_bytes() for path in self.folder.iterdir() if path.is_file())

    async def recorded(self):
        rows = await self.checkpoints.work(EVERYWHERE, lambda ledger: ledger.run("SELECT body FROM contents"))
        return b"".join(zlib.decompress(body) for (body,) in rows)
