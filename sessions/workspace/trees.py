"""The trees that are open, and the limits on their number and on their copies. All of it blocks."""

import time
from collections.abc import Collection, Iterable
from typing import Protocol

from sessions.workspace.copies import Shelf
from sessions.workspace.ledger import Ledger
from sessions.workspace.survey import TooLarge
from sessions.workspace.tree import Tree

MOST_COPIES_BYTES = 4 << 30
OPEN_TREES = 8
TRUSTED_NS = 10 * 10**9  # for this long within one turn, inotify alone vouches for the files
IDLE_TREE_S = 600  # then a large one rests, and any other is closed
MOST_RESTING_WATCHES = 20_000  # the user's editor needs watches too
LARGE_BYTES = 4 << 20  # of copies
# A user has 128 inotify instances for all programs, so with many trees open only the large ones get one.
MANY_TREES = 16
WATCHED_AMONG_MANY_FROM = 1_000  # files


class Secrets(Protocol):
    generation: int  # rises whenever a new one is learnt

    def in_file(self, content: bytes) -> bool: ...


class Trees:
    def __init__(self, folder: str, own: Iterable[bytes], secrets: Secrets) -> None:
        self._folder, self._own, self._secrets = folder, list(own), secrets
        self._open: dict[bytes, Tree] = {}
        self._used_at: dict[bytes, float] = {}
        self._resting: set[bytes] = set()
        self._too_large: set[bytes] = set()
        self._checked: dict[bytes, int] = {}  # the generation of secrets that a tree's copies are known to be free of

    @property
    def are_idle(self) -> bool:
        return not (self._open.keys() - self._resting or self._too_large)

    def get(self, root: bytes) -> Tree | None:
        return self._open.get(root)

    def open(self, ledger: Ledger, root: bytes) -> Tree:
        if root not in self._open:
            watched_from = 0 if len(self._open) < MANY_TREES else WATCHED_AMONG_MANY_FROM
            shelf = Shelf.of(self._folder, root)
            self._open[root] = Tree(ledger, shelf, root, self._own, self._secrets.in_file, watched_from)
        self._note_use(root)
        return self._open[root]

    def is_cold(self, root: bytes) -> bool:
        """Whether it is large, and closed. It does not block."""
        if root in self._open:
            return False
        shelf = Shelf.of(self._folder, root)
        return shelf.copied_bytes() > LARGE_BYTES or shelf.packs.exist

    def is_due(self, root: bytes, turn_began_ns: int) -> bool:
        """Whether all of its files are to be checked before a command. It does not block."""
        tree = self._open.get(root)
        return tree is not None and tree.checked_ns < max(turn_began_ns, time.time_ns() - TRUSTED_NS)

    def skip_scan(self, root: bytes) -> bool:
        """Whether neither `prepare` nor a scan has anything to do. It does not block."""
        tree = self._open.get(root)
        if not (tree and self._checked.get(root, 0) == self._secrets.generation and tree.is_unchanged()):
            return False
        self._note_use(root)
        return True

    def prepare(self, ledger: Ledger, root: bytes) -> None:
        """Before a scan whose changes do not count. A file may have been copied before its secret was known."""
        if root in self._too_large:
            raise TooLarge
        generation = self._secrets.generation
        if self._checked.get(root, 0) != generation:
            if self.open(ledger, root).has_copied_a_secret():
                self.discard(ledger, root)
            self._checked[root] = generation

    def discard(self, ledger: Ledger, root: bytes, is_too_large: bool = False) -> None:
        self._close(root)
        ledger.run("DELETE FROM folders WHERE root = ?", root)
        Shelf.of(self._folder, root).remove()
        if is_too_large:
            self._too_large.add(root)

    def tidy(self, ledger: Ledger, busy: Collection[bytes]) -> None:
        """Rest or close the idle ones, and discard those that no session needs or that there is no room for."""
        now = time.monotonic()
        self._too_large = {root for root in self._too_large if now - self._used_at[root] < IDLE_TREE_S}
        used = {root for (root,) in ledger.run("SELECT DISTINCT root FROM tree_users")}
        roots = {root for (root,) in ledger.run("SELECT DISTINCT root FROM folders")} | self._open.keys()
        room, watches = MOST_COPIES_BYTES, MOST_RESTING_WATCHES
        for rank, root in enumerate(sorted(roots, key=lambda root: -self._used_at.get(root, 0))):
            shelf = Shelf.of(self._folder, root)
            room -= shelf.copied_bytes()
            if root in busy:
                continue
            is_wasteful = (root in self._open and self._open[root].is_wasteful) or shelf.packs.outlived_bytes()
            if room < 0 or root not in used or is_wasteful:
                self.discard(ledger, root)
            elif rank >= OPEN_TREES:
                self._close(root)
            elif root in self._open and now - self._used_at[root] > IDLE_TREE_S:
                if 0 < self._open[root].watches_worth_keeping <= watches:
                    watches -= self._open[root].watches_worth_keeping
                    self._open[root].rest()
                    self._resting.add(root)
                else:
                    self._close(root)
        known = {Shelf.of(self._folder, root).name for root in roots}
        for shelf in Shelf.all_in(self._folder):
            if shelf.name not in known:  # the daemon was killed in its first scan
                shelf.remove()

    def close(self) -> None:
        for root in list(self._open):
            self._close(root)

    def _note_use(self, root: bytes) -> None:
        self._used_at[root] = time.monotonic()
        self._resting.discard(root)

    def _close(self, root: bytes) -> None:
        self._resting.discard(root)
        if tree := self._open.pop(root, None):
            tree.close()
