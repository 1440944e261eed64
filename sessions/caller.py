"""What a turn borrows from the client that submitted it. None of it is ever stored."""

import hashlib
import re
from collections.abc import Mapping

from msgspec import Struct

from sessions.settings.schema import McpServer
from sessions.tools.function import Editor

IDENTIFYING = re.compile(r"^PATH$|KEY|TOKEN|SECRET")


class Caller(Struct, frozen=True):
    environ: Mapping[str, str] | None = None  # None: the daemon's own
    servers: Mapping[str, McpServer] = {}
    umask: int | None = None
    editor: Editor | None = None

    def digest(self) -> str | None:
        """How this caller is known again after a restart; None if a turn needs nothing of it.

        It covers the PATH, the credentials and the servers' names, and is too short to tell anything about them.
        """
        if self.environ is None and not self.servers:
            return None
        variables = sorted(item for item in (self.environ or {}).items() if IDENTIFYING.search(item[0]))
        return hashlib.sha256(repr((variables, sorted(self.servers))).encode()).hexdigest()[:8]
