"""What it takes to start one MCP server, and which parts of that are secret."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from protocol.paths import Paths
from sessions.secrets import Secrets
from sessions.settings.schema import McpServer, Settings
from sessions.tools.shell.environ import UNATTENDED
from sessions.tools.shell.keepers import tether

CREDENTIAL_NAME = re.compile(r"key|token|secret|passw|credential|cookie|auth(?!or(?!iz))|(?:\b|_)pat\b", re.IGNORECASE)
STDERR_BYTES = 2_000


class Launch:
    """One attempt to run a server. It copies what it needs, so that a server does not keep a turn in memory."""

    def __init__(
        self,
        name: str,
        config: McpServer,
        folders: Sequence[str],
        settings: Settings,
        environ: Mapping[str, str],
        paths: Paths,
        secrets: Secrets,
    ) -> None:
        """`folders` are the session's, its workspace first."""
        self.name = name
        self.config = config
        self.paths = paths
        self.secrets = secrets
        self.cwd = folders[0]
        self.roots = () if _is_given_folders(config.args, self.cwd) else tuple(folders)
        self.argv = tether([config.command, *config.args]) if config.command else []
        keys = settings.key_variables()  # `pass_env` is for commands; a server gets a key only from its `env`
        inherited = {name: value for name, value in environ.items() if name not in keys}
        self.environ = inherited | UNATTENDED | {"PWD": self.cwd} | config.env
        self.pid: int | None = None  # while a process runs
        self.stderr = b""  # the latest part

    def add_stderr(self, chunk: bytes | bytearray) -> None:
        self.stderr = (self.stderr + chunk)[-STDERR_BYTES:]

    def last_printed(self) -> str:
        """To append to a failure."""
        printed = self.stderr
        if len(printed) == STDERR_BYTES:  # a line that was cut could hold the end of a secret
            printed = printed.partition(b"\n")[2]
        return f"\nIt last printed:\n{printed.decode(errors='replace').strip()}" if printed else ""


def _is_given_folders(args: Sequence[str], cwd: str) -> bool:
    """Such a server gets no roots: server-filesystem would take them in place of the folders that its user chose."""
    is_option_value = len(args) > 1 and args[-2].startswith("-")
    return bool(args) and not is_option_value and os.path.isdir(os.path.join(cwd, os.path.expanduser(args[-1])))


def credentials(config: McpServer) -> Iterator[str]:
    yield from _named_as_credentials(config.env)
    yield from _named_as_credentials(config.headers)
    for value in (config.url or "", *config.env.values(), *config.args):
        with suppress(ValueError):  # not a URL
            url = urlsplit(value)
            yield url.password or ""
            yield from _named_as_credentials(dict(parse_qsl(url.query)))


def _named_as_credentials(values: Mapping[str, str]) -> Iterator[str]:
    for name, value in values.items():
        is_place = value.startswith("/") and re.search(r"(?i)file|path|dir|sock|credentials", name)
        if CREDENTIAL_NAME.search(name) and not is_place:
            yield re.sub(r"(?i)^\s*(bearer|basic|token)\s+", "", value)
