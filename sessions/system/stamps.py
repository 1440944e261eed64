"""Tells whether a file has changed, without reading it."""

import os
import time

CLOCK_TICK_NS = 20_000_000
COARSE_TICK_NS = 2_000_000_000  # of a file system whose times are whole seconds
UNSETTLED = 0  # in place of a stamp that a change might leave as it is, so it matches none


def stamp_of(status: os.stat_result) -> int:
    """It differs after any change to the file, except within one tick of its clock."""
    return hash((status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def is_before(file_time_ns: int, moment_ns: int) -> bool:
    """Whether a write at that moment is sure to get a later time."""
    return moment_ns - file_time_ns > (CLOCK_TICK_NS if file_time_ns % 10**9 else COARSE_TICK_NS)


def inode_at(path: str | bytes) -> int:
    try:
        return os.stat(path).st_ino
    except OSError:
        return 0


def stamp_at(path: str) -> int | None:
    try:
        return stamp_of(os.stat(path))
    except (OSError, ValueError):
        return None


def stamp_to_keep(path: str) -> int | None:
    """For comparing with a later `stamp_at`. A time well ahead, from a file server's clock, counts as settled."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    changed = status.st_ctime_ns
    return stamp_of(status) if is_before(changed, changed + abs(time.time_ns() - changed)) else UNSETTLED
