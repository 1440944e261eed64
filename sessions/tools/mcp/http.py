"""HTTP for MCP servers and their authorization servers: each host by its own route, and every reply bounded."""

from collections.abc import AsyncIterator, Mapping

import httpx2
import trio

from protocol.framing import MAX_MESSAGE_BYTES
from sessions.tools.function import ToolError
from sessions.tools.mcp.tool import TOO_LARGE
from sessions.tools.web.clients import HEADERS, new_client

_ABOUT_THE_ENCODED_BODY = (b"content-encoding", b"content-length")


def http_client(environ: Mapping[str, str]) -> httpx2.AsyncClient:
    """It has no timeouts: the caller sets a deadline, and closes it."""
    return httpx2.AsyncClient(transport=_Routes(environ), headers=HEADERS, timeout=None, trust_env=False)


class _Routes(httpx2.AsyncBaseTransport):
    """A server inside a company often has its authorization server outside, behind the proxy."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._clients: dict[tuple[str, bytes], httpx2.AsyncClient] = {}
        self._building = trio.Lock()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        origin = (request.url.scheme, request.url.netloc)
        async with self._building:
            if origin not in self._clients:
                self._clients[origin] = await trio.to_thread.run_sync(new_client, request.url, self._environ, {})
        response = await self._clients[origin].send(request, stream=True)
        headers = [pair for pair in response.headers.raw if pair[0].lower() not in _ABOUT_THE_ENCODED_BODY]
        return httpx2.Response(
            response.status_code, headers=headers, stream=_BoundedBody(response), extensions=response.extensions
        )

    async def aclose(self) -> None:
        with trio.CancelScope(shield=True):
            for client in self._clients.values():
                await client.aclose()


class _BoundedBody(httpx2.AsyncByteStream):
    """Counts after decompression. A stream of events may go on for ever: the SDK bounds each event."""

    def __init__(self, response: httpx2.Response) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        response, size = self._response, 0
        is_events = response.is_success and response.headers.get("content-type", "").startswith("text/event-stream")
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES and not is_events:
                raise ToolError(TOO_LARGE)
            yield chunk

    async def aclose(self) -> None:
        await self._response.aclose()
