"""A session's host functions: the built-in ones, its extensions and its MCP servers, behind one `call`.

Some built-in ones are also tools of their own, behind `call_direct`.

The set changes only in `prepare`, between turns. Its declarations depend on nothing but the set, so the system
prompt stays the same bytes, and providers' caches keep hitting, when a server starts or stops.
"""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import trio
from msgspec import Meta

from protocol.content import ImageBlock
from protocol.methods import JobStatus
from protocol.paths import Paths
from sessions.secrets import Secrets
from sessions.settings.schema import McpServer, Settings
from sessions.tools import cells, dialects, interaction
from sessions.tools.clipping import clip
from sessions.tools.extensions.calling import PROBLEM_CHARS, SessionExtensions
from sessions.tools.extensions.loading import ExtensionFunction, Library
from sessions.tools.extensions.threads import Threads
from sessions.tools.files import search
from sessions.tools.files.functions import Files
from sessions.tools.function import DirectTool, HostFunction, Shown, ToolContext, ToolError
from sessions.tools.manual import Topic, dotted, look_up
from sessions.tools.mcp.server import LiveServer
from sessions.tools.mcp.servers import USAGE, SessionServers
from sessions.tools.outputs import Outputs
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.keepers import Keepers
from sessions.tools.signature import Signature
from sessions.tools.waiting import wait_function
from sessions.tools.web.functions import Web

GLUE = Path(__file__).with_name("glue.js").read_text(encoding="utf-8")  # one expression, which the sandbox evaluates
# What a cell can call in a session without extensions or MCP servers.
USUAL_NAMES = (
    *("read", "edit", "write", "image", "glob", "grep", "sh", "job"),
    *("fetch", "ask", "plan", "task", "merge", "output", "help"),
)
IMAGE_DOC = "Look at a PNG, JPEG, GIF or WebP file. It comes with the cell's output."
HELP_DOC = """\
Get the full description of a function by its name, or search for functions by words.

Without an argument, it lists them all."""


class ToolServices:
    """What the daemon's toolboxes share. It starts nothing until it is used."""

    def __init__(self, nursery: trio.Nursery, secrets: Secrets, paths: Paths) -> None:
        self.nursery = nursery
        self.secrets = secrets
        self.paths = paths
        self.keepers = Keepers(nursery)
        self.jail = Jail()
        self.library = Library(paths.extensions)
        self.threads = Threads()
        self.servers: set[LiveServer] = set()
        self._signatures: dict[tuple[str, bool], Signature] = {}

    async def reload(self, disabled: Collection[str] = ()) -> list[str]:
        """Forget every extension and import the user-wide ones again. Returns their problems, in bounded time."""
        self.library.forget()
        extensions = self.library.select({}, disabled)
        problems = list(self.library.problems)
        for extension in extensions:
            problems += (await extension.contents()).problems
        return list(map(self.brief, problems))

    def brief(self, problem: str) -> str:
        return clip(self.secrets.redact(problem), PROBLEM_CHARS)

    def server_pids(self) -> list[int]:
        """The root of each MCP server's process tree."""
        return [server.launch.pid for server in self.servers if server.launch.pid]

    def abandon(self) -> None:
        """Stop waiting for extension threads that ignore their cancellation, so that the daemon can exit."""
        self.threads.abandon()

    def signature(self, builtin: HostFunction, direct: bool = False) -> Signature:
        if (key := (builtin.name, direct)) not in self._signatures:
            run = (direct and builtin.direct) or builtin.run
            self._signatures[key] = Signature(builtin.name, run, builtin.doc, skip=1, rename="camel")
        return self._signatures[key]


