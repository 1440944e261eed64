"""A blocking client of the daemon's socket. Every command imports this, so it keeps to light standard modules.

One thread owns a client. Requests may be pipelined; notifications that arrive meanwhile are kept in order.
"""

import _socket  # `socket` adds nothing needed here, and takes a tenth of a command's time to import
import json
import os
import select
import sys
import time
from collections import deque
from collections.abc import Sequence

from protocol.errors import LIMIT_EXCEEDED, RpcError
from protocol.framing import MAX_MESSAGE_BYTES, LineFramer
from protocol.paths import MAX_SOCKET_PATH_BYTES

TYPE_CHECKING = False  # importing `typing` would cost each command over 3 ms
if TYPE_CHECKING:
    from typing import Any

Json = dict[str, "Any"]

MAX_INCOMING_BYTES = 4 * MAX_MESSAGE_BYTES  # an event can hold a whole request, escaped anew, and more
READ_BYTES = 1 << 16
GREETING_TIMEOUT = 30.0  # seconds; far above a start on a loaded machine, yet a frozen daemon hangs no command


class ConnectionLost(Exception):
    """The daemon closed the connection. A request in flight may or may not have taken effect."""

    def __init__(self) -> None:
        super().__init__("the daemon closed the connection")


def dial(path: str) -> _socket.socket:
    """Connect to the socket at `path`. Clients send their keys, so another user's socket is refused."""
    if len(os.fsencode(path)) > MAX_SOCKET_PATH_BYTES:  # a daemon that is asked to listen there explains it
        raise FileNotFoundError(f"no socket can be at a path as long as {path}")
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(path)
        pid_uid_gid = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if int.from_bytes(pid_uid_gid[4:8], sys.byteorder) != os.geteuid():
            raise PermissionError(f"{path} is served by another user")
    except BaseException:
        connection.close()
        raise
    return connection


def encode(message: Json) -> bytes:
    """One line of the wire. The daemon refuses lone surrogates, so each becomes a question mark."""
    line = json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")
    if len(line) > MAX_MESSAGE_BYTES:
        raise too_large()
    return line + b"\n"


def too_large() -> RpcError:
    return RpcError(LIMIT_EXCEEDED, f"the message is larger than the limit of {MAX_MESSAGE_BYTES >> 20} MiB")


class Client:
    """A connection, which its owner closes. Any method may raise `ConnectionLost`."""

    def __init__(self, path: str) -> None:
        self._socket = dial(path)
        self._framer = LineFramer(MAX_INCOMING_BYTES)
        self._lines: deque[bytes | None] = deque()
        self._notifications: deque[Json] = deque()
        self._responses: dict[int, Json] = {}
        self._last_id = 0

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, method: str, params: Json | None = None) -> int:
        """Send a request and return the id by which to get its `result`."""
        self._last_id += 1
        line = encode({"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params or {}})
        try:
            self._socket.sendall(line)
        except ConnectionError:
            raise ConnectionLost from None
        return self._last_id

    def result(self, request_id: int, timeout: float | None = None) -> Json:
        """Wait for a request's result. Raises `RpcError` if it failed, and `TimeoutError` after `timeout` seconds."""
        deadline = _deadline(timeout)
        while request_id not in self._responses:
            if not self._receive(deadline):
                raise TimeoutError(f"the daemon did not answer within {timeout:g} s")
        response = self._responses.pop(request_id)
        if "error" in response:
            raise _error_of(response)
        result: Json = response["result"]
        return result

    def call(self, method: str, params: Json | None = None, timeout: float | None = None) -> Json:
        return self.result(self.send(method, params), timeout)

    def notification(self, timeout: float | None = None, wake: Sequence[int] = ()) -> Json | None:
        """The next notification; None after `timeout` seconds, or once a descriptor in `wake` is readable."""
        deadline = _deadline(timeout)
        while not self._notifications:
            if not self._receive(deadline, wake):
                return None
        return self._notifications.popleft()

    def drop_notifications(self) -> None:
        """Forget the notifications that came before the last result."""
        self._notifications.clear()

    def _receive(self, deadline: float | None, wake: Sequence[int] = ()) -> bool:
        """File one message as a response or a notification; False if the wait for it ended first."""
        while not self._lines:
            # `wake` goes first, or a busy stream would starve it.
            if readable([self.fileno(), *wake], deadline) != [self.fileno()]:
                return False
            try:
                data = self._socket.recv(READ_BYTES)
            except ConnectionError:
                raise ConnectionLost from None
            if not data:
                raise ConnectionLost
            self._lines.extend(self._framer.feed(data))
        line = self._lines.popleft()
        if line is None:
            raise RpcError(LIMIT_EXCEEDED, "the daemon sent a message that is too large to read")
        message = json.loads(line.decode())
        if "method" in message:
            self._notifications.append(message)
        elif message["id"] is None:  # the daemon could not read a request, so no other answer will come
            raise _error_of(message)
        else:
            self._responses[message["id"]] = message
        return True


def readable(descriptors: Sequence[int], deadline: float | None) -> list[int]:
    """Wait for input or its end on any of `descriptors`, until `deadline` on the monotonic clock."""
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    wait_ms = None if deadline is None else max(0.0, deadline - time.monotonic()) * 1000
    return [descriptor for descriptor, _ in poller.poll(wait_ms)]


def _deadline(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def _error_of(response: Json) -> RpcError:
    return RpcError(response["error"]["code"], response["error"]["message"])
