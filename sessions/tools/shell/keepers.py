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
from collections.abc import Mapping, Sequence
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
        self.stdout = trio.lowlevel.FdStream(stdout)
        self.stderr = trio.lowlevel.FdStream(stderr)

    async def wait(self) -> int | None:
        """The command's exit code, or None if its keeper was killed first. Its descendants may still be running."""
        with suppress(ConnectionError):
            if line := await self.control.recv(16):
                return int(line)
        return None

    async def wait_for_descendants(self) -> None:
        while await self.wait() is not None:
            pass

    def kill(self) -> None:
        """End the command and all that it started: SIGTERM, and shortly afterwards SIGKILL."""
        self.control.shutdown(socket.SHUT_WR)

    def close_output(self) -> None:
        self.stdout.close()
        self.stderr.close()

    def close(self) -> None:
        self.close_output()
        self.control.close()


class Keepers:
    """One for the daemon. It starts nothing until the first `spawn`."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._lock = trio.Lock()
        self._requests: trio.socket.SocketType | None = None
        self._idle = trio.CancelScope()

    async def spawn(self, argv: Sequence[str], cwd: str, environ: Mapping[str, str]) -> Child:
        """Start `argv` in a session of its own, with no standard input. Raises OSError."""
        variables = {os.fsencode(name): os.fsencode(value) for name, value in environ.items()}
        request = marshal.dumps((list(map(os.fsencode, argv)), os.fsencode(cwd), variables))
        with ExitStack() as theirs, ExitStack() as ours:
            control, far_end = trio.socket.socketpair()
            ours.enter_context(control)
            sent = [theirs.enter_context(far_end).fileno()]
            outputs = []
            for _ in range(2):
                read_end, write_end = os.pipe()
                ours.callback(os.close, read_end)
                theirs.callback(os.close, write_end)
                outputs.append(read_end)
                sent.append(write_end)
            await self._request_keeper(sent)
            theirs.close()
            while request:
                request = request[await control.send(request) :]
            ours.pop_all()
        return Child(control, *outputs)

    async def _request_keeper(self, descriptors: list[int]) -> None:
        rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array("i", descriptors))]
        async with self._lock:
            self._idle.relative_deadline = IDLE_SECONDS
            if self._requests:
                with suppress(ConnectionError, trio.ClosedResourceError):  # the server has just gone: start another
                    await self._requests.sendmsg([b"k"], rights)
                    return
            requests: trio.socket.SocketType = await self._nursery.start(self._run_server)
            await requests.sendmsg([b"k"], rights)

    async def _run_server(self, task_status: trio.TaskStatus[trio.socket.SocketType]) -> None:
        requests, far_end = trio.socket.socketpair(type=socket.SOCK_SEQPACKET)
        with requests, far_end:
            server = await trio.lowlevel.open_process(
                [*KEEPER, "serve", str(far_end.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[far_end.fileno()],
                cwd="/",
                env={},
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
