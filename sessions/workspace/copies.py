"""The contents of one tree's files, as its last scan found them. All of it blocks.

Invariants:
1. The copies are in one file that only grows, and is not synced. Each is checked against its digest when it is read.
2. A file that is only being copied has a checksum in place of its digest, which would be a fifth of the work.
3. A file that git's packs hold has no copy, and its blob's id in place of its digest.
"""

import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from sessions.system.git import blob_id
from sessions.workspace.disk import HoldsSecret
from sessions.workspace.listings import IN_PACKS, NO_COPY, Entry
from sessions.workspace.packs import Packs
from sessions.workspace.versions import Version, digest_of

BLOCK_BYTES = 1 << 20
LONGEST_SECRET = 8 << 10
CHECKSUM_BYTES = 4


def checksum_of(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES)


class Shelf:
    """Where one tree's contents lie, whether or not it is open."""

    def __init__(self, folder: str, name: str) -> None:
        self.name, self.file = name, os.path.join(folder, f"{name}.copies")
        self.packs = Packs(os.path.join(folder, f"{name}.packs"))
        self.roll = os.path.join(folder, f"{name}.roll")

    @classmethod
    def of(cls, folder: str, root: bytes) -> "Shelf":
        return cls(folder, digest_of(root).hex()[:32])

    @classmethod
    def all_in(cls, folder: str) -> list["Shelf"]:
        return [cls(folder, name.removesuffix(".copies")) for name in os.listdir(folder) if name.endswith(".copies")]

    def copied_bytes(self) -> int:
        try:
            return os.path.getsize(self.file)
        except OSError:
            return 0

    def remove_roll(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.roll)

    def remove(self) -> None:
        self.packs.remove()
        self.remove_roll()
        with suppress(FileNotFoundError):
            os.unlink(self.file)  # last, since `all_in` finds the others by it


class Copies:
    def __init__(self, shelf: Shelf, holds_secret: HoldsSecret) -> None:
        """The owner calls `close`."""
        self._file = open(os.open(shelf.file, os.O_RDWR | os.O_CREAT, 0o600), "r+b", 1 << 18)  # noqa: SIM115
        self._packs, self._holds_secret = shelf.packs, holds_secret
        self._had_packs = self._packs.are_readable()
        self.size = self._file.seek(0, os.SEEK_END)

    def flush(self) -> None:
        self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # the disk is full; the copies are checked when they are read
            self._file.close()

    def add(self, content: bytes) -> int:
        """Returns its offset."""
        self.size += self._file.write(content)
        return self.size - len(content)

    def load(self, entry: Entry) -> bytes | None:
        return content if digest_of(content := self._read(entry)) == entry.version.digest else None

    def have_a_secret(self) -> bool:
        starts = range(0, self.size, BLOCK_BYTES)
        return any(self._holds_secret(os.pread(self._file.fileno(), BLOCK_BYTES + LONGEST_SECRET, at)) for at in starts)

    def have_lost(self, entry: Entry) -> bool:
        """To a power cut, before they were opened."""
        return not self._had_packs if entry.offset == IN_PACKS else entry.offset + entry.size > self.size

    def give_digest(self, entry: Entry, now: bytes | None = None) -> None:
        """In place of its checksum. If a power cut took its copy, what the file holds `now` may stand in."""
        mode, checksum = entry.version.mode, entry.version.digest
        if len(checksum) == CHECKSUM_BYTES and not entry.version.gap:
            if checksum_of(copy := self._read(entry)) == checksum:
                entry.version = Version(mode, digest_of(copy))
            elif now is not None and checksum_of(now) == checksum:
                entry.version, entry.offset = Version(mode, digest_of(now)), NO_COPY
        elif entry.offset == NO_COPY and now is not None and blob_id(now, like=checksum) == checksum:
            entry.version = Version(mode, digest_of(now))

    def unpack(self, entries: Iterable[Entry]) -> Iterator[tuple[bytes, Entry]]:
        """Copy those that are in the packs. Yields each blob's id, with an entry that has no mode."""
        sizes = {entry.version.digest: entry.size for entry in entries if entry.offset == IN_PACKS}
        for blob, content in self._packs.read(sizes):
            if content is None or self._holds_secret(content):
                yield blob, Entry(Version(0, blob, "lost" if content is None else "committed"))
            else:
                yield blob, Entry(Version(0, digest_of(content)), offset=self.add(content), size=len(content))

    def _read(self, entry: Entry) -> bytes:
        self._file.flush()
        return os.pread(self._file.fileno(), entry.size, max(entry.offset, 0))
