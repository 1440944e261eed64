"""An editor's buffers, through `fs/read_text_file` and `fs/write_text_file`. It is the tools' `Editor`.

Invariants:
- No call raises or outlives the connection, and the turn's caller sets the time limit.
- An editor that has let a request run out of time is not waited for until it answers, or sends its next prompt.
- It may still carry out a write that ran out of time. Later texts of that file follow it, so the newest lands last.
"""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import trio

from daemon.acp.updates import dig
from protocol.peer import Message, Peer
from sessions.tools.files import editing


class EditorFiles:
    def __init__(self, peer: Peer, session_id: str, abilities: object, *, may_hide_unsaved: bool) -> None:
        """`abilities` is the client's `fs` capability. Its owner calls `close`.

        An editor that `may_hide_unsaved` text reads from the disk, yet writes over the buffer.
        """
        self._peer = peer
        self._session_id = session_id
        self._reads = dig(abilities, "readTextFile") is True
        # What it cannot show, a write would destroy.
        self._writes = self._reads and dig(abilities, "writeTextFile") is True
        self._may_hide_unsaved = may_hide_unsaved
        self._spellings: dict[str, str] = {}
        self._waiting: dict[str, trio.Event] = {}
        self._overdue: dict[str, str | None] = {}  # by request id, with the path if it is a write
        self._is_silent = self._is_closed = False

    def know_folders_as(self, folders: Sequence[str]) -> None:
        """An editor finds a buffer by the path that it opened, which may lead through a link."""
        self._spellings = {os.path.join(os.path.realpath(each), ""): os.path.join(each, "") for each in folders}

    def try_again(self) -> None:
        self._is_silent = False

    def close(self) -> None:
        self._is_closed = True
        for request_id in (*self._waiting, *self._overdue):
            self._peer.withdraw(request_id)
        for answered in self._waiting.values():
            answered.set()

    async def read(self, path: str) -> str | None:
        if not self._reads or self._is_silent or self._is_closed:
            return None
        text = dig(await self._request("fs/read_text_file", path, {}), "result", "content")
        return text if isinstance(text, str) else None

    async def write(self, path: str, text: str) -> bool:
        if not self._writes or (self._may_hide_unsaved and not await self._shows_unsaved(path)) or self._is_closed:
            return False
        if not self._is_silent:
            return "result" in await self._request("fs/write_text_file", path, {"content": text})
        if path in self._overdue.values():
            self._overdue[self._send("fs/write_text_file", path, {"content": text}, {})] = path
        return False

    async def _shows_unsaved(self, path: str) -> bool:
        if (text := await self.read(path)) is None:
            return path in self._overdue.values()
        try:
            on_disk = await trio.Path(path).read_bytes()
        except OSError:
            return False
        return not editing.is_same_text(on_disk, editing.encode(text, on_disk))

    async def _request(self, method: str, path: str, more: dict[str, Any]) -> Message:
        response: Message = {}
        request_id = self._send(method, path, more, response)
        answered = self._waiting[request_id] = trio.Event()
        try:
            await answered.wait()
        finally:
            del self._waiting[request_id]
            if not answered.is_set():
                self._overdue[request_id], self._is_silent = path if more else None, True
        return response

    def _send(self, method: str, path: str, more: dict[str, Any], response: Message) -> str:
        request_id = "fs_" + os.urandom(8).hex()
        for real, spelled in self._spellings.items():
            if path.startswith(real):
                path = spelled + path.removeprefix(real)
                break
        params = {"sessionId": self._session_id, "path": path, **more}
        self._peer.request(request_id, method, params, partial(self._on_response, request_id, response))
        return request_id

    def _on_response(self, request_id: str, response: Message, message: Message) -> None:
        response.update(message)
        if request_id in self._waiting:
            self._waiting[request_id].set()
        self._overdue.pop(request_id, None)
        self._is_silent = self._is_silent and bool(self._overdue)
