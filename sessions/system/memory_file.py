"""Files that never touch the disk."""

import os

CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """A descriptor, which the caller closes. Portable builds of Python lack `os.memfd_create`."""
    import ctypes  # late: it costs a daemon's start 3 ms

    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor
