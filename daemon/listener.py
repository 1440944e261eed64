"""Claims the store and the socket for one daemon.

Invariants: a socket that something listens on is never unlinked, and nobody can connect before it is private.
Only light standard modules are imported, so that `serve` listens before it loads anything else.
"""

import fcntl
import os
import socket
import stat
import struct
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from protocol.paths import MAX_SOCKET_PATH_BYTES, Paths

SYSTEMD_DESCRIPTOR = 3
HANDED_OVER = "turnd-"  # starts the names of the descriptors that an earlier daemon left
RIVAL = "another daemon"  # a client that starts a daemon tries again when its complaint begins so


class ListenError(Exception):
    """This daemon cannot start; the message says why."""


@contextmanager
def lock_store(path: str) -> Iterator[None]:
    """Be the only daemon on this store. The kernel releases the lock however the process ends."""
    if path == ":memory:":
        yield
        return
    with ExitStack() as stack:
        try:
            lock = stack.enter_context(_lock_file(os.path.realpath(path) + ".lock"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            pid = os.pread(lock, 16, 0).decode(errors="replace").strip() or "unknown"
            raise ListenError(f"{RIVAL} (pid {pid}) is using {path}; `turnd stop` ends it") from None
        except OSError as error:
            raise ListenError(f"cannot lock {path}: {error}") from None
        with suppress(OSError):  # the pid only improves a message: a full disk must not keep the daemon down
            os.pwrite(lock, b"%-15d\n" % os.getpid(), 0)
        yield


def passed_descriptors(environ: Mapping[str, str]) -> list[tuple[str, int]]:
    """What systemd passed to this process, with its names."""
    count = environ.get("LISTEN_FDS", "") if environ.get("LISTEN_PID") == str(os.getpid()) else ""
    names = environ.get("LISTEN_FDNAMES", "").split(":")
    indices = range(int(count) if count.isdecimal() else 0)
    return [(names[index] if index < len(names) else "", SYSTEMD_DESCRIPTOR + index) for index in indices]


@contextmanager
def listening(paths: Paths, environ: Mapping[str, str]) -> Iterator[socket.socket]:
    """A listening socket, closed on exit: the one that systemd passed, or else our own at `paths.socket`."""
    is_activated = environ.get("LISTEN_PID") == str(os.getpid())
    with _inherited(environ) if is_activated else listening_at(paths.socket) as sock:
        yield sock


@contextmanager
def listening_at(path: str) -> Iterator[socket.socket]:
    check_socket_path(path)
    with socket.socket(socket.AF_UNIX) as sock:
        try:
            bound = _bind(sock, path)
        except OSError as error:
            raise ListenError(f"cannot listen on {path}: {error}") from None
        try:
            yield sock
        finally:
            # Before closing: while the socket is live, no other daemon can take the name between these two calls.
            with suppress(FileNotFoundError):
                if os.path.samestat(bound, os.stat(path)):
                    os.unlink(path)


def check_socket_path(path: str) -> None:
    if (size := len(os.fsencode(path))) > MAX_SOCKET_PATH_BYTES:
        raise ListenError(
            f"the socket path {path} has {size} bytes, and the limit is {MAX_SOCKET_PATH_BYTES}; "
            "set TURND_HOME (or, without it, XDG_RUNTIME_DIR) to a shorter path"
        )


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and the uid of the process that connected."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    pid, uid, _ = struct.unpack("iII", credentials)
    return pid, uid


def umask_of(pid: int) -> int | None:
    """None for a process that has gone, or is in another pid namespace."""
    try:
        with open(f"/proc/{pid}/status", "rb", buffering=0) as status:
            return int(status.read(256).partition(b"\nUmask:")[2].split(maxsplit=1)[0], 8)
    except (OSError, ValueError, IndexError):
        return None


def _inherited(environ: Mapping[str, str]) -> socket.socket:
    expected = "systemd must pass exactly one listening Unix stream socket; `turnd service install` writes such a unit"
    passed = [descriptor for name, descriptor in passed_descriptors(environ) if not name.startswith(HANDED_OVER)]
    if len(passed) != 1:
        raise ListenError(expected)
    try:
        sock = socket.socket(fileno=passed[0])
    except OSError:
        raise ListenError(expected) from None
    accepts = sock.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
    if not accepts or (sock.family, sock.type) != (socket.AF_UNIX, socket.SOCK_STREAM):
        sock.close()
        raise ListenError(expected)
    sock.set_inheritable(False)
    return sock


def _bind(sock: socket.socket, path: str) -> os.stat_result:
    # Between `bind` and `listen` a socket looks stale, so daemons that start together take turns.
    with _lock_file(path + ".lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _make_private(os.path.dirname(path))
        if _is_live(path):
            raise ListenError(f"{RIVAL} is listening on {path}; `turnd stop` ends it")
        with suppress(FileNotFoundError):
            os.unlink(path)
        sock.bind(path)
        os.chmod(path, 0o600)
        sock.listen(socket.SOMAXCONN)
        return os.stat(path)


def _is_live(path: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except (FileNotFoundError, ConnectionRefusedError):
            return False
        except BlockingIOError:  # its backlog is full
            return True
    return True


def _make_private(folder: str) -> None:
    status = os.stat(folder)
    shared_on_purpose = status.st_mode & stat.S_ISVTX or status.st_uid != os.getuid()  # as /tmp is
    if status.st_mode & 0o077 and not shared_on_purpose:
        os.chmod(folder, 0o700)


@contextmanager
def _lock_file(path: str) -> Iterator[int]:
    """The file is never removed: two daemons could then each lock a different file of that name."""
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
