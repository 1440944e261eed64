"""Reading long streams less often while there are many of them. Importing this module loads the HTTP stack.

Each read costs a turn of the event loop, a commit and a message to every client, however few words it brings. So in a
crowd a stream rests between reads, and its deltas gather in the socket. That bounds the daemon's reads per second.
A few streams, the start of any reply and a stream that is behind are read at once.
"""

import contextlib
import ssl
from typing import Any

import httpcore2
import trio

CROWD = 8  # streams
PROMPT_READS = 4  # of each response
REST_PER_STREAM = 0.0016
LONGEST_REST = 0.15
BEHIND_BYTES = 16 << 10


class PacedBackend(httpcore2.AsyncNetworkBackend):
    """Unlike httpcore2's own it has no timeouts, and lets trio's errors through."""

    def __init__(self) -> None:
        self.streams = 0  # the responses being read; whoever reads one counts it

    async def connect_tcp(self, host: str, port: int, *unused: Any, **unused_too: Any) -> httpcore2.AsyncNetworkStream:
        paced = _PacedSocket(await trio.open_tcp_stream(host, port), self)
        return _Network(paced, paced)


class _PacedSocket(trio.abc.Stream):
    def __init__(self, stream: trio.SocketStream, backend: PacedBackend) -> None:
        self.socket = stream.socket
        self.is_held = False  # only what the layers above have buffered may be read
        self._stream = stream
        self._backend = backend
        self._small_reads = 0  # in a row, since the request was written

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if self.is_held:
            raise trio.WouldBlock
        if self._small_reads >= PROMPT_READS and (streams := self._backend.streams) >= CROWD:
            await trio.sleep(min(streams * REST_PER_STREAM, LONGEST_REST))
        data = await self._stream.receive_some(max_bytes)
        self._small_reads = self._small_reads + 1 if len(data) < BEHIND_BYTES else 0
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        self._small_reads = 0
        await self._stream.send_all(data)

    async def wait_send_all_might_not_block(self) -> None:
        await self._stream.wait_send_all_might_not_block()

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Network(httpcore2.AsyncNetworkStream):
    def __init__(self, stream: trio.abc.Stream, paced: _PacedSocket) -> None:
        self._stream = stream  # `paced`, or TLS over it
        self._paced = paced

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        records = [await self._stream.receive_some(max_bytes)]
        if self._stream is not self._paced:  # TLS gives one record at a time, and a server sends one for each delta
            self._paced.is_held = True
            try:
                # A broken stream says so again at the next read.
                with contextlib.suppress(trio.WouldBlock, trio.BrokenResourceError):
                    while records[-1] and (max_bytes := max_bytes - len(records[-1])):
                        records.append(await self._stream.receive_some(max_bytes))
            finally:
                self._paced.is_held = False
        return b"".join(records)

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if buffer:
                await self._stream.send_all(buffer)
        except trio.BrokenResourceError as error:  # httpcore2 then reads why, as when a body is too large
            raise httpcore2.WriteError(error) from error

    async def aclose(self) -> None:
        await self._paced.aclose()  # HTTP needs no farewell of TLS

    async def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore2.AsyncNetworkStream:
        secure = trio.SSLStream(self._stream, ssl_context, server_hostname=server_hostname, https_compatible=True)
        try:
            await secure.do_handshake()
        except BaseException:
            await self.aclose()
            raise
        return _Network(secure, self._paced)

    def get_extra_info(self, info: str) -> Any:
        return self._paced.socket.is_readable() if info == "is_readable" else None
