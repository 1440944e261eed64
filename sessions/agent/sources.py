"""Reads the user's Markdown files, and can tell later whether reading them again would give anything new."""

import os
import re
from collections.abc import Iterator

from sessions.policy.secret_files import CANDIDATE
from sessions.settings.errors import SettingsError
from sessions.settings.files import read_file
from sessions.system.folders import is_within
from sessions.system.stamps import UNSETTLED, stamp_at, stamp_to_keep

MAX_CHARACTERS = 64_000
MAX_ENTRIES = 500  # of one folder
MAX_TOTAL_ENTRIES = 4_000


class Unusable(Exception):
    """Why a file is skipped, as a clause that starts with "it"."""


class Sources:
    def __init__(self) -> None:
        self._stamps: dict[str, int] = {}
        self._seldom: dict[str, int] = {}
        self._missing: set[str] = set()
        self._too_recent = False
        self._entries = 0

    def have_changed(self, thorough: bool) -> bool:
        if self._too_recent or any(os.access(path, os.F_OK) for path in self._missing):
            return True
        stamps = self._stamps | self._seldom if thorough else self._stamps
        return list(map(stamp_at, stamps)) != list(stamps.values())

    def check_seldom(self, path: str) -> None:
        """Leave this file to thorough checks. 200 stamps would add 0.5 ms to each turn."""
        if path in self._stamps:
            self._seldom[path] = self._stamps.pop(path)

    def exists(self, path: str) -> bool:
        if (stamp := stamp_to_keep(path)) is None:
            self._missing.add(path)
            return os.path.islink(path)
        self._stamps.setdefault(path, stamp)
        self._too_recent |= stamp == UNSETTLED
        return True

    def names_in(self, folder: str) -> list[str]:
        try:
            names = sorted(name for name in os.listdir(folder) if name[0] != ".") if self.exists(folder) else []
        except NotADirectoryError:
            return []
        except OSError as error:
            raise Unusable(f"it cannot be read: {error.strerror}") from None
        self._entries += len(names)
        if len(names) > MAX_ENTRIES or self._entries > MAX_TOTAL_ENTRIES:  # links can make a small tree endless
            raise Unusable(f"it has more than {MAX_ENTRIES} entries, or comes after {MAX_TOTAL_ENTRIES:,} in all")
        return names

    def markdown_in(self, folder: str, prefix: str = "") -> Iterator[tuple[str, str]]:
        """Each file's name and path, two folders deep. `git/sync.md` is named `git:sync`."""
        for name in self.names_in(folder):
            if name.endswith(".md"):
                yield prefix + name.removesuffix(".md"), f"{folder}/{name}"
            elif prefix.count(":") < 2:
                yield from self.markdown_in(f"{folder}/{name}", f"{prefix}{name}:")

    def text(self, path: str, within: str | None, limit: int = MAX_CHARACTERS) -> str:
        """A project's file stays `within` its root: a clone must not send the user's other files to the provider."""
        self.exists(path)
        real = os.path.realpath(path)
        if within is not None and (not is_within(real, within) or is_within(real, os.path.join(within, ".git"))):
            raise Unusable("it is, or links to, a file outside the project")
        if re.fullmatch(CANDIDATE, os.path.basename(real)):
            raise Unusable("it is, or links to, a file that is named like one with secrets")
        try:
            text = (read_file(path) or b"").decode("utf-8-sig")
        except SettingsError as error:
            raise Unusable(f"it is unreadable ({str(error).removeprefix(f'{path}: ')})") from None
        except UnicodeError:
            text = "\0"
        if "\0" in text:  # as UTF-16 without a byte order mark has
            raise Unusable("it is not UTF-8; save it as UTF-8")
        if len(text) > limit:
            raise Unusable(f"it is longer than {limit:,} characters")
        return text.replace("\r\n", "\n").replace("\r", "\n").strip()
