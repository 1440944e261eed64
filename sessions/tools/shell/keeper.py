"""The program that stands between the daemon and a command, so that nothing the command starts outlives the daemon.

A keeper is a subreaper: whatever its command leaves behind, even in a new session, becomes the keeper's child. When
the daemon lets go of it, or dies, the keeper kills them all. It exits once it has no children.

    keeper.py serve FD          fork a keeper for each request on that socket (see keepers.py)
    keeper.py tether PID ARGV   be the keeper of ARGV, which gets this process's standard streams

It runs under `python -I -S`, so it imports only the standard library.
"""

import ctypes
import fcntl
import marshal
import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
GRACE_SECONDS = 0.25  # between SIGTERM and SIGKILL: enough for git to remove its lock files
CANNOT_START = 127
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
SIGNALS = {signal.SIGCHLD, signal.SIGIO, *STOP_SIGNALS}
LIBC = ctypes.CDLL(None, use_errno=True)


def serve(requests: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the keepers
    requests.setblocking(True)
    while descriptors := socket.recv_fds(requests, 1, 3)[1]:
        if os.fork() == 0:
            requests.close()
            control, stdout, stderr = descriptors
            with suppress(EOFError, ConnectionError):  # the daemon let go before the command had started
                keep_command(socket.socket(fileno=control), stdout, stderr)
            os._exit(0)
        for descriptor in descriptors:
            os.close(descriptor)


def keep_command(control: socket.socket, stdout: int, stderr: int) -> None:
    """Read a command from `control`, and write its exit code there. The end of `control` kills it."""
    become_keeper()
    os.set_inheritable(control.fileno(), False)
    control.setblocking(True)
    with control.makefile("rb") as request:
        argv, cwd, environ = marshal.load(request)
    for source, target in ((stdout, 1), (stderr, 2)):
        os.dup2(source, target)
        os.close(source)
    fcntl.fcntl(control, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(control, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def abandoned() -> bool:
        try:
            return not control.recv(1)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    for code in keep(argv, cwd, environ, abandoned):
        with suppress(ConnectionError):  # a dead daemon: `abandoned` is about to say so
            control.send(b"%d\n" % code)


def tether(daemon: int, argv: Sequence[str]) -> int:
    become_keeper()
    # This signal also comes when the daemon's spawning thread exits, so it only prompts a look at the parent.
    prctl(PR_SET_PDEATHSIG, signal.SIGIO)
    with open("/proc/self/environ", "rb") as original:  # Python adds LC_CTYPE to os.environ
        environ = dict(entry.split(b"=", 1) for entry in original.read().split(b"\0") if b"=" in entry)
    codes: list[int] = []
    for code in keep(list(map(os.fsencode, argv)), b".", environ, lambda: bool(codes) or os.getppid() != daemon):
        codes.append(code)
    return codes[0]


def become_keeper() -> None:
    if os.getsid(0) != os.getpid():
        os.setsid()  # here, since portable builds of Python cannot ask `posix_spawn` for it
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
    prctl(PR_SET_CHILD_SUBREAPER, 1)


def prctl(option: int, value: int) -> None:
    if LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "prctl failed")


def keep(argv: list[bytes], cwd: bytes, environ: Mapping[bytes, bytes], abandoned: Callable[[], bool]) -> Iterator[int]:
    """Run the command and yield its exit code, as a shell would give it. Ends when no descendant is left."""
    try:
        os.chdir(cwd)
        defaults = (signal.SIGPIPE, signal.SIGXFSZ, *STOP_SIGNALS)
        command = os.posix_spawnp(argv[0], argv, environ, setpgroup=0, setsigmask=(), setsigdef=defaults)
    except (OSError, ValueError) as error:
        print(f"turnd: cannot start {os.fsdecode(argv[0])}: {error}", file=sys.stderr, flush=True)
        yield CANNOT_START
        return
    os.chdir("/")
    os.closerange(0, 3)  # the command's streams must end when it closes them
    kill_at = None
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG)
        except ChildProcessError:
            return
        if pid == command:
            code = os.waitstatus_to_exitcode(status)
            yield code if code >= 0 else 128 - code
        if pid:
            continue
        if kill_at is None:
            if abandoned() or signal.sigwait(SIGNALS) in STOP_SIGNALS:
                signal_children(signal.SIGTERM)
                kill_at = time.monotonic() + GRACE_SECONDS
        elif (grace := kill_at - time.monotonic()) > 0:
            signal.sigtimedwait(SIGNALS, grace)
        else:
            signal_children(signal.SIGKILL)  # their own children come to us, and are killed in the next round
            signal.sigtimedwait(SIGNALS, GRACE_SECONDS)


def signal_children(number: int) -> None:
    """Signal the process group of each child. Until we reap it, a child keeps its group's id from being reused."""
    me = os.getpid()
    groups = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:  # it may have just exited
            _, parent, group, _ = stat.read().rpartition(b")")[2].split(None, 3)
            if int(parent) == me:
                groups.add(int(group))
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):  # gone, or run through sudo
            os.killpg(group, number)


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve(socket.socket(fileno=int(sys.argv[2])))
    else:
        sys.exit(tether(int(sys.argv[2]), sys.argv[3:]))
