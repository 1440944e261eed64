"""The sending half of a connection.

Anyone may queue a message, or write what fits, without waiting; one task writes the rest.
"""

import os
from contextlib import suppress

import trio

CONGESTED_BYTES = 256 << 10


class Outbox:
    """It never refuses a message: those who can wait or catch up later look at `congested` first."""

    def __init__(self) -> None:
        self._queued: list[bytes | memoryview] = []
        self._unsent_bytes = 0
        self._filled = trio.Event()
        self._socket: trio.socket.SocketType | None = None  # while it is open and no write is under way
        self._sent = trio.lowlevel.ParkingLot()

    @property
    def congested(self) -> bool:
        return self._unsent_bytes > CONGESTED_BYTES

    def send(self, *pieces: bytes | memoryview) -> None:
        """Queue a line. Its pieces are joined as they are written, so that a large one is copied only once."""
        self._queued += pieces
        self._unsent_bytes += sum(map(len, pieces))
        self._filled.set()

    async def wait_below(self, size: int = CONGESTED_BYTES) -> None:
        while self._unsent_bytes > size:
            await self._sent.park()

    def flush(self) -> None:
        """Write what the socket takes now. Left to `run`, it would wait for the next round of the event loop."""
        if self._socket and self._queued and not self.congested:  # or each call would copy a large batch
            batch, written = b"".join(self._queued), 0
            with suppress(OSError):  # it is full or broken, and `run` deals with both
                written = os.write(self._socket.fileno(), batch)
            self._queued = [memoryview(batch)[written:]] if written < len(batch) else []
            self._note_sent(written)

    async def run(self, stream: trio.abc.SendStream) -> None:
        socket = stream.socket if isinstance(stream, trio.SocketStream) else None
        try:
            while True:
                self._socket = socket
                await self._filled.wait()
                self._filled = trio.Event()
                self.flush()
                if self._queued:
                    batch = self._queued[0] if len(self._queued) == 1 else b"".join(self._queued)
                    self._queued, self._socket = [], None
                    await stream.send_all(batch)
                    self._note_sent(len(batch))
        finally:
            self._socket = None

    def _note_sent(self, size: int) -> None:
        self._unsent_bytes -= size
        self._sent.unpark_all()
