"""When a file was made. Unlike its other times, neither a move nor `cp -p` sets that. Python has no `statx`."""

import ctypes
import struct

AT_FDCWD, AT_SYMLINK_NOFOLLOW, STATX_BTIME = -100, 0x100, 0x800
STATX = struct.Struct("=I12xI60xqI164x")  # the mask, the number of links, and the birth's seconds and nanoseconds
_statx = getattr(ctypes.CDLL(None), "statx", None)


def sole_birth_ns(path: bytes) -> int | None:
    """None if the file has another name too, or if the system does not say."""
    buffer = ctypes.create_string_buffer(STATX.size)
    if _statx is None or _statx(AT_FDCWD, path, AT_SYMLINK_NOFOLLOW, STATX_BTIME, buffer):
        return None
    mask, links, seconds, nanoseconds = STATX.unpack(buffer.raw)
    return seconds * 10**9 + nanoseconds if mask & STATX_BTIME and links == 1 else None
