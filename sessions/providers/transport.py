"""The daemon's one way out to model providers, and the owner of every request in flight.

Each request is read by a task of the daemon's, not of the turn's. So a turn never waits for one to wind up, however
badly that goes. The HTTP stack (60 ms, 2 MB) is imported when it is first needed, in a thread.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
import structlog
import trio

from sessions.importing import import_in_thread
from sessions.providers.backoff import Backoffs
from sessions.providers.failures import AttemptFailed
from sessions.providers.response import Post, Response
from sessions.providers.windows import Windows
from sessions.secrets import Secrets

if TYPE_CHECKING:
    from sessions.providers.connections import Connections

MAX_JSON_BYTES = 1 << 20


class Transport:
    """Cancelling `nursery` aborts the requests and closes the idle connections."""

    def __init__(self, nursery: trio.Nursery, secrets: Secrets, count: Callable[[str], None]) -> None:
        self.secrets = secrets
        self.count = count
        self.backoffs = Backoffs()
        self.windows = Windows(self.fetch_json)
        self._nursery = nursery
        self._connections: Connections | None = None
        self._loading = trio.Lock()

    def send(self, post: Post) -> Response:
        """Start a request. The caller must `release` the response."""
        response = Response()
        self._nursery.start_soon(self._read, post, response)
        return response

    async def fetch_json(self, post: Post, seconds: float) -> Any:
        """A small answer that the caller can do without. None if there is none, whatever the cause."""
        if self._connections is None:
            await self._load()  # which is no part of `seconds`
        response, body, deadline = self.send(post), b"", trio.current_time() + seconds
        try:
            while len(body) <= MAX_JSON_BYTES and trio.current_time() < deadline:
                if not (data := await response.take(deadline)):
                    break
                body += data
            return msgspec.json.decode(body) if response.status == 200 else None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        finally:
            response.release(0)

    async def _load(self) -> "Connections":
        async with self._loading:
            if self._connections is None:
                await import_in_thread("sessions.providers.connections")
                from sessions.providers.connections import Connections

                self._connections = Connections(self._nursery)
            return self._connections

    async def _read(self, post: Post, response: Response) -> None:
        failure: AttemptFailed | None = AttemptFailed("the request was aborted")
        try:
            with response.scope:
                await (self._connections or await self._load()).post(post, response)
                failure = None
        except Exception as error:  # one request's trouble must not end the daemon's nursery
            failure = error if isinstance(error, AttemptFailed) else AttemptFailed(f"the request failed: {error!r}")
            if response.scope.cancel_called:
                structlog.get_logger().warning("an aborted request failed", error=self.secrets.redact(str(failure)))
        finally:
            response.end(failure)
