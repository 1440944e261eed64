"""Moves bytes between an editor's pipes and the daemon's socket, and finds a new daemon when one goes.

Invariants: no write blocks, so a slow side never stops the traffic that flows toward the other; a side is not read
while what it has sent waits in bulk, so memory is bounded.
"""

import _socket
import os
import select
from contextlib import suppress

from daemon.cli.bridge.relay import Relay
from daemon.cli.connection.follower import MAX_ATTEMPTS
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import EXPECTED
from daemon.cli.output import say
from protocol.client import READ_BYTES, ConnectionLost, dial

STDIN, STDOUT = 0, 1
HIGH_WATER_BYTES = 1 << 20
LINGER_MS = 10_000  # of silence after the editor has closed its end; then nothing is worth staying for


class Bridge:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._relay = Relay(launcher.turn_environment())
        self._daemon: _socket.socket | None = None
        self._editor_is_done = False
        self._useless_connections = 0  # in a row, each lost before it was restored

    def run(self) -> None:
        """Return once the editor has closed its end and has had what it is due."""
        was_blocking = os.get_blocking(STDOUT)
        os.set_blocking(STDOUT, False)
        try:
            self._pump()
        finally:
            os.set_blocking(STDOUT, was_blocking)

    def _pump(self) -> None:
        relay = self._relay
        while not self._editor_is_done or relay.owes_answers or relay.to_editor or relay.to_daemon or relay.held:
            ready = self._wait()
            if not ready or ready.get(STDOUT, 0) & (select.POLLERR | select.POLLHUP):
                return
            if STDIN in ready:
                self._read_editor()
            if self._daemon:
                self._exchange(self._daemon, ready.get(self._daemon.fileno(), 0))
            elif relay.held:
                self._connect(deliberate=relay.may_start_daemon)
            _drain(relay.to_editor, STDOUT)

    def _wait(self) -> dict[int, int]:
        relay, poller = self._relay, select.poll()
        editor_has_room = len(relay.to_editor) < HIGH_WATER_BYTES
        # With no daemon, what the editor sends comes straight back to it as errors.
        can_forward = len(relay.to_daemon) + len(relay.held) < HIGH_WATER_BYTES if self._daemon else editor_has_room
        if can_forward and not self._editor_is_done:
            poller.register(STDIN, select.POLLIN)
        poller.register(STDOUT, select.POLLOUT if relay.to_editor else 0)
        if self._daemon:
            wanted = (select.POLLIN if editor_has_room else 0) | (select.POLLOUT if relay.to_daemon else 0)
            poller.register(self._daemon, wanted)
        return dict(poller.poll(LINGER_MS if self._editor_is_done else None))

    def _read_editor(self) -> None:
        data = os.read(STDIN, READ_BYTES)
        self._editor_is_done = not data
        self._relay.from_editor(data or b"\n")  # the last line may lack its end

    def _exchange(self, daemon: _socket.socket, happened: int) -> None:
        try:
            if happened & ~select.POLLOUT:
                if not (data := daemon.recv(READ_BYTES)):
                    raise ConnectionLost
                self._relay.from_daemon(data)
            _drain(self._relay.to_daemon, daemon.fileno())
        except BrokenPipeError:
            self._relay.to_daemon.clear()  # its last words are still to be read
        except (ConnectionLost, ConnectionResetError):
            daemon.close()
            self._daemon = None
            self._useless_connections = 0 if self._relay.ready else self._useless_connections + 1
            self._relay.disconnected()
            _drain(self._relay.to_editor, STDOUT)
            self._connect(deliberate=False)

    def _connect(self, *, deliberate: bool) -> None:
        try:
            self._daemon = self._dial(deliberate)
        except EXPECTED as error:
            say(f"turnd: {error}")
            self._useless_connections = 0
            self._relay.give_up(str(error))
            return
        if mismatch := self._launcher.version_mismatch():
            say(f"turnd: {mismatch}")  # ACP is the same in both, so carry on
        self._daemon.setblocking(False)
        self._relay.connected()

    def _dial(self, deliberate: bool) -> _socket.socket:
        while self._useless_connections < MAX_ATTEMPTS:
            self._launcher.reach(deliberate=deliberate).close()  # the editor's own `initialize` needs a fresh one
            for path in self._launcher.paths.sockets:
                with suppress(FileNotFoundError, ConnectionError):
                    return dial(path)
            self._useless_connections += 1
        raise ConnectionLost


def _drain(buffer: bytearray, descriptor: int) -> None:
    """Write as much as goes without blocking."""
    try:
        if buffer:
            del buffer[: os.write(descriptor, buffer)]
    except BlockingIOError:
        return
