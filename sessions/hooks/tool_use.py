"""A call of a host function, in the names and shapes that Claude Code's hooks expect."""

import os
from collections.abc import Sequence
from typing import Any

from protocol.paths import Paths
from sessions.policy.policy import Policy
from sessions.policy.rules import Permissions
from sessions.settings.claude import TOOL_NAMES

POSITIONS = {  # a cell passes these in order, then an object of options
    "read": ("path",),
    "write": ("path", "text"),
    "edit": ("path", "old", "new"),
    "sh": ("command",),
    "glob": ("pattern",),
    "grep": ("pattern",),
    "fetch": ("url",),
    "task": ("prompt",),
}
KEYS = {
    "read": {"path": "file_path"},
    "write": {"path": "file_path", "text": "content"},
    "edit": {"path": "file_path", "old": "old_string", "new": "new_string", "all": "replace_all"},
    "sh": {"timeoutMs": "timeout", "background": "run_in_background"},
}

Arguments = dict[str, Any] | list[Any]  # of a direct call, or of a call in a cell


class ToolUse:
    def __init__(self, function: str, arguments: Arguments, workspace: str, home: str) -> None:
        self.function = function
        self._given = arguments
        self.name = TOOL_NAMES.get(function, function)
        self.aliases = [self.name, function, *(["Task"] if function == "task" else [])]
        if isinstance(arguments, dict):
            named = arguments
        elif function == "mcp":
            server, tool, rest = [*arguments, None, None, None][:3]
            self.name, named = f"mcp__{server}__{tool}", rest if isinstance(rest, dict) else {}
            self.aliases = [self.name, f"mcp.{server}.{tool}", function]
        elif positions := POSITIONS.get(function):
            options = next((each for each in arguments[len(positions) :] if isinstance(each, dict)), {})
            named = options | dict(zip(positions, arguments, strict=False))
        else:
            named = {"args": arguments}
        keys = KEYS.get(function, {})
        own = {key: value for key, value in named.items() if key not in keys.values()}  # or they would pose as these
        self.input = {keys.get(key, key): value for key, value in own.items()}
        if keys and isinstance(path := self.input.get("file_path"), str):
            expanded = home + path[1:] if path.partition("/")[0] == "~" else path
            self.input["file_path"] = os.path.normpath(os.path.join(workspace, expanded))

    def fits(self, rules: Sequence[str], workspace: str, paths: Paths) -> bool:
        """Whether one of these, as a `deny` rule, would refuse the call."""
        policy = Policy(Permissions(deny=tuple(rules)), "yolo", workspace, paths, ())
        match self.function, self.input:
            case "sh", {"command": str(command)}:
                decision = policy.command(command, workspace)
            case "read" | "write" | "edit", {"file_path": str(path)} if "\0" not in path:
                decision = (policy.read if self.function == "read" else policy.write)(os.path.realpath(path), path)
            case "fetch", {"url": str(url)}:
                decision = policy.fetch(url)
            case _:
                decision = policy.call(self.aliases[1])
        return decision.verdict == "deny"

    def arguments_for(self, updated: dict[str, Any]) -> Arguments:
        """The call's arguments once a hook has replaced its input."""
        own = {theirs: ours for ours, theirs in KEYS.get(self.function, {}).items()}
        named = {own.get(key, key): value for key, value in updated.items()}
        if self.function == "sh":
            named.pop("description", None)
        if isinstance(self._given, dict):
            return named
        if self.function == "mcp":
            return [*self._given[:2], updated]
        if positions := POSITIONS.get(self.function):
            return [*[named.pop(key, None) for key in positions], *([named] if named else [])]
        return updated["args"] if isinstance(updated.get("args"), list) else [updated]

    def response(self, result: Any) -> Any:
        if self.function in ("write", "edit"):
            return {"filePath": self.input.get("file_path"), "success": True}
        if self.function == "sh":
            shell = result if isinstance(result, dict) else {"stdout": result}
            return {"stdout": "", "stderr": "", "interrupted": False} | shell
        return result
