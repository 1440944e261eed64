"""A live connection to an MCP server, in plain values. Importing this module loads the SDK, which takes a second."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import httpx2
import trio
from mcp import Client, MCPError, types
from mcp.client import Transport
from mcp.client.oauth import OAuthError
from mcp.client.session import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import BaseModel

from protocol import VERSION
from protocol.framing import MAX_MESSAGE_BYTES
from sessions.system.outbound import root_cause
from sessions.tools.function import ToolError
from sessions.tools.mcp import oauth
from sessions.tools.mcp.elicitation import elicit
from sessions.tools.mcp.http import http_client
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.stdio import stdio_transport
from sessions.tools.mcp.tasks import Tasks
from sessions.tools.mcp.tool import TOO_LARGE, Ask, McpPrompt, McpTool, ServerLost, first_cause

MOST_PAGES = 100
MOST_LISTED = 5_000
ROOTS_SECONDS = 0.2

Json = dict[str, Any]


class Failures:
    """Turns the SDK's errors into turnd's. It watches HTTP responses too, since the SDK does not pass on a status."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._status = ""
        self._session_forgotten = False

    async def observe(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" or response.status_code == 401:
            self._status = f" (HTTP {response.status_code} {response.reason_phrase})" if response.is_error else ""
            if response.status_code == 401:  # OAuth words its own, so this is about the config's credentials
                self._status += f"; mend its credentials, or remove them and {oauth.login_advice(self._server)}"
            # After a restart, many servers answer an old session with 400 in place of the standard's 404.
            self._session_forgotten = response.status_code == 400 and "mcp-session-id" in response.request.headers

    @contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except OAuthError as error:
            raise ToolError(oauth.explain(error, self._server)) from None
        except MCPError as error:
            lost = self._session_forgotten or isinstance(error, ConnectionClosedError | SessionNotFoundError)
            raise (ServerLost if lost else ToolError)(f"{error}{self._status}{_pages_to_open(error)}") from None
        except httpx2.HTTPStatusError as error:  # its own text has the whole URL
            raise ServerLost(f"it refused{self._status or f' (HTTP {error.response.status_code})'}") from None
        except httpx2.TransportError as error:
            raise ServerLost(f"the connection failed: {root_cause(error) or type(error).__name__}") from None
        except (ValueError, RuntimeError) as error:  # pydantic's verdict on the answer, or the SDK's
            raise ToolError(f"the server's answer cannot be used: {error}") from None


def _pages_to_open(error: MCPError) -> str:
    if error.code != types.URL_ELICITATION_REQUIRED:
        return ""
    wanted = types.ElicitationRequiredErrorData.model_validate(error.data).elicitations
    return "".join(f"\nThe user must first open {each.url} ({each.message})" for each in wanted)


class Connection:
    """Its methods raise ToolError, or ServerLost if the connection is of no more use."""

    def __init__(self, client: Client, failures: Failures, tasks: Tasks, asked_for_roots: trio.Event) -> None:
        self._tasks = tasks
        self._asked_for_roots = asked_for_roots
        self._client = client
        self._failures = failures
        self._offers = client.server_capabilities
        self.instructions = client.instructions or ""
        self.has_resources = self._offers.resources is not None

    async def settle(self) -> None:
        """A server does not say when it has taken in its roots, and until then server-filesystem refuses every path."""
        if self._asked_for_roots.is_set():
            await self.list_tools()  # by its answer, the server has read ours
            await trio.sleep(ROOTS_SECONDS)

    async def list_tools(self) -> dict[str, McpTool]:
        tools = await self._list(self._client.list_tools, "tools") if self._offers.tools else []
        self._tasks.note(tools)
        return {
            tool.name: McpTool(tool.name, tool.description or "", tool.input_schema, tool.output_schema)
            for tool in tools
        }

    async def list_prompts(self) -> list[McpPrompt]:
        prompts = await self._list(self._client.list_prompts, "prompts") if self._offers.prompts else []
        return [
            McpPrompt(each.name, each.description or "", {one.name: bool(one.required) for one in each.arguments or ()})
            for each in prompts
        ]

    async def list_resources(self) -> list[Json]:
        return list(map(_plain, await self._list(self._client.list_resources, "resources")))

    async def list_templates(self) -> list[Json]:
        return list(map(_plain, await self._list(self._client.list_resource_templates, "resource_templates")))

    async def read_resource(self, uri: str) -> list[Json]:
        with self._failures.translated():
            return list(map(_plain, (await self._client.read_resource(uri)).contents))

    async def get_prompt(self, name: str, arguments: dict[str, str]) -> list[Json]:
        with self._failures.translated():
            return list(map(_plain, (await self._client.get_prompt(name, arguments)).messages))

    async def call(self, tool: str, arguments: Json) -> tuple[Any, list[Json]]:
        """The structured content, if any, and the content blocks."""
        with self._failures.translated():
            result = await self._client.call_tool(tool, arguments)
        if result.is_error:
            texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
            raise ToolError("\n".join(texts) or "the tool failed without saying why")
        return result.structured_content, list(map(_plain, result.content))

    async def _list(self, fetch: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
        listed, cursor, size = [], None, 0
        for _ in range(MOST_PAGES):
            with self._failures.translated():
                page = await fetch(cursor=cursor)
            listed += getattr(page, kind)
            if len(listed) > MOST_LISTED:
                break
            if not (cursor := page.next_cursor):
                return listed
            if (size := size + len(page.model_dump_json())) > MAX_MESSAGE_BYTES:
                raise ToolError(f"{TOO_LARGE}, in pages")
        raise ToolError(f"it lists over {MOST_LISTED} {kind.replace('_', ' ')} or {MOST_PAGES} pages of them")


def _plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


@asynccontextmanager
async def connect(launch: Launch, ask: Ask) -> AsyncIterator[Connection]:
    """If the transport fails, the body is cancelled and the failure raised, maybe in nested groups."""

    async def answer(context: ClientRequestContext, params: types.ElicitRequestParams) -> Any:
        try:
            return types.ElicitResult.model_validate(await elicit(launch.name, _plain(params), ask))
        except (ValueError, TypeError, AttributeError) as error:  # the SDK does not check the form's schema
            return types.ErrorData(code=types.INVALID_PARAMS, message=f"its form cannot be shown: {error}")

    async def list_roots(context: ClientRequestContext) -> types.ListRootsResult:
        asked_for_roots.set()
        roots = [{"uri": folder.as_uri(), "name": folder.name} for folder in map(Path, launch.roots)]
        return types.ListRootsResult.model_validate({"roots": roots})

    failures, tasks, asked_for_roots = Failures(launch.name), Tasks(), trio.Event()
    async with AsyncExitStack() as stack:
        # Checking a result against its schema could only turn a call that has had its effect into an error.
        client = Client(
            await _http_transport(launch, failures, stack) if launch.config.url else stdio_transport(launch),
            client_info=types.Implementation(name="turnd", version=VERSION),
            elicitation_callback=answer,
            list_roots_callback=list_roots if launch.roots else None,
            middleware=[tasks],
            cache=None,
            validate_tool_results=False,
        )
        refusal = None
        try:
            await stack.enter_async_context(client)
        except* (MCPError, OAuthError, httpx2.HTTPError) as group:
            refusal = first_cause(group)
        if refusal:  # raised in the handler, it would have its own group as its cause
            with failures.translated():
                raise refusal
        yield Connection(client, failures, tasks, asked_for_roots)


async def _http_transport(launch: Launch, failures: Failures, stack: AsyncExitStack) -> Transport:
    url = launch.config.url or ""
    http = http_client(launch.environ)
    stack.push_async_callback(http.aclose)
    http.headers.update(launch.config.headers)
    http.event_hooks["response"].append(failures.observe)
    if oauth.applies_to(launch.config):
        http.auth = (await trio.to_thread.run_sync(oauth.Account, launch)).auth
    if launch.config.sse:
        return sse_client(url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE_BYTES)
    return streamable_http_client(url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES)
