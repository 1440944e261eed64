"""HTTP requests over connections that are kept alive. Importing this module loads the HTTP stack.

httpcore2 is the layer under httpx2. Its own pool looks at every connection for each request, so only its connections
are used here: any number may be busy, and the idle ones wait in a bounded list.
"""

import socket
import ssl
from urllib.parse import SplitResult, urlsplit

import httpcore2
import trio

from sessions.outbound import USER_AGENT, BadVariable, Route, parse_proxy, root_cause, route_for, tls_context
from sessions.providers.endpoint import is_local
from sessions.providers.failures import AttemptFailed
from sessions.providers.pacing import PacedBackend
from sessions.providers.response import Post, Response

MAX_IDLE = 64
IDLE_SECONDS = 60  # longer than most tool calls, and shorter than the time that routers remember a connection
HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": USER_AGENT,
}
NETWORK_ERRORS = (
    httpcore2.NetworkError,
    httpcore2.ProtocolError,
    httpcore2.ProxyError,
    trio.BrokenResourceError,
    OSError,
)

Connection = httpcore2.AsyncConnectionInterface


class Connections:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: list[tuple[Route, Connection, float]] = []  # each with its expiry, the oldest first
        self._expiring = False
        self._backend = PacedBackend()
        self._reached: set[Route] = set()
        self._tls = trio.CapacityLimiter(1)  # so that a burst of requests loads the certificates once

    async def post(self, post: Post, response: Response) -> None:
        """Send `post` and pour the answer into `response`. Raises AttemptFailed."""
        try:
            url = urlsplit(post.url)
            route, request = route_for(url, post.environ), _request(url, post)
        except ValueError as error:
            raise AttemptFailed(f"the address cannot be used: {error}", "config", remedy="check base_url") from error
        try:
            while True:
                connection = self._take_idle(route) or await self._create(route, request.url.origin)
                try:
                    await self._exchange(route, connection, request, response)
                    return
                except httpcore2.ConnectionNotAvailable:
                    continue  # the server closed it while it was idle, and nothing was sent
        except BadVariable as error:
            raise AttemptFailed(str(error), "config") from error
        except NETWORK_ERRORS as error:
            raise self._failure(route, url.hostname or "", root_cause(error)) from error

    def _failure(self, route: Route, host: str, cause: BaseException) -> AttemptFailed:
        message = f"the connection to {route.netloc} failed: {str(cause) or type(cause).__name__}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AttemptFailed(message, remedy="to trust another authority, set SSL_CERT_FILE")
        if isinstance(cause, ConnectionRefusedError) and not route.proxy and is_local(host):
            return AttemptFailed(message, remedy="start the server, or check base_url")
        # Where nothing has ever answered, these come of a wrong setting and not of an outage.
        is_unknown = isinstance(cause, socket.gaierror) and cause.errno != socket.EAI_AGAIN
        is_wrong = is_unknown or isinstance(cause, ConnectionRefusedError | ssl.SSLError | httpcore2.ProxyError)
        if is_wrong and route not in self._reached:
            return AttemptFailed(message, remedy="check the proxy variables" if route.proxy else "check base_url")
        return AttemptFailed(message, passing="outage")

    async def _exchange(
        self, route: Route, connection: Connection, request: httpcore2.Request, response: Response
    ) -> None:
        self._backend.streams += 1
        try:
            answer = await connection.handle_async_request(request)
            self._reached.add(route)
            response.status = answer.status
            response.headers = {name.lower(): value for name, value in answer.headers}
            async for chunk in answer.aiter_stream():
                response.put(chunk)
            await answer.aclose()
        finally:
            self._backend.streams -= 1
            if connection.is_available() and len(self._idle) < MAX_IDLE:
                self._keep(route, connection)
            else:
                with trio.CancelScope(shield=True):
                    await connection.aclose()

    def _take_idle(self, route: Route) -> Connection | None:
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == route:
                return self._idle.pop(index)[1]
        return None

    def _keep(self, route: Route, connection: Connection) -> None:
        self._idle.append((route, connection, trio.current_time() + IDLE_SECONDS))
        if not self._expiring:
            self._expiring = True
            self._nursery.start_soon(self._expire)

    async def _expire(self) -> None:
        """Runs only while a connection is idle, and closes them all when the nursery is cancelled."""
        try:
            while self._idle:
                await trio.sleep_until(self._idle[0][2])
                while self._idle and self._idle[0][2] <= trio.current_time():
                    await self._idle.pop(0)[1].aclose()
        finally:
            with trio.CancelScope(shield=True):
                while self._idle:
                    await self._idle.pop()[1].aclose()
            self._expiring = False

    async def _create(self, route: Route, origin: httpcore2.Origin) -> Connection:
        tls = None
        if route.scheme == "https":
            tls = await trio.to_thread.run_sync(tls_context, route.trusted, limiter=self._tls, abandon_on_cancel=True)
        proxy = parse_proxy(route.proxy) if route.proxy else None
        factory = httpcore2.AsyncConnectionPool(ssl_context=tls, proxy=proxy, network_backend=self._backend)
        return factory.create_connection(origin)


def _request(url: SplitResult, post: Post) -> httpcore2.Request:
    assert url.hostname
    target = f"{url.path.rstrip('/')}{post.path}" + (f"?{url.query}" if url.query else "")
    headers = {"host": url.netloc, **HEADERS, **post.headers, "content-length": str(len(post.body))}
    address = httpcore2.URL(scheme=url.scheme, host=url.hostname, port=url.port, target=target)
    return httpcore2.Request(post.method, address, headers=list(headers.items()), content=post.body)
