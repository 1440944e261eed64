"""HTTP requests over connections that are kept alive. Any number may be busy, and the idle ones wait in a bounded list.

A request is read by the task that made it, and letting go of one never waits.

Each read costs a round of the event loop, a commit and a message to every client, however few words it brings. So in a
crowd a stream rests between reads, and its deltas gather in the socket. That bounds the daemon's reads per second.
A few streams, the start of any reply and a stream that is behind are read at once.
"""

import contextlib
import math
import socket
import ssl
from collections.abc import Mapping
from urllib.parse import SplitResult, urlsplit

import trio

from protocol.turnstile import Turnstile
from sessions.providers.endpoint import is_local
from sessions.providers.failures import AttemptFailed
from sessions.providers.link import Link
from sessions.providers.response import BadResponse, NotHttp, Post, Response
from sessions.system.outbound import BadVariable, ProxyRefused, Route, root_cause, route_for

MAX_IDLE = 64
IDLE_SECONDS = 60  # longer than most tool calls, and shorter than the time that routers remember a connection
CATCH_UP_SECONDS = 0.1

CROWD = 8  # streams
PROMPT_READS = 4  # of each response
REST_PER_STREAM = 0.0016
LONGEST_REST = 0.15
TICK_SECONDS = 0.025  # rests end on a tick, so that one wake-up serves several streams
READS_PER_ROUND = 6
BEHIND_BYTES = 16 << 10


class Connections:
    """Cancelling `nursery` closes the idle ones."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self.busy = 0
        self.rested = Turnstile(READS_PER_ROUND)
        self.reached: set[Route] = set()
        self._idle: list[tuple[Route, Link, float]] = []  # each with its expiry, the oldest first
        self._expiring = False
        self._loading = trio.CapacityLimiter(1)
        self._last: tuple[str, Mapping[str, str], SplitResult, Route] | None = None

    def route(self, post: Post) -> tuple[SplitResult, Route]:
        """Raises ValueError. Most requests go where the last one went."""
        last = self._last
        if not (last and last[0] == post.url and last[1] is post.environ):
            last = self._last = post.url, post.environ, (url := urlsplit(post.url)), route_for(url, post.environ)
        return last[2:]

    async def take(self, route: Route) -> Link:
        for index in reversed(range(len(self._idle))):
            if self._idle[index][0] == route:
                link = self._idle.pop(index)[1]
                if not link.is_readable:
                    return link
                link.close()  # as the server has
        return await Link.open(route, self._loading)

    def keep(self, route: Route, link: Link) -> None:
        self._idle.append((route, link, trio.current_time() + IDLE_SECONDS))
        if len(self._idle) > MAX_IDLE:
            self._idle.pop(0)[1].close()
        if not self._expiring:
            self._expiring = True
            self.nursery.start_soon(self._expire)

    async def _expire(self) -> None:
        """Runs only while a connection is idle."""
        try:
            while self._idle:
                await trio.sleep_until(self._idle[0][2])
                while self._idle and self._idle[0][2] <= trio.current_time():
                    self._idle.pop(0)[1].close()
        finally:
            while self._idle:
                self._idle.pop()[1].close()
            self._expiring = False


class Transfer:
    """One request, which the first `take` sends. Its maker must `release` it."""

    def __init__(self, connections: Connections, post: Post) -> None:
        try:
            self._url, self._route = connections.route(post)
        except ValueError as error:
            raise AttemptFailed(f"the address cannot be used: {error}", "config", remedy="check base_url") from error
        self.response = Response()
        self.failure: AttemptFailed | None = None  # why it ended, if not in the proper way
        self._connections = connections
        self._post = post
        self._link: Link | None = None
        self._is_sent = False
        self._small_reads = 0  # in a row
        connections.busy += 1

    @property
    def ended(self) -> bool:
        return self.response.is_whole or self.failure is not None

    async def take(self, deadline: float) -> bytes:
        """What has come of the body. Empty once it has ended, or if nothing came by `deadline`."""
        if self._small_reads >= PROMPT_READS and (streams := self._connections.busy) >= CROWD and not self.ended:
            rested = trio.current_time() + min(streams * REST_PER_STREAM, LONGEST_REST)
            await trio.sleep_until(math.ceil(rested / TICK_SECONDS) * TICK_SECONDS)
            await self._connections.rested.wait()
        with trio.move_on_at(deadline) as patience:
            await self._read()
        # After the daemon was paused, a deadline and the data that met it are noticed together.
        if patience.cancelled_caught and self._is_sent and self._link and self._link.is_readable:
            with trio.move_on_after(CATCH_UP_SECONDS):
                await self._read()
        await trio.lowlevel.checkpoint_if_cancelled()  # a cancel that came with the data wins
        data = b"".join(self.response.chunks)
        self.response.chunks.clear()
        self._small_reads = self._small_reads + 1 if len(data) < BEHIND_BYTES else 0
        return data

    def release(self, grace: float) -> None:
        """Stop listening. The request is aborted unless it ends within `grace` seconds."""
        if grace and not self.ended:
            self._connections.nursery.start_soon(self._drain, trio.current_time() + grace)
            return
        self._connections.busy -= 1
        self.response.close()
        if self._link and self.response.keeps_alive and self._is_sent:
            self._connections.keep(self._route, self._link)
        elif self._link:
            self._link.close()

    async def _drain(self, deadline: float) -> None:
        try:
            while trio.current_time() < deadline and await self.take(deadline):
                pass
        finally:
            self.release(0)

    async def _read(self) -> None:
        try:
            link = self._link or await self._send()
            while not (self.response.chunks or self.ended):
                self.response.feed(await link.receive())
        except BadVariable as error:
            self.failure = AttemptFailed(str(error), "config")
        except (BadResponse, ProxyRefused) as error:
            self.failure = self._explained(error)
        except (OSError, trio.BrokenResourceError) as error:
            self.failure = self._explained(root_cause(error))
        if self.response.status:
            self._connections.reached.add(self._route)

    async def _send(self) -> Link:
        link = self._link = await self._connections.take(self._route)
        with contextlib.suppress(trio.BrokenResourceError):  # the answer may say why, as when a body is too large
            await link.send(self._post.head(self._url, link.for_proxy), self._post.body)
            self._is_sent = True
        return link

    def _explained(self, cause: BaseException) -> AttemptFailed:
        route = self._route
        message = f"the connection to {self._url.netloc} failed: {str(cause) or type(cause).__name__}"
        if isinstance(cause, ssl.SSLCertVerificationError):
            return AttemptFailed(message, remedy="to trust another authority, set SSL_CERT_FILE")
        if isinstance(cause, ConnectionRefusedError) and not route.proxy and is_local(route.host):
            return AttemptFailed(message, remedy="start the server, or check base_url")
        # Where nothing has ever answered, these come of a wrong setting and not of an outage.
        is_unknown = isinstance(cause, socket.gaierror) and cause.errno != socket.EAI_AGAIN
        is_wrong = is_unknown or isinstance(cause, ConnectionRefusedError | ssl.SSLError | ProxyRefused | NotHttp)
        if is_wrong and route not in self._connections.reached:
            return AttemptFailed(message, remedy="check the proxy variables" if route.proxy else "check base_url")
        return AttemptFailed(message, passing="outage")
