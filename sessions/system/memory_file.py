"""Files that never touch the disk."""

import os
from typing import BinaryIO

CLOSE_ON_EXEC = 1


def memory_file(name: str) -> int:
    """A descriptor, which the caller closes. Portable builds of Python lack `os.memfd_create`."""
    import ctypes  # late: it costs a daemon's start 3 ms

    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def file_with(name: str, content: bytes = b"") -> BinaryIO:
    """For a child to read from its start, or to write to. The caller closes it."""
    file = open(memory_file(name), "r+b")  # noqa: SIM115
    file.write(content)
    file.seek(0)
    return file
