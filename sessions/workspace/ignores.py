"""What git ignores in a folder, whether or not it is in a repository. All of it blocks."""

import os
import re
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cached_property, lru_cache

from sessions.system.git import GitError, git, listed
from sessions.system.stamps import stamp_of
from sessions.workspace.repository import folders_from_root
from sessions.workspace.versions import LARGEST_IGNORED_FILE

Matcher = Callable[[bytes], bool | None]  # of a relative path, which ends in / for a folder; None: no pattern fits


def matcher(lines: Iterable[str]) -> Matcher:
    from pathspec import GitIgnoreSpec  # late: 15 ms that most daemons need not spend at their start

    patterns, words = list(GitIgnoreSpec([]).patterns), list[str]()
    for line in lines:
        with suppress(ValueError):  # git skips a malformed pattern too
            for pattern in GitIgnoreSpec.from_lines([line], backend="simple").patterns:
                if pattern.include is not None:
                    patterns.append(pattern)
                    words.append(_needed_word(line))

    @lru_cache(256)
    def spec_of(numbers: tuple[int, ...]) -> GitIgnoreSpec:
        return GitIgnoreSpec([patterns[number] for number in numbers], backend="simple")

    def fits(path: bytes) -> bool | None:
        text = os.fsdecode(path)  # trying every pattern on every folder would take a third of a scan
        numbers = tuple([number for number, word in enumerate(words) if word in text])
        return spec_of(numbers).check_file(text).include if numbers else None

    return fits


def _needed_word(pattern: str) -> str:
    """One that every path which fits has. It may be empty."""
    words: list[str] = re.findall(r"[\w.-]*", re.split(r"[\[\\]", pattern)[0])
    return max(words, key=len)


def _lines(path: bytes) -> list[str]:
    with suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size <= LARGEST_IGNORED_FILE:
            with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
                return file.read().splitlines()
    return []


def _stamp(path: bytes) -> int | None:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None


class Ignores:
    """It reads each file of rules once. `is_current` says when a new one is needed."""

    def __init__(self, root: bytes) -> None:
        self._root = root
        self._repository = next(map(os.fsencode, folders_from_root(os.fsdecode(root))), None)
        self._rules: dict[bytes, Matcher | None] = {}
        self._applying: dict[bytes, list[tuple[bytes, Matcher]]] = {}
        self._stamps: dict[bytes, int | None] = {}
        self._tracked: set[bytes] = set()  # files that git tracks although a rule fits them, and their folders
        self._index_stamp: int | None = -1  # -1: they have not been needed
        self.ignoring_themselves: set[bytes] = set()

    def is_untouched(self) -> bool:
        """Like `is_current`, but it runs no git, and so says no if the index has changed in any way."""
        index = {self._git_files[0]: self._index_stamp} if self._index_stamp != -1 and self._git_files else {}
        return all(_stamp(path) == stamp for path, stamp in (self._stamps | index).items())

    def is_current(self) -> bool:
        if any(_stamp(path) != stamp for path, stamp in self._stamps.items()):
            return False
        return self._index_stamp == -1 or not self._reread_index()

    def forget(self, folder: bytes) -> None:
        self._rules.pop(os.path.join(folder, b".gitignore"), None)
        self._applying.clear()

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        if not (self._fits(path + b"/" * is_folder) or (is_folder and self._ignores_itself(path))):
            return False
        if self._index_stamp == -1 and self._repository:
            self._reread_index()
        return path not in self._tracked

    def is_only_for_tracked(self, folder: bytes) -> bool:
        """Whether it is an ignored folder that is looked into because git tracks something in it."""
        return folder in self._tracked

    def is_tracked(self, path: bytes) -> bool:
        return path in self._tracked

    def _fits(self, path: bytes) -> bool:
        for base, rules in self._rules_in(path.rstrip(b"/").rpartition(b"/")[0] or b"/"):
            if (verdict := rules(path[len(base) :].lstrip(b"/"))) is not None:
                return verdict
        return False

    def _rules_in(self, folder: bytes) -> list[tuple[bytes, Matcher]]:
        """All that apply there, the strongest first, each with the folder that its patterns start from."""
        top, unknown = self._repository or self._root, [folder]
        while unknown[-1] != top and unknown[-1] not in self._applying:
            unknown.append(os.path.dirname(unknown[-1]))
        applying: list[tuple[bytes, Matcher]] = []
        for base in reversed(unknown):
            if base not in self._applying:
                files = [os.path.join(base, b".gitignore"), *(self._git_files[1:] if base == top else ())]
                self._applying[base] = [(base, rules) for file in files if (rules := self._read(file))] + applying
            applying = self._applying[base]
        return applying

    def _read(self, file: bytes) -> Matcher | None:
        if file not in self._rules:
            if not file.startswith(self._root + b"/") or not file.endswith(b"/.gitignore"):  # no scan sees it
                self._stamps[file] = _stamp(file)
            self._rules[file] = matcher(lines) if (lines := _lines(file)) else None
        return self._rules[file]

    def _ignores_itself(self, folder: bytes) -> bool:
        """As a virtualenv or a tool's cache does."""
        file = folder + b"/.gitignore"
        if os.access(file, os.F_OK) and [line for line in _lines(file) if line and line[0] != "#"] == ["*"]:
            self.ignoring_themselves.add(folder)
        else:
            self.ignoring_themselves.discard(folder)
        return folder in self.ignoring_themselves

    @cached_property
    def _git_files(self) -> list[bytes]:
        """The repository's index, then its files of rules that are outside the working tree."""
        if not self._repository:
            return []
        config = os.environb.get(b"XDG_CONFIG_HOME") or os.path.expanduser(b"~/.config")
        default = b"--default=" + config + b"/git/ignore"
        try:
            found = git(self._root, "rev-parse", "--git-path", "index", "--git-path", "info/exclude")
            found += git(self._root, "config", "--path", default, "core.excludesFile")
        except GitError:  # it is a plain folder, as far as can be told
            return []
        return [os.path.join(self._root, line) for line in found.splitlines()]

    def _reread_index(self) -> bool:
        """Returns whether the tracked files differ now."""
        known, stamp = self._tracked, _stamp(self._git_files[0]) if self._git_files else None
        if stamp == self._index_stamp:
            return False
        self._index_stamp, self._tracked = stamp, set()
        with suppress(GitError):  # a damaged index tracks nothing
            for path in listed(self._root, "--cached", "--ignored", "--exclude-standard") if stamp else ():
                self._tracked.add(path := os.path.join(self._root, path))
                while (path := os.path.dirname(path)) != self._root and self._is_ignored_at_any_level(path):
                    self._tracked.add(path)
        return self._tracked != known

    def _is_ignored_at_any_level(self, folder: bytes) -> bool:
        if folder in self._tracked or self._fits(folder + b"/") or self._ignores_itself(folder):
            return True
        return (parent := os.path.dirname(folder)) != self._root and self._is_ignored_at_any_level(parent)
