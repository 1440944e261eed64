"""Reloading and stopping the daemon, whether a client or a signal asks for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal

import structlog
import trio

from daemon.notify import Notifier
from protocol.paths import Paths
from sessions.engine import Engine

Why = Literal["stop", "restart", "signal"]


class Control:
    def __init__(self, engine: Engine, paths: Paths, notifier: Notifier) -> None:
        self.engine = engine
        self.paths = paths
        self.notifier = notifier
        self.stopping = trio.Event()
        self.why: Why | None = None

    @property
    def hands_over(self) -> bool:
        """systemd restarts a unit with the signal that it stops one with, and itself drops what a stopped one left."""
        return self.why == "restart" or (self.why == "signal" and self.notifier.supervised)

    def shut_down(self, why: Why) -> None:
        """A stop outranks a restart."""
        self.why = why if self.why != "stop" else "stop"
        if why == "stop":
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
