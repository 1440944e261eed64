"""Servers' prompts as the commands `/mcp__SERVER__PROMPT`.

Each server's list is remembered on disk, so that a client can offer the commands without starting any server.
"""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress

import msgspec

from protocol.paths import Paths
from protocol.setup import CommandInfo
from sessions.policy.words import typed_words
from sessions.settings.errors import SettingsError
from sessions.settings.files import editing, read_file, replace_file
from sessions.settings.schema import McpServer
from sessions.tools.function import ToolError
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.tool import McpPrompt

MOST_REMEMBERED = 200
DESCRIPTION_CHARS = 200


def command_name(server: str, prompt: str = "") -> str:
    return re.sub(r"[^\w.:-]", "_", f"mcp__{server}__{prompt}")


def hint(prompt: McpPrompt) -> str:
    return " ".join(f"<{name}>" if required else f"[{name}]" for name, required in prompt.arguments.items())


def known_commands(paths: Paths, servers: Mapping[str, McpServer]) -> list[CommandInfo]:
    commands = []
    for name, config in servers.items():
        with suppress(SettingsError, msgspec.DecodeError):  # the server's next start writes the list again
            commands += msgspec.json.decode(read_file(_path(paths, name, config)) or b"[]", type=list[CommandInfo])
    return commands


def remember(launch: Launch, prompts: list[McpPrompt]) -> None:
    """Blocks. Raises SettingsError."""
    commands = [
        CommandInfo(command_name(launch.name, each.name), _summary(launch.secrets.redact(each.description)), hint(each))
        for each in prompts[:MOST_REMEMBERED]
    ]
    if commands != known_commands(launch.paths, {launch.name: launch.config}):
        with editing(path := _path(launch.paths, launch.name, launch.config)):
            replace_file(path, msgspec.json.encode(commands))


def bind(prompt: McpPrompt, typed: str) -> dict[str, str]:
    """Words go to the arguments in order, or by `NAME=`. The last argument takes all that are left."""
    words = typed_words(typed)
    if len(prompt.arguments) == 1 and len(words) > 1:  # so that code keeps its quotes and lines
        (name,) = prompt.arguments
        return {name: typed.removeprefix(f"{name}=")}
    given, unnamed = {}, []
    for word in words:
        name, equals, value = word.partition("=")
        if equals and name in prompt.arguments:
            given[name] = value
        else:
            unnamed.append(word)
    free = [name for name in prompt.arguments if name not in given]
    if len(unnamed) > len(free) > 0:
        unnamed[len(free) - 1 :] = [" ".join(unnamed[len(free) - 1 :])]
    given |= dict(zip(free, unnamed, strict=False))
    missing = [name for name, required in prompt.arguments.items() if required and name not in given]
    if missing or len(unnamed) > len(free):
        problem = f"needs {' and '.join(missing)}" if missing else "got too many arguments"
        raise ToolError(f"the prompt {prompt.name} {problem}; it takes {hint(prompt) or 'none'}")
    return given


def _summary(description: str) -> str:
    return " ".join(description[:DESCRIPTION_CHARS].split())


def _path(paths: Paths, name: str, config: McpServer) -> str:
    identity = repr((name, config.command, config.args, config.url)).encode(errors="backslashreplace")
    return os.path.join(paths.state_dir, "mcp", f"prompts-{hashlib.sha256(identity).hexdigest()[:32]}.json")
