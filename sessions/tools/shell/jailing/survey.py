"""Finds the repositories and sockets in the folders that jailed commands write to.

A mount can protect only what exists. So a repository that was there before a command is made read-only, and one that
appears while commands run is disarmed. Only folders that have changed are listed again, and none is looked at while
inotify vouches for them all.
"""

import os
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

import structlog
from inotify_simple import INotify, flags
from msgspec import Struct

from sessions.tools.shell.jailing.repositories import Repository

UNSURVEYED = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
LARGE_FOLDER_BYTES = 1 << 16
SETTLED_NS = 20_000_000  # a folder's time moves in ticks, so it may change again without showing it
MOST_WATCHED = 10_000  # the user's editor needs watches too
NAME_EVENTS = flags.CREATE | flags.DELETE | flags.MOVE_SELF | flags.MOVED_FROM | flags.MOVED_TO | flags.ATTRIB


class Listing(Struct):
    changed: int
    folders: list[str]
    sockets: list[str]
    has_git: bool


class Survey:
    """Its owner calls `rest` when it is done."""

    def __init__(self) -> None:
        self.repositories: dict[str, Repository] = {}  # the user's, by root
        self.made: set[str] = set()  # roots of those that commands made
        self.sockets: list[str] = []
        self._listings: dict[str, Listing] = {}
        self._watch: INotify | None = None
        self._can_watch = True
        self._walked: Sequence[str] | None = None  # the roots, while the listings are known to be right
        self._found: list[str] = []

    def is_current(self, roots: Sequence[str]) -> bool:
        """Whether no name has come or gone since the last walk."""
        with suppress(BlockingIOError):
            while self._watch and os.read(self._watch.fileno(), 1 << 16):
                self._walked = None
        return self._watch is not None and self._walked == roots

    def rest(self) -> None:
        """Give the watches back, which takes the kernel some milliseconds."""
        if self._watch:
            self._watch.close()
            self._watch, self._listings = None, {}

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    @property
    def size(self) -> int:
        return len(self._listings)

    def refresh(
        self,
        roots: Sequence[str],
        writable: Sequence[str],
        has_run: Callable[[], bool],
        most_folders: int | None = None,
    ) -> list[str] | None:
        """Returns the paths that were set aside, or None if it gave up at `most_folders` or at a large one."""
        found = self._found if self.is_current(roots) else self._walk(roots, most_folders)
        if found is None:
            return None
        commands_ran = has_run()  # only now, since one may have started during the walk
        known = {root: self.repositories[root] for root in found if root in self.repositories}
        new = [root for root in found if root not in known and root not in self.made]
        made = self.made.intersection(found).union(new if commands_ran else ())
        known |= {root: Repository.at(root) for root in new if root not in made}
        guarded = {folder for each in known.values() for folder in (each.own, each.common)}
        moved = []
        for root in made if commands_ran else ():
            repository = Repository.at(root)
            try:
                moved += repository.disarm(writable, guarded)
            except OSError as error:
                structlog.get_logger().warning("cannot disarm a repository", root=root, error=str(error))
            if root in roots and repository.is_real and repository.common == os.path.join(root, ".git"):
                known[root] = repository  # from now on it holds the project's history
        self.repositories, self.made = known, made - known.keys()
        return moved

    def _walk(self, roots: Sequence[str], most_folders: int | None) -> list[str] | None:
        listings, waiting = dict[str, Listing](), list(roots)
        while waiting:
            folder = waiting.pop()
            try:
                status = os.lstat(folder)
            except OSError:
                continue
            listing = self._listings.get(folder)
            if listing is None or listing.changed != status.st_ctime_ns:
                if not stat.S_ISDIR(status.st_mode):
                    continue
                if most_folders and (len(listings) > most_folders or status.st_size > LARGE_FOLDER_BYTES):
                    return None
                self._add_watch(folder, len(listings))
                listing = _list(folder, status.st_ctime_ns)
            listings[folder] = listing
            waiting += listing.folders
        self._listings = listings
        self.sockets = [path for listing in listings.values() for path in listing.sockets]
        self._found = [folder for folder, listing in listings.items() if listing.has_git]
        self._walked = roots if all(root in listings for root in roots) else None
        return self._found

    def _add_watch(self, folder: str, count: int) -> None:
        if not self._can_watch:
            return
        try:
            self._watch = self._watch or INotify(nonblocking=True)
            self._watch.add_watch(folder, NAME_EVENTS)
        except (FileNotFoundError, PermissionError):  # the watch on its parent tells when that changes
            pass
        except OSError:  # the kernel has no more to give
            self._can_watch = False
        if count > MOST_WATCHED or not self._can_watch:
            self._can_watch = False
            self.rest()


def _list(folder: str, changed: int) -> Listing:
    is_settled = time.time_ns() - changed > SETTLED_NS
    listing = Listing(changed if is_settled else 0, [], [], os.path.lexists(os.path.join(folder, ".git")))
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name not in UNSURVEYED:
                        listing.folders.append(entry.path)
                elif not entry.is_file(follow_symlinks=False) and not entry.is_symlink():
                    listing.sockets.append(entry.path)
    except OSError:
        listing.changed = 0
    return listing


def bound_sockets(candidates: Sequence[str]) -> list[str]:
    """The sockets of processes outside any jail. One bound by a relative name is known among `candidates` by that."""
    with open("/proc/net/unix", errors="surrogateescape") as table:
        names = {fields[7].rstrip("\n") for line in table if len(fields := line.split(None, 7)) == 8}
    last_names = set(map(os.path.basename, names))
    paths = {name for name in names if name.startswith("/")}
    paths.update(path for path in candidates if os.path.basename(path) in last_names)
    return sorted(paths)
