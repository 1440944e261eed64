"""Claude Code's permission rules, hooks and MCP servers, in turnd's terms."""

import os
import re
import shlex
from typing import Any

from sessions.policy import globs
from sessions.settings.files import MAX_CONFIG_BYTES, read_file
from sessions.settings.foreign import Translation, list_of, parse_json, table_of
from sessions.settings.schema import Hooks

TOOL_NAMES = {
    "sh": "Bash",
    "read": "Read",
    "write": "Write",
    "edit": "Edit",
    "glob": "Glob",
    "grep": "Grep",
    "fetch": "WebFetch",
    "task": "Agent",
}
PATH_TOOLS = {"Read": "read", "Glob": "read", "Grep": "read", "Edit": "write", "Write": "write", "MultiEdit": "write"}
SETTINGS_FILES = (".claude/settings.json", ".claude/settings.local.json")
RULE = re.compile(r"\s*([^\s()]+)(?:\((.*)\))?\s*", re.DOTALL)
MOST_RULES_IN_PLACE = 500  # each session's first turn reads them, on the event loop
VERDICTS = ("deny", "ask", "allow")
UNSUPPORTED_IN_HOOKS = ("async", "asyncRewake")
DEFAULT_HOOK_SECONDS, PROMPT_HOOK_SECONDS, MOST_HOOK_SECONDS = 600, 30, 3_600


def read_settings(path: str, base: str = "", *, only_deny: bool = False) -> Translation:
    """`base` is where a rule's `/path` starts, if not at the workspace."""
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        settings = parse_json(read_file(path, MAX_CONFIG_BYTES))
        permissions = table_of(settings.get("permissions"), "`permissions`")
        for verdict in VERDICTS[:1] if only_deny else VERDICTS:
            for count, rule in enumerate(list_of(permissions.get(verdict), f"`{verdict}`")):
                if only_deny and count == MOST_RULES_IN_PLACE:
                    raise ValueError(f"it has over {MOST_RULES_IN_PLACE} deny rules, and only so many hold")
                with found.part("settings", f"{verdict} {rule}"):
                    found.add_rules(verdict, translate_rule(str(rule), verdict != "allow", base))
        if not only_deny and not settings.get("disableAllHooks"):
            add_hooks(found, settings.get("hooks"))
    return found


def translate_rule(text: str, narrows: bool, base: str = "") -> list[str]:
    """Where no rule means just the same, one that `narrows` covers more, and one that allows covers less."""
    if not (rule := RULE.fullmatch(text)):
        raise ValueError("it is not of the form Tool or Tool(pattern)")
    tool, pattern = rule[1], "" if rule[2] in (None, "*") else rule[2].strip()
    if tool == "Bash" and not re.match(r"(run_in_background|timeout|dangerouslyDisableSandbox)\s*:[^*]", pattern):
        return [f"sh({re.sub(r':[*]$', ' *', pattern)})" if pattern else "sh"]
    if kind := PATH_TOOLS.get(tool):
        if not pattern:
            return [kind if narrows else f"{kind}(**)"]
        kinds = ("read", "write") if narrows and tool == "Read" else (kind,)
        return [f"{each}({path})" for each in kinds for path in _paths(pattern, narrows, base)]
    if tool == "WebFetch" and (not pattern or pattern.startswith("domain:")):
        if not (host := pattern.removeprefix("domain:").strip()):
            return ["fetch"]
        return [f"fetch(*://{host}:*)", f"net({host})"] if narrows else [f"fetch(https://{host}/*)"]
    if tool.startswith("mcp__") and not pattern:
        server, _, name = tool.removeprefix("mcp__").partition("__")
        if narrows or "*" not in server:
            return [f"mcp.{server}.{name or '*'}"]
    raise ValueError("turnd has no rule of this kind")


