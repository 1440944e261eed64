"""Finds the files that hooks, MCP servers and key commands run outside the jail, and the model may not change."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import product

from sessions.settings.claude import SETTINGS_FILES
from sessions.settings.loader import Resolved

OPERATORS = tuple(";&|()\n")
TOKEN = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s"'\\;&|<>()])+|[;&|()\n]""")
BEFORE_A_PROGRAM = re.compile(r"\w+=|(if|then|else|elif|do|while|exec|env|source|[.!{])$")
SCRIPT_SUFFIXES = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl")
REDIRECTION = re.compile(r">+\s*\S+")
PROJECT_DIR = re.compile(r"\$CLAUDE_PROJECT_DIR\b|\$\{CLAUDE_PROJECT_DIR(?::-[^}]*)?\}")
HOME = re.compile(r"^(?:~|\$HOME|\$\{HOME\})(?=/)")


def guarded_files(resolved: Resolved, folders: Sequence[str], search_path: Sequence[str], home: str) -> tuple[str, ...]:
    """Resolved paths: each file that a command names, and the files that hold Claude Code's deny rules.

    A name is looked for in `folders`, the first of which is where hooks run, and a program's also in `search_path`.
    A program or script counts even where it is missing, since it would be run once it was made.
    """
    settings = resolved.settings
    commands = [hook.command for _, hook in settings.hooks.listed()]
    commands += filter(None, (provider.api_key_command for provider in settings.providers.values()))
    parts = [[server.command, *server.args] for server in settings.mcp.values() if server.command]
    parts += (words for command in commands for words in _simple_commands(command))
    guarded = {layer.source for layer in resolved.layers if layer.source.endswith(SETTINGS_FILES)}
    for program, *arguments in parts:
        if "/" not in program:
            guarded.update(os.path.join(folders[0], folder, program) for folder in search_path)
        for word, root, folder in product((program, *arguments), (resolved.root, folders[0]), folders):
            path = os.path.join(folder, home.join(HOME.split(root.join(PROJECT_DIR.split(word)))))
            if (word is program and "/" in word) or word.endswith(SCRIPT_SUFFIXES) or os.path.isfile(path):
                guarded.add(path)
    return tuple(sorted({os.path.realpath(path) for path in guarded if "\0" not in path and not os.path.isdir(path)}))


def _simple_commands(command: str) -> Iterator[list[str]]:
    """The words of each, from its program on."""
    words: list[str] = []
    for token in (*TOKEN.findall(REDIRECTION.sub(" ", command)), ";"):
        if token in OPERATORS:
            yield from filter(None, [words])
            words = []
        elif words or not BEFORE_A_PROGRAM.match(token):
            words.append(re.sub(r"""["'\\]""", "", token))
