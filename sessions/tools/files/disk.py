"""Reading and atomically replacing a file by the resolved path that the policy judged.

No symlink is followed here. If one appears in the path after it was judged, the operation fails. All of it blocks.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from sessions.tools.function import ToolContext, ToolError

MOST_BYTES = 32 << 20


class Location(Struct, frozen=True):
    named: str  # absolute, as the caller spelled it
    resolved: str
    shown: str  # for messages: the resolved path, relative if it is in the workspace


def locate(context: ToolContext, path: str) -> Location:
    workspace, home = context.workspace, context.policy.paths.home
    if not path or "\0" in path or len(path) > 4096:
        raise ToolError(f"{path[:200]!r} is not a path")
    named = os.path.join(workspace, home + path[1:] if path.partition("/")[0] == "~" else path)
    with worded(f"cannot resolve {path}"):
        try:
            resolved = os.path.realpath(named)
        except RecursionError:
            raise OSError("too many levels of symbolic links") from None
    return Location(os.path.normpath(named), resolved, resolved.removeprefix(workspace + "/"))


@contextmanager
def worded(what: str) -> Iterator[None]:
    """Turn errors into ones that tell the model `what` failed."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{what}: {error.strerror or error}") from error
    except ToolError as error:
        raise ToolError(f"{what}: {error}") from None


@contextmanager
def parent_of(path: str, create: bool = False) -> Iterator[int]:
    """A descriptor for the folder that holds `path`."""
    flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    try:
        for name in path.split("/")[1:-1]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            folder, outer = os.open(name, flags, dir_fd=folder), folder
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def load(path: str, limit: int = MOST_BYTES) -> bytes:
    """The content of a regular file. Raises TooLarge past `limit`."""
    name = os.path.basename(path) or "."
    with parent_of(path) as folder:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISDIR(status.st_mode):
            raise IsADirectoryError("it is a folder; glob lists its files")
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


def load_if_present(path: str) -> bytes | None:
    try:
        return load(path)
    except FileNotFoundError:
        return None


class TooLarge(OSError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is over the limit of {limit >> 20} MiB; work on it with grep or sh")


class Replacement:
    """New content for a file: staged beside it, then moved over it if the file is still as expected."""

    def __init__(self, path: str, expected: bytes | None) -> None:
        self._path = path
        self._name = os.path.basename(path)
        self._expected = expected
        self._staged = f".turnd-{os.urandom(6).hex()}.tmp"
        self._version: tuple[int, ...] | None = None

    def stage(self, content: bytes) -> None:
        """The slow part. The content is on disk when this returns, so a power cut leaves the old file or the new."""
        with parent_of(self._path, create=True) as folder:
            old = self._status(folder)
            if old and not os.access(self._name, os.W_OK, dir_fd=folder):
                raise PermissionError("it is read-only")
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(self._staged, flags, 0o600 if old else 0o666, dir_fd=folder), "wb") as file:
                file.write(content)
                file.flush()
                if old:
                    with suppress(OSError):  # only root can give a file away
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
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
            os.replace(self._staged, self._name, src_dir_fd=folder, dst_dir_fd=folder)

    def __enter__(self) -> "Replacement":
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError), parent_of(self._path) as folder:  # it has landed, or was never made
            os.unlink(self._staged, dir_fd=folder)

    def _status(self, folder: int) -> os.stat_result | None:
        try:
            return os.stat(self._name, dir_fd=folder, follow_symlinks=False)
        except FileNotFoundError:
            return None


class Changed(OSError):
    def __init__(self) -> None:
        super().__init__("it was changed meanwhile, so nothing was written; read it again")


def _version(status: os.stat_result | None) -> tuple[int, ...] | None:
    return status and (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
