"""`${NAME}` and `${NAME:-default}` in an MCP server's settings, filled from a client's environment."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from sessions.settings.schema import McpServer

VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def expand_server(server: McpServer, environ: Mapping[str, str]) -> tuple[McpServer, list[str]]:
    """Also returns the variables that are unset and have no default. Those stay as they were written."""
    unset: list[str] = []

    def value_of(found: re.Match[str]) -> str:
        if found[2] is not None:
            return environ.get(found[1]) or found[2]
        if found[1] not in environ and found[1] not in unset:
            unset.append(found[1])
        return environ.get(found[1], found[0])

    def fill(text: str) -> str:
        return VARIABLE.sub(value_of, text)

    expanded = replace(
        server,
        command=server.command and fill(server.command),
        args=tuple(map(fill, server.args)),
        env={name: fill(text) for name, text in server.env.items()},
        url=server.url and fill(server.url),
        headers={name: fill(text) for name, text in server.headers.items()},
    )
    return expanded, unset


def expand_servers(
    servers: Mapping[str, McpServer], environ: Mapping[str, str], root: str
) -> tuple[dict[str, McpServer], dict[str, str]]:
    """The servers and, by name, what is amiss with those that lack a variable."""
    environ = {**environ, "CLAUDE_PROJECT_DIR": root}
    expanded = {name: expand_server(server, environ) for name, server in servers.items()}
    lacking = {name: f"needs {', '.join(unset)} in the environment" for name, (_, unset) in expanded.items() if unset}
    return {name: server for name, (server, _) in expanded.items()}, lacking
