"""Works out what `turnd import` would add to the user's config and to the project's."""

import os
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from protocol.paths import Paths
from sessions.policy import globs, rules
from sessions.settings import claude, codex
from sessions.settings.errors import SettingsError
from sessions.settings.files import MAX_CONFIG_BYTES, RawTable, parse_toml, read_file
from sessions.settings.foreign import Skipped, Translation, list_of, parse_json, table_of
from sessions.settings.loader import Config
from sessions.settings.project import config_path, find_project, folders_down_to, read_project, without_home
from sessions.settings.trust import needs_trust, trust_part

MAX_STATE_BYTES = 64 << 20  # Claude Code keeps its servers in the file that holds its prompt history
Item = TypeVar("Item")


class Takeover(msgspec.Struct, frozen=True):
    """Each of `sources` holds only what `target` does not have yet."""

    target: str
    sources: list[Translation]

    def additions(self) -> RawTable:
        tables: RawTable = {"permissions": {}, "hooks": {}, "mcp": {}}
        for found in self.sources:
            for verdict, added in (("allow", found.allow), ("deny", found.deny)):
                if added:
                    tables["permissions"].setdefault(verdict, []).extend(added)
            for event, hooks in found.hooks.items():
                tables["hooks"].setdefault(event, []).extend(hooks)
            tables["mcp"] |= found.servers
        return {name: table for name, table in tables.items() if table}


def plan(paths: Paths, workspace: str) -> list[Takeover]:
    """The user's, then the project's. Raises SettingsError if a target cannot be read."""
    folders = without_home(paths, folders_down_to(workspace))
    own = find_project(paths, workspace)
    theirs = [each for each in folders if os.path.isdir(f"{each}/.claude") or os.path.isdir(f"{each}/.codex")]
    root = os.path.dirname(own) if own else theirs[-1] if theirs else workspace
    users = [
        claude.read_settings(f"{paths.home}/.claude/settings.json", f"{paths.home}/.claude"),
        _read_state(f"{paths.home}/.claude.json", folders),
        *codex.read_folder(f"{paths.home}/.codex"),
    ]
    projects = []
    for folder in theirs:
        projects += [claude.read_settings(f"{folder}/{name}") for name in claude.SETTINGS_FILES]
        projects += codex.read_folder(f"{folder}/.codex")
    for found in projects:
        found.deny[:] = found.deny if "/.codex/" in found.source else []  # Claude Code's hold where they are
    asked = [rule for found in (*users, *projects) for rule in found.ask]
    return [
        _new_for(paths.config, users, [rule for found in users for rule in found.ask]),
        _new_for(config_path(f"{root}/.turnd"), projects, asked),
    ]


def _read_state(path: str, folders: list[str]) -> Translation:
    found = Translation(path)
    with found.part("settings", os.path.basename(path)):
        state = parse_json(read_file(path, MAX_STATE_BYTES))
        claude.add_servers(found, state.get("mcpServers"))
        for folder in folders:
            project = table_of(table_of(state.get("projects"), "`projects`").get(folder), "a project")
            reason = "it is private and for this project alone; add it with `turnd mcp add`"
            found.skipped += [Skipped("server", name, reason) for name in table_of(project.get("mcpServers"), "it")]
    return found


def _new_for(target: str, sources: list[Translation], asked: list[str]) -> Takeover:
    tables = parse_toml(target, read_file(target, MAX_CONFIG_BYTES) or b"")
    known = Translation(target)
    with known.part("settings", os.path.basename(target)):  # a malformed table is reported when the file is loaded
        known.servers = table_of(tables.get("mcp"), "")
        permissions = table_of(tables.get("permissions"), "")
        known.allow, known.deny = list_of(permissions.get("allow"), ""), list_of(permissions.get("deny"), "")
        known.hooks = {event: list_of(hooks, "") for event, hooks in table_of(tables.get("hooks"), "").items()}
    for found in sources:
        _keep_new(found, known, asked)
    return Takeover(target, sources)


def _keep_new(found: Translation, known: Translation, asked: list[str]) -> None:
    reason = "turnd has no `ask` rules; a PreToolUse hook can ask"
    found.skipped += [Skipped("settings", f"ask {rule}", reason) for rule in found.ask]
    for rule in list(found.allow):
        if covered := next((each for each in asked if _overlap(rule, each)), None):
            found.allow.remove(rule)
            found.skipped.append(Skipped("settings", f"allow {rule}", f"it would also allow {covered}, which asks"))
    found.allow, found.deny = list(_unseen(found.allow, known.allow)), list(_unseen(found.deny, known.deny))
    for event, hooks in list(found.hooks.items()):
        found.hooks[event] = list(_unseen(hooks, known.hooks.setdefault(event, [])))
        if not found.hooks[event]:
            del found.hooks[event]
    for name, table in list(found.servers.items()):
        if name in known.servers:
            del found.servers[name]
            if known.servers[name] != table:
                found.skipped.append(Skipped("server", name, "turnd has another server of this name"))
        known.servers.setdefault(name, table)


def _unseen(items: list[Item], seen: list[Item]) -> Iterator[Item]:
    for item in items:
        if item not in seen:
            seen.append(item)
            yield item


def _overlap(first: str, second: str) -> bool:
    """Whether something may fit both rules: the text before their first wildcards agrees."""
    one, other = rules.parse_rule(first), rules.parse_rule(second)
    if one.kind != other.kind or one.pattern is None or other.pattern is None:
        return one.kind == other.kind
    if one.kind in rules.PATH_KINDS:
        starts = [globs.split_literal(pattern)[0] for pattern in (one.pattern, other.pattern)]
    else:
        starts = [rules.pieces(pattern)[0] for pattern in (one.pattern, other.pattern)]
    return starts[0].startswith(starts[1]) or starts[1].startswith(starts[0])


def carry_out(paths: Paths, change: Takeover) -> bool:
    """Returns whether the file is in use. A project's is trusted if the user has now seen all of it."""
    from sessions.settings.editing import add_to_config  # late: it brings tomlkit

    Config(paths)  # a broken file is named before anything is written
    if change.target == paths.config:
        add_to_config(change.target, change.additions())
        return True
    folder = os.path.dirname(change.target)
    if os.path.realpath(change.target) != change.target:
        raise SettingsError(f"{change.target}: a link, through which a project could have another file written")
    has_unseen = needs_trust(paths, folder)
    add_to_config(change.target, change.additions())
    if not has_unseen:
        trust_part(paths, read_project(folder))
    return not has_unseen
