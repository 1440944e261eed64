"""The program that stands between the daemon and a command, so that nothing the command starts outlives the daemon.

A keeper is a subreaper: whatever its command leaves behind, even in a new session, becomes the keeper's child. When
the daemon lets go of it, or dies, the keeper kills them all. Once it has no children it may take another command:
forking and ending a Python process costs as much as a short command.

    keeper.py serve FD          have a keeper for each request on that socket (see keepers.py)
    keeper.py jail              the same on standard input, as the first process of a jail
    keeper.py tether PID ARGV   be the keeper of ARGV, which gets this process's standard streams

It runs under `python -I -S`, so it imports only the standard library.
"""

import ctypes
import fcntl
import marshal
import os
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_CHILD_SUBREAPER = 36
NS_GET_USERNS = 0xB701
SYS_LANDLOCK_CREATE_RULESET, SYS_LANDLOCK_ADD_RULE, SYS_LANDLOCK_RESTRICT_SELF = 444, 445, 446  # on every architecture
LANDLOCK_REFER, LANDLOCK_RESOLVE_UNIX = 1 << 13, 1 << 16
GRACE_SECONDS = 0.25  # between SIGTERM and SIGKILL: enough for git to remove its lock files
CANNOT_START = 127
MOST_IDLE = 2
BUSY, DONE, GO_ON, END = b"b", b"d", b"g", b"e"  # between a keeper and its server
STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
SIGNALS = {signal.SIGCHLD, signal.SIGIO, *STOP_SIGNALS}
LIBC = ctypes.CDLL(None, use_errno=True)


