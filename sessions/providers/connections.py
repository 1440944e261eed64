"""HTTP requests over connections that are kept alive. Importing this module loads the HTTP stack.

httpcore2 is the layer under httpx2. Its own pool looks at every connection for each request, so only its connections
are used here: any number may be busy, and the idle ones wait in a bounded list.
"""

import ssl
from urllib.parse import SplitResult, unquote, urlsplit

import httpcore2
import trio

from protocol import VERSION
from sessions.outbound import Route, route_for
from sessions.providers.failures import AttemptFailed
from sessions.providers.response import Post, Response

MAX_IDLE = 64
IDLE_SECONDS = 60  # longer than most tool calls, and shorter than the time that routers remember a connection
HEADERS = {
    "Content-Type": "application/json",
    "Accept": "text/event-stream",
    "Accept-Encoding": "identity",
    "User-Agent": f"turnd/{VERSION}",
}
NETWORK_ERRORS = (httpcore2.NetworkError, httpcore2.ProtocolError, httpcore2.ProxyError, OSError)

Connection = httpcore2.AsyncConnectionInterface


class Connections:
    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._idle: list[tuple[Route, Connection, float]] = []  # each with its expiry, the oldest first
        self._expiring = False
        self._tls: dict[str | None, ssl.SSLContext] = {}
        self._tls_lock = trio.Lock()

    async def post(self, post: Post, response: Response) -> None:
        """Send `post` and pour the answer into `response`. Raises AttemptFailed."""
        try:
            url = urlsplit(post.url)
            route, request = route_for(url, post.environ), _request(url, post)
        except ValueError as error:
            raise AttemptFailed(f"base_url cannot be used: {error}", "config") from error
        try:
            while True:
                connection = self._take_idle(route) or await self._create(route, request.url.origin)
                try:
                    await self._exchange(route, connection, request, response)
                    return
                except httpcore2.ConnectionNotAvailable:
                    continue  # the server closed it while it was idle, and nothing was sent
        except NETWORK_ERRORS as error:
            cause = _root_cause(error)
            transient = not isinstance(cause, ssl.SSLCertVerificationError)
            message = f"the connection to {route[1]} failed: {str(cause) or type(cause).__name__}"
            raise AttemptFailed(message, transient=transient) from error

    async def _exchange(
        self, route: Route, connection: Connection, request: httpcore2.Request, response: Response
    ) -> None:
        try:
            answer = await connection.handle_async_request(request)
            response.status = answer.status
            response.headers = {name.lower(): value for name, value in answer.headers}
            async for chunk in answer.aiter_stream():
                response.put(chunk)
            await answer.aclose()
        finally:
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
        scheme, _, proxy, trusted = route
        factory = httpcore2.AsyncConnectionPool(
            ssl_context=await self._tls_context(trusted) if scheme == "https" else None,
            proxy=_proxy(proxy) if proxy else None,
            network_backend=httpcore2.TrioBackend(),
        )
        return factory.create_connection(origin)

    async def _tls_context(self, trusted: str | None) -> ssl.SSLContext:
        async with self._tls_lock:
            if trusted not in self._tls:
                self._tls[trusted] = await trio.to_thread.run_sync(_load_certificates, trusted, abandon_on_cancel=True)
            return self._tls[trusted]


def _load_certificates(trusted: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=trusted) if trusted else httpcore2.default_ssl_context()
    except OSError as error:
        raise AttemptFailed(f"the certificates of SSL_CERT_FILE cannot be loaded: {error}", "config") from error


def _request(url: SplitResult, post: Post) -> httpcore2.Request:
    assert url.hostname
    target = f"{url.path.rstrip('/')}{post.path}" + (f"?{url.query}" if url.query else "")
    headers = {"Host": url.netloc, **HEADERS, **post.headers, "Content-Length": str(len(post.body))}
    address = httpcore2.URL(scheme=url.scheme, host=url.hostname, port=url.port, target=target)
    return httpcore2.Request("POST", address, headers=list(headers.items()), content=post.body)


def _proxy(address: str) -> httpcore2.Proxy:
    try:
        url = urlsplit(address)
        if url.scheme not in ("http", "https") or not url.hostname:
            raise ValueError("not an HTTP proxy")
        auth = (unquote(url.username).encode(), unquote(url.password or "").encode()) if url.username else None
        return httpcore2.Proxy(httpcore2.URL(scheme=url.scheme, host=url.hostname, port=url.port, target="/"), auth)
    except (ValueError, TypeError) as error:  # the address is not shown, as it may hold a password
        raise AttemptFailed("HTTPS_PROXY and HTTP_PROXY must be http:// or https:// URLs", "config") from error


def _root_cause(error: BaseException) -> BaseException:
    """The wrappers say only "all attempts to connect failed", or nothing."""
    while inner := (error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__):
        error = inner
    return error
