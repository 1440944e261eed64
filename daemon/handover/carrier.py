"""The daemon's side of the handover."""

import os
import socket
import subprocess
import sys
from collections.abc import Mapping

import structlog

from daemon.handover import holder
from daemon.handover.pickup import TRANSFER_S, address_for, pick_up
from daemon.listener import HANDED_OVER, passed_descriptors
from daemon.notify import Notifier


class Carrier:
    """What it holds when the daemon exits or dies goes to the next daemon on this store."""

    def __init__(self, store: str, environ: Mapping[str, str], notifier: Notifier) -> None:
        self._environ = environ
        self._notifier = notifier
        self._store = store
        # Taken now, since a restart often follows an upgrade, which may have removed both.
        self._python, self._program = os.path.realpath(sys.executable), os.open(holder.__file__, os.O_RDONLY)
        self._holder: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._stored: list[str] = []

    def take(self) -> dict[str, int]:
        """What the last daemon left. The caller owns the descriptors."""
        left = {name: fd for name, fd in passed_descriptors(self._environ) if name.startswith(HANDED_OVER)}
        for name, descriptor in left.items():
            os.set_inheritable(descriptor, False)
            self._notifier.forget_descriptor(name)
        try:
            left |= pick_up(self._store)
        except OSError as error:
            structlog.get_logger().warning("nothing was taken over", error=str(error))
        return {name.removeprefix(HANDED_OVER): descriptor for name, descriptor in left.items()}

    def keep(self, name: str, descriptor: int) -> None:
        """Hold a copy. Raises OSError."""
        if self._notifier.supervised:
            self._notifier.store_descriptor(HANDED_OVER + name, descriptor)
            self._stored.append(HANDED_OVER + name)
        elif self._store != ":memory:":
            self._holder = self._holder or self._start_holder()
            socket.send_fds(self._holder[1], [(HANDED_OVER + name).encode()], [descriptor])

    def dismiss(self) -> None:
        """Hold nothing for the next daemon."""
        while self._stored:
            self._notifier.forget_descriptor(self._stored.pop())
        if self._holder is not None:
            (process, connection), self._holder = self._holder, None
            process.kill()
            process.wait()
            connection.close()

    def _start_holder(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address_for(self._store))
            listener.listen()
            ours.settimeout(TRANSFER_S)
            process = subprocess.Popen(
                [self._python, "-I", "-S", f"/proc/self/fd/{self._program}", "turnd-handover"],
                pass_fds=[self._program],
                stdin=theirs.fileno(),
                stdout=listener.fileno(),
                stderr=subprocess.DEVNULL,
                cwd="/",
                env={},
                start_new_session=True,
            )
        return process, ours
