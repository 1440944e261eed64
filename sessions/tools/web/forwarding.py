"""One connection to the proxy: a CONNECT tunnel, or one plain HTTP request. This loads the HTTP stack.

A name is looked up only once it is allowed, since a query to a name server can carry data out. The connection then
goes to the very addresses that were judged.
"""

import select
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

import h11
import trio

from sessions.policy.urls import Url
from sessions.system.tunnels import Headers
from sessions.tools.function import ToolError
from sessions.tools.web import dialing
from sessions.tools.web.dialing import Peer, Unreachable
from sessions.tools.web.relay import BROKEN, relay_streams

HEAD_SECONDS = 30
HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"upgrade", b"host"}
CLOSE = (b"connection", b"close")


class Gate(Protocol):
    environ: Mapping[str, str]

    async def admit(self, host: str, port: int, private: Sequence[str], has_left: Callable[[], bool]) -> bool: ...
    def note(self, text: str) -> None: ...
    def gave_up(self, host: str, port: int) -> None: ...


async def forward(gate: Gate, stream: trio.SocketStream) -> None:
    client = Peer(stream, h11.SERVER)
    with suppress(*BROKEN):  # the command has hung up
        try:
            with trio.fail_after(HEAD_SECONDS):
                request = await client.receive()
            if not isinstance(request, h11.Request):
                return
            url = _destination(request)
        except (h11.RemoteProtocolError, ValueError, trio.TooSlowError) as error:
            await _refuse(client, 400, f"turnd's proxy takes CONNECT and http:// requests: {error}")
            return
        try:
            await _carry(gate, client, stream, request, url)
        except ToolError as refusal:
            await _refuse(client, 403, str(refusal))
        except Unreachable as error:
            gate.note(text := f"turnd's proxy could not reach {url.host}:{url.port}: {error}")
            await _refuse(client, 502, text)


def _destination(request: h11.Request) -> Url:
    target = request.target.decode()
    if request.method != b"CONNECT" and not target.lower().startswith("http://"):
        raise ValueError(f"not {target[:80]}")
    return Url.parse(f"https://{target}" if request.method == b"CONNECT" else target)


async def _carry(gate: Gate, client: Peer, stream: trio.SocketStream, request: h11.Request, url: Url) -> None:
    host = dialing.plain_host(url.host)
    proxy = dialing.users_proxy(url, gate.environ)
    addresses, asked = await trio.to_thread.run_sync(dialing.local_addresses, host), False
    has_left = partial(_has_hung_up, stream)
    if not addresses:
        asked = await gate.admit(host, url.port, (), has_left)
        addresses = await dialing.look_up(host, needed=proxy is None)
    asked |= await gate.admit(host, url.port, list(filter(dialing.is_private, addresses)), has_left)
    if asked and has_left():
        gate.gave_up(host, url.port)
        return
    as_tunnel = request.method == b"CONNECT"
    server, headers = await dialing.dial(url, addresses, proxy, gate.environ, as_tunnel)
    try:
        if as_tunnel:
            await client.send(h11.Response(status_code=200, headers=[], reason=b"Connection established"))
            await server.send_all(client.http.trailing_data[0])
            await relay_streams(stream, server)
        else:
            await _exchange(client, Peer(server, h11.CLIENT), _onward(request, url, headers))
    finally:
        await trio.aclose_forcefully(server)


def _has_hung_up(stream: trio.SocketStream) -> bool:
    poller = select.poll()
    poller.register(stream.socket, select.POLLRDHUP)
    return bool(poller.poll(0))


def _onward(request: h11.Request, url: Url, for_proxy: Headers | None) -> h11.Request:
    """It names the judged host alone: a shared server would route another Host header to another site."""
    rest = request.target.partition(b"://")[2]
    path = rest[min((at for at in map(rest.find, b"/?#") if at >= 0), default=len(rest)) :]
    path = path if path.startswith(b"/") else b"/" + path
    headers = [(b"Host", url.origin.partition("://")[2].encode()), *_end_to_end(request), *(for_proxy or ())]
    target = path if for_proxy is None else url.origin.encode() + path
    return h11.Request(method=request.method, target=target, headers=headers)


def _end_to_end(message: h11.Request | h11.Response) -> Headers:
    return [*((name, value) for name, value in message.headers.raw_items() if name.lower() not in HOP_BY_HOP), CLOSE]


async def _exchange(client: Peer, server: Peer, request: h11.Request) -> None:
    """Both directions at once: a server may answer before it has read the body, or have to ask for it."""

    async def upload() -> None:
        with suppress(*BROKEN):  # the answer may still come
            try:
                await server.send(request)
                while server.http.our_state is h11.SEND_BODY:
                    await server.send(await client.receive())
            except h11.ProtocolError:
                nursery.cancel_scope.cancel()

    failure = None
    async with trio.open_nursery() as nursery:
        nursery.start_soon(upload)
        try:
            while client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
                event = await server.receive()
                if isinstance(event, h11.Response):
                    event = h11.Response(status_code=event.status_code, headers=_end_to_end(event), reason=event.reason)
                elif isinstance(event, h11.InformationalResponse):
                    event = h11.InformationalResponse(status_code=event.status_code, headers=event.headers)
                await client.send(event)
        except (h11.ProtocolError, *BROKEN) as error:
            failure = error
        nursery.cancel_scope.cancel()
    if failure and client.http.our_state is h11.SEND_RESPONSE:
        raise Unreachable(f"it gave no HTTP answer: {failure}")


async def _refuse(client: Peer, status: int, text: str) -> None:
    body = text.encode() + b"\n"
    headers = [(b"content-type", b"text/plain; charset=utf-8"), (b"content-length", b"%d" % len(body)), CLOSE]
    with suppress(h11.LocalProtocolError):  # the answer to a HEAD has no body
        await client.send(h11.Response(status_code=status, headers=headers, reason=b"Refused by turnd's proxy"))
        await client.send(h11.Data(body))
