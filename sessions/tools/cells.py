"""The `js` tool's declaration, and the reading of a call's arguments."""

from contextlib import suppress
from typing import Any

import msgspec

from sessions.tools import dialects
from sessions.tools.function import DirectTool, ToolError

TOOL = DirectTool(
    "js",
    "Run JavaScript in your sandbox. Returns what it logged, then the value of its last expression.",
    {
        "type": "object",
        "properties": {
            "code": {"type": "string", "description": "Top-level await and return work."},
            "args": {"type": "object", "description": "Data, such as text with backslashes; the code sees `args`."},
        },
        "required": ["code"],
    },
)


def decode_arguments(arguments: str) -> dict[str, Any]:
    try:
        value = _unquoted(msgspec.json.decode(arguments.strip() or "{}"))
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Nothing was done; send the call again.") from None
    if not isinstance(value, dict):
        raise ToolError("The arguments must be one JSON object. Nothing was done; send the call again.")
    return value


def code_and_args(arguments: str) -> tuple[str, Any]:
    """Of a `js` call. Raises ToolError."""
    named = decode_arguments(arguments)
    code, args = named.get("code"), _unquoted(named.get("args"))
    if not isinstance(code, str):
        problem = dialects.wrong_arguments(named, ["code", "args"]) or "`code` must be a string"
        raise ToolError(f"{problem}. `js` takes {{code, args?}}.")
    if isinstance(args, str) and args.lstrip().startswith("{"):
        raise ToolError("`args` is a string that is not valid JSON. Nothing was run; send `args` as an object.")
    return code, args


def _unquoted(value: Any) -> Any:
    """Some models send an object as a string that holds its JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):  # then it is an ordinary string
            return msgspec.json.decode(value)
    return value
