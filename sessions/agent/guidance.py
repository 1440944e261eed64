"""All the Markdown that guides the model in one workspace."""

import os
from collections.abc import Callable

import trio

from protocol.paths import Paths
from protocol.setup import CommandInfo, SetupItem
from sessions.agent import commands, skills
from sessions.agent.instructions import Instructions
from sessions.agent.sources import Sources
from sessions.providers.sizes import TOKENS_PER_MESSAGE, estimate_tokens
from sessions.system.folders import is_within
from sessions.workspace.repository import folders_from_root

WORKSPACES_KEPT = 32


class Guidance:
    """As the files were when this was built."""

    def __init__(self, paths: Paths, workspace: str) -> None:
        self.sources = Sources()
        folders = folders_from_root(workspace) or [workspace]
        self.root = folders[0]
        instructions = Instructions(self.sources, paths.home)
        instructions.add_users(paths)
        for folder in folders:
            instructions.add_folder(folder, self.root)
            instructions.add_rules(folder, self.root)
        self._documents = instructions.documents
        found = skills.Prompts(self.sources, paths, folders)
        self._found, self._listing = found.found, found.listing()
        self._skills = ["\n".join((skills.HEADING, *self._listing.values()))] if self._listing else []
        self.prompts = commands.BUILT_IN | found.by_name
        homes = {_skill_folder(prompt.path) for prompt in found.by_name.values() if prompt.kind == "skill"}
        own = {folder for folder in homes if not is_within(os.path.realpath(paths.home), folder)}  # by way of a link
        self.readable = tuple(sorted(folder for folder in own if not is_within(folder, workspace)))
        faults = [(each.path, each.unused) for each in self._documents if each.is_fault]
        faults += [(each.path, each.unused) for each in self._found if each.is_fault]
        self.problems = [f"{path} was not given to the model: {reason}." for path, reason in faults]

    def sections(self, is_denied: Callable[[str], bool]) -> list[str]:
        """For the system prompt. An import is no way round a rule that denies reading the file."""
        used = (each for each in self._documents if each.text and not (each.is_import and is_denied(each.path)))
        return [*self._skills, *(each.text for each in used)]

    def commands(self) -> list[CommandInfo]:
        return [CommandInfo(name, each.description, each.hint) for name, each in self.prompts.items() if each.for_user]

    def items(self, is_denied: Callable[[str], bool]) -> list[SetupItem]:
        items = []
        for document in self._documents:
            unused = "a rule denies reading it" if document.is_import and is_denied(document.path) else document.unused
            tokens = 0 if unused else tokens_in(document.text)
            items.append(SetupItem("instructions", os.path.basename(document.path), document.path, tokens, unused))
        for prompt in (*self._found, *(each for each in commands.BUILT_IN.values() if each in self.prompts.values())):
            tokens = 0 if prompt.unused else tokens_in(self._listing.get(prompt.name, ""))
            items.append(SetupItem(prompt.kind, prompt.name, prompt.path, tokens, prompt.unused))
        return items


def _skill_folder(path: str) -> str:
    """A whole folder of skills counts as one, since the jail mounts each."""
    folder = os.path.dirname(path)
    parent = os.path.dirname(folder)
    return parent if parent.endswith(skills.SKILL_FOLDERS) else folder


def tokens_in(text: str) -> int:
    return estimate_tokens([text]) - TOKENS_PER_MESSAGE


class GuidanceCache:
    """One for the daemon, so that a new session in a known workspace reads nothing again."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._recent: dict[str, Guidance] = {}

    async def current(self, workspace: str, *, thorough: bool = False) -> Guidance:
        """Unless `thorough`, this misses an edit to a skill or command that worked."""
        guidance = self._recent.pop(workspace, None)
        if guidance is None or guidance.sources.have_changed(thorough):
            guidance = await trio.to_thread.run_sync(Guidance, self._paths, workspace, abandon_on_cancel=True)
        self._recent[workspace] = guidance
        if len(self._recent) > WORKSPACES_KEPT:
            del self._recent[next(iter(self._recent))]
        return guidance
