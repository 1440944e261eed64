"""Skills and commands: Markdown prompts that `/NAME` runs. The model is also told of the skills, and reads them."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from msgspec import Struct

from protocol.paths import Paths
from sessions.agent.sources import Sources, Unusable

SKILL_FOLDERS = ("/.agents/skills", "/.claude/skills", "/.codex/skills")
MAX_PROMPTS = 500
MAX_CHARACTERS = 256_000
MAX_DESCRIPTION = 1_024
DESCRIPTIONS_BUDGET = 12_000  # characters, for all the skills together
NAME = re.compile(r"\w[\w.:-]{0,127}")
RESERVED = ("compact", "goal", "reload")
HEADING = """\
Skills hold instructions for particular tasks. When a task fits one, `read` its file first, and follow it. Relative \
paths in a skill start at its file's folder, whose files you may read and whose scripts you may run."""

Kind = Literal["skill", "command"]


class Prompt(Struct):
    kind: Kind
    name: str
    path: str
    description: str = ""
    body: str = ""
    hint: str = ""
    arguments: Sequence[str] = ()  # names for the positions
    for_model: bool = False
    for_user: bool = True
    unused: str | None = None
    is_fault: bool = False  # the user is told at once why it is unused


class Prompts:
    """Of two with one name the nearer wins, a project's over the user's, and in one place a skill over a command."""

    def __init__(self, sources: Sources, paths: Paths, folders: Sequence[str]) -> None:
        self._sources = sources
        self._files: set[str] = set()
        self.found: list[Prompt] = []
        self.by_name: dict[str, Prompt] = {}
        places: list[tuple[str, str, str | None]] = [
            (folder, f"{folder}/.turnd", folders[0])
            for folder in reversed(folders)
            if folder != os.path.realpath(paths.home)
        ]
        for folder, own, root in (*places, (paths.home, paths.config_dir, None)):
            for skills in (folder + name for name in SKILL_FOLDERS):
                with self._reading("skill", skills):
                    self._add_skills(skills, root)
            for commands in (f"{own}/commands", f"{folder}/.claude/commands"):
                with self._reading("command", commands):
                    for name, path in sources.markdown_in(commands):
                        self._add("command", name, path, root)

    def _add_skills(self, folder: str, root: str | None) -> None:
        for name in self._sources.names_in(folder):
            if self._sources.exists(path := f"{folder}/{name}/SKILL.md"):
                self._add("skill", name, path, root)
            elif os.path.isdir(f"{folder}/{name}"):
                self.found.append(Prompt("skill", name, f"{folder}/{name}", unused="it has no SKILL.md"))

    @contextmanager
    def _reading(self, kind: Kind, folder: str) -> Iterator[None]:
        try:
            yield
        except Unusable as reason:
            self.found.append(Prompt(kind, os.path.basename(folder), folder, unused=str(reason), is_fault=True))

    def _add(self, kind: Kind, name: str, path: str, root: str | None) -> None:
        if (real := os.path.realpath(path)) in self._files:  # one folder is often a link to the other
            return
        self._files.add(real)
        try:
            if len(self.by_name) == MAX_PROMPTS:
                raise Unusable(f"it comes after the first {MAX_PROMPTS} skills and commands")
            prompt = _parse(kind, name, real, self._sources.text(path, root, MAX_CHARACTERS))
        except Unusable as reason:
            self.found.append(Prompt(kind, name, path, unused=str(reason), is_fault=True))
            return
        self._sources.check_seldom(path)  # the model reads the file itself, and `/NAME` checks it
        if (first := self.by_name.setdefault(prompt.name, prompt)) is not prompt:
            prompt.unused = f"{first.path} has the same name"
        self.found.append(prompt)

    def listing(self) -> dict[str, str]:
        """Each skill's line in the system prompt. Over the budget, the longest descriptions are cut alike."""
        skills = [prompt for prompt in self.by_name.values() if prompt.for_model]
        room, most = DESCRIPTIONS_BUDGET, MAX_DESCRIPTION
        for index, length in enumerate(sorted(len(skill.description) for skill in skills)):
            if length > (share := room // (len(skills) - index)):
                most = share
                break
            room -= length
        lines, place = {}, ""
        for skill in skills:  # a folder is named once: with many skills, paths would outweigh the descriptions
            folder = skill.path.removesuffix(f"/{skill.name}/SKILL.md")
            line = f"- {skill.name}: {_cut(skill.description, most)}"
            if folder == skill.path:
                line += f" (this one is {skill.path})"
            elif folder != place:
                line, place = f"In {folder}/NAME/SKILL.md:\n{line}", folder
            lines[skill.name] = line
        return lines


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."  # ASCII text is much quicker to encode


def _parse(kind: Kind, name: str, path: str, text: str) -> Prompt:
    from sessions.agent.front_matter import split  # YAML takes 15 ms to import, and few starts need it

    fields, body = split(text)
    if kind == "skill" and NAME.fullmatch(given := _line(fields, "name")):
        name = given
    if name in RESERVED or not NAME.fullmatch(name):
        raise Unusable("it needs another name: one word, and none of " + ", ".join(RESERVED))
    description = _line(fields, "description") or body.partition("\n")[0].strip("# \t")
    if not description:
        raise Unusable("it is empty")
    names = fields.get("arguments", "")
    return Prompt(
        kind,
        name,
        path,
        _cut(f"{description} {_line(fields, 'when_to_use')}".strip(), MAX_DESCRIPTION),
        body,
        hint=_line(fields, "argument-hint"),
        arguments=names.split() if isinstance(names, str) else [each for each in names if isinstance(each, str)],
        for_model=kind == "skill"
        and _line(fields, "disable-model-invocation").lower() not in ("true", "yes", "on", "1"),
        for_user=_line(fields, "user-invocable").lower() not in ("false", "no", "off", "0"),
    )


def _line(fields: dict[str, Any], key: str) -> str:
    value = fields.get(key)
    return " ".join(value.split()) if isinstance(value, str) else ""
