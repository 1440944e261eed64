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

DORMANT = 'read _ <&2; exec "$@" 2>/dev/null'


class _Holder:
    """A shell until it is woken or the daemon is gone, which spares 4 MiB and a start of Python for each wait.

    Meanwhile the kernel keeps what was sent, but it has room for only a few descriptors.
    """

    def __init__(self, address: str, python: str, program: int) -> None:
        self._connection, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._connection.settimeout(TRANSFER_S)
        self._alarm, bell = socket.socketpair()
        with theirs, bell, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(address)
            listener.listen()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", DORMANT, "sh", python, "-I", "-S", f"/proc/self/fd/{program}", "turnd-handover"],
                pass_fds=[program],
                stdin=theirs.fileno(),
                stdout=listener.fileno(),
                stderr=bell.fileno(),
                cwd="/",
                env={},
                start_new_session=True,
            )

    def send(self, name: str, descriptor: int) -> None:
        socket.send_fds(self._connection, [name.encode()], [descriptor])

    def wake(self) -> None:
        self._alarm.close()

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._alarm.close()
        self._connection.close()


class Carrier:
    """What it holds when the daemon exits or dies goes to the next daemon on this store."""

    def __init__(self, store: str, environ: Mapping[str, str], notifier: Notifier) -> None:
        self._environ = environ
        self._notifier = notifier
        self._store = store
        # Taken now, since a restart often follows an upgrade, which may have removed both.
        self._python, self._program = os.path.realpath(sys.executable), os.open(holder.__file__, os.O_RDONLY)
        self._holder: _Holder | None = None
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
            if self._holder is None:
                self._holder = _Holder(address_for(self._store), self._python, self._program)
            else:
                self._holder.wake()
            self._holder.send(HANDED_OVER + name, descriptor)

    def dismiss(self) -> None:
        """Hold nothing for the next daemon."""
        while self._stored:
            self._notifier.forget_descriptor(self._stored.pop())
        if self._holder is not None:
            self._holder.end()
            self._holder = None
