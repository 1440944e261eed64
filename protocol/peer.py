"""One end of a JSON-RPC 2.0 connection.

Invariants:
- Requests run concurrently, but start in the order they arrived: a handler runs up to its first wait before the
  next one begins. Its answer is queued as it returns, ahead of anything sent by tasks that it started.
- No input raises. What is wrong with it goes back as an error, and no exception's text goes on the wire.
"""

import inspect
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import msgspec
import structlog
import trio
from jsonrpcserver import Error, Result, Success
from jsonrpcserver.async_dispatcher import dispatch_request
from jsonrpcserver.dispatcher import create_request, to_response
from jsonrpcserver.response import to_serializable

from protocol import errors
from protocol.errors import RpcError
from protocol.framing import MAX_MESSAGE_BYTES, LineFramer
from protocol.outbox import Outbox
from protocol.turnstile import Turnstile

MAX_NESTING = 64
MAX_IN_FLIGHT = 2_048
UNREAD_BYTES = 4 << 20  # past this, a client's requests are left unread until it reads its answers
READ_BYTES = 64 << 10
HANG_UP_POLL_S = 1.0
START_BURST = 32  # requests started before other connections get a turn

Handler = Callable[[Any, Any], Awaitable[object]]  # (context, params) -> result
Methods = dict[str, Callable[..., Awaitable[Result]]]
Message = dict[str, Any]

_encode = msgspec.json.encode
_ESCAPES = re.compile(rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE)


def method_table(handlers: Mapping[str, Handler]) -> Methods:
    """Wrap handlers for jsonrpcserver. A handler gets the params whole, and fails by raising RpcError."""

    def wrap(name: str, handler: Handler) -> Callable[..., Awaitable[Result]]:
        async def method(context: object, /, *positional: object, **named: object) -> Result:
            try:
                return Success(await handler(context, list(positional) or named))
            except RpcError as error:
                return Error(error.code, error.message)
            except Exception:
                structlog.get_logger().exception("method failed", method=name)
                return Error(errors.INTERNAL_ERROR, "Internal error; the daemon's log has the details")

        method.__signature__ = inspect.signature(method)  # type: ignore[attr-defined]  # or each call works it out
        return method

    return {name: wrap(name, handler) for name, handler in handlers.items()}


def _error(code: int, message: str, request_id: object = None) -> Message:
    return {"jsonrpc": "2.0", "error": {"code": code, "message": message}, "id": request_id}


def _is_id(value: object) -> bool:
    return value is None or type(value) in (str, int, float)


def _is_request(message: Message) -> bool:
    return (
        message.get("jsonrpc") == "2.0"
        and isinstance(message.get("method"), str)
        and isinstance(message.get("params", []), list | dict)
        and _is_id(message.get("id"))
    )


def _nests_too_deep(value: object) -> bool:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item.values() if type(item) is dict else item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True


def _without_lone_surrogates(line: bytes) -> bytes:
    """JavaScript writes one where it has cut a text within an emoji. Like any broken character, it becomes U+FFFD."""
    if b"\\ud" not in line and b"\\uD" not in line:
        return line
    return _ESCAPES.sub(lambda found: b"\\ufffd" if found[1] else found[0], line)


def _decode(line: bytes | None) -> Any:
    if line is None:
        raise RpcError(errors.INVALID_REQUEST, f"Invalid Request: a message is at most {MAX_MESSAGE_BYTES >> 20} MiB")
    too_deep = RpcError(errors.INVALID_REQUEST, f"Invalid Request: a message nests at most {MAX_NESTING} deep")
    try:
        value = msgspec.json.decode(_without_lone_surrogates(line))
    except RecursionError:
        raise too_deep from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RpcError(errors.PARSE_ERROR, f"Parse error: {error}") from None
    if line.count(b"[") + line.count(b"{") > MAX_NESTING and _nests_too_deep(value):
        raise too_deep
    return value


class _Batch:
    def __init__(self, size: int, send: Callable[[object], None]) -> None:
        self._remaining = size
        self._send = send
        self._answers: list[object] = []

    def collect(self, answer: object) -> None:
        if answer is not None:
            self._answers.append(answer)
        self._remaining -= 1
        if not self._remaining and self._answers:
            self._send(self._answers)


