"""Runs extension code in threads that nothing has to wait for.

Python cannot kill a thread. So these are daemon threads, which do not hold up the interpreter's exit, and a caller
that is cancelled gives up its slot at once, so that wedged threads cannot starve other sessions.
"""

import inspect
import sys
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any

import trio

MOST_RUNNING = 128


class Job:
    """`work()`, started at once in a thread. If it returns an awaitable, that runs under a trio loop of its own.

    Once `done` is set, the job has a `result`, or a `problem` of the form "path:line: error". `finish` turns the
    value into the result, in the thread.
    """

    def __init__(self, path: str, work: Callable[[], Any], finish: Callable[[Any], Any] = lambda value: value) -> None:
        self.done = trio.Event()
        self.result: Any = None
        self.problem = ""
        self._path = path
        self._cancelled = False
        self._own_loop: tuple[trio.lowlevel.TrioToken, trio.CancelScope] | None = None
        home = trio.lowlevel.current_trio_token()
        self._thread = threading.Thread(target=self._run, args=(work, finish, home), name="extension", daemon=True)
        try:
            self._thread.start()
        except RuntimeError as error:  # the system has no thread to give
            self.problem = f"{path}: {error}"
            self.done.set()

    def position(self) -> str:
        """The path and line that a job is at now."""
        frame = sys._current_frames().get(self._thread.ident or 0)
        return self._last_line(reversed(list(traceback.walk_stack(frame))) if frame else ())

    def cancel(self) -> None:
        """Cancel async work. Sync work cannot be stopped."""
        self._cancelled = True  # set before the check below, and read after `_own_loop` is set: one side sees the other
        if self._own_loop:
            token, scope = self._own_loop
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(scope.cancel)

    def _run(self, work: Callable[[], Any], finish: Callable[[Any], Any], home: trio.lowlevel.TrioToken) -> None:
        try:
            value = work()
            self.result = finish(trio.run(self._await, value) if inspect.isawaitable(value) else value)
        except BaseException as error:  # sys.exit() in an extension ends only its own call
            self.problem = self._describe(error)
        with suppress(trio.RunFinishedError):  # the daemon has stopped waiting
            home.run_sync_soon(self.done.set)

    async def _await(self, awaitable: Awaitable[Any]) -> Any:
        with trio.CancelScope() as scope:
            self._own_loop = (trio.lowlevel.current_trio_token(), scope)
            if self._cancelled:
                scope.cancel()
            return await awaitable
        return None

    def _describe(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
            error = error.exceptions[0]
        if isinstance(error, SyntaxError) and error.filename == self._path:
            return f"{self._path}:{error.lineno or 1}: {type(error).__name__}: {error.msg}"
        text = "".join(traceback.format_exception_only(error)).strip().removeprefix(f"{type(error).__module__}.")
        if text == "RuntimeError: no running event loop":
            text += " (an async extension runs under trio, not asyncio)"
        text = text.encode(errors="replace").decode()  # a file name may hold a lone surrogate
        return f"{self._last_line(traceback.walk_tb(error.__traceback__))}: {text}"

    def _last_line(self, frames: Iterable[tuple[FrameType, int]]) -> str:
        lines = [line for frame, line in frames if frame.f_code.co_filename == self._path]
        return f"{self._path}:{lines[-1]}" if lines else self._path


class Threads:
    """The daemon's limit on extension calls, and its record of those that outlive their cancellation."""

    def __init__(self) -> None:
        self.limiter = trio.CapacityLimiter(MOST_RUNNING)
        self._waits: set[trio.CancelScope] = set()
        self._abandoned = False

    async def outwait(self, job: Job) -> None:
        """Wait for `job` whatever is cancelled, until it returns or `abandon` is called."""
        if self._abandoned:
            return
        with trio.CancelScope(shield=True) as scope:
            self._waits.add(scope)
            try:
                await job.done.wait()
            finally:
                self._waits.remove(scope)

    def abandon(self) -> None:
        self._abandoned = True
        for scope in self._waits:
            scope.cancel()
