"""One bubblewrap process, with a server of keepers inside.

Mounts cannot change once it runs, so a jail has a view for each set of them that its commands need.
"""

import os
import socket
from collections.abc import Sequence
from contextlib import suppress

import trio

from sessions.tools.shell.jail import ISOLATION
from sessions.tools.shell.jailing.mounts import SERVER, Mounts
from sessions.tools.shell.keepers import Child, Keepers, receive_descriptors, send_descriptors, spawn

START_SECONDS = 20


class View:
    """Its owner runs `watch`. The view ends when the last holder of its descriptors lets go."""

    def __init__(self, mounts: Mounts, child: Child, requests: trio.socket.SocketType, pid: int) -> None:
        self.mounts = mounts
        self.pid = pid  # of its first process, as the daemon sees it
        self.gone = trio.Event()
        self._child = child
        self._requests = requests
        self._watching = trio.CancelScope()

    @classmethod
    async def start(cls, keepers: Keepers, bwrap: str, mounts: Mounts, network: int | None) -> tuple["View", int]:
        """In `network`, or else a new one. Also returns the descriptor of its network. Raises OSError."""
        requests, far_end = trio.socket.socketpair(type=socket.SOCK_SEQPACKET)
        requests.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        own_network = ["--unshare-net"] if network is None else []
        argv = [bwrap, *ISOLATION, *own_network, *mounts.arguments(), "--chdir", "/", "--", *SERVER]
        child, proof, pid = None, list[int](), 0
        try:
            with far_end:
                lent = [far_end.fileno(), *([] if network is None else [network])]
                child = await spawn(keepers.request, argv, "/", {}, None, lent)
            complaint = b"it does not answer"
            with trio.move_on_after(START_SECONDS):
                proof, pid = await receive_descriptors(requests)
                if not proof:
                    complaint = b"".join([chunk async for chunk in child.stderr])
            if not proof:
                raise OSError(f"the jail did not start: {complaint.decode(errors='replace').strip()[-1000:]}")
            with open(proof[1], "rb", closefd=False) as mountinfo:
                mounts.check(mountinfo.read(), proof[2])
            return cls(mounts, child, requests, pid), proof.pop(0)
        except BaseException:
            requests.close()
            if child:
                child.close()
            raise
        finally:
            for descriptor in proof:
                os.close(descriptor)

    @classmethod
    def adopt(cls, mounts: Mounts, pid: int, descriptors: Sequence[int]) -> "View":
        return cls(mounts, Child.adopt(*descriptors[:3]), trio.socket.socket(fileno=descriptors[3]), pid)

    def release(self) -> list[int]:
        """Stop watching it, and return the descriptors for `adopt`."""
        self._watching.cancel()
        return [*self._child.descriptors(), os.dup(self._requests.fileno())]

    async def watch(self) -> None:
        try:
            with self._watching:
                await self._child.wait_for_descendants()
        finally:
            self._child.close()
            self._requests.close()
            self.gone.set()

    async def request(self, kind: bytes, descriptors: list[int]) -> None:
        await send_descriptors(self._requests, kind, descriptors)

    def retire(self) -> None:
        """Take no more commands, and end after the last process."""
        with suppress(OSError):  # it has ended already
            self._requests.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        if not self.gone.is_set():
            self._child.kill()
