"""One life of one MCP server: started for a call, and ended by idleness, a crash or its session.

A task in the daemon's nursery owns the connection, so no turn waits for a server to stop. A life is never resumed
and a request is never sent twice: after a crash, the next call starts another life.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import structlog
import trio

from sessions.settings.errors import SettingsError
from sessions.system.importing import import_in_thread
from sessions.tools.clipping import clip
from sessions.tools.function import ToolError
from sessions.tools.mcp import prompts
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.tool import Ask, McpPrompt, Offer, ServerLost, first_cause

if TYPE_CHECKING:
    from sessions.tools.mcp.connection import Connection

START_SECONDS = 120  # `npx` may have to download the server first
IDLE_SECONDS = 600  # longer than a pause for thought, since a server may hold state such as an open browser
PROMPTS_SECONDS = 5
SHOWN_CHARS = 4_000
INSTRUCTIONS_CHARS = 8_000

Result = TypeVar("Result")


class _Request:
    def __init__(self, ask: Ask | None) -> None:
        self.scope = trio.CancelScope()
        self.ask = ask
        self.questions: list[trio.CancelScope] = []


class LiveServer:
    def __init__(self, launch: Launch, offer: Offer) -> None:
        """`offer` is filled in at the start, and belongs to the caller."""
        self.launch = launch
        self.offer = offer
        self.gone = trio.Event()
        self._scope = trio.CancelScope()
        self._ready = trio.Event()
        self._connection: Connection | None = None
        self._requests: list[_Request] = []
        self._going_down = False
        self.cause = "it was stopped"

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
            self.cause = self._shown(str(cause) or type(cause).__name__)
            structlog.get_logger().warning("MCP server failed", server=self.launch.name, error=self.cause)
        finally:
            self.stop()
            running.remove(self)
            self.gone.set()
            for request in self._requests:
                request.scope.cancel()

    async def _serve(self) -> None:
        from sessions.tools.mcp.connection import connect

        with trio.move_on_after(START_SECONDS) as starting:
            async with connect(self.launch, self._ask) as connection:
                try:
                    await self.list_tools(connection)
                    self.offer.instructions = self._shown(connection.instructions, INSTRUCTIONS_CHARS).strip()
                    self.offer.has_resources = connection.has_resources
                    await self._try_listing_prompts(connection)
                    await connection.settle()
                    starting.deadline = math.inf
                    self._connection = connection
                    self._ready.set()
                    self._reset_idle_clock()
                    await trio.sleep_forever()
                finally:
                    self._connection = None
                    self._going_down = True
        raise ToolError(f"it did not answer within {START_SECONDS} s")

    async def list_tools(self, connection: "Connection") -> None:
        self.offer.tools = await connection.list_tools()

    async def list_prompts(self, connection: "Connection") -> list[McpPrompt]:
        listed = await connection.list_prompts()
        try:
            await trio.to_thread.run_sync(prompts.remember, self.launch, listed)
        except SettingsError as error:
            structlog.get_logger().warning("MCP prompts not saved", server=self.launch.name, error=str(error))
        return listed

    async def _try_listing_prompts(self, connection: "Connection") -> None:
        """Its tools are of use without them."""
        try:
            with trio.fail_after(PROMPTS_SECONDS):
                await self.list_prompts(connection)
        except (ToolError, trio.TooSlowError) as error:
            cause = self._shown(str(error) or "too slow")
            structlog.get_logger().warning("MCP prompts not listed", server=self.launch.name, error=cause)

    async def request(self, send: Callable[["Connection"], Awaitable[Result]], ask: Ask | None = None) -> Result:
        """Wait for the server to start, then for `send`. Its questions meanwhile go to `ask`. Raises ToolError."""
        request, sent = _Request(ask), False
        with request.scope:
            self._requests.append(request)
            try:
                self._reset_idle_clock()
                await self._ready.wait()
                try:
                    if self._connection:
                        sent = True
                        return await send(self._connection)
                except ToolError as error:
                    raise ToolError(self._shown(str(error))) from None
                except ServerLost as error:
                    self.cause = self._shown(str(error))
                    self.stop()
                await trio.sleep_forever()  # the server is going down; `run` cancels this once it knows why
            finally:
                self._requests.remove(request)
                self._reset_idle_clock()
                for question in request.questions:
                    question.cancel()
        message = f"the MCP server {self.launch.name} is not running: {self.cause}."
        if sent:
            message += " The call may have taken effect and was not repeated; the next one starts the server again."
        raise ToolError(message + self.launch.last_printed())

    async def _ask(self, question: str, choices: Sequence[str]) -> str:
        """The protocol does not say which call a question belongs to, so it goes with the newest, and ends with it."""
        for request in reversed(self._requests):
            if request.ask:
                with trio.CancelScope() as scope:
                    request.questions.append(scope)
                    return await request.ask(question, choices)
                break
        raise ToolError("no call is under way")

    def _reset_idle_clock(self) -> None:
        if self._ready.is_set():
            self._scope.deadline = math.inf if self._requests else trio.current_time() + IDLE_SECONDS

    def _shown(self, text: str, most: int = SHOWN_CHARS) -> str:
        return clip(self.launch.secrets.redact(text), most)
