"""Tells which names in a tree may have changed, so that a large tree need not be walked. All of it blocks."""

import os
import select
from collections import defaultdict

from inotify_simple import INotify, flags

EVENTS = (
    flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
)
# On a network or FUSE file system, the kernel does not hear of every change.
LOCAL = frozenset({"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "bcachefs", "tmpfs", "overlay"})


class Watch:
    """Any method raises OSError when the kernel cannot watch the tree, or has no more watches to give."""

    def __init__(self) -> None:
        import psutil  # late: it takes 12 ms and 1 MB, which a daemon's start need not

        mounts = [mount for mount in psutil.disk_partitions(all=True) if mount.fstype in LOCAL]
        self._local = {os.stat(mount.mountpoint).st_dev for mount in mounts if os.access(mount.mountpoint, os.F_OK)}
        self._inotify = INotify()
        self._readiness = select.poll()
        self._readiness.register(self._inotify, select.POLLIN)
        self._folders: dict[int, bytes] = {}

    @property
    def size(self) -> int:
        return len(self._folders)

    def add(self, path: bytes, folder: int) -> None:
        if os.fstat(folder).st_dev not in self._local:
            raise OSError("not a local file system")
        self._folders[self._inotify.add_watch(f"/proc/self/fd/{folder}", EVENTS | flags.EXCL_UNLINK)] = path

    def covers(self, path: bytes) -> bool:
        return path in self._folders.values()

    def has_events(self) -> bool:
        return self._readiness.poll(0) != []

    def touched(self) -> dict[bytes, set[bytes]] | None:
        """The names in each folder since the last call, or None if events were lost."""
        names: dict[bytes, set[bytes]] = defaultdict(set)
        is_whole = True
        for event in self._inotify.read(timeout=0):
            if event.mask & (flags.Q_OVERFLOW | flags.UNMOUNT):
                is_whole = False
            elif event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif event.name and event.wd in self._folders:
                names[self._folders[event.wd]].add(os.fsencode(event.name))
        return names if is_whole else None

    def close(self) -> None:
        self._inotify.close()
