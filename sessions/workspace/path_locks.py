"""Work on nested paths takes turns; work on unrelated paths does not wait."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

import trio

from sessions.system.folders import is_within

EVERYWHERE = b"/"


class PathLocks:
    def __init__(self) -> None:
        self._queue: list[tuple[bytes, trio.Event]] = []

    @property
    def are_free(self) -> bool:
        return not self._queue

    @asynccontextmanager
    async def held(self, path: bytes, wholes: Iterable[bytes]) -> AsyncIterator[None]:
        """For a path within one of `wholes`, all of that is held."""
        if path == EVERYWHERE:  # in the queue behind one long job, it would hold up all others
            for _, done in self._queue[:]:
                await done.wait()
        around = [*wholes, *(scope for scope, _ in self._queue if scope != EVERYWHERE)]
        scope = min((root for root in around if is_within(path, root)), key=len, default=path)
        ahead = [done for other, done in self._queue if is_within(other, scope) or is_within(scope, other)]
        self._queue.append(place := (scope, trio.Event()))
        try:
            for done in ahead:
                await done.wait()
            yield
        finally:
            self._queue.remove(place)
            place[1].set()
