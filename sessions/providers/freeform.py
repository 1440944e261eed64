"""Parameters that take any object, for Gemini. It refuses them ("should be non-empty for OBJECT type") or leaves them
empty, so it is asked for a string of JSON, which is read back before anyone sees the call.
"""

import contextlib
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from protocol.events import ToolCall
from sessions.providers.messages import Tool


def with_json_strings(tool: Tool) -> Tool:
    properties = tool.parameters.get("properties", {})
    strings = {
        name: {"type": "string", "description": f"{properties[name].get('description', '')} (as JSON text)".lstrip()}
        for name in _free(tool)
    }
    return replace(tool, parameters=tool.parameters | {"properties": properties | strings}) if strings else tool


def read_json_strings(call: ToolCall, tools: Sequence[Tool]) -> ToolCall:
    """A call that cannot be read stays as it is, for the tool to complain of."""
    free = [name for tool in tools if tool.name == call.name for name in _free(tool)]
    with contextlib.suppress(msgspec.DecodeError, RecursionError):
        arguments = msgspec.json.decode(call.arguments, type=dict) if free else {}
        if read := {name: msgspec.json.decode(text) for name in free if isinstance(text := arguments.get(name), str)}:
            return replace(call, arguments=msgspec.json.encode(arguments | read).decode())
    return call


def _free(tool: Tool) -> list[str]:
    return [
        name
        for name, schema in tool.parameters.get("properties", {}).items()
        if schema.get("type", "object") == "object" and not any(map(schema.get, ("properties", "anyOf", "enum")))
    ]
