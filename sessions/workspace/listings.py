"""What a tree's last scan found in each folder, kept in step with the ledger. All of it blocks."""

from collections.abc import Iterator

import msgspec
from msgspec import Struct

from sessions.workspace.ledger import Ledger, encode
from sessions.workspace.versions import Version

NO_COPY, IN_PACKS = -1, -2  # in place of an offset
NO_STAMP = b""  # in place of one that a change might leave as it is


class Entry(Struct, array_like=True, gc=False):
    version: Version
    stamp: bytes = NO_STAMP
    offset: int = 0  # of its copy
    size: int = 0
    inode: int = 0
    is_indexable: bool = False  # git can be left to check its stamp


Entries = dict[bytes, Entry]
_decode = msgspec.msgpack.Decoder(Entries).decode


class Listings:
    """Whoever changes a folder's entries adds it to `unsaved`."""

    def __init__(self, ledger: Ledger, root: bytes) -> None:
        self._ledger, self._root = ledger, root
        rows = ledger.run("SELECT path, entries FROM folders WHERE root = ?", root)
        self._folders: dict[bytes, Entries | None] = {path: _decode(entries) for path, entries in rows}
        self.unsaved: set[bytes] = set()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._folders)

    def __len__(self) -> int:
        return len(self._folders)

    def __contains__(self, path: bytes) -> bool:
        return path in self._folders

    def __getitem__(self, path: bytes) -> Entries:
        """A folder that is not known yet is added."""
        if path not in self._folders:
            self.unsaved.add(path)
        if (entries := self._folders.setdefault(path, {})) is None:
            [(row,)] = self._ledger.run("SELECT entries FROM folders WHERE root = ? AND path = ?", self._root, path)
            entries = self._folders[path] = _decode(row)
        return entries

    def __delitem__(self, path: bytes) -> None:
        del self._folders[path]
        self.unsaved.add(path)

    def release(self) -> None:
        """After a save: free the memory of the entries. Each folder's are read again when they are needed."""
        self._folders = dict.fromkeys(self._folders)

    def save(self) -> None:
        for path in self.unsaved:
            if path in self._folders:
                row = (self._root, path, encode(self[path]))
                self._ledger.run("INSERT OR REPLACE INTO folders VALUES (?, ?, ?)", *row)
            else:
                self._ledger.run("DELETE FROM folders WHERE root = ? AND path = ?", self._root, path)
        self.unsaved.clear()
