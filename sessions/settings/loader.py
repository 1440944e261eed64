"""Resolves the settings for a workspace: built-in providers, then the user's file, then a trusted project's.

Nothing of a project is used, or even parsed, unless every one of its files is as it was when it was trusted.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from protocol.paths import Paths
from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.errors import SettingsError
from sessions.settings.faults import spell
from sessions.settings.files import MAX_CONFIG_BYTES, RawTable, parse_toml, read_file
from sessions.settings.merge import DENY, Key, merge
from sessions.settings.project import Project, config_path, find_project, read_project, read_record
from sessions.settings.schema import Settings
from sessions.settings.validation import validate

__all__ = ["Config", "Origin", "Resolved", "SettingsError", "over_builtins"]

HIDDEN = "[hidden]"


class Resolved(msgspec.Struct, frozen=True):
    settings: Settings
    extensions: Mapping[str, bytes] = {}  # the trusted project's, by path: the bytes that were checked
    notices: tuple[str, ...] = ()
    guarded: tuple[str, ...] = ()  # files that act outside the jail, so that changing them always asks


class Origin(msgspec.Struct, frozen=True):
    key: str
    value: Any  # HIDDEN where it may be a secret
    source: str  # a file's path, "built-in" or "default"


def over_builtins(tables: RawTable) -> RawTable:
    return merge({"providers": dict(BUILTIN_PROVIDERS)}, tables)


class Config:
    """The user's file as it was when this was built. To reload, build another."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._user = parse_toml(paths.config, read_file(paths.config, MAX_CONFIG_BYTES) or b"")
        self.settings = validate(paths.config, over_builtins(self._user))

    def resolve(self, workspace: str) -> Resolved:
        project, notices = self._trusted_project(workspace)
        resolved = Resolved(self.settings) if project is None else self.with_project(project)
        return Resolved(resolved.settings, resolved.extensions, resolved.notices + notices)

    def with_project(self, project: Project) -> Resolved:
        """The settings with this project's laid over them, whether or not it is trusted."""
        tables, notices = _project_tables(project)
        settings = validate(config_path(project.folder), merge(over_builtins(self._user), tables))
        return Resolved(settings, project.extensions, notices)

    def explain(self, workspace: str) -> list[Origin]:
        """Each value in effect and where it came from. Deny rules have one entry for each file that adds some."""
        settings = self.settings
        layers = {"built-in": over_builtins({}), self._paths.config: self._user}
        project, _ = self._trusted_project(workspace)
        if project is not None:
            settings = self.with_project(project).settings
            layers[config_path(project.folder)] = _project_tables(project)[0]
        given = {source: dict(_leaves(tables)) for source, tables in layers.items()}
        origins = []
        for key, value in _leaves(msgspec.to_builtins(settings)):
            sources = [source for source, values in given.items() if key in values]
            if key == DENY and sources:
                origins += [Origin(spell(key), given[source][key], source) for source in sources]
            elif value is not None:
                shown = HIDDEN if value and _may_be_secret(key) else value
                origins.append(Origin(spell(key), shown, sources[-1] if sources else "default"))
        return origins

    def _trusted_project(self, workspace: str) -> tuple[Project | None, tuple[str, ...]]:
        folder = find_project(self._paths, workspace)
        if folder is None:
            return None, ()
        remedy = "Read its files, then run `turnd trust`."
        trusted = read_record(self._paths).get(folder)
        if trusted is None:
            return None, (f"{folder} is ignored because it is not trusted. {remedy}",)
        try:
            project = read_project(folder)
            changes = ", ".join(sorted({name for name, _ in project.digests().items() ^ trusted.files.items()}))
        except SettingsError as error:
            changes = str(error)
        if not changes:
            return project, ()
        notice = f"{folder} is ignored because it has changed since it was trusted ({changes}). {remedy}"
        if not trusted.deny:
            return None, (notice,)
        remnant = b"permissions.deny = " + msgspec.json.encode(trusted.deny)  # a JSON list of strings is TOML
        return Project(folder, remnant, {}), (f"{notice} The deny rules that it had then still hold.",)


def _project_tables(project: Project) -> tuple[RawTable, tuple[str, ...]]:
    """The project's config without the keys that hold for the whole daemon, and a notice for each of those."""
    path = config_path(project.folder)
    tables = parse_toml(path, project.config or b"")
    dropped = []
    if tables.pop("cache", None) is not None:
        dropped.append("[cache]")
    if tables.pop("limits", None) is not None:
        dropped.append("[limits]")
    if isinstance(turns := tables.get("turns"), dict) and turns.pop("drain_ms", None) is not None:
        dropped.append("turns.drain_ms")
    reason = "is ignored: it holds for the whole daemon, so only your own config.toml can set it."
    return tables, tuple(f"{path}: {key} {reason}" for key in dropped)


def _leaves(table: RawTable, at: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*at, name))
        else:
            yield (*at, name), value


def _may_be_secret(key: Key) -> bool:
    return key[-1] == "api_key_command" or key[2:3] == ("headers",) or (key[0] == "mcp" and key[2] != "command")
