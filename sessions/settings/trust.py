"""Offers, gives and takes back trust in a project's files, as they are at that moment."""

import hashlib
import json
import os
from collections.abc import Iterator

import msgspec

from protocol.paths import Paths
from protocol.setup import TrustOffer
from sessions.settings.errors import SettingsError
from sessions.settings.faults import spell
from sessions.settings.files import editing, replace_file
from sessions.settings.loader import Config, layer_of, leaves
from sessions.settings.project import Project, TrustEntry, find_parts, read_project, read_record, record_path


def offer(paths: Paths, workspace: str) -> TrustOffer | None:
    """All that trust would put to use, with nothing cut. Raises SettingsError if a file cannot be read."""
    projects, record = [read_project(place) for place in find_parts(paths, workspace)], read_record(paths)
    trusted = {place: entry.files for place, entry in record.items()}
    lines = [line for each in projects if trusted.get(each.place) != each.digests() for line in _lines(each)]
    return TrustOffer(lines, _digest(projects)) if lines else None


def _lines(project: Project) -> Iterator[str]:
    layer = layer_of(project)
    if settings := [line for key, value in leaves(layer.tables) for line in _shown(spell(key), value)]:
        yield from (f"{layer.source}:", *settings)
    yield from (f"{path}: Python that runs with all your rights" for path in project.extensions)


def _shown(key: str, value: object) -> list[str]:
    values = value if key.startswith("hooks.") and isinstance(value, list) else [value]
    return [f"  {key} = {json.dumps(each, ensure_ascii=False, default=str)}" for each in values]


def _digest(projects: list[Project]) -> str:
    return hashlib.sha256(json.dumps({each.place: each.digests() for each in projects}).encode()).hexdigest()


def trust(paths: Paths, workspace: str, digest: str | None = None) -> list[str]:
    """Return the files that are now trusted. A project whose config is invalid is refused."""
    projects = [read_project(place) for place in find_parts(paths, workspace)]
    if not (files := [path for project in projects for path in project.files()]):
        raise SettingsError(
            f"{workspace}: nothing to trust: no .turnd/config.toml, .turnd/extensions/*.py or .mcp.json"
        )
    if digest not in (None, _digest(projects)):
        raise SettingsError(f"{workspace}: its files have changed since they were shown, so nothing was trusted")
    for project in projects:
        trust_part(paths, project)
    return files


def trust_part(paths: Paths, project: Project) -> None:
    config = Config(paths)
    deny = config.with_layers([layer_of(project)]).permissions.deny
    own = tuple(rule for rule in deny if rule not in config.settings.permissions.deny)
    _record(paths, project.place, TrustEntry(project.digests(), own))


def needs_trust(paths: Paths, place: str) -> bool:
    digests = read_project(place).digests() if os.path.lexists(place) else {}
    entry = read_record(paths).get(place)
    return bool(digests) and (entry is None or entry.files != digests)


def revoke(paths: Paths, workspace: str) -> None:
    for place in find_parts(paths, workspace):
        _record(paths, place, None)


def _record(paths: Paths, place: str, trusted: TrustEntry | None) -> None:
    path = record_path(paths)
    with editing(path):
        record = read_record(paths)
        if trusted is None:
            record.pop(place, None)
        else:
            record[place] = trusted
        replace_file(path, json.dumps(msgspec.to_builtins(record), indent=1).encode())