class Toolbox:
    """One for each cached session. Its owner closes it."""

    def __init__(self, services: ToolServices, session_id: str, workspace: str) -> None:
        self._services = services
        self.shell = Shell(services.nursery, services.keepers, services.jail)
        self._outputs = Outputs()
        self._files = Files()
        self._extensions = SessionExtensions(services.library, services.threads, session_id, workspace)
        self.servers = SessionServers(
            services.nursery, services.secrets, services.paths, services.servers, self._outputs.attach
        )
        self._builtins: tuple[HostFunction, ...] = (
            *self._files.functions,
            HostFunction("image", self._image, IMAGE_DOC),
            *search.FUNCTIONS,
            *self.shell.functions,
            wait_function(self.shell),
            Web(self.shell.loopback).function,
            *interaction.FUNCTIONS,
            self._outputs.function,
            HostFunction("help", self._help, HELP_DOC),
        )
        self._active: list[ExtensionFunction] = []
        self._problems: list[str] = []
        self._declarations: str | None = None
        self._closed = False
        self._assemble()

    async def prepare(
        self, settings: Settings, project_extensions: Mapping[str, bytes], client_servers: Mapping[str, McpServer]
    ) -> list[str]:
        """Work out the coming turn's functions. Returns the problems that the last turn did not have."""
        active, problems = await self._extensions.activate(project_extensions, settings.extensions.disabled)
        if self._closed:
            return []
        configs = {**settings.mcp, **client_servers}
        if active != self._active or configs != self.servers.configs:
            self._active = active
            self.servers.configure(configs)
            self._assemble()
        known, self._problems = self._problems, problems
        return [f"Extension problem: {self._services.brief(problem)}" for problem in problems if problem not in known]

    def declarations(self) -> str:
        """TypeScript for the system prompt."""
        if self._declarations is None:
            parts = [self._signature(name).declaration for name in self.names if name != "mcp"]
            if self.servers.configs:
                parts.append(self.servers.declaration())
            self._declarations = "\n".join(parts)
        return self._declarations

    async def call(self, context: ToolContext, name: str, args: list[Any]) -> Any:
        """Raises ToolError."""
        function = self._functions.get(name)
        if function is None:
            raise ToolError(f"there is no function {name!r} in this turn; help() lists them")
        if isinstance(function, ExtensionFunction):
            return await self._extensions.call(function, context, args)
        positional, keywords = self._services.signature(function).bind(args)
        return await self._run(function, context, *positional, **keywords)

    @property
    def direct(self) -> tuple[DirectTool, ...]:
        """All the model's tools, `js` included."""
        return (*(self._services.signature(each, direct=True).tool for each in self._direct.values()), cells.TOOL)

    def runs_together(self, name: str) -> bool:
        return name in self._direct and self._direct[name].reads_only

    async def call_direct(self, context: ToolContext, name: str, arguments: str) -> Shown:
        """Any tool but `js`, with its arguments as the model wrote them. The result is redacted, and cut to size."""
        try:
            shown = await self._run_direct(context, name, arguments)
        except ToolError as error:
            shown = Shown(str(error), failed=True)
        return Shown(self.show(context.redact(shown.text)), shown.images, shown.failed)

    async def _run_direct(self, context: ToolContext, name: str, arguments: str) -> Shown:
        function = self._direct.get(name)
        if function is None:
            raise ToolError(dialects.wrong_tool(name, [tool.name for tool in self.direct], self.names))
        keywords = self._services.signature(function, direct=True).bind_named(cells.decode_arguments(arguments))
        if function.direct:
            return await function.direct(context, **keywords)
        assert function.show
        return function.show(await self._run(function, context, **keywords))

    async def _run(self, function: HostFunction, /, *args: Any, **keywords: Any) -> Any:
        with self._files.commands.running() if function.name == "sh" else nullcontext():
            return await function.run(*args, **keywords)

    def take_images(self) -> list[ImageBlock]:
        """What the cell that has just ended showed."""
        return self._outputs.take_images()

    def show(self, output: str) -> str:
        """A cell's output as the model gets it. Redact it first: a secret that is cut would not be recognised."""
        return self._outputs.show(output)

    def jobs(self) -> list[JobStatus]:
        return self.shell.jobs()

    def close(self) -> None:
        """Kill the commands and stop the servers. Both finish shortly after this returns."""
        self._closed = True
        self.shell.kill()
        self.servers.configure({})
        self._outputs.clear()
        self._builtins, self._active = (), []
        self._assemble()

    async def wait_closed(self) -> None:
        """After `close`, wait for the commands and servers to be gone, but not for one that is stuck in the kernel."""
        with trio.move_on_after(1):
            await self.shell.wait_closed()
            for server in list(self.servers.started):
                await server.gone.wait()

    def _assemble(self) -> None:
        self._functions: dict[str, HostFunction | ExtensionFunction] = {
            builtin.name: builtin for builtin in self._builtins
        }
        self._functions |= {function.signature.name: function for function in self._active}
        if self.servers.configs:
            self._functions["mcp"] = self.servers.function
        # A direct call must not get round an extension that has replaced a built-in.
        kept = (builtin for builtin in self._builtins if self._functions[builtin.name] is builtin)
        self._direct = {builtin.name: builtin for builtin in kept if builtin.show or builtin.direct}
        self.names = tuple(name for name in self._functions if name != "wait")  # a cell cannot be parked
        self._declarations = None

    def _signature(self, name: str) -> Signature:
        function = self._functions[name]
        return function.signature if isinstance(function, ExtensionFunction) else self._services.signature(function)

    async def _image(self, context: ToolContext, path: str) -> str:
        self._outputs.attach(await self._files.image(context, path))
        return f"[{path}]"

    async def _help(self, context: ToolContext, query: Annotated[str, Meta(max_length=1_000)] = "") -> str:
        if not query.strip():
            return self.declarations()
        signatures = [self._signature(name) for name in self.names]
        topics = [Topic(each.name, USAGE if each.name == "mcp" else each.text, each.doc) for each in signatures]
        if dotted(query) in self._functions:
            return look_up(query, topics)
        tools, notes = await self.servers.topics(context, query)
        # In a thread, since there may be thousands of tools to rank.
        answer = await trio.to_thread.run_sync(look_up, query, topics + tools, abandon_on_cancel=True)
        return "\n\n".join((answer, *notes))
