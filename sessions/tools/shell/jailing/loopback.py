"""A jail's network. It has only a loopback, in which the daemon holds the sockets of the proxy and of passed ports."""

import os
import socket
import struct
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from functools import partial

import trio

from sessions.tools.shell.keepers import Keepers
from sessions.tools.web.proxy import Proxy
from sessions.tools.web.relay import relay

Socket = trio.socket.SocketType
LOCALHOST = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
MOST_PORTS = 32
MOST_CONNECTIONS = 128  # through one port; further ones wait to be accepted
# sock_diag(7). /proc/net/tcp says the same, but takes milliseconds.
NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, DUMP, TCP_LISTEN = 4, 20, 0x301, 10


class Loopback:
    """Owns the descriptor `network`. Its tasks run in `nursery`, and end after `close`."""

    def __init__(self, nursery: trio.Nursery, keepers: Keepers, network: int) -> None:
        self.network = network
        self.proxy = Proxy(nursery)
        self.proxy_listener: Socket | None = None
        self.brought_in: dict[int, Socket] = {}  # by port: listeners inside, for the user's own servers
        self.opened: dict[int, Socket] = {}  # by the port inside: listeners on the real loopback
        self.notes: list[str] = []
        self._nursery = nursery
        self._keepers = keepers
        self._monitor: Socket | None = None
        self._asking = trio.Lock()

    @property
    def proxy_port(self) -> int:
        return self.proxy_listener.getsockname()[1] if self.proxy_listener else 0

    def serve_proxy(self, listener: Socket) -> None:
        self.proxy_listener = listener
        self._nursery.start_soon(self.proxy.serve, listener)

    def bring_in(self, port: int, listener: Socket) -> None:
        self.brought_in[port] = listener
        self._nursery.start_soon(_forward, listener, partial(_connect_outside, port))

    def open_outside(self, port: int, listener: Socket) -> None:
        self.opened[port] = listener
        self._nursery.start_soon(_forward, listener, partial(self.connect, port))

    async def prepare(self, local_ports: Collection[int]) -> None:
        """Before a command. Raises OSError."""
        if self.proxy_listener is None:
            self.serve_proxy(await _listen(await self._socket(socket.AF_INET), 0))
        for port in self.brought_in.keys() - local_ports:
            self.brought_in.pop(port).close()
        for port in set(local_ports) - self.brought_in.keys() - self.opened.keys():
            try:
                self.bring_in(port, await _listen(await self._socket(socket.AF_INET), port))
            except OSError as error:
                self.notes.append(f"the user's port {port} cannot be brought into the jail: {error.strerror}")

    async def connect(self, port: int) -> Socket | None:
        """To what a jailed command serves on this port, if any does."""
        with suppress(OSError, trio.ClosedResourceError):
            if place := (await self._listening()).get(port):
                return await _connected(await self._socket(place[0]), place[1], port)
        return None

    async def open_ports(self) -> None:
        """Make the real loopback follow what listens inside. Raises OSError."""
        listening = await self._listening()
        async with self._asking:
            for port in self.opened.keys() - listening.keys():
                self.opened.pop(port).close()
            for port in sorted(listening.keys() - self.opened.keys())[: MOST_PORTS - len(self.opened)]:
                try:
                    listener = await _listen(trio.socket.socket(), port)
                except OSError:
                    listener = await _listen(trio.socket.socket(), 0)
                    real = listener.getsockname()[1]
                    self.notes.append(f"port {port} is taken outside the jail; the user finds it at 127.0.0.1:{real}")
                self.open_outside(port, listener)

    def close(self) -> None:
        for each in (self.proxy_listener, self._monitor, *self.brought_in.values(), *self.opened.values()):
            if each is not None:
                each.close()
        os.close(self.network)
        self.network = -1

    async def _socket(self, family: int) -> Socket:
        return await self._keepers.socket_in(self.network, family, socket.SOCK_STREAM)

    async def _listening(self) -> dict[int, tuple[int, str]]:
        """The family and the address behind each port of a jailed command."""
        found: dict[int, tuple[int, str]] = {}
        async with self._asking:
            if self._monitor is None:
                kind = (socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_SOCK_DIAG)
                self._monitor = await self._keepers.socket_in(self.network, *kind)
            for family in reversed(LOCALHOST):
                with trio.CancelScope(shield=True):  # half an answer would be taken for the next one
                    found |= await _ask_kernel(self._monitor, family)
        return {port: place for port, place in found.items() if port != self.proxy_port and port not in self.brought_in}


async def _ask_kernel(monitor: Socket, family: socket.AddressFamily) -> dict[int, tuple[int, str]]:
    header = struct.pack("=IHHII", 72, SOCK_DIAG_BY_FAMILY, DUMP, 0, 0)
    await monitor.send(header + struct.pack("=BB2xI48x", family, socket.IPPROTO_TCP, 1 << TCP_LISTEN))
    found: dict[int, tuple[int, str]] = {}
    while True:
        answer = await monitor.recv(1 << 15)
        while answer:
            length, kind = struct.unpack_from("=IH", answer)
            if kind != SOCK_DIAG_BY_FAMILY:
                return found
            port, address = struct.unpack_from("!H2x4s" if family == socket.AF_INET else "!H2x16s", answer, 20)
            found[port] = family, socket.inet_ntop(family, address) if any(address) else LOCALHOST[family]
            answer = answer[(length + 3) & ~3 :]


async def _listen(listener: Socket, port: int) -> Socket:
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await listener.bind(("127.0.0.1", port))
        listener.listen(socket.SOMAXCONN)
    except BaseException:
        listener.close()
        raise
    return listener


async def _connected(connection: Socket, address: str, port: int) -> Socket:
    try:
        await connection.connect((address, port))
    except BaseException:
        connection.close()
        raise
    return connection


async def _connect_outside(port: int) -> Socket | None:
    for family, address in LOCALHOST.items():
        with suppress(OSError):
            return await _connected(trio.socket.socket(family), address, port)
    return None


async def _forward(listener: Socket, connect: Callable[[], Awaitable[Socket | None]]) -> None:
    """Until `listener` is closed, and its connections have ended."""
    places = trio.Semaphore(MOST_CONNECTIONS)

    async def carry(client: Socket) -> None:
        with client:
            if server := await connect():
                await relay(client, server)
        places.release()

    async with trio.open_nursery() as connections:
        while listener.fileno() >= 0:
            await places.acquire()
            try:
                connections.start_soon(carry, (await listener.accept())[0])
            except (trio.ClosedResourceError, OSError):  # closed, or out of descriptors for now
                places.release()
                await trio.sleep(0.1)
