"""Starts a daemon and waits until one answers.

Invariants: the daemon inherits no folder, descriptor, terminal or secret of the client, and ends up as nobody's
child, so that an editor that kills its bridge's process tree leaves it running. Any number of clients may race here.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Protocol

from daemon.cli.connection import service
from daemon.cli.errors import CommandError
from daemon.listener import RIVAL
from protocol.client import GREETING_TIMEOUT, Client
from protocol.paths import Paths

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
POLL_SECONDS = 0.005
RIVAL_SECONDS = 10.0  # how long another daemon may hold the store without answering: it is starting or exiting
RIVAL_PAUSE_SECONDS = 0.25

# The shell is the daemon's parent during the start: it reports an early exit, and killing it orphans the daemon.
_STAND_IN_PARENT = ["/bin/sh", "-c", 'unset PWD OLDPWD; "$@"; exit $?', "sh"]


class Find(Protocol):
    def __call__(self, sockets: list[str] | None = None) -> Client | None: ...


def start_daemon(paths: Paths, environ: Mapping[str, str], find: Find) -> Client:
    """Return the first client that `find` gives once a daemon has been started."""
    if service.units_installed(environ) and service.has_manager(environ):
        service.systemctl("start", service.SOCKET_UNIT)
        # This connection starts the daemon, which answers with the cause if it cannot serve.
        if client := find([service.unit_socket(environ)]):
            return client
        service.systemctl("start", service.SERVICE_UNIT)
        if client := _wait(find, GREETING_TIMEOUT):
            return client
        raise CommandError("systemd did not bring the daemon up: see `journalctl --user -u turnd`")

    give_up = time.monotonic() + RIVAL_SECONDS
    while True:
        client, status, complaint = _spawn(paths, environ, find)
        has_rival = complaint.startswith(RIVAL)
        if client := client or _wait(find, RIVAL_PAUSE_SECONDS if has_rival else 0):
            return client
        # Above 128, a signal ended it: that says nothing against another try.
        if (not has_rival and 0 < status <= 128) or time.monotonic() > give_up:
            raise CommandError(f"the daemon did not start: {complaint or f'it exited with status {status}'}")


def daemon_environment(environ: Mapping[str, str]) -> dict[str, str]:
    kept = {
        name: value
        for name, value in environ.items()
        if name in ("HOME", "LANG", "LANGUAGE") or name.startswith(("XDG_", "LC_"))
    }
    if home := environ.get("TURND_HOME"):
        kept["TURND_HOME"] = os.path.abspath(home)
    return kept | {"PATH": SYSTEM_PATH}


def _spawn(paths: Paths, environ: Mapping[str, str], find: Find) -> tuple[Client | None, int, str]:
    """Run a daemon until one answers or it exits; then give its exit status and what it said."""
    script = os.path.abspath(sys.argv[0])
    program = [script] if os.path.basename(script) == "turnd" else [sys.executable, "-m", "daemon.cli"]
    with subprocess.Popen(
        [*_STAND_IN_PARENT, *service.own_scope(environ), *program, "serve"],
        cwd="/",
        env=daemon_environment(environ),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as parent:
        try:
            if client := _wait(find, GREETING_TIMEOUT, lambda: parent.poll() is not None):
                return client, 0, ""
            if parent.returncode is None:
                raise CommandError(f"the daemon did not answer within {GREETING_TIMEOUT:g} s: see {paths.log}")
            return None, parent.returncode, parent.communicate()[1].strip().removeprefix("turnd: ")
        finally:
            parent.kill()


def _wait(find: Find, seconds: float, hopeless: Callable[[], bool] = lambda: False) -> Client | None:
    deadline = time.monotonic() + seconds
    while not (client := find()) and not hopeless() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return client
