"""What crosses from the SDK's side to the rest of turnd."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec import Struct

from protocol.framing import MAX_MESSAGE_BYTES
from sessions.tools.function import ToolError
from sessions.tools.manual import Topic
from sessions.tools.typescript import member, typescript

TOO_LARGE = f"it sent a message over {MAX_MESSAGE_BYTES >> 20} MiB"

Ask = Callable[[str, Sequence[str]], Awaitable[str]]  # a question and its choices; raises ToolError if refused


class ServerLost(Exception):
    """The server may or may not have acted on the request."""


def first_cause(error: BaseException) -> BaseException:
    """The SDK's task groups nest failures. One that turnd worded says more than the closed streams that follow it."""
    while isinstance(error, BaseExceptionGroup):
        error = (error.subgroup(ToolError) or error).exceptions[0]
    return error


class McpTool(Struct, frozen=True):
    name: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None

    def as_listed(self) -> dict[str, Any]:
        output = {"outputSchema": self.output_schema} if self.output_schema else {}
        return {"name": self.name, "description": self.description, "inputSchema": self.input_schema, **output}

    def topic(self, server: str) -> Topic:
        arguments = typescript(self.input_schema, comments=True)
        result = typescript(self.output_schema) if self.output_schema else "string | ContentBlock[]"
        parameter = "" if arguments == "{}" else f"args: {arguments}"
        signature = f"mcp{member(server)}{member(self.name)}({parameter}): Promise<{result}>"
        return Topic(f"mcp.{server}.{self.name}", signature, self.description)


class McpPrompt(Struct, frozen=True):
    name: str
    description: str
    arguments: dict[str, bool]  # in order, each with whether it is required


class Offer(Struct):
    """What a server offered when it was last asked. It outlives the server, so that `help` need not start it."""

    tools: dict[str, McpTool] = {}
    instructions: str = ""
    has_resources: bool = False
