"""Gives and takes back trust in a project's config and extensions, as they are at that moment."""

import json

import msgspec

from protocol.paths import Paths
from sessions.settings.errors import SettingsError
from sessions.settings.files import editing, replace_file
from sessions.settings.loader import Config
from sessions.settings.project import TrustEntry, find_project, read_project, read_record, record_path


def trust(paths: Paths, workspace: str) -> list[str]:
    """Return the files that are now trusted. A project whose config is invalid is refused."""
    folder = find_project(paths, workspace)
    project = read_project(folder) if folder else None
    if project is None or not project.files():
        raise SettingsError(f"{workspace}: nothing to trust: no .turnd/config.toml and no .turnd/extensions/*.py")
    config = Config(paths)
    deny = config.with_project(project).settings.permissions.deny
    own = tuple(rule for rule in deny if rule not in config.settings.permissions.deny)
    _record(paths, project.folder, TrustEntry(project.digests(), own))
    return list(project.files())


def revoke(paths: Paths, workspace: str) -> None:
    if folder := find_project(paths, workspace):
        _record(paths, folder, None)


def _record(paths: Paths, folder: str, trusted: TrustEntry | None) -> None:
    path = record_path(paths)
    with editing(path):
        record = read_record(paths)
        if trusted is None:
            record.pop(folder, None)
        else:
            record[folder] = trusted
        replace_file(path, json.dumps(msgspec.to_builtins(record), indent=1).encode())
