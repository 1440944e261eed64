"""Reads and puts versions. All of it blocks.

No symlink is followed, in any part of a path: a command may have planted one that leads out of the workspace.
"""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

from sessions.system.folders import opened_folder
from sessions.workspace.versions import LARGEST_FILE, Gap, Version, digest_of

STAGED = b".turnd-restoring.tmp"
ABSENT = (FileNotFoundError, NotADirectoryError)
READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
READ_UNNOTICED = READ | os.O_NOATIME  # or the first read of each file writes its inode; only the owner may ask for it
_USER = os.geteuid()

HoldsSecret = Callable[[bytes], bool]


def is_staged(name: bytes) -> bool:
    """Whether it is one of turnd's temporary files."""
    return name.startswith(b".turnd-") and name.endswith(b".tmp")


def names_in(folder: int) -> list[bytes]:
    return os.listdir(b"/proc/self/fd/%d" % folder)


def uncopied(status: os.stat_result, gap: Gap) -> Version:
    return Version(status.st_mode, b"%d %d %d" % (status.st_ino, status.st_size, status.st_mtime_ns), gap)


def read_in(
    folder: int,
    name: bytes,
    status: os.stat_result,
    holds_secret: HoldsSecret,
    digest: Callable[[bytes], bytes] = digest_of,
) -> tuple[Version | None, bytes]:
    """The version and its content. A socket, pipe or device counts as nothing."""
    mode = status.st_mode
    if stat.S_ISDIR(mode):
        return Version(mode), b""
    if status.st_size > LARGEST_FILE:
        return uncopied(status, "large"), b""
    try:
        if stat.S_ISREG(mode):
            file = os.open(name, READ_UNNOTICED if status.st_uid == _USER else READ, dir_fd=folder)
            try:
                content = os.read(file, status.st_size + 1)
                while len(content) < status.st_size and (more := os.read(file, status.st_size)):
                    content += more
            finally:
                os.close(file)
        elif stat.S_ISLNK(mode):
            content = os.readlink(name, dir_fd=folder)
        else:
            return None, b""
    except FileNotFoundError:
        return None, b""
    except OSError:
        return uncopied(status, "unreadable"), b""
    if holds_secret(content):
        return uncopied(status, "secret"), b""
    return Version(mode, digest(content)), content


def read(path: bytes, holds_secret: HoldsSecret) -> tuple[Version | None, bytes]:
    parent, name = os.path.dirname(path), os.path.basename(path) or b"."  # `/` has no name
    try:
        with opened_folder(parent) as folder:
            return read_in(folder, name, os.lstat(name, dir_fd=folder), holds_secret)
    except ABSENT:
        return None, b""
    except PermissionError:
        return Version(stat.S_IFREG, gap="unreadable"), b""


def put(path: bytes, version: Version, content: bytes) -> None:
    """Make the path hold this version, in one step. A folder that is in the way must be removed first."""
    parent, name = os.path.split(path)
    with opened_folder(parent, create=True) as folder:
        if version.is_folder:
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            with opened_folder(path) as made:
                os.chmod(f"/proc/self/fd/{made}", stat.S_IMODE(version.mode))
            return
        try:
            _stage(folder, name, version, content)
            os.replace(STAGED, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(STAGED, dir_fd=folder)


def _stage(folder: int, name: bytes, version: Version, content: bytes) -> None:
    with suppress(FileNotFoundError):
        os.unlink(STAGED, dir_fd=folder)
    if stat.S_ISLNK(version.mode):
        os.symlink(content, STAGED, dir_fd=folder)
        return
    with open(os.open(STAGED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.write(content)
        file.flush()
        with suppress(OSError):  # it is new, or only root could give it away
            old = os.lstat(name, dir_fd=folder)
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
        os.fchmod(file.fileno(), stat.S_IMODE(version.mode))


def copy(source: int, target: int, name: bytes) -> bool:
    """From one folder to another, with its mode and time. False: it is no file or symlink, or is there already."""
    try:
        status = os.lstat(name, dir_fd=source)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
        elif stat.S_ISREG(status.st_mode):
            with (
                FileIO(os.open(name, READ, dir_fd=source)) as old,
                FileIO(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target), "w") as new,
            ):
                while os.sendfile(new.fileno(), old.fileno(), None, 1 << 30):
                    continue
                os.fchmod(new.fileno(), stat.S_IMODE(status.st_mode))
        else:
            return False
    except (FileNotFoundError, FileExistsError):
        return False
    os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=target, follow_symlinks=False)
    return True


def remove(path: bytes, version: Version) -> None:
    parent, name = os.path.split(path)
    with suppress(*ABSENT), opened_folder(parent) as folder:
        (os.rmdir if version.is_folder else os.unlink)(name, dir_fd=folder)


def sweep(path: bytes) -> None:
    """Remove the temporary files that a killed daemon left in this folder."""
    with suppress(*ABSENT, PermissionError), opened_folder(path) as folder:
        for name in filter(is_staged, names_in(folder)):
            os.unlink(name, dir_fd=folder)
