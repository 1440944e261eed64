"""Instruction files: the user's own, the project's from its root down, and what they import."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from protocol.paths import Paths
from sessions.agent.sources import MAX_CHARACTERS, Sources, Unusable

RIVALS = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")  # a folder's first is used
LOCAL = "CLAUDE.local.md"
MAX_HOPS = 4
MAX_IMPORTS = 200
MAX_RULES = 200
SCOPED = re.compile(r"---[^\S\n]*\n(?:(?!---).*\n)*?paths[ \t]*:")
MAX_TOTAL_CHARACTERS = 4 * MAX_CHARACTERS
CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|``[^\n]+?``|`[^`\n]+`", re.MULTILINE | re.DOTALL)
IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s\0])+)")


class Document(Struct, frozen=True):
    path: str
    text: str = ""  # with a heading that says where it is from
    unused: str | None = None
    is_fault: bool = False  # the user is told at once why it is unused
    is_import: bool = False  # or a link


class Instructions:
    """Collects documents, each file once."""

    def __init__(self, sources: Sources, home: str) -> None:
        self._sources = sources
        self._home = home
        self._taken: set[str] = set()
        self._room = MAX_TOTAL_CHARACTERS
        self._imports = 0
        self.documents: list[Document] = []

    def add_users(self, paths: Paths) -> None:
        rivals = (f"{paths.config_dir}/AGENTS.md", f"{paths.home}/.claude/CLAUDE.md", f"{paths.home}/.codex/AGENTS.md")
        self._add_first(rivals, "The user's own instructions", None)
        self.add_rules(paths.home, None, "The user's own instructions")

    def add_rules(self, folder: str, root: str | None, heading: str = "The project's instructions") -> None:
        rules = f"{folder}/.claude/rules"
        try:
            found = [path for _, path in islice(self._sources.markdown_in(rules), MAX_RULES + 1)]
            if len(found) > MAX_RULES:
                raise Unusable(f"it has more than {MAX_RULES} files")
        except Unusable as reason:
            self.documents.append(Document(rules, unused=str(reason), is_fault=True))
            return
        for path in found:
            self._add(path, heading, root, is_rule=True)

    def add_folder(self, folder: str, root: str, heading: str = "The project's instructions") -> None:
        self._add_first([os.path.join(folder, name) for name in RIVALS], heading, root)
        self._add_first([os.path.join(folder, LOCAL)], heading, root)

    def _add_first(self, rivals: Sequence[str], heading: str, root: str | None) -> None:
        found = [path for path in rivals if self._sources.exists(path)]
        while found:
            if self._add(used := found.pop(0), heading, root):
                rest = [path for path in found if os.path.realpath(path) not in self._taken]
                self.documents += [Document(path, unused=f"{used} is used in its place") for path in rest]
                return

    def _add(self, path: str, heading: str, root: str | None, hops: int = 0, *, is_rule: bool = False) -> bool:
        """Returns whether the file has anything to say."""
        if (real := os.path.realpath(path)) in self._taken:
            return True
        try:
            if hops > MAX_HOPS:
                raise Unusable(f"it is more than {MAX_HOPS} imports deep")
            text = self._sources.text(path, root)
            if len(text) > self._room:
                raise Unusable(f"it would take the instructions past {MAX_TOTAL_CHARACTERS:,} characters")
        except Unusable as reason:
            self.documents.append(Document(path, unused=str(reason), is_fault=True))
            return False
        if not text or (is_rule and SCOPED.match(text)):
            self.documents.append(Document(path, unused="it has `paths`, which turnd lacks" if text else "it is empty"))
            return False
        self._taken.add(real)
        self._room -= len(text)
        self.documents.append(Document(path, f"{heading}, from {path}:\n\n{text}", is_import=hops > 0 or real != path))
        for imported in self._imported(text, os.path.dirname(real)):
            self._imports += 1
            if self._imports == MAX_IMPORTS + 1:
                late = f"it comes after the first {MAX_IMPORTS} imports, as may others"
                self.documents.append(Document(imported, unused=late, is_fault=True))
            elif self._imports <= MAX_IMPORTS:
                self._add(imported, heading, root, hops + 1)
        return True

    def _imported(self, text: str, folder: str) -> Iterator[str]:
        """A word that names no file, such as a person or a package, is just text."""
        for word in dict.fromkeys(IMPORT.findall(CODE.sub(" ", text))):
            for name in dict.fromkeys((word, word.partition("#")[0].rstrip(".,;:!?)"))):
                name = name.replace("\\ ", " ")
                path = os.path.normpath(os.path.join(folder, self._home + name[1:] if name[:2] == "~/" else name))
                if not os.path.isdir(path) and self._sources.exists(path):
                    yield path
                    break


def subfolder_documents(path: str, workspace: str, root: str, home: str) -> list[Document]:
    """Those of the folders below the workspace, down to `path`."""
    if not path.startswith(workspace.rstrip("/") + "/"):
        return []
    instructions, folder = Instructions(Sources(), home), workspace
    for name in path[len(workspace) :].strip("/").split("/"):
        if name in (".claude", "node_modules") or not os.path.isdir(folder := os.path.join(folder, name)):
            break
        instructions.add_folder(folder, root, f"The project's instructions for work in {folder}")
    return instructions.documents
