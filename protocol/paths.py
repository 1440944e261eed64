"""Where turnd keeps its files. Every command imports this, so it uses `os` alone."""

import os
from collections.abc import Mapping

MAX_SOCKET_PATH_BYTES = 107


class Paths:
    """The user's turnd files, as the given environment places them."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.home = environ.get("HOME") or os.path.expanduser("~")

        def xdg(variable: str, fallback: str) -> str:
            if own := environ.get("TURND_HOME"):
                return os.path.abspath(own)
            base = environ.get(variable, "")
            return os.path.join(base if os.path.isabs(base) else os.path.join(self.home, fallback), "turnd")

        self.config_dir = xdg("XDG_CONFIG_HOME", ".config")
        self.state_dir = xdg("XDG_STATE_HOME", ".local/state")
        # Without a runtime folder the socket sits beside the store: /tmp is shared, and gets cleaned.
        has_runtime_dir = os.path.isabs(environ.get("XDG_RUNTIME_DIR", ""))
        self.runtime_dir = xdg("XDG_RUNTIME_DIR", "") if has_runtime_dir else self.state_dir

        self.config = os.path.join(self.config_dir, "config.toml")
        self.extensions = os.path.join(self.config_dir, "extensions")
        self.store = os.path.join(self.state_dir, "turnd.db")
        self.log = os.path.join(self.state_dir, "turnd.log")
        self.socket = os.path.join(self.runtime_dir, "turnd.sock")
        # The daemon listens here too: cron and `su` have no runtime folder, and a logout wipes it.
        self.spare_socket = os.path.join(self.state_dir, "turnd.sock")
        # The spare one first, since connecting to it never makes systemd start a second daemon.
        self.sockets = [
            path
            for path in dict.fromkeys((self.spare_socket, self.socket))
            if path == self.socket or len(os.fsencode(path)) <= MAX_SOCKET_PATH_BYTES
        ]
        # Exists from a deliberate stop to the next start, so that reconnecting clients leave the daemon down.
        self.stop_marker = os.path.join(self.state_dir, "stopped")
