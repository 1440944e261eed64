"""The chat's thread that owns the follower, so that no wait for the daemon ever freezes the keyboard.

Everything that it has for the screen is a callback in one ordered, bounded queue, which the screen's thread drains.
"""

import os
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from daemon.cli.connection.follower import Follower
from daemon.cli.errors import EXPECTED, DaemonStopped
from protocol.client import Json, readable

T = TypeVar("T")
BACKLOG = 4096  # callbacks; beyond it, events wait in the daemon
STOPPED_RETRY_SECONDS = 1.0
LEAVE_SECONDS = 5.0  # for what was sent just before leaving to get through


class FollowerThread:
    def __init__(self, follower: Follower, on_event: Callable[[Json], None], on_error: Callable[[str], None]) -> None:
        self._follower = follower
        self._on_event = on_event
        self._on_error = on_error
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._callbacks: queue.Queue[Callable[[], None]] = queue.Queue(BACKLOG)
        self._bell = os.eventfd(0, os.EFD_SEMAPHORE | os.EFD_CLOEXEC)  # counts the jobs
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._redraw: Callable[[], None] | None = None

    def start(self, redraw: Callable[[], None]) -> None:
        """`redraw` is called from this thread whenever there is something to `drain`."""
        self._redraw = redraw
        self._thread.start()

    def send(
        self,
        request: Callable[[Follower], T],
        done: Callable[[T], None] = lambda _: None,
        failed: Callable[[], None] = lambda: None,
    ) -> None:
        """Have `request` made, after those sent before it."""

        def job() -> None:
            try:
                self._post(partial(done, request(self._follower)))
            except EXPECTED as error:
                self._post(partial(self._on_error, str(error)))
                self._post(failed)

        self._enqueue(job)

    def drain(self) -> None:
        for _ in range(self._callbacks.qsize()):
            self._callbacks.get_nowait()()

    def stop(self) -> bool:
        """Give the follower back. False if the daemon still keeps a request waiting."""
        self._redraw = None
        self._enqueue(None)
        self.drain()
        if self._thread.is_alive():
            self._thread.join(LEAVE_SECONDS)
        self.drain()
        if self._thread.is_alive():
            return False
        os.close(self._bell)
        return True

    def _enqueue(self, job: Callable[[], None] | None) -> None:
        self._jobs.put(job)
        os.eventfd_write(self._bell, 1)

    def _post(self, callback: Callable[[], None]) -> None:
        self._callbacks.put(callback)
        if redraw := self._redraw:
            redraw()

    def _run(self) -> None:
        try:
            while True:
                self._follow()
                os.eventfd_read(self._bell)
                if (job := self._jobs.get()) is None:
                    return
                job()
        except Exception as bug:
            self._post(partial(_raise, bug))

    def _follow(self) -> None:
        """Pass events on until there is a job."""
        complaint = None
        while self._jobs.empty():
            try:
                if event := self._follower.next_event(wake=[self._bell]):
                    complaint = None
                    self._post(partial(self._on_event, event))
            except EXPECTED as error:
                if str(error) != complaint:
                    complaint = str(error)
                    self._post(partial(self._on_error, complaint))
                else:  # looking for a stopped daemon is free, but each try to start a broken one is not
                    stopped = isinstance(error, DaemonStopped)
                    readable([self._bell], time.monotonic() + STOPPED_RETRY_SECONDS if stopped else None)


def _raise(error: Exception) -> None:
    raise error
