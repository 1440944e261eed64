"""Reaching a host through the user's own proxy, HTTP or SOCKS. Only those who have one need import this."""

import base64
from typing import Any

import h11
import socksio
import trio
from socksio import socks5

from sessions.system.outbound import ProxyRefused, UpstreamProxy, tls_context

Headers = list[tuple[bytes, bytes]]


async def dial_through(
    proxy: UpstreamProxy, host: str, port: int, trusted: str | None, *, as_tunnel: bool
) -> tuple[trio.abc.Stream, Headers | None]:
    """A connection. If it ends at an HTTP proxy and not at the host, also the headers that requests need there."""
    stream: trio.abc.Stream = await trio.open_tcp_stream(proxy.host, proxy.port)
    try:
        if proxy.scheme.startswith("socks"):
            await _open_socks_tunnel(stream, (host, port), proxy.auth)
            return stream, None
        if proxy.scheme == "https":
            context = await trio.to_thread.run_sync(tls_context, trusted, abandon_on_cancel=True)
            stream = trio.SSLStream(stream, context, server_hostname=proxy.host, https_compatible=True)
        headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(b":".join(proxy.auth)))] if proxy.auth else []
        if not as_tunnel:
            return stream, headers
        await _open_http_tunnel(stream, (f"[{host}]:{port}" if ":" in host else f"{host}:{port}").encode(), headers)
        return stream, None
    except BaseException as error:
        await trio.aclose_forcefully(stream)
        if isinstance(error, h11.ProtocolError | socksio.SOCKSError):
            raise ProxyRefused(f"your own proxy's answer makes no sense: {error}") from None
        raise


async def _open_http_tunnel(stream: trio.abc.Stream, target: bytes, headers: Headers) -> None:
    http = h11.Connection(h11.CLIENT)
    await stream.send_all(
        http.send(h11.Request(method="CONNECT", target=target, headers=[(b"Host", target), *headers]))
    )
    while not isinstance(answer := http.next_event(), h11.Response):
        if answer is h11.NEED_DATA:
            http.receive_data(bytes(await stream.receive_some(1)))  # what follows the answer belongs to the tunnel
    if answer.status_code // 100 != 2:
        raise ProxyRefused(f"your own proxy answered {answer.status_code}")


async def _open_socks_tunnel(
    stream: trio.abc.Stream, address: tuple[str, int], auth: tuple[bytes, bytes] | None
) -> None:
    socks = socks5.SOCKS5Connection()

    async def exchange(request: Any) -> Any:
        socks.send(request)
        await stream.send_all(socks.data_to_send())
        return socks.receive_data(bytes(await stream.receive_some(512)))

    method = socks5.SOCKS5AuthMethod.USERNAME_PASSWORD if auth else socks5.SOCKS5AuthMethod.NO_AUTH_REQUIRED
    agreed = (await exchange(socks5.SOCKS5AuthMethodsRequest([method]))).method == method
    if not agreed or (auth and not (await exchange(socks5.SOCKS5UsernamePasswordRequest(*auth))).success):
        raise ProxyRefused("your own proxy refused the login")
    reply = await exchange(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, address))
    if reply.reply_code != socks5.SOCKS5ReplyCode.SUCCEEDED:
        raise ProxyRefused(f"your own proxy answered {reply.reply_code.name}")
