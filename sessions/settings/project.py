"""Finds and reads the parts of a project that need trust, and keeps the record of what was trusted.

The parts are the `.turnd` folder and `.mcp.json`. Each is trusted by itself, so a new server disables no hook.

A project's files are read once, and those same bytes are digested and then used: nothing can change in between.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from itertools import islice

import msgspec

from protocol.paths import Paths
from sessions.settings.errors import SettingsError
from sessions.settings.files import MAX_CONFIG_BYTES, read_file
from sessions.workspace.repository import folders_from_root

SERVERS_FILE = "/.mcp.json"
MAX_EXTENSIONS = 64
MAX_FOLDER_ENTRIES = 1024
MAX_PROJECT_BYTES = 4 << 20
MAX_RECORD_BYTES = 16 << 20

Digests = dict[str, str]  # a file's path within `.turnd` → its SHA-256


class TrustEntry(msgspec.Struct, frozen=True):
    files: Digests
    deny: tuple[str, ...]  # kept, so that a change to the project never loosens the policy unasked


class Project(msgspec.Struct, frozen=True):
    """One part, as it was read."""

    place: str
    config: bytes | None
    extensions: dict[str, bytes]

    @property
    def config_path(self) -> str:
        return config_path(self.place)

    def files(self) -> Mapping[str, bytes]:
        return self.extensions if self.config is None else {self.config_path: self.config, **self.extensions}

    def digests(self) -> Digests:
        folder = os.path.dirname(self.config_path)
        return {os.path.relpath(path, folder): hashlib.sha256(data).hexdigest() for path, data in self.files().items()}


def config_path(place: str) -> str:
    return place if place.endswith(SERVERS_FILE) else os.path.join(place, "config.toml")


def folders_down_to(workspace: str) -> list[str]:
    """From the repository's root, if there is one."""
    return folders_from_root(directory := os.path.realpath(workspace)) or [directory]


def without_home(paths: Paths, folders: list[str]) -> list[str]:
    """What other agents keep in the home folder is no project's."""
    home = os.path.realpath(paths.home)
    return [folder for folder in folders if folder != home]


def find_parts(paths: Paths, workspace: str) -> list[str]:
    return parts_in(paths, folders_down_to(workspace))


def parts_in(paths: Paths, folders: list[str]) -> list[str]:
    """The nearest of each kind. The later outranks the earlier."""
    nearest_first = folders[::-1]
    servers = filter(os.path.lexists, (folder + SERVERS_FILE for folder in nearest_first))
    own = filter(None, (_project_in(paths, folder) for folder in nearest_first))
    return [*islice(servers, 1), *islice(own, 1)]


def find_project(paths: Paths, workspace: str) -> str | None:
    """The `.turnd` folder."""
    return next((place for place in find_parts(paths, workspace) if not place.endswith(SERVERS_FILE)), None)


def _project_in(paths: Paths, directory: str) -> str | None:
    folder = os.path.join(directory, ".turnd")
    if not os.path.isdir(folder) or os.path.realpath(folder) == os.path.realpath(paths.config_dir):
        return None
    return folder if any(os.path.lexists(f"{folder}/{name}") for name in ("config.toml", "extensions")) else None


def read_project(folder: str) -> Project:
    if folder.endswith(SERVERS_FILE):
        return Project(folder, read_file(folder, MAX_CONFIG_BYTES), {})
    extensions = {}
    size = 0
    for path in _extension_paths(os.path.join(folder, "extensions")):
        if (content := read_file(path)) is not None:
            extensions[path] = content
            size += len(content)
        if size > MAX_PROJECT_BYTES:
            raise SettingsError(f"{folder}: its extensions pass the limit of {MAX_PROJECT_BYTES >> 20} MiB")
    return Project(folder, read_file(config_path(folder), MAX_CONFIG_BYTES), extensions)


def _extension_paths(folder: str) -> list[str]:
    try:
        with os.scandir(folder) as scan:
            entries = list(islice(scan, MAX_FOLDER_ENTRIES + 1))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise SettingsError(f"{folder}: cannot be read: {error.strerror}") from None
    found = sorted(entry.path for entry in entries if entry.name.endswith(".py") and not entry.name.startswith("."))
    if len(entries) > MAX_FOLDER_ENTRIES or len(found) > MAX_EXTENSIONS:
        raise SettingsError(f"{folder}: more than {MAX_EXTENSIONS} extensions or {MAX_FOLDER_ENTRIES} entries")
    return found


def record_path(paths: Paths) -> str:
    return os.path.join(paths.state_dir, "trusted.json")


def read_record(paths: Paths) -> dict[str, TrustEntry]:
    """What each trusted part held when it was trusted."""
    path = record_path(paths)
    content = read_file(path, MAX_RECORD_BYTES)
    try:
        # The standard library's JSON, since a path need not be valid Unicode.
        return {} if content is None else msgspec.convert(json.loads(content), dict[str, TrustEntry])
    except (ValueError, msgspec.ValidationError):
        raise SettingsError(f"{path}: damaged; delete it, then run `turnd trust` in each project") from None
