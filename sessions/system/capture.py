"""Runs one of the user's own commands to its end, and keeps what it prints."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

import trio
from msgspec import Struct

DRAIN_SECONDS = 0.1  # a process left in the background may hold the pipes open for ever


class CannotStart(Exception):
    pass


class Captured(Struct):
    code: int | None  # None if it had to be killed
    stdout: bytearray
    stderr: bytearray


async def run_captured(
    argv: Sequence[str],
    cwd: str,
    environ: Mapping[str, str],
    *,
    seconds: float,
    most_bytes: int,
    stdin: int = subprocess.DEVNULL,
    ends_when_full: bool = False,
) -> Captured:
    """Keeps `most_bytes` of each stream. A timeout or a cancellation kills its process group; an exit does not."""
    deadline, pipe = trio.current_time() + seconds, subprocess.PIPE
    try:
        process = await trio.lowlevel.open_process(
            argv, stdin=stdin, stdout=pipe, stderr=pipe, cwd=cwd, env=environ, start_new_session=True
        )
    except (OSError, ValueError) as error:
        raise CannotStart(str(error)) from error
    assert process.stdout and process.stderr
    result, waiting = Captured(None, bytearray(), bytearray()), trio.CancelScope(deadline=deadline)

    async def collect(stream: trio.abc.ReceiveStream, kept: bytearray) -> None:
        async for chunk in stream:
            kept += chunk[: most_bytes - len(kept)]
            if ends_when_full and len(kept) == most_bytes:
                waiting.cancel()

    try:
        async with process.stdout, process.stderr, trio.open_nursery() as readers:
            readers.start_soon(collect, process.stdout, result.stdout)
            readers.start_soon(collect, process.stderr, result.stderr)
            with waiting:
                result.code = await process.wait()
            readers.cancel_scope.relative_deadline = 0 if result.code is None else DRAIN_SECONDS
    finally:
        if result.code is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with trio.move_on_after(1, shield=True):
                await process.wait()
    return result
