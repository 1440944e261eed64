"""The SDK's transport to a server process.

The SDK's own stdio transport hides the pid, buffers a line of any length, and can send standard error only to a file.
"""

import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import anyio
import trio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from protocol.framing import LineFramer
from sessions.tools.function import ToolError
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.tool import TOO_LARGE

EXIT_SECONDS = 0.5  # for a server to leave by itself once its input closes
KILL_SECONDS = 5  # for the tether, which follows SIGTERM with SIGKILL
QUEUED_MESSAGES = 1024  # so that cancelling a call never waits for a server that has stopped reading

Streams = tuple[MemoryObjectReceiveStream[SessionMessage | Exception], MemoryObjectSendStream[SessionMessage]]


@asynccontextmanager
async def stdio_transport(launch: Launch) -> AsyncIterator[Streams]:
    """Raises ToolError, in a group, if the server exits. On the way out, ends the server and its descendants."""
    process = await trio.lowlevel.open_process(
        launch.argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=launch.cwd,
        env=launch.environ,
        start_new_session=True,
    )
    assert process.stdin and process.stdout and process.stderr
    launch.pid = process.pid
    deliver, incoming = anyio.create_memory_object_stream[SessionMessage | Exception](0)
    outgoing, queued = anyio.create_memory_object_stream[SessionMessage](QUEUED_MESSAGES)
    try:
        with deliver, incoming, outgoing, queued:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_write, queued, process.stdin)
                nursery.start_soon(_read_to_the_end, process, deliver, launch)
                yield incoming, outgoing
                nursery.cancel_scope.cancel()
    finally:
        with trio.CancelScope(shield=True):
            await process.stdin.aclose()
            with trio.move_on_after(EXIT_SECONDS):
                await process.wait()
            process.terminate()
            with trio.move_on_after(KILL_SECONDS):
                await process.wait()
            process.kill()
            await process.wait()
            await process.stdout.aclose()
            await process.stderr.aclose()
        launch.pid = None


async def _write(queued: MemoryObjectReceiveStream[SessionMessage], stdin: trio.abc.SendStream) -> None:
    with suppress(trio.BrokenResourceError):  # the reader reports the exit, with its cause
        async for item in queued:
            await stdin.send_all(item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n")


async def _read_to_the_end(
    process: trio.Process, deliver: MemoryObjectSendStream[SessionMessage | Exception], launch: Launch
) -> None:
    assert process.stdout and process.stderr
    framer = LineFramer()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_keep_stderr, process.stderr, launch)
        async for chunk in process.stdout:
            for line in framer.feed(bytes(chunk)):
                if line is None:
                    raise ToolError(TOO_LARGE)
                try:
                    message = jsonrpc_message_adapter.validate_json(line.decode("utf-8-sig", "replace"), by_name=False)
                except ValueError:  # servers print banners and logs here too
                    launch.add_stderr(line + b"\n")
                    await trio.lowlevel.checkpoint()
                else:
                    await deliver.send(SessionMessage(message))
        nursery.cancel_scope.relative_deadline = EXIT_SECONDS
    with trio.move_on_after(EXIT_SECONDS):
        raise ToolError(f"it exited with code {await process.wait()}")
    raise ToolError("it closed its output")


async def _keep_stderr(stderr: trio.abc.ReceiveStream, launch: Launch) -> None:
    async for chunk in stderr:
        launch.add_stderr(chunk)
