"""Gets a command its connection to the daemon, starting one where that is allowed."""

import os
from collections.abc import Mapping

from daemon.cli.errors import CommandError, DaemonStopped
from protocol import VERSION
from protocol.client import GREETING_TIMEOUT, Client, ConnectionLost, Json
from protocol.paths import Paths


def is_utf8(text: str) -> bool:
    """False for a name or value from the system in which Python kept undecodable bytes as surrogates."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


class Launcher:
    """A client that it returns is initialized, and the caller closes it."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.environ = environ
        self.paths = Paths(environ)
        self.daemon_version = ""  # of the daemon that answered last

    def turn_environment(self) -> dict[str, str]:
        """The environment for this client's turns. JSON cannot carry a variable that is not UTF-8."""
        return {name: value for name, value in self.environ.items() if is_utf8(name + value)}

    def find(self, sockets: list[str] | None = None) -> Client | None:
        """Connect to a daemon of any version, if one answers."""
        for path in self.paths.sockets if sockets is None else sockets:
            try:
                client = Client(path)
                break
            except (FileNotFoundError, ConnectionError):
                continue
        else:
            return None
        greeting: Json = {
            "protocolVersion": 1,
            "clientCapabilities": {},
            "_meta": {"turnd": {"env": self.turn_environment()}},
        }
        try:
            self.daemon_version = client.call("initialize", greeting, GREETING_TIMEOUT)["agentInfo"]["version"]
        except ConnectionLost:  # it is exiting, or failed to start
            client.close()
            return None
        except BaseException:
            client.close()
            raise
        return client

    def find_running(self) -> Client | None:
        """Like `find`, but never wakes a daemon that systemd would start for the connection."""
        from daemon.cli.connection.service import dormant

        return self.find(self.paths.sockets[:-1]) or (None if dormant(self.environ) else self.find())

    def connect(self) -> Client:
        """Connect for a fresh command, which needs a daemon of its own version."""
        client = self.reach(deliberate=True)
        if mismatch := self.version_mismatch():
            client.close()
            raise CommandError(mismatch)
        return client

    def call(self, method: str, params: Json | None = None) -> Json:
        with self.connect() as client:
            return client.call(method, params)

    def reach(self, *, deliberate: bool) -> Client:
        """Connect to a daemon of any version, starting one if needed. Only a `deliberate` act undoes `turnd stop`."""

        def find(sockets: list[str] | None = None) -> Client | None:
            # Checked before connecting, since under systemd a connection alone starts the daemon.
            if not deliberate and os.path.exists(self.paths.stop_marker):
                raise DaemonStopped
            return self.find(sockets)

        if client := find():
            return client
        from daemon.cli.connection.startup import start_daemon

        return start_daemon(self.paths, self.environ, find)

    def version_mismatch(self) -> str | None:
        if self.daemon_version == VERSION:
            return None
        return f"this is turnd {VERSION}, but the running daemon is {self.daemon_version}: run `turnd restart`"
