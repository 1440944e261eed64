"""Finds the files that hooks and MCP servers run outside the jail, which the model may not change unasked."""

import os
import re

from sessions.settings.claude import SETTINGS_FILES
from sessions.settings.loader import Resolved

WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\;&|<>()])+""")
REDIRECTION = re.compile(r">+\s*\S+")
PROJECT_DIR = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(?::-[^}]*)?\}")
HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")


def guarded_files(resolved: Resolved, cwd: str, home: str) -> tuple[str, ...]:
    """Resolved paths: each file that a command names, and the files that hold Claude Code's deny rules."""
    settings = resolved.settings
    words = [word for server in settings.mcp.values() if server.command for word in (server.command, *server.args)]
    for _, hook in settings.hooks.listed():
        words += (re.sub(r"""["'\\]""", "", word) for word in WORD.findall(REDIRECTION.sub(" ", hook.command)))
    words = [root.join(PROJECT_DIR.split(word)) for word in words for root in (resolved.root, cwd)]
    named = {os.path.join(cwd, home.join(HOME.split(word))) for word in words}
    named |= {layer.source for layer in resolved.layers if layer.source.endswith(SETTINGS_FILES)}
    return tuple(sorted({os.path.realpath(path) for path in named if os.path.isfile(path)}))
