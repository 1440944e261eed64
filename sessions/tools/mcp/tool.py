"""What crosses from the SDK's side to the rest of turnd."""

from typing import Any

from msgspec import Struct

from sessions.tools.function import ToolError
from sessions.tools.manual import Topic
from sessions.tools.typescript import member, typescript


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

    def topic(self, server: str) -> Topic:
        arguments = typescript(self.input_schema, comments=True)
        result = typescript(self.output_schema) if self.output_schema else "string | ContentBlock[]"
        parameter = "" if arguments == "{}" else f"args: {arguments}"
        signature = f"mcp{member(server)}{member(self.name)}({parameter}): Promise<{result}>"
        return Topic(f"mcp.{server}.{self.name}", signature, self.description)
