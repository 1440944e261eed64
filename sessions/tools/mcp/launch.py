"""What it takes to start one MCP server, and which parts of that are secret."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import parse_qsl, urlsplit

from sessions.settings.schema import McpServer
from sessions.tools.function import ToolContext
from sessions.tools.shell.environ import command_environ
from sessions.tools.shell.keepers import tether

CREDENTIAL_NAME = re.compile(r"key|token|secret|passw|credential|cookie|auth(?!or(?!iz))|(?:\b|_)pat\b", re.IGNORECASE)
STDERR_BYTES = 2_000


class Launch:
    """One attempt to run a server. It copies what it needs, so that a server does not keep a turn in memory."""

    def __init__(self, config: McpServer, context: ToolContext) -> None:
        self.config = config
        self.cwd = context.workspace
        self.argv = tether([config.command, *config.args]) if config.command else []
        keys = context.settings.key_variables()  # `pass_env` is for commands; a server gets a key only from its `env`
        inherited = {name: value for name, value in command_environ(context).items() if name not in keys}
        self.environ = inherited | {"PWD": self.cwd} | config.env
        self.pid: int | None = None  # while a process runs
        self.stderr = b""  # the latest part

    def add_stderr(self, chunk: bytes | bytearray) -> None:
        self.stderr = (self.stderr + chunk)[-STDERR_BYTES:]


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