def _paths(pattern: str, narrows: bool, base: str) -> list[str]:
    """Theirs are gitignore patterns, in which braces are plain text."""
    pattern = re.sub(r"(?<!\\)\{", r"\\{", pattern.rstrip("/"))
    if pattern.startswith(("//", "~/")):
        return [pattern.removeprefix("/")]
    if pattern.startswith("!"):
        raise ValueError("turnd's rules have no exceptions")
    if pattern.startswith("/"):
        return [os.path.join(globs.escape(base), pattern[1:])]
    pattern = pattern.removeprefix("./")
    if not narrows:
        return [pattern]
    if re.fullmatch(r"[^/]+/\*\*", pattern) and not pattern.startswith("**"):
        pattern = "**/" + pattern
    is_project_above = base and not base.endswith("/.claude") and "/" in pattern
    return [pattern, os.path.join(globs.escape(base), pattern)] if is_project_above else [pattern]


def add_hooks(found: Translation, events: object) -> None:
    """Codex writes its hooks in this shape too."""
    for event, groups in table_of(events, "`hooks`").items():
        with found.part("hook", event):
            for group in (table_of(group, "a group") for group in list_of(groups, "it")):
                for handler in (table_of(handler, "a hook") for handler in list_of(group.get("hooks"), "`hooks`")):
                    with found.part("hook", f"{event} {handler.get('command') or handler.get('type')}"):
                        found.add_hook(event, _hook(event, group.get("matcher") or "", handler))


def _hook(event: str, matcher: object, handler: dict[str, Any]) -> dict[str, Any]:
    if event not in Hooks.__struct_fields__:
        raise ValueError("turnd has no such event")
    if handler.get("type", "command") != "command" or handler.get("shell", "bash") != "bash":
        raise ValueError("turnd runs only shell commands as hooks")
    for key in filter(handler.get, UNSUPPORTED_IN_HOOKS):
        raise ValueError(f"turnd's hooks have no `{key}`")
    command = handler.get("command")
    if handler.get("args") is not None:
        command = " ".join(_quoted(str(word)) for word in (command, *list_of(handler["args"], "`args`")))
    seconds = handler.get("timeout") or (PROMPT_HOOK_SECONDS if event == "UserPromptSubmit" else DEFAULT_HOOK_SECONDS)
    timeout = min(seconds, MOST_HOOK_SECONDS) if isinstance(seconds, int | float) else seconds
    return {"matcher": matcher, "command": command, "timeout": timeout, "only_if": _condition(event, handler.get("if"))}


def _condition(event: str, rule: object) -> list[str]:
    if not rule:
        return []
    if not event.endswith("ToolUse"):
        raise ValueError("a hook of this event with `if` never runs")
    return translate_rule(str(rule), narrows=False)


def _quoted(word: str) -> str:
    pieces = (shlex.quote(piece) if piece else "" for piece in word.split("${CLAUDE_PROJECT_DIR}"))
    return '"$CLAUDE_PROJECT_DIR"'.join(pieces) or "''"


def read_servers(path: str, content: bytes | None) -> Translation:
    """Of a `.mcp.json`."""
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        add_servers(found, parse_json(content).get("mcpServers"))
    return found


def add_servers(found: Translation, servers: object) -> None:
    for name, entry in table_of(servers, "`mcpServers`").items():
        with found.part("server", name):
            found.add_server(name, _server(table_of(entry, "it")))


def _server(entry: dict[str, Any]) -> dict[str, Any]:
    transport = entry.get("type", "stdio")
    if transport not in ("stdio", "http", "streamable-http", "sse"):
        raise ValueError(f"turnd has no transport {transport!r}")
    if entry.get("headersHelper"):
        raise ValueError("turnd has no `headersHelper`")
    if entry.get("disabled"):
        raise ValueError("it is disabled")
    theirs = table_of(entry.get("oauth"), "`oauth`")
    scopes = theirs.get("scopes")
    oauth = {
        "client_id": theirs.get("clientId"),
        "callback_port": theirs.get("callbackPort"),
        "scopes": scopes.split() if isinstance(scopes, str) else scopes,
    }
    table = {key: entry.get(key) for key in ("command", "args", "env", "url", "headers")}
    return table | {"sse": transport == "sse", "oauth": {key: value for key, value in oauth.items() if value}}
