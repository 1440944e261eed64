"""Ends a running daemon and waits until it is gone."""

import time

from daemon.cli.output import say
from protocol.client import Client

POLL_SECONDS = 0.01  # `os.pidfd_open` would spare the polling, but portable builds of Python lack it
SLOW_EXIT_SECONDS = 2.0


def shut_down(client: Client, *, restart: bool) -> int:
    """Tell the daemon to drain and exit, close the client, and return the daemon's pid."""
    with client:
        return int(client.call("_turnd/shutdown", {"restart": restart})["pid"])


def wait_for_exit(pid: int) -> None:
    """The daemon bounds its own drain, so this needs no deadline."""
    announce_at: float | None = time.monotonic() + SLOW_EXIT_SECONDS
    while is_alive(pid):
        if announce_at and time.monotonic() > announce_at:
            say(f"Waiting for the daemon (pid {pid}) to finish its running steps.")
            announce_at = None
        time.sleep(POLL_SECONDS)


def is_alive(pid: int) -> bool:
    """A zombie is not: in a container, nobody may ever collect it."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return stat.read().rpartition(b") ")[2][:1] != b"Z"
    except (FileNotFoundError, ProcessLookupError):
        return False
