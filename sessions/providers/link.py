"""One connection to a provider, with TLS if its address asks for that. One task uses it at a time.

A server sends a TLS record for each delta, and trio's SSLStream takes a round of the event loop for each record. Here
all that one read brings is decrypted at once.
"""

import contextlib
import ssl

import trio

from sessions.system.importing import import_in_thread
from sessions.system.outbound import Route, parse_proxy, tls_context

READ_BYTES = 64 << 10
WITH_HEAD_BYTES = 64 << 10
WRITE_BYTES = 1 << 20  # so much is encrypted in about a millisecond


class Link:
    def __init__(self, stream: trio.abc.Stream, for_proxy: list[tuple[bytes, bytes]] | None) -> None:
        self.for_proxy = for_proxy  # the headers for an HTTP proxy, if the connection ends there
        self._stream = stream
        plain = stream.transport_stream if isinstance(stream, trio.SSLStream) else stream
        assert isinstance(plain, trio.SocketStream)
        self._socket = plain.socket
        self._tls: ssl.SSLObject | None = None
        self._has_ended = False  # by the farewell of TLS

    @classmethod
    async def open(cls, route: Route, loading: trio.CapacityLimiter) -> "Link":
        """`loading` lets a burst of requests load the certificates once."""
        context = None
        if route.scheme == "https":
            context = await trio.to_thread.run_sync(tls_context, route.trusted, limiter=loading, abandon_on_cancel=True)
        if route.proxy:
            await import_in_thread("sessions.system.tunnels")
            from sessions.system.tunnels import dial_through

            proxy = parse_proxy(route.proxy)
            link = cls(*await dial_through(proxy, route.host, route.port, route.trusted, as_tunnel=bool(context)))
        else:
            link = cls(await trio.open_tcp_stream(route.host, route.port), None)
        try:
            if context:
                await link._shake_hands(context, route.host)
        except BaseException:
            link.close()
            raise
        return link

    @property
    def is_readable(self) -> bool:
        return self._has_ended or self._socket.is_readable()

    async def send(self, head: bytes, body: bytes) -> None:
        view = memoryview(body)
        await self._write(head + view[:WITH_HEAD_BYTES])  # each write lets other tasks run, but joining copies
        for start in range(WITH_HEAD_BYTES, len(body), WRITE_BYTES):
            await self._write(view[start : start + WRITE_BYTES])

    async def receive(self) -> bytes | None:
        """What one read brings, which may be nothing yet. None at the end. Cancelling loses no data."""
        data = b"" if self._has_ended else bytes(await self._stream.receive_some(READ_BYTES))
        if not (self._tls and data):
            return data or None
        self._incoming.write(data)
        records = []
        with contextlib.suppress(ssl.SSLWantReadError):
            while not self._has_ended:
                records.append(self._tls.read(READ_BYTES))
                self._has_ended = not records[-1]
        return b"".join(records)

    def close(self) -> None:
        """HTTP needs no farewell of TLS, so this never waits."""
        self._socket.close()

    async def _write(self, data: bytes | memoryview) -> None:
        if self._tls:
            self._tls.write(data)
            data = self._outgoing.read()
        await self._stream.send_all(data)

    async def _shake_hands(self, context: ssl.SSLContext, host: str) -> None:
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        while not self._tls:
            try:
                tls.do_handshake()
                self._tls = tls  # its last words go with the request
            except ssl.SSLWantReadError:
                await self._stream.send_all(self._outgoing.read())
                if not (data := await self._stream.receive_some(READ_BYTES)):
                    raise ConnectionResetError("it was closed during the TLS handshake") from None
                self._incoming.write(data)
