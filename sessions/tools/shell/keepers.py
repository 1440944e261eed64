"""Starts commands so that neither they nor their descendants outlive the daemon, even one killed with SIGKILL.

Each command runs under a keeper (keeper.py), which holds one end of a socket and kills everything below it when the
other end closes. Keepers are forked from a small server, which starts on first use and exits when idle.
"""

import marshal
import os
import socket
import subprocess
import sys
from array import array
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress

import trio

KEEPER = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "keeper.py"))
IDLE_SECONDS = 60  # the server costs 5 MB to keep and 20 ms to start


def tether(argv: list[str]) -> list[str]:
    """Wrap a command line that this process will start by other means, such as an MCP server's.

    The wrapper passes on its streams, environment and exit code (127, with a line on standard error, if the
    program cannot start). It kills the program's descendants when the program exits, on SIGTERM, and when this
    process dies.
    """
    return [*KEEPER, "tether", str(os.getpid()), *argv]


class Child:
    """A running command. Its owner closes it, which kills whatever is left of it."""

    def __init__(self, control: trio.socket.SocketType, stdout: int, stderr: int) -> None:
        self.control = control
        self.has_processes = True  # False if the command has exited and left nothing running
        self.stdout = trio.lowlevel.FdStream(stdout)
        self.stderr = trio.lowlevel.FdStream(stderr)

    async def wait(self) -> int | None:
        """The command's exit code, or None if its keeper was killed first. Its descendants may still be running."""
        with suppress(ConnectionError):
            if line := await self.control.recv(16):
                code, *last = line.split()
                self.has_processes = not last
                return int(code)
        return None

    async def wait_for_descendants(self) -> None:
        while await self.wait() is not None:
            pass

    def kill(self) -> None:
        """End the command and all that it started: SIGTERM, and shortly afterwards SIGKILL."""
        self.control.shutdown(socket.SHUT_WR)

    def descriptors(self) -> list[int]:
        """Copies, from which `adopt` makes a child again. The command lives for as long as someone holds them."""
        return [os.dup(each.fileno()) for each in (self.control, self.stdout, self.stderr)]

    @classmethod
    def adopt(cls, control: int, stdout: int, stderr: int) -> "Child":
        return cls(trio.socket.socket(fileno=control), stdout, stderr)

    def close(self) -> None:
        self.stdout.close()
        self.stderr.close()
        self.control.close()


Request = Callable[[bytes, list[int]], Awaitable[None]]  # hands a kind of request and descriptors to a server


async def spawn(
    request: Request,
    argv: Sequence[str],
    cwd: str,
    environ: Mapping[str, str],
    umask: int | None = None,
    lent: Sequence[int] = (),
) -> Child:
    """Start `argv` in a session of its own. `lent` are its input, if any, and a network to join. Raises OSError."""
    unsent = marshal.dumps((list(map(os.fsencode, argv)), os.fsencode(cwd), dict(environ), umask))
    unsent = len(unsent).to_bytes(4) + unsent
    with ExitStack() as theirs, ExitStack() as ours:
        control, far_end = socket.socketpair()
        ours.enter_context(control)
        sent = [theirs.enter_context(far_end).fileno()]
        outputs = []
        for _ in range(2):
            read_end, write_end = os.pipe()
            ours.callback(os.close, read_end)
            theirs.callback(os.close, write_end)
            outputs.append(read_end)
            sent.append(write_end)
        unsent = unsent[control.send(unsent, socket.MSG_DONTWAIT) :]
        await request(b"keep", [*sent, *lent])
        theirs.close()
        channel = trio.socket.from_stdlib_socket(control)
        while unsent:
            unsent = unsent[await channel.send(unsent) :]
        ours.pop_all()
    return Child(channel, *outputs)


async def send_descriptors(channel: trio.socket.SocketType, message: bytes, descriptors: list[int]) -> None:
    await channel.sendmsg([message], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))])


async def receive_descriptors(channel: trio.socket.SocketType) -> tuple[list[int], int]:
    """There are none if the other end has gone. With SO_PASSCRED, the sender's pid comes too."""
    _, parts, _, _ = await channel.recvmsg(16, 2 * socket.CMSG_SPACE(16), socket.MSG_CMSG_CLOEXEC)
    numbers = {kind: list(array("i", data)) for _, kind, data in parts}
    return numbers.get(socket.SCM_RIGHTS, []), numbers.get(socket.SCM_CREDENTIALS, [0])[0]


class Keepers:
    """One for the daemon. It starts nothing until the first request."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._lock = trio.Lock()
        self._requests: trio.socket.SocketType | None = None
        self._idle = trio.CancelScope()

    async def socket_in(self, network: int, family: int, style: int, protocol: int = 0) -> trio.socket.SocketType:
        """A new socket in a jail's network. Raises OSError."""
        reply, far_end = trio.socket.socketpair()
        with reply, far_end:
            await self.request(b"%d %d %d" % (family, style, protocol), [far_end.fileno(), network])
            far_end.close()
            made, _ = await receive_descriptors(reply)
        if not made:
            raise OSError("cannot make a socket in the jail")
        return trio.socket.socket(fileno=made[0])

    async def request(self, kind: bytes, descriptors: list[int]) -> None:
        async with self._lock:
            self._idle.relative_deadline = IDLE_SECONDS
            if self._requests:
                with suppress(ConnectionError, trio.ClosedResourceError):  # the server has just gone: start another
                    await send_descriptors(self._requests, kind, descriptors)
                    return
            requests: trio.socket.SocketType = await self._nursery.start(self._run_server)
            await send_descriptors(requests, kind, descriptors)

    async def _run_server(self, task_status: trio.TaskStatus[trio.socket.SocketType]) -> None:
        os.stat(KEEPER[-1])  # an upgrade may have removed it, which would look like a keeper that was killed
        requests, far_end = trio.socket.socketpair(type=socket.SOCK_SEQPACKET)
        with requests, far_end:
            server = await trio.lowlevel.open_process(
                [*KEEPER, "serve", str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                cwd="/",
                env={},  # so Python takes text as UTF-8
                start_new_session=True,  # so that a signal to the daemon's process group spares the keepers
            )
            far_end.close()
            try:
                with trio.move_on_after(IDLE_SECONDS) as self._idle:
                    self._requests = requests
                    task_status.started(requests)
                    await server.wait()
            finally:
                if self._requests is requests:
                    self._requests = None
                requests.close()
                with trio.move_on_after(1, shield=True):  # it exits as soon as it sees the socket closed
                    await server.wait()