def serve(requests: socket.socket) -> None:
    """A keeper is forked before it is needed, and takes its request itself. Returns when no more can come."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the keepers
    requests.setblocking(True)
    requests.set_inheritable(False)
    links, idle, poller = set[int](), set[int](), select.poll()
    while True:
        if not idle:
            link, far_end = (end.detach() for end in socket.socketpair())
            links.add(link)
            if os.fork() == 0:
                for other in links:
                    os.close(other)
                with suppress(EOFError, ConnectionError):  # the daemon or the server has let go
                    take_requests(requests, far_end)
                os._exit(0)
            os.close(far_end)
            idle.add(link)
            poller.register(link, select.POLLIN)
        for link, _ in poller.poll():
            idle.discard(link)
            with suppress(ConnectionError):
                news = os.read(link, 1)
                if news == END:
                    for other in links:
                        os.close(other)
                    return
                if news == DONE and len(idle) < MOST_IDLE and os.write(link, GO_ON):
                    idle.add(link)
                if news == BUSY or link in idle:
                    continue
            poller.unregister(link)
            links.remove(link)
            os.close(link)


def take_requests(requests: socket.socket, server: int) -> None:
    become_keeper()
    own_umask = os.umask(0o077)
    while True:
        kind, descriptors, _, _ = socket.recv_fds(requests, 64, 5)
        with suppress(ConnectionError):  # a request that has been taken is served
            os.write(server, BUSY if kind else END)
        if kind != b"keep":
            return lend_socket(kind, *descriptors) if kind else None
        while signal.sigtimedwait(SIGNALS, 0):  # not meant for this command
            pass
        os.umask(own_umask)
        keep_command(*descriptors)
        has_left_its_network = len(descriptors) == 5
        if has_left_its_network or not os.write(server, DONE) or os.read(server, 1) != GO_ON:
            return None


def serve_jail() -> None:
    """Tell the daemon that the jail is up, and serve. The jail ends once it has no requests and no processes."""
    requests = socket.socket(fileno=os.dup(0))
    for stream in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    os.closerange(requests.fileno() + 1, 64)
    shut_out_sockets()
    with open("/proc/self/stat", "rb") as stat:  # out of the way of a command's `pkill -f python`
        start, end = map(int, stat.read().rpartition(b")")[2].split()[45:47])
    ctypes.memmove(start, b"turnd".ljust(end - start, b"\0"), end - start)
    prctl(PR_SET_NAME, start)
    proof = [os.open(path, os.O_RDONLY) for path in ("/proc/self/ns/net", "/proc/self/mountinfo", "/")]
    prctl(PR_SET_DUMPABLE, 0)  # or commands could take a keeper's descriptors
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # which the first process of a namespace never gets
    socket.send_fds(requests, [b"up"], proof)
    for descriptor in proof:
        os.close(descriptor)
    serve(requests)
    with suppress(ChildProcessError):
        os.wait()  # with SIGCHLD ignored, this waits for all of them


def guards_sockets() -> bool:
    """Whether the kernel can refuse connections to the Unix sockets of processes outside."""
    version: int = LIBC.syscall(*map(ctypes.c_long, (SYS_LANDLOCK_CREATE_RULESET, 0, 0, 1)))
    return version >= 9


def shut_out_sockets() -> None:
    if not guards_sockets():
        return
    # Any Landlock rule forbids moving files between folders, unless that is allowed in so many words.
    ruleset = system_call(SYS_LANDLOCK_CREATE_RULESET, struct.pack("Q", LANDLOCK_RESOLVE_UNIX | LANDLOCK_REFER), 8, 0)
    root = os.open("/", os.O_PATH)
    system_call(SYS_LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", LANDLOCK_REFER, root), 0)
    system_call(SYS_LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(root)
    os.close(ruleset)


def join_network(network: int) -> None:
    owner = fcntl.ioctl(network, NS_GET_USERNS)
    for namespace in (owner, network):
        checked(LIBC.setns(namespace, 0))
        os.close(namespace)


def lend_socket(kind: bytes, reply: int, network: int) -> None:
    """A socket belongs for good to the network in which it was made, whoever uses it."""
    join_network(network)
    family, style, protocol = map(int, kind.split())
    with socket.socket(family, style, protocol) as made:
        socket.send_fds(socket.socket(fileno=reply), [b"+"], [made.fileno()])


def keep_command(channel: int, stdout: int, stderr: int, stdin: int = -1, network: int = -1) -> None:
    """Read a command from `channel`, and write its exit code there. The end of `channel` kills it."""
    control = socket.socket(fileno=channel)
    os.set_inheritable(channel, False)
    control.setblocking(True)
    size = int.from_bytes(control.recv(4, socket.MSG_WAITALL))
    argv, cwd, environ, umask = marshal.loads(control.recv(size, socket.MSG_WAITALL))
    if umask is not None:
        os.umask(umask)
    for source, target in ((stdin, 0), (stdout, 1), (stderr, 2)):
        if source >= 0:
            os.dup2(source, target)
            os.close(source)
    if network >= 0:
        join_network(network)
    fcntl.fcntl(control, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(control, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def abandoned() -> bool:
        try:
            return not control.recv(1)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    with control:
        for code in keep(argv, cwd, environ, abandoned):
            with suppress(ConnectionError):  # a dead daemon: `abandoned` is about to say so
                control.send(b"%d%b\n" % (code, b"" if has_children() else b" last"))


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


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
    checked(LIBC.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))))


def system_call(*arguments: int | bytes) -> int:
    return checked(LIBC.syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)))


def checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def keep(argv: list[bytes], cwd: bytes, environ: Mapping[bytes, bytes], abandoned: Callable[[], bool]) -> Iterator[int]:
    """Run the command and yield its exit code, as a shell would give it. Ends when no descendant is left."""
    try:
        os.chdir(cwd)
        defaults = (signal.SIGPIPE, signal.SIGXFSZ, *STOP_SIGNALS)
        command = os.posix_spawnp(argv[0], argv, environ, setpgroup=0, setsigmask=(), setsigdef=defaults)
    except (OSError, ValueError) as error:
        print(f"turnd: cannot start {os.fsdecode(argv[0])}: {error}", file=sys.stderr, flush=True)
        command = 0
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):  # the command's streams must end when it closes them
        os.dup2(nothing, stream)
    os.close(nothing)
    if not command:
        yield CANNOT_START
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
    elif sys.argv[1] == "jail":
        serve_jail()
    else:
        sys.exit(tether(int(sys.argv[2]), sys.argv[3:]))
