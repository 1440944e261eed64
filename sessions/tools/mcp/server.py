"""One life of one MCP server: started for a call, and ended by idleness, a crash or its session.

A task in the daemon's nursery owns the connection, so no turn waits for a server to stop. A life is never resumed
and a request is never sent twice: after a crash, the next call starts another life.
"""

import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import structlog
import trio

from sessions.importing import import_in_thread
from sessions.tools.clipping import clip
from sessions.tools.function import ToolError
from sessions.tools.manual import MATCH_CHARS
from sessions.tools.mcp.launch import STDERR_BYTES, Launch
from sessions.tools.mcp.tool import McpTool, ServerLost, first_cause
from sessions.tools.typescript import literal, member

if TYPE_CHECKING:
    from sessions.tools.mcp.connection import Connection

START_SECONDS = 120  # `npx` may have to download the server first
IDLE_SECONDS = 600  # longer than a pause for thought, since a server may hold state such as an open browser
SHOWN_CHARS = 4_000


class LiveServer:
    def __init__(self, name: str, launch: Launch, tools: dict[str, McpTool]) -> None:
        """`tools` is filled in at the start, and belongs to the caller."""
        self.launch = launch
        self.gone = trio.Event()
        self._name = name
        self._tools = tools
        self._scope = trio.CancelScope()
        self._ready = trio.Event()
        self._connection: Connection | None = None
        self._requests: set[trio.CancelScope] = set()
        self._going_down = False
        self._cause = "it was stopped"

    @property
    def usable(self) -> bool:
        return not (self._going_down or self._scope.cancel_called)

    def stop(self) -> None:
        self._scope.cancel()

    async def run(self, running: set["LiveServer"]) -> None:
        running.add(self)
        try:
            with self._scope:
                await import_in_thread("sessions.tools.mcp.connection")
                await self._serve()
        except Exception as error:  # one server's trouble must not end the daemon's nursery
            cause = first_cause(error)
            self._cause = str(cause) or type(cause).__name__
            structlog.get_logger().warning("MCP server failed", server=self._name, error=self._cause)
        finally:
            self.stop()
            running.remove(self)
            self.gone.set()
            for request in self._requests:
                request.cancel()

    async def _serve(self) -> None:
        from sessions.tools.mcp.connection import connect

        with trio.move_on_after(START_SECONDS) as starting:
            async with connect(self.launch) as connection:
                try:
                    await self._list(connection)
                    starting.deadline = math.inf
                    self._connection = connection
                    self._ready.set()
                    self._reset_idle_clock()
                    await trio.sleep_forever()
                finally:
                    self._connection = None
                    self._going_down = True
        raise ToolError(f"it did not answer within {START_SECONDS} s")

    async def refresh(self) -> None:
        await self._request(self._list)

    async def call(self, name: str, args: dict[str, Any], redact: Callable[[str], str]) -> Any:
        async def send(connection: "Connection") -> Any:
            if name not in self._tools:
                await self._list(connection)  # a server may add tools as it runs
            if not (tool := self._tools.get(name)):
                raise ToolError(f"the MCP server {self._name} has no tool {name!r}; {self._suggestion(name)}")
            try:
                return await connection.call(name, args)
            except ToolError as error:
                usage = clip(tool.topic(self._name).signature, MATCH_CHARS)
                raise ToolError(f"{clip(redact(str(error)), SHOWN_CHARS)}\nUsage: {usage}") from None

        return await self._request(send)

    def _suggestion(self, name: str) -> str:
        """A close name is not taken as an alias: the policy has judged the name as it was written."""
        import difflib  # 4 ms of every start otherwise

        close = [f"mcp{member(self._name)}{member(other)}" for other in difflib.get_close_matches(name, self._tools)]
        return f"did you mean {' or '.join(close)}?" if close else f"help({literal(f'mcp.{self._name}')}) lists them"

    async def _list(self, connection: "Connection") -> None:
        listed = await connection.list_tools()
        self._tools.clear()
        self._tools.update(listed)

    async def _request(self, send: Callable[["Connection"], Awaitable[Any]]) -> Any:
        """Wait for the server to start, then for `send`. Raises ToolError."""
        sent = False
        with trio.CancelScope() as scope:
            self._requests.add(scope)
            try:
                self._reset_idle_clock()
                await self._ready.wait()
                try:
                    if self._connection:
                        sent = True
                        return await send(self._connection)
                except ServerLost as error:
                    self._cause = str(error)
                    self.stop()
                await trio.sleep_forever()  # the server is going down; `run` cancels this once it knows why
            finally:
                self._requests.remove(scope)
                self._reset_idle_clock()
        raise ToolError(self._failure(sent))

    def _reset_idle_clock(self) -> None:
        if self._ready.is_set():
            self._scope.deadline = math.inf if self._requests else trio.current_time() + IDLE_SECONDS

    def _failure(self, sent: bool) -> str:
        message = f"the MCP server {self._name} is not running: {self._cause}."
        if sent:
            message += " The call may have taken effect and was not repeated; the next one starts the server again."
        printed = self.launch.stderr
        if len(printed) == STDERR_BYTES:  # a line that was cut could hold the end of a secret
            printed = printed.partition(b"\n")[2]
        return f"{message}\nIt last printed:\n{printed.decode(errors='replace').strip()}" if printed else message
