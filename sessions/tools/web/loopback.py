"""An HTTP transport over a connection that is open already, into the jail's loopback."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager

import h11
import httpx2
import trio

from sessions.tools.web.dialing import Peer
from sessions.tools.web.relay import BROKEN


class OverStream(httpx2.AsyncBaseTransport, httpx2.AsyncByteStream):
    """It carries one request, and is also the body of the response. Whoever opened the stream closes it."""

    def __init__(self, stream: trio.abc.Stream) -> None:
        self._server = Peer(stream, h11.CLIENT)

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        with _as_http_error():
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            for event in (head, h11.Data(await request.aread()), h11.EndOfMessage()):
                await self._server.send(event)
            while isinstance(answer := await self._server.receive(), h11.InformationalResponse):
                pass
        if not isinstance(answer, h11.Response):
            raise httpx2.RemoteProtocolError("the server gave no HTTP answer")
        extensions = {"reason_phrase": answer.reason}
        return httpx2.Response(
            answer.status_code, headers=answer.headers.raw_items(), stream=self, extensions=extensions
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _as_http_error():
            while isinstance(event := await self._server.receive(), h11.Data):
                yield bytes(event.data)


@contextmanager
def _as_http_error() -> Iterator[None]:
    try:
        yield
    except (h11.ProtocolError, *BROKEN) as error:
        raise httpx2.TransportError(str(error)) from error
