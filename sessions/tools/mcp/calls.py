"""What `mcp.SERVER.NAME(args)` does: call a tool, or make one of the protocol's own requests."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sessions.tools.clipping import clip
from sessions.tools.function import ToolError
from sessions.tools.manual import MATCH_CHARS, Topic
from sessions.tools.mcp.server import SHOWN_CHARS, LiveServer
from sessions.tools.mcp.tool import Offer
from sessions.tools.typescript import literal, member

if TYPE_CHECKING:
    from sessions.tools.mcp.connection import Connection

LISTING = "tools/list"
RESOURCES = {
    "resources/list": ("(): Promise<{uri, name, description?, mimeType?}[]>", "List the server's resources."),
    "resources/templates/list": (
        "(): Promise<{uriTemplate, name, description?}[]>",
        "List the patterns of the URIs of more resources.",
    ),
    "resources/read": ("(args: {uri: string}): Promise<{uri, mimeType?, text?, blob?}[]>", "Read a resource."),
}


def topics(server: str, offer: Offer) -> Iterator[Topic]:
    for tool in offer.tools.values():  # a refresh replaces the dictionary, so the caller may pause
        yield tool.topic(server)
    for name, (signature, doc) in RESOURCES.items() if offer.has_resources else ():
        yield Topic(f"mcp.{server}.{name}", f"mcp{member(server)}{member(name)}{signature}", doc)


async def perform(
    server: LiveServer, name: str, args: dict[str, Any], connection: "Connection"
) -> tuple[Any, list[dict[str, Any]]]:
    """The result's value, if the server gave one, and its content.

    The protocol's names come first: permission to list tools must not call a tool that is named like the listing.
    """
    if name == LISTING:
        await server.list_tools(connection)
        return [tool.as_listed() for tool in server.offer.tools.values()], []
    if name not in RESOURCES:
        return await _call_tool(server, name, args, connection)
    if not connection.has_resources:
        raise ToolError(f"the MCP server {server.launch.name} has no resources")
    if name != "resources/read":
        return await (connection.list_resources() if name == "resources/list" else connection.list_templates()), []
    if not isinstance(uri := args.get("uri"), str):
        raise ToolError(f"{name} takes {{uri: string}}")
    contents = await connection.read_resource(uri)
    return contents, contents


async def _call_tool(
    server: LiveServer, name: str, args: dict[str, Any], connection: "Connection"
) -> tuple[Any, list[dict[str, Any]]]:
    if name not in server.offer.tools:
        await server.list_tools(connection)  # a server may add tools as it runs
    if not (tool := server.offer.tools.get(name)):
        raise ToolError(f"the MCP server {server.launch.name} has no tool {name!r}; {_suggestion(server, name)}")
    try:
        return await connection.call(name, args)
    except ToolError as error:
        usage = f"\nUsage: {clip(tool.topic(server.launch.name).signature, MATCH_CHARS)}"
        raise ToolError(clip(server.launch.secrets.redact(str(error)), SHOWN_CHARS - len(usage)) + usage) from None


def _suggestion(server: LiveServer, name: str) -> str:
    """A close name is not taken as an alias: the policy has judged the name as it was written."""
    import difflib  # 4 ms of every start otherwise

    prefix = server.launch.name
    close = [f"mcp{member(prefix)}{member(other)}" for other in difflib.get_close_matches(name, server.offer.tools)]
    return f"did you mean {' or '.join(close)}?" if close else f"help({literal(f'mcp.{prefix}')}) lists them"
