"""Calls that a model meant to make and that never arrived as calls, and what it is told of them."""

import re
from collections.abc import Sequence

from sessions.providers.messages import Tool

CUT_OFF = (
    "Your last tool call was cut off at the output limit, and did not run. "
    "Do it in smaller pieces: for a long file, write a first part and add the rest with edits."
)
LOST = "Your last tool call did not arrive, so nothing ran. Make it again."
WRITTEN_OUT = (
    "Your last reply has a tool call written as text, so nothing ran. Make it again as a real tool call. "
    "If that keeps failing, the server is not set up to parse this model's tool calls."
)

# What the chat templates of Qwen and Hermes, GLM, Llama, Mistral, Kimi, DeepSeek and MiniMax open a call with.
MARKUP = re.compile(
    r"<tool_call>\s*(?:[{<]|\w+\s*[<({])|<function=\w|<\|python_tag\|>|\[TOOL_CALLS\]\s*[\[\w]|<\|tool_call\w*\|?>"
    r"|<\uff5ctool\u2581call|<(?:\uff5cDSML\uff5c)?invoke name="
)
QUOTED = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
BARE_JSON = re.compile(r'\s*(?:```\w*\s*)?\[?\s*\{\s*"name":\s*"(\w+)",\s*"(?:arguments|parameters)":')


def has_written_call(text: str, tools: Sequence[Tool]) -> bool:
    """Markup that is quoted as code is talk about calls."""
    if bare := BARE_JSON.match(text):
        return any(tool.name == bare[1] for tool in tools)
    return bool(MARKUP.search(text) and MARKUP.search(QUOTED.sub("", text)))
