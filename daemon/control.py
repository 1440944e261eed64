"""Reloading and stopping the daemon, whether a client or a signal asks for it."""

from collections.abc import Callable
from pathlib import Path

import structlog
import trio

from daemon.notify import Notifier
from protocol.paths import Paths
from sessions.engine import Engine


class Control:
    def __init__(self, engine: Engine, paths: Paths, notifier: Notifier) -> None:
        self.engine = engine
        self.paths = paths
        self.notifier = notifier
        self.stopping = trio.Event()

    def shut_down(self, stay_down: bool) -> None:
        if stay_down:
            try:
                Path(self.paths.stop_marker).touch(0o600)
            except OSError as error:  # a full disk must not make the daemon unstoppable
                structlog.get_logger().error("reconnecting clients may start the daemon again", error=str(error))
        self.stopping.set()

    async def reload(self, edit: Callable[[], None] | None = None) -> list[str]:
        self.notifier.reloading()
        try:
            return await self.engine.reload(edit)
        finally:
            if not self.stopping.is_set():
                self.notifier.ready()
