"""One session's MCP servers, and the host function `mcp`.

No server starts before the policy allows it. Listing a server's tools runs its code too, so that needs permission
for the name `mcp.SERVER.tools/list`, which `mcp.SERVER.*` covers.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import trio

from protocol.content import Block, ImageBlock
from protocol.events import Action
from protocol.paths import Paths
from sessions.policy.decision import Decision
from sessions.secrets import Secrets
from sessions.settings.schema import McpServer
from sessions.tools.clipping import clip
from sessions.tools.function import HostFunction, ToolContext, ToolError, new_action_id, performing
from sessions.tools.manual import Topic, dotted
from sessions.tools.mcp import calls, content, prompts
from sessions.tools.mcp.launch import Launch, credentials
from sessions.tools.mcp.server import SHOWN_CHARS, LiveServer
from sessions.tools.mcp.tool import Offer
from sessions.tools.signature import call_title, summary
from sessions.tools.typescript import literal, member

if TYPE_CHECKING:
    from sessions.tools.mcp.connection import Connection

REFRESH_SECONDS = 5
USAGE = "mcp.SERVER.TOOL(args: object): Promise<any>"
DOC = """\
Call a tool of an MCP server. Find tools and their signatures first, with help("mcp.SERVER") or help("some words").

The result is the tool's structured content if it has any, else its text, else (with images or resources) its list \
of content blocks. Images come with the cell's output; a block's base64 `data` or `blob` can be read, but is not \
printed or copied. A tool's error is thrown."""


class SessionServers:
    def __init__(
        self,
        nursery: trio.Nursery,
        secrets: Secrets,
        paths: Paths,
        running: set[LiveServer],
        show_image: Callable[[ImageBlock], None],
    ) -> None:
        """`running` is the daemon's record of the servers that have not finished stopping."""
        self._nursery = nursery
        self._secrets = secrets
        self._paths = paths
        self._show_image = show_image
        self._running = running
        self.configs: dict[str, McpServer] = {}
        self._servers: dict[str, LiveServer] = {}
        self.started: WeakSet[LiveServer] = WeakSet()  # also those that are still stopping
        self._offers: dict[str, Offer] = {}
        self.function = HostFunction("mcp", self._call, DOC)

    def configure(self, configs: Mapping[str, McpServer]) -> None:
        """Stop the servers that have changed or gone. Starts none."""
        for name, config in self.configs.items():
            if configs.get(name) != config:
                self._offers.pop(name, None)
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

    def instructions(self) -> Iterator[str]:
        """Those of the servers that have been used. The others cost no tokens, and have not been started to ask."""
        for name, offer in self._offers.items():
            if offer.instructions:
                yield self._secrets.redact(f"The MCP server {name} says how to use it:\n\n{offer.instructions}")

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
            for topic in calls.topics(name, self._offers.get(name, Offer())):
                topics.append(topic)
                await trio.lowlevel.checkpoint()
        return topics, [notes[name] for name in wanted if name in notes]

    async def expand_prompt(self, context: ToolContext, command: str, arguments: str) -> list[Block] | None:
        """What the user's `/command` stands for, if it names a server. Having typed it, they are not asked again."""
        named = [name for name in self.configs if command.startswith(prompts.command_name(name))]
        if not named:
            return None
        name = max(named, key=len)
        decision = context.policy.call(f"mcp.{name}.prompts/get")
        action = Action(new_action_id(), "other", f"Get the prompt /{command}")

        async def fetch(connection: "Connection") -> list[Block]:
            offered = {prompts.command_name(name, each.name): each for each in await server.list_prompts(connection)}
            if not (prompt := offered.get(command)):
                known = ", ".join(f"/{each}" for each in offered) or "none"
                raise ToolError(f"the MCP server {name} has no prompt /{command}; it has {known}")
            return await content.as_prompt(await connection.get_prompt(prompt.name, prompts.bind(prompt, arguments)))

        async with performing(context, action, decision if decision.verdict == "deny" else Decision("allow")):
            server = self._server(context, name)
            return await server.request(fetch, context.ask)

    async def _list(self, context: ToolContext, name: str, may_ask: bool) -> None:
        decision = context.policy.call(f"mcp.{name}.{calls.LISTING}")
        if (offer := self._offers.get(name)) and (offer.tools or offer.has_resources):
            if (server := self._servers.get(name)) and server.usable and decision.verdict != "deny":
                with trio.move_on_after(REFRESH_SECONDS):  # failing that, the last list will do
                    await server.request(server.list_tools)
            return
        if decision.verdict == "ask" and not may_ask:
            raise ToolError(f"starting it needs permission, which help({literal(f'mcp.{name}')}) asks for")
        action = Action(new_action_id(), "other", f"Start the MCP server {name} to list its tools")
        async with performing(context, action, decision):
            server = self._server(context, name)
            await server.request(server.list_tools)

    async def _call(self, context: ToolContext, server: str, tool: str, args: dict[str, Any] | None = None) -> Any:
        if server not in self.configs:
            raise ToolError(f"there is no MCP server {server!r}; this session has: {', '.join(self.configs)}")
        name = f"mcp{member(server)}{member(tool)}"
        action = Action(new_action_id(), "other", call_title(context, name, [args] if args else []))
        async with performing(context, action, context.policy.call(f"mcp.{server}.{tool}")) as report:
            live = self._server(context, server)
            structured, blocks = await live.request(partial(calls.perform, live, tool, args or {}), context.ask)
            if problem := await content.show_images(blocks, self._show_image):
                context.remind(f"An image from {name} is not shown: {problem}.")
            result = content.value_of(structured, blocks)
            report.output = clip(context.redact(result), SHOWN_CHARS) if isinstance(result, str) else ""
            return result

    def _server(self, context: ToolContext, name: str) -> LiveServer:
        if name not in self.configs:
            raise ToolError(f"the MCP server {name} was removed while the call waited")
        server = self._servers.get(name)
        if server is None or not server.usable:
            folders = (context.workspace, *context.writable)
            config, settings = self.configs[name], context.settings
            launch = Launch(name, config, folders, settings, context.environ, self._paths, self._secrets)
            server = self._servers[name] = LiveServer(launch, self._offers.setdefault(name, Offer()))
            self.started.add(server)
            self._nursery.start_soon(server.run, self._running)
        return server


def _names(word: str, server: str) -> bool:
    return f"{word.removeprefix('mcp.')}.".lower().startswith(f"{server}.".lower())