class Peer:
    def __init__(self, methods: Methods, nursery: trio.Nursery, paced: Mapping[str, Turnstile] = {}) -> None:
        """Handlers run in `nursery`, which the owner cancels when `serve` returns.

        A request for a method in `paced` passes its turnstile first, and holds back those that came after it.
        """
        self._paced = paced
        self._methods = methods
        self._nursery = nursery
        self.outbox = Outbox()
        self._unstarted: deque[tuple[Message, Callable[[object], None]]] = deque()
        self._in_flight = 0
        self._quiet = trio.lowlevel.ParkingLot()
        self._awaited: dict[object, Callable[[Message], None]] = {}

    def notify(self, method: str, params: object) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    def request(self, request_id: str, method: str, params: object, on_response: Callable[[Message], None]) -> None:
        self._awaited[request_id] = on_response
        self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})

    def withdraw(self, request_id: str) -> bool:
        """Stop waiting for the answer to a request. Returns whether it was still awaited."""
        return self._awaited.pop(request_id, None) is not None

    async def serve(self, stream: trio.abc.Stream, context: object, has_hung_up: Callable[[], bool]) -> None:
        """Return when the other end has gone, or has finished sending and has had all of its answers.

        Both look like the end of the stream, so `has_hung_up` is asked now and then while answers are owed.
        """
        async with trio.open_nursery() as nursery:

            async def write() -> None:
                try:
                    await self.outbox.run(stream)
                except trio.BrokenResourceError:
                    nursery.cancel_scope.cancel()

            nursery.start_soon(write)
            await self._read(stream, context)
            while True:
                with trio.move_on_after(HANG_UP_POLL_S) as patience:
                    await self._flush()
                if not patience.cancelled_caught or has_hung_up():
                    break
            nursery.cancel_scope.cancel()
        while self._unstarted:  # a notification sent just before hanging up still counts
            await trio.lowlevel.checkpoint()

    async def _flush(self) -> None:
        """Wait until every request has been answered and every answer written."""
        while self._in_flight:
            await self._quiet.park()
        await self.outbox.wait_below(0)

    async def _read(self, stream: trio.abc.ReceiveStream, context: object) -> None:
        framer = LineFramer()
        while True:
            try:
                data = await stream.receive_some(READ_BYTES)
            except trio.BrokenResourceError:
                data = b""
            for count, line in enumerate(framer.feed(bytes(data) or b"\n"), 1):
                await self._receive(line, context)
                if count % START_BURST == 0:
                    await trio.lowlevel.checkpoint()
            if not data:
                return
            await self.outbox.wait_below(UNREAD_BYTES)

    async def _receive(self, line: bytes | None, context: object) -> None:
        try:
            value = _decode(line)
            if isinstance(value, list) and len(value) > MAX_IN_FLIGHT:
                raise RpcError(errors.LIMIT_EXCEEDED, f"a batch has at most {MAX_IN_FLIGHT:,} requests")
        except RpcError as error:
            self._send(_error(error.code, error.message))
            return
        if isinstance(value, list) and value:
            batch = _Batch(len(value), self._send)
            for message in value:
                self._accept(message, context, batch.collect)
        else:
            if isinstance(value, dict) and isinstance(method := value.get("method"), str) and method in self._paced:
                await self._paced[method].wait()
            self._accept(value, context, self._send)

    def _accept(self, message: object, context: object, answer: Callable[[object], None]) -> None:
        """Arrange for `answer` to be called once: with the response, or with None if there is to be none."""
        request_id = message.get("id") if isinstance(message, dict) and _is_id(message.get("id")) else None
        if isinstance(message, dict) and "method" not in message and ("result" in message or "error" in message):
            if on_response := self._awaited.pop(request_id, None):
                on_response(message)
            answer(None)
        elif not isinstance(message, dict) or not _is_request(message):
            answer(_error(errors.INVALID_REQUEST, "Invalid Request", request_id))
        elif self._in_flight >= MAX_IN_FLIGHT * (1 if "id" in message else 2):  # a cancel must still get through
            refusal = _error(errors.LIMIT_EXCEEDED, f"at most {MAX_IN_FLIGHT:,} requests may be in flight", request_id)
            answer(refusal if "id" in message else None)
        else:
            self._in_flight += 1
            self._unstarted.append((message, answer))
            self._nursery.start_soon(self._dispatch_next, context)

    async def _dispatch_next(self, context: object) -> None:
        # trio starts tasks in no fixed order, so each takes the oldest message rather than one of its own.
        message, answer = self._unstarted.popleft()
        try:
            request, result = await dispatch_request(self._methods, context, create_request(message))
            answer(to_serializable(to_response(request, result)) if "id" in message else None)
            if not self._unstarted:
                self.outbox.flush()
        finally:
            self._in_flight -= 1
            if not self._in_flight:
                self._quiet.unpark_all()

    def _send(self, message: object) -> None:
        if message is not None:
            self.outbox.send(_encode(message), b"\n")
