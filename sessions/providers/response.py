"""The hand-over between the task that reads an HTTP response and the task that waits for it."""

from collections.abc import Mapping

import trio
from msgspec import Struct

from sessions.providers.failures import AttemptFailed

# After the daemon was paused, a deadline and the data that met it are noticed together. The reader gets this many
# rounds of the event loop to bring what lies in the socket, which through TLS takes it about five.
CATCH_UP_ROUNDS = 32


class Post(Struct, frozen=True):
    url: str  # a provider's base_url
    path: str
    headers: dict[str, str]
    body: bytes
    environ: Mapping[str, str]  # for its proxy and certificate variables
    method: str = "POST"


class Response:
    """The reader yields to other tasks once per network read, so `take` gets whole reads, and never falls behind."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.ended = False
        self.failure: AttemptFailed | None = None  # why it ended, if not in the proper way
        self.scope = trio.CancelScope()  # around the reader
        self.released = False  # nobody waits for it any more
        self._chunks: list[bytes] = []
        self._arrival: trio.Event | None = None

    def put(self, chunk: bytes) -> None:
        if not self.released:
            self._chunks.append(chunk)
            self._wake()

    def end(self, failure: AttemptFailed | None) -> None:
        self.ended, self.failure = True, failure
        self._wake()

    async def take(self, deadline: float) -> bytes:
        """All that has arrived. Empty once the response has ended, or if nothing came by `deadline`."""
        if not self._chunks and not self.ended:
            self._arrival = trio.Event()
            with trio.move_on_at(deadline):
                await self._arrival.wait()
            for _ in range(CATCH_UP_ROUNDS):
                if self._chunks or self.ended:
                    break
                await trio.lowlevel.checkpoint()
            await trio.lowlevel.checkpoint_if_cancelled()  # a cancel that came with the data wins
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data

    def release(self, grace: float) -> None:
        """Stop listening. The request is aborted unless it ends within `grace` seconds."""
        self.released = True
        if not grace:
            self.scope.cancel()
        elif not self.ended:
            self.scope.deadline = trio.current_time() + grace

    def _wake(self) -> None:
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None
