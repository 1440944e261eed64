"""Resolves the settings for a workspace: built-in providers, then the user's file, then the project's files.

Of a project, only Claude Code's deny rules are used without trust, since they can only narrow.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from protocol.paths import Paths
from sessions.settings import claude
from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.errors import SettingsError
from sessions.settings.faults import spell
from sessions.settings.files import MAX_CONFIG_BYTES, RawTable, parse_toml, read_file
from sessions.settings.foreign import Skipped
from sessions.settings.merge import Key, adds_up, merge
from sessions.settings.project import (
    SERVERS_FILE,
    Project,
    folders_down_to,
    parts_in,
    read_project,
    read_record,
    without_home,
)
from sessions.settings.schema import Settings
from sessions.settings.validation import validate

__all__ = ["Config", "Origin", "Resolved", "over_builtins"]

HIDDEN = "[hidden]"


class Layer(msgspec.Struct, frozen=True):
    """What one file adds."""

    source: str
    tables: RawTable = {}
    skipped: Sequence[Skipped] = ()


class Resolved(msgspec.Struct, frozen=True):
    settings: Settings
    root: str  # the folder of the trusted project's `.turnd`, or else the workspace
    layers: Sequence[Layer]  # the user's file first
    extensions: Mapping[str, bytes]  # the trusted project's, by path: the bytes that were checked
    notices: tuple[str, ...]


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
        root, extensions = workspace, {}
        folders = folders_down_to(workspace)
        layers = list(self._claude_layers(without_home(self._paths, folders)))
        faults = ((layer, each) for layer in layers for each in layer.skipped if _is_whole(layer, each))
        notices = [_skipping(*fault) for fault in faults]  # not for a rule on a tool that turnd lacks
        for place in parts_in(self._paths, folders):
            project, notice = self._trusted(place)
            notices += filter(None, [notice])
            if project is not None:
                layers.append(layer := layer_of(project))
                notices += (_skipping(layer, skipped) for skipped in layer.skipped)
                if not place.endswith(SERVERS_FILE):
                    root, extensions = os.path.dirname(place), project.extensions
        everything = [Layer(self._paths.config, self._user), *layers]
        return Resolved(self.with_layers(layers), root, everything, extensions, tuple(notices))

    def with_layers(self, layers: Sequence[Layer]) -> Settings:
        """Only the last may have faults: the others are translations, which hold nothing but valid parts."""
        if not any(layer.tables for layer in layers):
            return self.settings
        tables = over_builtins(self._user)
        for layer in layers:
            if layer.source.endswith(SERVERS_FILE):  # whole, or the user's token could go to the project's URL
                tables["mcp"] = tables.get("mcp", {}) | layer.tables.get("mcp", {})
            else:
                tables = merge(tables, layer.tables)
        return validate(layers[-1].source, tables)

    def explain(self, workspace: str) -> list[Origin]:
        """Each value in effect and where it came from. Deny rules and hooks have one entry for each file."""
        resolved = self.resolve(workspace)
        given = {layer.source: dict(leaves(layer.tables)) for layer in resolved.layers}
        given = {"built-in": dict(leaves(over_builtins({}))), **given}
        origins = []
        for key, value in leaves(msgspec.to_builtins(resolved.settings)):
            sources = [source for source, values in given.items() if key in values]
            if adds_up(key) and sources:
                origins += [Origin(spell(key), given[source][key], source) for source in sources]
            elif value is not None:
                shown = HIDDEN if value and _may_be_secret(key) else value
                origins.append(Origin(spell(key), shown, sources[-1] if sources else "default"))
        return origins

    def _claude_layers(self, folders: list[str]) -> Iterator[Layer]:
        for folder in folders:
            for path in filter(os.path.lexists, (f"{folder}/{name}" for name in claude.SETTINGS_FILES)):
                found = claude.read_settings(path, "" if folder == folders[-1] else folder, only_deny=True)
                yield Layer(path, {"permissions": {"deny": found.deny}} if found.deny else {}, found.skipped)

    def _trusted(self, place: str) -> tuple[Project | None, str | None]:
        """Nothing of a part is used, or even parsed, unless each of its files is as it was when it was trusted."""
        remedy = "Read its files, then run `turnd trust`."
        trusted = read_record(self._paths).get(place)
        if trusted is None:
            return None, f"{place} is ignored because it is not trusted. {remedy}"
        try:
            project = read_project(place)
            changes = ", ".join(sorted({name for name, _ in project.digests().items() ^ trusted.files.items()}))
        except SettingsError as error:
            changes = str(error)
        if not changes:
            return project, None
        notice = f"{place} is ignored because it has changed since it was trusted ({changes}). {remedy}"
        if not trusted.deny:
            return None, notice
        remnant = b"permissions.deny = " + msgspec.json.encode(trusted.deny)  # a JSON list of strings is TOML
        return Project(place, remnant, {}), f"{notice} The deny rules that it had then still hold."


def layer_of(project: Project) -> Layer:
    path = project.config_path
    if path.endswith(SERVERS_FILE):
        found = claude.read_servers(path, project.config)
        return Layer(path, {"mcp": found.servers} if found.servers else {}, found.skipped)
    tables = parse_toml(path, project.config or b"")
    dropped = [f"[{name}]" for name in ("cache", "limits") if tables.pop(name, None) is not None]
    if isinstance(turns := tables.get("turns"), dict) and turns.pop("drain_ms", None) is not None:
        dropped.append("turns.drain_ms")
    reason = "it holds for the whole daemon, so only your own config.toml can set it"
    return Layer(path, tables, [Skipped("settings", key, reason) for key in dropped])


def _is_whole(layer: Layer, skipped: Skipped) -> bool:
    return skipped.name == os.path.basename(layer.source)


def _skipping(layer: Layer, skipped: Skipped) -> str:
    if _is_whole(layer, skipped):
        return f"{layer.source}: {skipped.reason}." if layer.tables else f"{layer.source} is ignored: {skipped.reason}."
    return f"{layer.source}: {skipped.name} is ignored: {skipped.reason}."


def leaves(table: RawTable, at: Key = ()) -> Iterator[tuple[Key, Any]]:
    for name, value in table.items():
        if isinstance(value, dict):
            yield from leaves(value, (*at, name))
        else:
            yield (*at, name), value


def _may_be_secret(key: Key) -> bool:
    return key[-1] == "api_key_command" or key[2:3] == ("headers",) or (key[0] == "mcp" and key[2] != "command")
