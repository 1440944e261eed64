"""The running daemon: accepts clients, follows signals, and drains before it stops."""

import os
import select
import signal
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

import structlog
import trio

from daemon.client import Client
from daemon.dispatch import all_methods
from daemon.listener import peer_uid
from daemon.notify import Notifier
from daemon.status import StatusSampler
from protocol.peer import Peer
from sessions.cache.reload import ReloadIncomplete
from sessions.engine import Engine
from sessions.settings.loader import SettingsError

ACCEPT_RETRY_S = 0.1
LAST_DELIVERY_S = 1.0  # a client that does not read in this time catches up from the next daemon


def _has_hung_up(connection: trio.socket.SocketType) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLHUP)
    return bool(poll.poll(0))


class Server:
    def __init__(self, engine: Engine, notifier: Notifier) -> None:
        self.engine = engine
        self.status = StatusSampler(engine)
        self.clients: set[Client] = set()
        self._notifier = notifier
        self._methods = all_methods()
        self._stop = trio.Event()
        self._log = structlog.get_logger()

    async def run(self, listener: socket.socket) -> None:
        """Serve until told to stop, then drain."""
        services = self.engine.services
        Path(services.paths.stop_marker).unlink(missing_ok=True)
        async with trio.open_nursery() as nursery:
            await nursery.start(self._follow_signals)
            nursery.start_soon(self._notifier.feed_watchdog)
            nursery.start_soon(self._accept, listener, nursery)
            self._notifier.ready()
            self._log.info("serving", pid=os.getpid(), store=services.store.database.path)
            await self._stop.wait()

            self._log.info("draining")
            self._notifier.stopping(services.config.settings.turns.drain_ms)
            await self.engine.stop()
            with trio.move_on_after(LAST_DELIVERY_S):
                async with trio.open_nursery() as deliveries:
                    for client in self.clients:
                        deliveries.start_soon(client.deliver_all)
            nursery.cancel_scope.cancel()

    def shut_down(self, stay_down: bool) -> None:
        if stay_down:
            try:
                Path(self.engine.services.paths.stop_marker).touch(0o600)
            except OSError as error:  # a full disk must not make the daemon unstoppable
                self._log.error("reconnecting clients may start the daemon again", error=str(error))
        self._stop.set()

    async def reload(self, edit: Callable[[], None] | None = None) -> list[str]:
        self._notifier.reloading()
        try:
            return await self.engine.reloader.reload(edit)
        finally:
            if not self._stop.is_set():
                self._notifier.ready()

    async def _follow_signals(self, task_status: trio.TaskStatus[None]) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for number in signals:
                if number == signal.SIGHUP:
                    self.engine.services.spawn(self._reload_on_signal)
                else:
                    self.shut_down(stay_down=number == signal.SIGINT)

    async def _reload_on_signal(self) -> None:
        try:
            await self.reload()
        except (SettingsError, ReloadIncomplete) as error:
            self._log.error("reload failed", error=str(error))

    async def _accept(self, listener: socket.socket, nursery: trio.Nursery) -> None:
        with trio.socket.from_stdlib_socket(listener.dup()) as accepting:
            while True:
                try:
                    connection, _ = await accepting.accept()
                except OSError as error:  # out of descriptors, most likely, which passes
                    self._log.error("accept failed", error=str(error))
                    await trio.sleep(ACCEPT_RETRY_S)
                else:
                    nursery.start_soon(self._serve_client, connection)

    async def _serve_client(self, connection: trio.socket.SocketType) -> None:
        with connection:
            if (uid := peer_uid(cast(socket.socket, connection))) != os.geteuid():
                self._log.warning("refused another user's connection", uid=uid)
                return
            try:
                async with trio.open_nursery() as nursery:
                    client = Client(self, Peer(self._methods, nursery), nursery)
                    self.clients.add(client)
                    try:
                        await client.peer.serve(
                            trio.SocketStream(connection), client, partial(_has_hung_up, connection)
                        )
                    finally:
                        self.clients.discard(client)
                        client.close()
                    nursery.cancel_scope.cancel()
            except Exception:  # one connection's failure is not the daemon's
                self._log.exception("connection failed")
