"""The running daemon: accepts clients, follows signals, and drains before it stops."""

import os
import select
import signal
import socket
from functools import partial
from pathlib import Path
from typing import cast

import structlog
import trio

from daemon.connection import Connection
from daemon.control import Control
from daemon.dispatch import all_methods
from daemon.listener import peer_of, umask_of
from protocol.peer import Peer
from protocol.turnstile import Turnstile

ACCEPT_RETRY_S = 0.1
SUBMISSIONS_PER_ROUND = 1  # each takes several milliseconds, with the start of its turn
LAST_DELIVERY_S = 1.0  # a client that does not read in this time catches up from the next daemon


def _has_hung_up(connection: trio.socket.SocketType) -> bool:
    poll = select.poll()
    poll.register(connection, select.POLLHUP)
    return bool(poll.poll(0))


class Server:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._clients: set[Connection] = set()
        self._methods = all_methods()
        self._paced = dict.fromkeys(("session/prompt", "_turnd/submit"), Turnstile(SUBMISSIONS_PER_ROUND))
        self._log = structlog.get_logger()

    async def run(self, listeners: list[socket.socket]) -> None:
        """Serve until told to stop, then drain."""
        engine, notifier, paths = self._control.engine, self._control.notifier, self._control.paths
        Path(paths.stop_marker).unlink(missing_ok=True)
        async with trio.open_nursery() as nursery:
            await nursery.start(self._follow_signals, nursery)
            nursery.start_soon(notifier.feed_watchdog)
            for listener in listeners:
                nursery.start_soon(self._accept, listener, nursery)
            notifier.ready()
            self._log.info("serving", pid=os.getpid(), store=paths.store)
            await self._control.stopping.wait()

            self._log.info("draining")
            notifier.stopping(engine.drain_ms)
            await engine.stop(hand_over=self._control.hands_over)
            with trio.move_on_after(LAST_DELIVERY_S):
                async with trio.open_nursery() as deliveries:
                    for client in self._clients:
                        deliveries.start_soon(client.deliver_all)
            nursery.cancel_scope.cancel()
        await engine.finish()

    async def _follow_signals(self, nursery: trio.Nursery, task_status: trio.TaskStatus[None]) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            task_status.started()
            async for number in signals:
                if number == signal.SIGHUP:
                    nursery.start_soon(self._reload_on_signal)
                else:
                    self._control.shut_down("stop" if number == signal.SIGINT else "signal")

    async def _reload_on_signal(self) -> None:
        try:
            await self._control.reload()
        except Exception as error:  # a bad file is not the end of the daemon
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
            pid, uid = peer_of(cast(socket.socket, connection))
            if uid != os.geteuid():
                self._log.warning("refused another user's connection", uid=uid)
                return
            try:
                async with trio.open_nursery() as nursery:
                    peer = Peer(self._methods, nursery, self._paced)
                    client = Connection(self._control, self._clients, peer, nursery)
                    client.umask = umask_of(pid)
                    try:
                        await client.peer.serve(
                            trio.SocketStream(connection), client, partial(_has_hung_up, connection)
                        )
                    finally:
                        client.close()
                    nursery.cancel_scope.cancel()
            except Exception:  # one connection's failure is not the daemon's
                self._log.exception("connection failed")
