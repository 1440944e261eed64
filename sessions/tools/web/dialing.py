"""How the proxy reaches a host: straight to its addresses, or through the user's own proxy."""

import ipaddress
import re
import socket
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import h11
import trio

from sessions.policy.urls import Url
from sessions.system.outbound import BadVariable, ProxyRefused, UpstreamProxy, parse_proxy, root_cause, route_for
from sessions.system.tunnels import Headers, dial_through
from sessions.tools.function import ToolError
from sessions.tools.web.relay import BROKEN, CHUNK_BYTES

CONNECT_SECONDS = 30
SECONDS_PER_ADDRESS = 4  # while another is left to try
OPTIONAL_LOOKUP_SECONDS = 2  # behind a proxy, this machine may have no name server that answers
# Not `is_private` of the standard library: VPNs and mirrors answer for public names from its reserved ranges.
PRIVATE = tuple(
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"),
        *("192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3", "::/96", "fc00::/7", "fe80::/9", "ff00::/8"),
    )
)


class Unreachable(Exception):
    pass


class Peer:
    """One side of an HTTP/1.1 connection."""

    def __init__(self, stream: trio.abc.Stream, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self._stream = stream
        self.http = h11.Connection(role, max_incomplete_event_size=128 << 10)

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(bytes(await self._stream.receive_some(CHUNK_BYTES)))
        return event

    async def send(self, event: h11.Event) -> None:
        await self._stream.send_all(self.http.send(event) or b"")


def plain_host(host: str) -> str:
    """An address in its usual spelling, however it was written (`0x7f.1`, `[::ffff:127.0.0.1]`), or else the name."""
    host = host.strip("[]")
    if not re.fullmatch(r"[\w.:-]{1,253}", host, re.ASCII):
        raise ToolError(f"{host[:80]!r} is not a host")
    with suppress(OSError):
        return socket.inet_ntoa(socket.inet_aton(host))
    with suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        return str(address.ipv4_mapped or address)
    return host


def is_private(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return any(parsed in network for network in PRIVATE)


def local_addresses(host: str) -> list[str]:
    """Those that are known without asking a name server. Blocks."""
    with suppress(ValueError):
        return [str(ipaddress.ip_address(host))]
    if host == "localhost" or host.endswith(".localhost"):
        return ["127.0.0.1", "::1"]
    with suppress(OSError), open("/etc/hosts", "rb") as hosts:
        if any(host.encode() in line.partition(b"#")[0].lower().split()[1:] for line in hosts):
            return _addresses(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    return []


async def look_up(host: str, needed: bool) -> list[str]:
    """The host's addresses. They are not `needed` if the user's proxy will look the name up."""
    cause = "no name server answers"
    with trio.move_on_after(CONNECT_SECONDS if needed else OPTIONAL_LOOKUP_SECONDS):
        try:
            return _addresses(await trio.socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            cause = str(error)
    if needed:
        raise Unreachable(cause)
    return []


def _addresses(found: Sequence[Any]) -> list[str]:
    return list(dict.fromkeys(plain_host(entry[4][0].partition("%")[0]) for entry in found))


def users_proxy(url: Url, environ: Mapping[str, str]) -> UpstreamProxy | None:
    try:
        address = route_for(urlsplit(url.origin), environ).proxy
        return parse_proxy(address) if address else None
    except (BadVariable, ValueError) as error:
        raise Unreachable(str(error)) from None


async def dial(
    url: Url, addresses: Sequence[str], proxy: UpstreamProxy | None, environ: Mapping[str, str], as_tunnel: bool
) -> tuple[trio.abc.Stream, Headers | None]:
    """A connection. If it ends at an HTTP proxy and not at the host, also the headers that requests need there."""
    try:
        with trio.fail_after(CONNECT_SECONDS):
            if proxy is None:
                return await _dial_first(addresses, url.port), None
            trusted = environ.get("SSL_CERT_FILE")
            return await dial_through(proxy, url.host.strip("[]"), url.port, trusted, as_tunnel=as_tunnel)
    except trio.TooSlowError:
        raise Unreachable(f"no answer in {CONNECT_SECONDS} s") from None
    except ProxyRefused as error:
        raise Unreachable(str(error)) from None
    except (*BROKEN, BadVariable) as error:
        raise Unreachable(("through your own proxy: " if proxy else "") + str(root_cause(error))) from None


async def _dial_first(addresses: Sequence[str], port: int) -> trio.abc.Stream:
    for address in addresses[:-1]:
        with suppress(OSError), trio.move_on_after(SECONDS_PER_ADDRESS):
            return await trio.open_tcp_stream(address, port)
    return await trio.open_tcp_stream(addresses[-1], port)
