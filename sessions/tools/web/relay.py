"""Carries bytes both ways between two connections."""

import trio

CHUNK_BYTES = 256 << 10  # each read and write lets other tasks run, so this bounds how long one holds the loop
BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


async def relay(one: trio.socket.SocketType, other: trio.socket.SocketType) -> None:
    """Returns once both sides have ended or one has failed, and closes both."""
    with one, other:
        await relay_streams(trio.SocketStream(one), trio.SocketStream(other))


async def relay_streams(one: trio.abc.Stream, other: trio.abc.Stream) -> None:
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_copy, one, other, nursery.cancel_scope)
        nursery.start_soon(_copy, other, one, nursery.cancel_scope)


async def _copy(source: trio.abc.Stream, sink: trio.abc.Stream, both: trio.CancelScope) -> None:
    try:
        while chunk := await source.receive_some(CHUNK_BYTES):
            await sink.send_all(chunk)
        if isinstance(sink, trio.abc.HalfCloseableStream):
            await sink.send_eof()
            return
    except BROKEN:
        pass  # the other side learns of it by being closed
    both.cancel()
