"""The life of one command: its output, its deadline, and what it leaves running."""

import os
from contextlib import suppress

import trio

from sessions.tools.clipping import Capture
from sessions.tools.shell.keepers import Child

OUTPUT_BYTES = 1 << 20  # of each stream
DRAIN_SECONDS = 0.1  # a process left in the background may hold the pipes open for ever
KILL_SECONDS = 1  # keepers need a quarter of this; only a process stuck in the kernel needs more


class Command:
    def __init__(self, text: str) -> None:
        self.text = text
        self.stdout = Capture(OUTPUT_BYTES)
        self.stderr = Capture(OUTPUT_BYTES)
        self.code: int | None = None
        self.timed_out = False
        self.exited = trio.Event()  # the shell has exited, and its output is in
        self.gone = trio.Event()  # so has everything that it started
        self._child: Child | None = None
        self._killed = False

    async def watch(self, child: Child, seconds: float) -> None:
        """Own `child` until its last process is gone. Cancelling this kills them."""
        self._child = child
        if self._killed:
            child.kill()
        try:
            async with trio.open_nursery() as readers:
                readers.start_soon(_collect, child.stdout, self.stdout)
                readers.start_soon(_collect, child.stderr, self.stderr)
                with trio.move_on_after(seconds) as deadline:
                    self.code = await child.wait()
                if deadline.cancelled_caught:
                    self.timed_out = True
                    child.kill()
                    with trio.move_on_after(KILL_SECONDS):
                        self.code = await child.wait()
                readers.cancel_scope.relative_deadline = DRAIN_SECONDS
            child.close_output()
            self.exited.set()
            await child.wait_for_descendants()
        finally:
            child.kill()
            with trio.move_on_after(KILL_SECONDS, shield=True):
                await child.wait_for_descendants()
            self._child = None
            child.close()
            self.exited.set()
            self.gone.set()

    def kill(self) -> None:
        self._killed = True
        if self._child:
            self._child.kill()

    async def stop(self) -> None:
        """Kill it and wait, even in a cancelled task, so that it does not overlap whatever comes next."""
        self.kill()
        with trio.move_on_after(KILL_SECONDS, shield=True):
            await self.gone.wait()


async def _collect(stream: trio.lowlevel.FdStream, capture: Capture) -> None:
    try:
        async for chunk in stream:
            capture.add(chunk)
    finally:
        with suppress(BlockingIOError):  # on a busy machine the drain can end with output still in the pipe
            capture.add(os.read(stream.fileno(), OUTPUT_BYTES))
