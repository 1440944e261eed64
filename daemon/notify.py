"""Tells systemd how the daemon is doing, by the sd_notify protocol. Without systemd every call does nothing."""

import os
import socket
import time
from collections.abc import Mapping

import structlog
import trio

SEND_TIMEOUT_SECONDS = 0.04  # the event loop waits for this only if the manager's queue is full
STORE_TIMEOUT_SECONDS = 5.0  # descriptors come in bursts, and none may be dropped
EXIT_ALLOWANCE_MS = 30_000  # after the drain: cancelling what is left, saving snapshots, closing the store

_SYSTEMD_VARIABLES = frozenset(
    {
        "FDSTORE",
        "INVOCATION_ID",
        "JOURNAL_STREAM",
        "LISTEN_FDNAMES",
        "LISTEN_FDS",
        "LISTEN_PID",
        "LISTEN_PIDFDID",
        "MAINPID",
        "MANAGERPID",
        "MANAGERPIDFDID",
        "MEMORY_PRESSURE_WATCH",
        "MEMORY_PRESSURE_WRITE",
        "NOTIFY_SOCKET",
        "SYSTEMD_EXEC_PID",
        "WATCHDOG_PID",
        "WATCHDOG_USEC",
    }
)

log = structlog.get_logger()


def without_systemd_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """The environment for commands, which would otherwise take the daemon's unit for their own."""
    return {name: value for name, value in environ.items() if name not in _SYSTEMD_VARIABLES}


class Notifier:
    def __init__(self, environ: Mapping[str, str]) -> None:
        address = environ.get("NOTIFY_SOCKET", "")
        self.supervised = address.startswith(("/", "@"))
        self._address = "\0" + address[1:] if address.startswith("@") else address
        pid, period = str(os.getpid()), environ.get("WATCHDOG_USEC", "")
        watched = self.supervised and period.isdecimal() and environ.get("WATCHDOG_PID", pid) == pid
        self._watchdog_seconds = int(period) / 1e6 if watched else 0

    def ready(self) -> None:
        """Call once serving, and again after each reload, even one that failed."""
        self._send("READY=1")

    def reloading(self) -> None:
        self._send(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")

    def stopping(self, drain_ms: int) -> None:
        self._send(f"STOPPING=1\nEXTEND_TIMEOUT_USEC={(drain_ms + EXIT_ALLOWANCE_MS) * 1000}")

    def store_descriptor(self, name: str, descriptor: int) -> None:
        """Have systemd pass it to the next daemon. Unpolled, since a finished job's pipe still holds its output."""
        self._send(f"FDSTORE=1\nFDPOLL=0\nFDNAME={name}", descriptor)

    def forget_descriptor(self, name: str) -> None:
        self._send(f"FDSTOREREMOVE=1\nFDNAME={name}")

    async def feed_watchdog(self) -> None:
        """Run until cancelled. It runs on the event loop so that a loop that stalls gets the daemon restarted."""
        while self._watchdog_seconds:
            self._send("WATCHDOG=1")
            await trio.sleep(self._watchdog_seconds / 2)

    def _send(self, message: str, *descriptors: int) -> None:
        if not self.supervised:
            return
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
                sock.settimeout(STORE_TIMEOUT_SECONDS if message.startswith("FD") else SEND_TIMEOUT_SECONDS)
                sock.connect(self._address)
                socket.send_fds(sock, [message.encode()], descriptors)
        except OSError as error:
            log.warning("systemd was not notified", message=message, error=str(error))
