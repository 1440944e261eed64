"""The daemon's handle on the fork server: starting it, replacing it, and asking it for workers.

To ask for a worker is to pass one end of a new socket. The worker greets on it, so spawns need no lock, and
a spawn that is given up needs no cleaning: its worker finds the socket closed and exits.
Workers die with their server, and the server with the daemon.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import msgspec
import trio

from sandbox.channel import Channel
from sandbox.sandbox import Sandbox
from sandbox.types import SandboxUnavailable

_START_SECONDS = 15  # a tenth of a second of work, but on a cold disk or an overloaded machine
_FORK_SECONDS = 3  # a few milliseconds of work


_Greeting = tuple[int, dict[str, bool]]  # the worker's pid, and which layers confine it


class _Server:
    """One fork server process."""

    def __init__(self, glue: str, functions: tuple[str, ...]) -> None:
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(self.control)
            # The parent-death signal follows the spawning thread, and trio would spawn from one that soon exits.
            self.process = subprocess.Popen(
                [sys.executable, "-I", "-c", "from sandbox.guest.server import main; main()", glue, *functions],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={},
                start_new_session=True,
            )
            on_failure.pop_all()
        self.control.setblocking(False)
        self.ready = False
        self._last_words = b""
        self.ended = trio.Event()

    def cause_of_death(self) -> str:
        """The line of a traceback that names the exception."""
        lines = self._last_words.decode(errors="replace").splitlines()
        return next((line for line in reversed(lines) if line[:1].strip()), "it died")

    async def watch(self) -> None:
        """Keep the end of what the process prints until it dies, and kill it if cancelled."""
        assert self.process.stderr is not None
        with self.control, self.process.stderr as stderr:
            try:
                while True:
                    await trio.lowlevel.wait_readable(stderr)
                    if not (data := os.read(stderr.fileno(), 4096)):
                        break
                    self._last_words = (self._last_words + data)[-4096:]
            finally:
                self.process.kill()
                with trio.CancelScope(shield=True):
                    while self.process.poll() is None:
                        await trio.sleep(0.001)
                self.ended.set()


class ForkServer:
    """Starts nothing until it is used. Cancelling `nursery` kills the server and every worker."""

    def __init__(self, nursery: trio.Nursery, glue: str = "({})", functions: tuple[str, ...] = ()) -> None:
        """A new worker has these host functions. It shares their memory with the others until it is given others."""
        self.confinement: dict[str, bool] | None = None
        self._nursery = nursery
        self._glue, self._functions = glue, functions
        self._server: _Server | None = None
        self._sandboxes: set[Sandbox] = set()

    @property
    def pid(self) -> int | None:
        return self._server.process.pid if self._server else None

    def warm(self) -> None:
        """Start the server in the background."""
        try:
            self._running()
        except OSError:
            return  # `spawn` meets the same failure, and has someone to tell

    async def spawn(self) -> Sandbox:
        """Fork a confined worker. A server that has served before and fails now is replaced, once."""
        try:
            server = self._running()
            served = server.ready
            try:
                return await self._fork(server)
            except SandboxUnavailable:
                if not (served and server.ended.is_set()):
                    raise
            return await self._fork(self._running())
        except OSError as error:
            raise SandboxUnavailable(f"Cannot start a worker: {error}") from error

    def _running(self) -> _Server:
        if self._server is None:
            self._server = _Server(self._glue, self._functions)
            self._nursery.start_soon(self._own, self._server)
        return self._server

    async def _own(self, server: _Server) -> None:
        try:
            await server.watch()
        finally:
            self._server = None
            for sandbox in list(self._sandboxes):
                sandbox.kill()

    async def _fork(self, server: _Server) -> Sandbox:
        ours, theirs = socket.socketpair()
        with ExitStack() as on_failure:
            on_failure.enter_context(ours)
            greeting, pidfds = b"", list[int]()
            with theirs, trio.move_on_after(_FORK_SECONDS if server.ready else _START_SECONDS) as deadline:
                if await _pass(server.control, theirs):
                    theirs.close()
                    await trio.lowlevel.wait_readable(ours)
                    greeting, pidfds, _, _ = socket.recv_fds(ours, 4096, 1)
            if not greeting:
                server.process.kill()
                await server.ended.wait()
                reason = "it did not answer in time" if deadline.cancelled_caught else server.cause_of_death()
                raise SandboxUnavailable(f"The fork server failed: {reason}")
            if not pidfds:
                raise SandboxUnavailable(f"Cannot start a worker: {greeting.decode(errors='replace')}")
            on_failure.pop_all()
        os.set_inheritable(pidfds[0], False)
        pid, self.confinement = msgspec.json.decode(greeting, type=_Greeting)  # sent before any cell has run
        server.ready = True
        sandbox = Sandbox(pid, pidfds[0], Channel(ours, self._nursery), self._sandboxes.discard, self._functions)
        self._sandboxes.add(sandbox)
        return sandbox


async def _pass(control: socket.socket, sock: socket.socket) -> bool:
    """Send `sock` to the server. False if the server is gone."""
    while control.fileno() >= 0:
        try:
            socket.send_fds(control, [b"+"], [sock.fileno()])
        except BlockingIOError:
            await trio.sleep(0.01)  # hundreds of spawns are queued, and trio lets only one task wait on a socket
        except ConnectionError:
            break
        else:
            return True
    return False
