"""Opens the daemon's parts in order, runs it, and makes sure that it exits."""

import os
import resource
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import closing

import structlog
import trio

from daemon.control import Control
from daemon.logs import configure_logs
from daemon.notify import Notifier, without_systemd_variables
from daemon.server import Server
from protocol.paths import Paths
from sessions.engine import Engine
from sessions.secrets import Secrets
from sessions.services import Services
from sessions.settings.loader import Config, SettingsError
from sessions.store import StoreError
from sessions.store.store import Store

UNWIND_S = 3.0
DESCRIPTORS = 16_384  # a busy session takes half a dozen, so the usual 1,024 would not last


def _allow_many_descriptors() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, DESCRIPTORS)), hard))


def run(
    paths: Paths, environ: Mapping[str, str], db: str, listener: socket.socket, release_claims: Callable[[], None]
) -> int:
    try:
        config = Config(paths)
        store = Store(db)
    except (SettingsError, StoreError) as error:
        print(f"turnd: {error}", file=sys.stderr)
        return 1
    _allow_many_descriptors()
    secrets = Secrets()
    configure_logs(paths, environ, secrets)

    async def exit_anyway() -> None:
        await trio.sleep(UNWIND_S)
        structlog.get_logger().error("exiting with tasks that ignore cancellation")
        store.database.close()
        release_claims()
        os._exit(0)

    async def main() -> None:
        async with trio.open_nursery() as last_resort:
            async with trio.open_nursery() as nursery:
                services = Services(nursery, store, config, paths, without_systemd_variables(environ), secrets)
                await Server(Control(Engine(services), paths, Notifier(environ))).run(listener)
                last_resort.start_soon(exit_anyway)
                nursery.cancel_scope.cancel()
            last_resort.cancel_scope.cancel()

    with closing(store.database):
        try:
            trio.run(main)
        except Exception:
            structlog.get_logger().exception("the daemon failed")
            print(f"turnd: the daemon failed; see its log ({paths.log}, or the journal)", file=sys.stderr)
            return 1
    structlog.get_logger().info("stopped")
    return 0
