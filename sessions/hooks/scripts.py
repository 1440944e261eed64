"""Finds the files that hooks, MCP servers and key commands run outside the jail, and the model may not change."""

import os
import re
from collections.abc import Sequence

from sessions.settings.claude import SETTINGS_FILES
from sessions.settings.loader import Resolved

WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\;&|<>()])+""")
REDIRECTION = re.compile(r">+\s*\S+")
PROJECT_DIR = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(?::-[^}]*)?\}")
HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")


def guarded_files(resolved: Resolved, folders: Sequence[str], home: str) -> tuple[str, ...]:
    """Resolved paths: each file that a command names, and the files that hold Claude Code's deny rules.

    A name is looked for in all of `folders`. The first is where hooks run.
    """
    settings = resolved.settings
    words = [word for server in settings.mcp.values() if server.command for word in (server.command, *server.args)]
    commands = [hook.command for _, hook in settings.hooks.listed()]
    for command in (*commands, *(each.api_key_command for each in settings.providers.values() if each.api_key_command)):
        words += (re.sub(r"""["'\\]""", "", word) for word in WORD.findall(REDIRECTION.sub(" ", command)))
    names = {
        home.join(HOME.split(root.join(PROJECT_DIR.split(word))))
        for word in words
        for root in (resolved.root, folders[0])
    }
    named = {os.path.join(folders[0], folder, name) for name in names for folder in folders}
    named |= {layer.source for layer in resolved.layers if layer.source.endswith(SETTINGS_FILES)}
    return tuple(sorted({os.path.realpath(path) for path in named if os.path.isfile(path)}))
