"""Opens the daemon's parts in order, runs it, and makes sure that it exits."""

import json
import os
import resource
import socket
import stat
import sys
from collections.abc import Callable, Mapping
from contextlib import closing, suppress

import structlog
import trio

from daemon.clock import PausableClock
from daemon.control import Control
from daemon.handover.carrier import Carrier
from daemon.logs import configure_logs
from daemon.notify import Notifier, without_systemd_variables
from daemon.server import Server
from protocol.errors import REFUSED
from protocol.framing import MAX_MESSAGE_BYTES
from protocol.paths import Paths
from sessions.engine import Engine
from sessions.secrets import Secrets
from sessions.services import Services
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config
from sessions.store import StoreError
from sessions.store.store import Store

UNWIND_S = 3.0
TURN_AWAY_S = 0.3
DESCRIPTORS = 16_384  # a busy session takes half a dozen, so the usual 1,024 would not last


def _allow_many_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS)), hard))


def _turn_away(listener: socket.socket, cause: str) -> None:
    """Under systemd the clients have connected already, and cannot read the journal."""
    listener.settimeout(TURN_AWAY_S)
    with suppress(OSError, ValueError, AttributeError):  # no more clients, or none that speaks the protocol
        while True:
            with listener.accept()[0] as client, client.makefile("rb") as lines:
                client.settimeout(TURN_AWAY_S)
                request = json.loads(lines.readline(MAX_MESSAGE_BYTES))
                answer = {"jsonrpc": "2.0", "id": request.get("id"), "error": {"code": REFUSED, "message": cause}}
                client.sendall(json.dumps(answer).encode() + b"\n")


def _leave_starting_client(paths: Paths) -> None:
    """A client that starts the daemon reads its complaints from a pipe, which needs no disk but breaks with it."""
    if stat.S_ISFIFO(os.fstat(2).st_mode) and os.getcwd() == "/" and os.path.samestat(os.fstat(1), os.stat(os.devnull)):
        try:
            stderr = os.open(
                os.path.join(paths.state_dir, "turnd.stderr"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600
            )
        except OSError:
            stderr = os.open(os.devnull, os.O_WRONLY)
        os.dup2(stderr, 2)
        os.close(stderr)


def run(
    paths: Paths,
    environ: Mapping[str, str],
    db: str,
    listeners: list[socket.socket],
    release_claims: Callable[[], None],
) -> int:
    notifier = Notifier(environ)
    try:
        config = Config(paths)
        store = Store(db)
    except (SettingsError, StoreError) as error:
        print(f"turnd: {error}", file=sys.stderr)
        if not notifier.supervised:
            return 1
        _turn_away(listeners[0], f"the daemon did not start: {error}")
        return os.EX_CONFIG  # which the unit does not answer with another start
    _leave_starting_client(paths)
    _allow_many_descriptors()
    secrets = Secrets()
    configure_logs(paths, environ, secrets)

    status = 0

    async def exit_anyway() -> None:
        await trio.sleep(UNWIND_S)
        structlog.get_logger().error("exiting with tasks that ignore cancellation")
        store.database.close()
        release_claims()
        os._exit(status)

    async def main() -> None:
        nonlocal status
        async with trio.open_nursery() as last_resort:
            async with trio.open_nursery() as nursery:
                own_environ, carrier = without_systemd_variables(environ), Carrier(db, environ, notifier)
                services = Services(nursery, store, config, paths, own_environ, secrets, carrier)
                control = Control(Engine(services), paths, notifier)
                await Server(control).run(listeners)
                if not control.hands_over:  # a stop may have come during a restart's drain
                    services.handover.dismiss()
                if control.why == "restart" and notifier.supervised:
                    status = os.EX_TEMPFAIL  # the unit starts it again, and so keeps its descriptors
                last_resort.start_soon(exit_anyway)
                nursery.cancel_scope.cancel()
            last_resort.cancel_scope.cancel()

    with closing(store.database):
        try:
            trio.run(main, clock=PausableClock())
        except Exception:
            structlog.get_logger().exception("the daemon failed")
            print(f"turnd: the daemon failed; see its log ({paths.log}, or the journal)", file=sys.stderr)
            return 1
    structlog.get_logger().info("stopped")
    return status
