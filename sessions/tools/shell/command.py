"""The life of one command: its output, its deadline, and what it leaves running."""

import math
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Self

import trio
from msgspec import Struct

from sessions.tools.clipping import Capture
from sessions.tools.shell.keepers import Child

OUTPUT_BYTES = 1 << 20  # of each stream
DRAIN_SECONDS = 0.1  # a process left in the background may hold the pipes open for ever
KILL_SECONDS = 1  # keepers need a quarter of this; only a process stuck in the kernel needs more


class SavedCommand(Struct):
    text: str
    stdout: tuple[bytes, int, bytes]
    stderr: tuple[bytes, int, bytes]
    code: int | None
    timed_out: bool
    has_exited: bool
    seconds_left: float | None


class Command:
    def __init__(self, text: str, seconds: float) -> None:
        self.text = text
        self.stdout = Capture(OUTPUT_BYTES)
        self.stderr = Capture(OUTPUT_BYTES)
        self.on_output: Callable[[bytes], None] | None = None
        self.free_seconds: Callable[[], float] = float  # how long it has waited for a person
        self.code: int | None = None
        self.timed_out = False
        self.exited = trio.Event()  # the shell has exited, and its output is in
        self.gone = trio.Event()  # so has everything that it started
        self._seconds = seconds
        self._started = trio.current_time()
        self._child: Child | None = None
        self._killed = False
        self._watching = trio.CancelScope()

    async def watch(self, child: Child, on_exit: Callable[[], Awaitable[None]]) -> None:
        """Own `child` until its last process is gone. Cancelling this kills them. `on_exit` runs before `exited`."""
        self._child, self._started = child, trio.current_time()
        if self._killed:
            child.kill()
        try:
            with self._watching:
                async with trio.open_nursery() as readers:
                    ends = [trio.Event(), trio.Event()]
                    readers.start_soon(self._collect, child.stdout, self.stdout, ends[0])
                    readers.start_soon(self._collect, child.stderr, self.stderr, ends[1])
                    if not self.exited.is_set():
                        if self.code is None:
                            await self._wait(child)
                        with trio.CancelScope(shield=True):
                            with trio.move_on_after(DRAIN_SECONDS):
                                for end in ends:
                                    await end.wait()
                            self._drain(child)  # on a busy machine that can end with output still in a pipe
                            await on_exit()
                        self.exited.set()
                    await child.wait_for_descendants()
                    self._drain(child)
                    readers.cancel_scope.cancel()
        finally:
            if not self._watching.cancel_called:
                child.kill()
                with trio.move_on_after(KILL_SECONDS, shield=True):
                    await child.wait_for_descendants()
                self.exited.set()
            self._child = None
            child.close()

    def kill(self) -> None:
        self._killed = True
        if self._child and not self._watching.cancel_called:
            self._child.kill()

    async def stop(self) -> None:
        """Kill it and wait, even in a cancelled task, so that it does not overlap whatever comes next."""
        self.kill()
        with trio.move_on_after(KILL_SECONDS, shield=True):
            await self.gone.wait()

    async def release(self) -> tuple[SavedCommand, list[int]]:
        """Stop watching it, and leave it running. There are no descriptors if it is gone."""
        descriptors = self._child.descriptors() if self._child else []
        self._watching.cancel()
        if descriptors:
            await self.gone.wait()
        left = self._started + self._seconds - trio.current_time()
        saved = SavedCommand(
            self.text,
            self.stdout.save(),
            self.stderr.save(),
            self.code,
            self.timed_out,
            self.exited.is_set(),
            None if math.isinf(left) else left,
        )
        return saved, descriptors

    @property
    def is_released(self) -> bool:
        return self._watching.cancel_called

    @classmethod
    def restored(cls, saved: SavedCommand) -> Self:
        command = cls(saved.text, math.inf if saved.seconds_left is None else saved.seconds_left)
        command.stdout.restore(saved.stdout)
        command.stderr.restore(saved.stderr)
        command.code, command.timed_out = saved.code, saved.timed_out
        if saved.has_exited:
            command.exited.set()
        return command

    async def _wait(self, child: Child) -> None:
        while (left := self._started + self._seconds + self.free_seconds() - trio.current_time()) > 0:
            with trio.move_on_after(max(left, min(self.free_seconds(), 0.5))):
                self.code = await child.wait()
                return
        self.timed_out = True
        child.kill()
        with trio.move_on_after(KILL_SECONDS):
            self.code = await child.wait()

    async def _collect(self, stream: trio.lowlevel.FdStream, capture: Capture, end: trio.Event) -> None:
        async for chunk in stream:
            self._add(capture, bytes(chunk))
        end.set()

    def _drain(self, child: Child) -> None:
        for stream, capture in ((child.stdout, self.stdout), (child.stderr, self.stderr)):
            with suppress(BlockingIOError):
                self._add(capture, os.read(stream.fileno(), OUTPUT_BYTES))

    def _add(self, capture: Capture, chunk: bytes) -> None:
        capture.add(chunk)
        if self.on_output and chunk:
            self.on_output(chunk)
