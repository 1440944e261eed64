"""Reading and atomically replacing a file by the resolved path that the policy judged.

No symlink is followed here. If one appears in the path after it was judged, the operation fails. All of it blocks.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial

from msgspec import Struct

from sessions.system.folders import is_within, opened_folder
from sessions.tools.function import ToolContext, ToolError

MOST_BYTES = 32 << 20
TEMP = "/tmp"


class Location(Struct, frozen=True):
    named: str  # absolute, as the caller spelled it
    resolved: str
    shown: str  # for messages: the resolved path, relative if it is in the workspace


def locate(context: ToolContext, path: str, creating: bool = False) -> Location:
    """Where commands run in the jail, /tmp is the session's, unless only the system's has the file that is wanted."""
    workspace, home = context.workspace, context.policy.paths.home
    if not path or "\0" in path or len(path) > 4096:
        raise ToolError(f"{path[:200]!r} is not a path")
    named = os.path.join(workspace, home + path[1:] if path.partition("/")[0] == "~" else path)
    with worded(f"cannot resolve {path}"):
        try:
            resolved = os.path.realpath(named)
            if in_jail := _in_jail(context, os.path.normpath(named), resolved):
                is_wanted = os.path.lexists(resolved) and (not creating or context.seen.get(resolved) is not None)
                if os.path.lexists(in_jail) or not is_wanted:
                    resolved = os.path.realpath(in_jail)
        except RecursionError:
            raise OSError("too many levels of symbolic links") from None
    return Location(os.path.normpath(named), resolved, shown(context, resolved))


def shown(context: ToolContext, resolved: str) -> str:
    if is_in_temp(context, resolved):
        return TEMP + resolved.removeprefix(context.policy.temp)
    return resolved.removeprefix(context.workspace + "/")


def is_in_temp(context: ToolContext, resolved: str) -> bool:
    return bool(context.policy.temp) and is_within(resolved, context.policy.temp)


def _in_jail(context: ToolContext, named: str, resolved: str) -> str | None:
    """The file that jailed commands know by this name, if that is another."""
    policy = context.policy
    if policy.mode != "auto" or not policy.temp or not is_within(named, TEMP) or is_within(resolved, context.workspace):
        return None
    if any(is_within(named, each) or is_within(resolved, each) for each in (policy.repository, *policy.writable)):
        return None
    return policy.temp + named.removeprefix(TEMP)


@contextmanager
def worded(what: str) -> Iterator[None]:
    """Turn errors into ones that tell the model `what` failed."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{what}: {error.strerror or error}") from error
    except ToolError as error:
        raise ToolError(f"{what}: {error}") from None


def parent_of(path: str, create: bool = False, umask: int | None = None) -> AbstractContextManager[int]:
    """A descriptor for the folder that holds `path`."""
    return opened_folder(path.rpartition("/")[0], create, umask)


def load(path: str, limit: int = MOST_BYTES) -> bytes:
    """The content of a regular file. Raises TooLarge past `limit`."""
    name = os.path.basename(path) or "."
    with parent_of(path) as folder:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError("it is a folder; list it with `ls` or glob")
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file")
        if status.st_size > limit:
            raise TooLarge(limit)
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
            content = file.read(status.st_size + 1) or b""
            if len(content) > status.st_size:  # it is growing, or the kernel makes it up as it goes
                content += file.read(limit) or b""
    if len(content) > limit:
        raise TooLarge(limit)
    return content


def load_if_present(path: str, limit: int = MOST_BYTES) -> bytes | None:
    try:
        return load(path, limit)
    except FileNotFoundError:
        return None


class TooLarge(OSError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is over the limit of {limit >> 20} MiB; work on it with grep or sh")


class Replacement:
    """New content for a file: staged without a name, then put in its place if the file is still as expected.

    To replace a file, the content needs a name for an instant. It gets that in `spare`, if the folder is on the same
    mount, so that a daemon killed just then leaves nothing beside the file.
    """

    def __init__(self, path: str, expected: bytes | None, umask: int | None = None, spare: str | None = None) -> None:
        self._path = path
        self._name = os.path.basename(path)
        self._expected = expected
        self._umask = umask
        self._spare = spare
        self._temporary = f".turnd-{os.urandom(6).hex()}.tmp"
        self._cleanup = ExitStack()
        self._version: tuple[int, ...] | None = None
        self._land: Callable[[int], None]

    def stage(self, content: bytes) -> None:
        """The slow part. The content is on disk when this returns, so a power cut leaves the old file or the new."""
        with parent_of(self._path, create=True, umask=self._umask) as folder:
            old = self._status(folder)
            if old and not os.access(self._name, os.W_OK, dir_fd=folder):
                raise PermissionError("it is read-only")
            with open(self._open_staged(folder, 0o600 if old else 0o666), "wb", closefd=False) as file:
                file.write(content)
                file.flush()
                if old:
                    with suppress(OSError):  # only root can give a file away
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                elif self._umask is not None:
                    os.fchmod(file.fileno(), 0o666 & ~self._umask)
                if old and old.st_nlink > 1:  # the staged copy has shown that there is room
                    self._land = partial(self._overwrite, content)
                else:
                    os.fsync(file.fileno())
            self._version = _version(self._status(folder))
        if load_if_present(self._path) != self._expected:
            raise Changed

    def check(self) -> None:
        """Quick: raise if the file has changed since `stage` compared it."""
        with parent_of(self._path) as folder:
            if _version(self._status(folder)) != self._version:
                raise Changed

    def land(self) -> None:
        with parent_of(self._path) as folder:
            self._land(folder)

    def __enter__(self) -> "Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _open_staged(self, folder: int, mode: int) -> int:
        try:
            staged = os.open(".", os.O_WRONLY | os.O_TMPFILE, mode, dir_fd=folder)
            self._land = partial(self._name_and_move, staged)
        except OSError as error:
            if error.errno != errno.EOPNOTSUPP:  # NFS and most FUSE file systems
                raise
            staged = os.open(self._temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
            self._cleanup.callback(_remove, os.path.join(os.path.dirname(self._path), self._temporary))
            self._land = partial(self._move, self._temporary)
        self._cleanup.callback(os.close, staged)
        return staged

    def _name_and_move(self, staged: int, folder: int) -> None:
        link = partial(os.link, f"/proc/self/fd/{staged}", dst_dir_fd=folder)
        if self._expected is None:
            link(self._name)
            return
        try:
            link(name := os.path.join(self._spare or "", self._temporary))
        except OSError:
            link(name := self._temporary)
        self._move(name, folder)

    def _move(self, name: str, folder: int) -> None:
        try:
            os.replace(name, self._name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            os.unlink(name, dir_fd=folder)
            raise

    def _overwrite(self, content: bytes, folder: int) -> None:
        """A move would part the file from its other names."""
        self._cleanup.close()
        with open(os.open(self._name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "wb") as file:
            file.write(content)
            file.truncate()

    def _status(self, folder: int) -> os.stat_result | None:
        try:
            return os.stat(self._name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return None


def _remove(path: str) -> None:
    with suppress(OSError), parent_of(path) as folder:  # it may have landed
        os.unlink(os.path.basename(path), dir_fd=folder)


class Changed(OSError):
    def __init__(self) -> None:
        super().__init__("it was changed meanwhile, so nothing was written; read it again")


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
