"""The daemon's one way out to model providers, and what all sessions know of them."""

from collections.abc import Callable
from typing import Any

import msgspec
import trio

from sessions.providers.backoff import Backoffs
from sessions.providers.connections import Connections, Transfer
from sessions.providers.failures import AttemptFailed
from sessions.providers.response import Post
from sessions.providers.windows import Windows
from sessions.secrets import Secrets

MAX_JSON_BYTES = 1 << 20


class Transport:
    """Cancelling `nursery` closes the idle connections."""

    def __init__(self, nursery: trio.Nursery, secrets: Secrets, count: Callable[[str], None]) -> None:
        self.secrets = secrets
        self.count = count
        self.backoffs = Backoffs()
        self.windows = Windows(self.fetch_json)
        self._connections = Connections(nursery)

    def request(self, post: Post) -> Transfer:
        """Raises AttemptFailed if the address is bad."""
        return Transfer(self._connections, post)

    async def fetch_json(self, post: Post, seconds: float) -> Any:
        """A small answer that the caller can do without. None if there is none, whatever the cause."""
        body, deadline = b"", trio.current_time() + seconds
        try:
            transfer = self.request(post)
        except AttemptFailed:
            return None
        try:
            while len(body) <= MAX_JSON_BYTES and trio.current_time() < deadline:
                if not (data := await transfer.take(deadline)):
                    break
                body += data
            return msgspec.json.decode(body) if transfer.response.status == 200 else None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return None
        finally:
            transfer.release(0)
