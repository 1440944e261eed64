"""Writes an index for git to read: version 2 of gitformat-index(5), without extensions or a checksum. It blocks."""

import os
import stat
import struct
from collections.abc import Mapping

from sessions.system.stamps import CLOCK_TICK_NS

SECOND_NS, LOW_HALF = 10**9, 0xFFFFFFFF
STAMP = struct.Struct(">10I")
MODE_AT = 24  # in a stamp
LONG_PATH = 0xFFF


def index_stamp(status: os.stat_result) -> bytes:
    """How a file's entry begins. It differs after any change, except within one tick of the clock."""
    changed, written = status.st_ctime_ns, status.st_mtime_ns
    return STAMP.pack(
        changed // SECOND_NS & LOW_HALF,
        changed % SECOND_NS,
        written // SECOND_NS & LOW_HALF,
        written % SECOND_NS,
        status.st_dev & LOW_HALF,
        status.st_ino & LOW_HALF,
        status.st_mode,
        status.st_uid,
        status.st_gid,
        status.st_size & LOW_HALF,
    )


def tracked_stamp(status: os.stat_result) -> bytes:
    """With one of the three modes that a commit can have."""
    mode = stat.S_IFLNK if stat.S_ISLNK(status.st_mode) else 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
    stamp = index_stamp(status)
    return stamp[:MODE_AT] + mode.to_bytes(4) + stamp[MODE_AT + 4 :]


def indexable_before(moment_ns: int) -> int:
    """Most builds of git compare whole seconds. They see every later write to a file that was changed before this."""
    return (moment_ns - CLOCK_TICK_NS) // SECOND_NS * SECOND_NS


def write_index(path: str | bytes, entries: Mapping[bytes, bytes], id_bytes: int) -> None:
    """`entries` has, for each path, a stamp followed by the id of a blob."""
    lengths, before_path = set(map(len, entries)), STAMP.size + id_bytes + 2
    around = {n: (min(n, LONG_PATH).to_bytes(2), bytes(8 - (before_path + n) % 8)) for n in lengths}
    parts = [struct.pack(">4sII", b"DIRC", 2, len(entries))]
    for name in sorted(entries):
        length, padding = around[len(name)]
        parts.append(entries[name] + length + name + padding)
    with open(path, "wb") as file:
        file.write(b"".join((*parts, bytes(id_bytes))))
    os.utime(path, (0, 0))  # or git would read, and filter, the files that are dated later than the index
