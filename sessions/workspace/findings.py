"""The changes that one scan of a tree has found, and their contents. All of it blocks."""

from msgspec import Struct
from msgspec.structs import replace

from sessions.system.stamps import is_before
from sessions.workspace.births import sole_birth_ns
from sessions.workspace.copies import Copies
from sessions.workspace.listings import Entry
from sessions.workspace.versions import Change, Version


class Found(Struct, gc=False):
    change: Change
    at_ns: int  # when it happened, at the latest
    inode: int
    is_unreported: bool  # inotify missed it, so it may be older than the last scan


class Findings:
    def __init__(self, copies: Copies) -> None:
        self._copies = copies
        self._found: list[Found] = []
        self._old_inodes: set[int] = set()  # of what has changed or gone
        self._places: dict[bytes, Entry] = {}  # of the contents, by digest
        self.reported_until_ns = 0  # set once all that inotify had reported by then has been added

    def add(self, path: bytes, old: Entry | None, new: Entry | None, at_ns: int) -> None:
        self._places |= {entry.version.digest: entry for entry in (new, old) if entry}
        change = Change(path, old.version if old else None, new.version if new else None)
        self._found.append(Found(change, at_ns, new.inode if new else 0, at_ns < self.reported_until_ns))
        self._old_inodes.add(old.inode if old else 0)

    def finish(self, since_ns: int) -> list[Found]:
        return self._without_moves_in(self._unpacked(self._found), since_ns)

    def load(self, version: Version) -> bytes | None:
        return self._copies.load(self._places[version.digest])

    def _unpacked(self, found: list[Found]) -> list[Found]:
        """Give a digest to what files held from the packs. It may be what they still hold."""
        unpacked = dict(self._copies.unpack(self._places.values()))
        self._places |= {entry.version.digest: entry for entry in unpacked.values()}
        for each in found:
            if (old := each.change.before) and (entry := unpacked.get(old.digest)):
                each.change = replace(each.change, before=replace(entry.version, mode=old.mode))
        return [each for each in found if each.change.before != each.change.after]

    def _without_moves_in(self, found: list[Found], since_ns: int) -> list[Found]:
        """An older file that turns up was not made by anyone, and deleting it would leave it in neither place."""
        for each in found:
            path, new = each.change.path, each.change.after
            if not (new and new.has_content) or each.inode in self._old_inodes:
                continue
            if (born_ns := sole_birth_ns(path)) and is_before(born_ns, since_ns):
                each.change = Change(path, each.change.before, Version(new.mode, new.digest, "moved in"))
        return found
