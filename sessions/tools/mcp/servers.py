"""One session's MCP servers, and the host function `mcp`.

No server starts before the policy allows it. Listing a server's tools runs its code too, so that needs permission
for the name `mcp.SERVER.tools/list`, which `mcp.SERVER.*` covers.
"""

from collections.abc import Mapping
from typing import Any
from weakref import WeakSet

import trio

from protocol.events import Action
from sessions.secrets import Secrets
from sessions.settings.schema import McpServer
from sessions.tools.clipping import clip
from sessions.tools.function import HostFunction, ToolContext, ToolError, new_action_id, performing
from sessions.tools.manual import Topic, dotted
from sessions.tools.mcp.launch import Launch, credentials
from sessions.tools.mcp.server import SHOWN_CHARS, LiveServer
from sessions.tools.mcp.tool import McpTool
from sessions.tools.signature import call_title, summary
from sessions.tools.typescript import literal, member

LISTING = "tools/list"
REFRESH_SECONDS = 5
USAGE = "mcp.SERVER.TOOL(args: object): Promise<any>"
DOC = """\
Call a tool of an MCP server. Find tools and their signatures first, with help("mcp.SERVER") or help("some words").

The result is the tool's structured content if it has any, else its text, else (with images or resources) its list \
of content blocks. A tool's error is thrown."""


class SessionServers:
    def __init__(self, nursery: trio.Nursery, secrets: Secrets, running: set[LiveServer]) -> None:
        """`running` is the daemon's record of the servers that have not finished stopping."""
        self._nursery = nursery
        self._secrets = secrets
        self._running = running
        self.configs: dict[str, McpServer] = {}
        self._servers: dict[str, LiveServer] = {}
        self.started: WeakSet[LiveServer] = WeakSet()  # also those that are still stopping
        self._tools: dict[str, dict[str, McpTool]] = {}  # kept when a server stops, so that `help` need not start it
        self.function = HostFunction("mcp", self._call, DOC)

    def configure(self, configs: Mapping[str, McpServer]) -> None:
        """Stop the servers that have changed or gone. Starts none."""
        for name, config in self.configs.items():
            if configs.get(name) != config:
                self._tools.pop(name, None)
                if server := self._servers.pop(name, None):
                    server.stop()
        for name, config in configs.items():
            if self.configs.get(name) != config:
                for value in credentials(config):
                    self._secrets.add(value)
        self.configs = dict(sorted(configs.items()))

    def declaration(self) -> str:
        servers = " | ".join(map(literal, self.configs))
        return f"{summary(DOC)}const mcp: Record<{servers}, Record<string, (args?: object) => Promise<any>>>"

    async def topics(self, context: ToolContext, query: str) -> tuple[list[Topic], list[str]]:
        """The tools to search for `query`, and a note for each server that could not be searched.

        A person is asked about a server only if the query names it.
        """
        notes: dict[str, str] = {}
        words = dotted(query).split()
        named = [name for name in self.configs if any(_names(word, name) for word in words)]

        async def discover(name: str) -> None:
            try:
                await self._list(context, name, may_ask=name in named)
            except ToolError as error:
                notes[name] = f"The tools of {name} could not be listed: {error}"

        wanted = named if len(words) == 1 and named else list(self.configs)
        async with trio.open_nursery() as nursery:
            for name in wanted:
                nursery.start_soon(discover, name)
        topics = []
        for name in wanted:
            for tool in list(self._tools.get(name, {}).values()):
                topics.append(tool.topic(name))
                await trio.lowlevel.checkpoint()
        return topics, [notes[name] for name in wanted if name in notes]

    async def _list(self, context: ToolContext, name: str, may_ask: bool) -> None:
        decision = context.policy.call(f"mcp.{name}.{LISTING}")
        if self._tools.get(name):
            if (server := self._servers.get(name)) and server.usable and decision.verdict != "deny":
                with trio.move_on_after(REFRESH_SECONDS):  # failing that, the last list will do
                    await server.refresh()
            return
        if decision.verdict == "ask" and not may_ask:
            raise ToolError(f"starting it needs permission, which help({literal(f'mcp.{name}')}) asks for")
        action = Action(new_action_id(), "other", f"Start the MCP server {name} to list its tools")
        async with performing(context, action, decision):
            await self._server(context, name).refresh()

    async def _call(self, context: ToolContext, server: str, tool: str, args: dict[str, Any] | None = None) -> Any:
        if server not in self.configs:
            raise ToolError(f"there is no MCP server {server!r}; this session has: {', '.join(self.configs)}")
        title = call_title(context, f"mcp{member(server)}{member(tool)}", [args] if args else [])
        decision = context.policy.call(f"mcp.{server}.{tool}")
        async with performing(context, Action(new_action_id(), "other", title), decision) as report:
            result = await self._server(context, server).call(tool, args or {}, context.redact)
            report.output = clip(context.redact(result), SHOWN_CHARS) if isinstance(result, str) else ""
            return result

    def _server(self, context: ToolContext, name: str) -> LiveServer:
        if name not in self.configs:
            raise ToolError(f"the MCP server {name} was removed while the call waited")
        server = self._servers.get(name)
        if server is None or not server.usable:
            launch = Launch(self.configs[name], context)
            server = self._servers[name] = LiveServer(name, launch, self._tools.setdefault(name, {}))
            self.started.add(server)
            self._nursery.start_soon(server.run, self._running)
        return server


def _names(word: str, server: str) -> bool:
    return f"{word.removeprefix('mcp.')}.".lower().startswith(f"{server}.".lower())
