"""Codex's MCP servers, hooks and command rules, in turnd's terms."""

import ast
import glob
import itertools
import math
import os
from typing import Any

from sessions.policy.rules import escape
from sessions.settings.claude import add_hooks
from sessions.settings.files import MAX_CONFIG_BYTES, parse_toml, read_file
from sessions.settings.foreign import Translation, list_of, parse_json, table_of

VERDICTS = {"allow": "allow", "prompt": "ask", "forbidden": "deny"}
MOST_ALTERNATIVES = 64
UNSUPPORTED_IN_SERVERS = ("cwd", "http_headers_helper", "enabled_tools")


def read_folder(folder: str) -> list[Translation]:
    """Of a `.codex` folder."""
    rules = sorted(glob.glob(f"{glob.escape(folder)}/rules/*.rules"))
    return [_read_config(f"{folder}/config.toml"), _read_hooks(f"{folder}/hooks.json"), *map(_read_rules, rules)]


def _read_config(path: str) -> Translation:
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        config = parse_toml(path, read_file(path, MAX_CONFIG_BYTES) or b"")
        for name, entry in table_of(config.get("mcp_servers"), "`mcp_servers`").items():
            with found.part("server", name):
                entry = table_of(entry, "it")
                withheld = list_of(entry.get("disabled_tools"), "`disabled_tools`")
                table = _server(entry)
                found.add_rules("deny", [f"mcp.{name}.{tool}" for tool in withheld])
                found.add_server(name, table)
        events = table_of(config.get("hooks"), "`hooks`")
        add_hooks(found, {event: groups for event, groups in events.items() if isinstance(groups, list)})
    return found


def _read_hooks(path: str) -> Translation:
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        add_hooks(found, parse_json(read_file(path, MAX_CONFIG_BYTES)).get("hooks"))
    return found


def _server(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("enabled") is False:
        raise ValueError("it is disabled")
    for key in filter(entry.get, UNSUPPORTED_IN_SERVERS):
        raise ValueError(f"turnd's servers have no `{key}`")
    env = {name: f"${{{name}}}" for name in list_of(entry.get("env_vars"), "`env_vars`") if isinstance(name, str)}
    named = table_of(entry.get("env_http_headers"), "`env_http_headers`")
    headers = table_of(entry.get("http_headers"), "`http_headers`") | {k: f"${{{v}}}" for k, v in named.items()}
    if token := entry.get("bearer_token_env_var"):
        headers["Authorization"] = f"Bearer ${{{token}}}"
    oauth = table_of(entry.get("oauth"), "`oauth`") | ({"scopes": entry["scopes"]} if entry.get("scopes") else {})
    table = {key: entry.get(key) for key in ("command", "args", "url")}
    return table | {"env": env | table_of(entry.get("env"), "`env`"), "headers": headers, "oauth": oauth}


def _read_rules(path: str) -> Translation:
    """The file is Starlark, whose syntax is Python's. Nothing of it is run."""
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        try:
            statements = ast.parse(read_file(path, MAX_CONFIG_BYTES) or b"").body
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise ValueError(f"it cannot be parsed: {error}") from None
        for statement in statements:
            with found.part("settings", f"line {statement.lineno}"):
                found.add_rules(*_prefix_rule(statement))
    return found


def _prefix_rule(statement: ast.stmt) -> tuple[str, list[str]]:
    match statement:
        case ast.Expr(ast.Call(ast.Name("prefix_rule"), [], keywords)):
            try:
                given = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
            except (ValueError, TypeError):
                raise ValueError("its values are computed") from None
        case _:
            raise ValueError("only prefix_rule(pattern=…) can be translated")
    places = [word if isinstance(word, list) else [word] for word in list_of(given.get("pattern"), "`pattern`")]
    verdict = VERDICTS.get(str(given.get("decision", "allow")))
    if not (places and verdict) or math.prod(map(len, places)) > MOST_ALTERNATIVES:
        raise ValueError(f"it needs a known decision, and a pattern of at most {MOST_ALTERNATIVES} alternatives")
    if not all(isinstance(word, str) and len(word.split()) == 1 for place in places for word in place):
        raise ValueError("a word of its pattern holds a space")
    return verdict, [f"sh({escape(' '.join(words))} *)" for words in itertools.product(*places)]
