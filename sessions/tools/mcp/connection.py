"""A live connection to an MCP server, in plain values. Importing this module loads the SDK, which takes a second."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

import httpx2
import trio
from mcp import Client, MCPError
from mcp.client import Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import Implementation, TextContent

from protocol import VERSION
from protocol.framing import MAX_MESSAGE_BYTES
from sessions.tools.function import ToolError
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.stdio import stdio_transport
from sessions.tools.mcp.tool import McpTool, ServerLost, first_cause
from sessions.tools.web.clients import new_client

MOST_PAGES = 100
MOST_TOOLS = 5_000


class Failures:
    """Turns the SDK's errors into turnd's. It watches HTTP responses too, since the SDK does not pass on a status."""

    def __init__(self) -> None:
        self._status = ""
        self._session_forgotten = False

    async def observe(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = f" (HTTP {response.status_code} {response.reason_phrase})" if response.is_error else ""
            # After a restart, many servers answer an old session with 400 in place of the standard's 404.
            self._session_forgotten = response.status_code == 400 and "mcp-session-id" in response.request.headers

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except MCPError as error:
            lost = self._session_forgotten or isinstance(error, ConnectionClosedError | SessionNotFoundError)
            raise (ServerLost if lost else ToolError)(f"{error}{self._status}") from None
        except (ValueError, RuntimeError) as error:  # pydantic's verdict on the answer, or the SDK's
            raise ToolError(f"the server's answer cannot be used: {error}") from None


class Connection:
    """Its methods raise ToolError, or ServerLost if the connection is of no more use."""

    def __init__(self, client: Client, failures: Failures) -> None:
        self._client = client
        self._failures = failures

    async def list_tools(self) -> dict[str, McpTool]:
        tools: dict[str, McpTool] = {}
        if self._client.server_capabilities.tools is None:
            return tools
        cursor = None
        for _ in range(MOST_PAGES):
            with self._failures.translated():
                page = await self._client.list_tools(cursor=cursor)
            for tool in page.tools:
                tools[tool.name] = McpTool(tool.name, tool.description or "", tool.input_schema, tool.output_schema)
            if len(tools) > MOST_TOOLS:
                break
            if not (cursor := page.next_cursor):
                return tools
        raise ToolError(f"it lists over {MOST_TOOLS} tools or {MOST_PAGES} pages of them")

    async def call(self, tool: str, arguments: dict[str, Any]) -> Any:
        with self._failures.translated():
            result = await self._client.call_tool(tool, arguments)
        texts = [block.text for block in result.content if isinstance(block, TextContent)]
        if result.is_error:
            raise ToolError("\n".join(texts) or "the tool failed without saying why")
        if result.structured_content is not None:
            return result.structured_content
        if len(texts) == len(result.content):
            return "\n".join(texts)
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]


@asynccontextmanager
async def connect(launch: Launch) -> AsyncIterator[Connection]:
    """If the transport fails, the body is cancelled and the failure raised, maybe in nested groups."""
    failures = Failures()
    async with AsyncExitStack() as stack:
        transport: Transport
        if url := launch.config.url:
            http = await trio.to_thread.run_sync(new_client, httpx2.URL(url), launch.environ, launch.config.headers)
            http.event_hooks["response"].append(failures.observe)
            await stack.enter_async_context(http)
            transport = streamable_http_client(url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES)
        else:
            transport = stdio_transport(launch)
        # Checking a result against its schema could only turn a call that has had its effect into an error.
        client = Client(
            transport,
            client_info=Implementation(name="turnd", version=VERSION),
            cache=None,
            validate_tool_results=False,
        )
        try:
            await stack.enter_async_context(client)
        except* MCPError as group:
            with failures.translated():
                raise first_cause(group) from None
        yield Connection(client, failures)
