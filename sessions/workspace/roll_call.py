"""Finds the files whose status is no longer that in a tree's listings. All of it blocks.

Git does that three times as fast as Python, in threads. So a large tree's stamps are written out as the index of a
private, empty repository, and `git diff-files` names those that no longer fit. It reads no file's content.
"""

import os
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import structlog

from sessions.system.git import GitError, blob_id, git
from sessions.workspace.git_index import write_index
from sessions.workspace.listings import Entry, Listings

FEWEST_FILES = 300  # fewer are checked in the time that git takes to start
MOST_OUTDATED = 500  # entries; then a new index is worth its writing
PATIENCE_S = 10
LONGEST_FOLDER = 3800  # so that git can look up the paths in it
EMPTY_BLOB = bytes.fromhex(blob_id(b"", like="0" * 40).decode())  # with any other id, an empty file counts as changed

Place = tuple[bytes, bytes]  # a folder, and a name in it
Names = dict[bytes, set[bytes]]  # by folder


def _is_called(entry: Entry | None) -> bool:
    return entry is not None and not entry.version.is_folder and entry.version.gap != "ignored"


class RollCall:
    """Whoever changes an entry calls `note`, or `forget` for many."""

    def __init__(self, path: str, root: bytes, folders: Listings) -> None:
        self._path, self._root, self._folders = Path(path).absolute(), root, folders
        self._unindexed: set[Place] | None = None  # None: there is no index
        self._outdated, self._can_ask = 0, True

    def note(self, folder: bytes, name: bytes, entry: Entry | None) -> None:
        if self._unindexed is not None:
            self._unindexed.add((folder, name))
            self._outdated += entry is None or entry.is_indexable

    def forget(self) -> None:
        self._unindexed = None

    def lacks_index(self, files: int) -> bool:
        return self._asks_git(files) and (self._unindexed is None or self._outdated > MOST_OUTDATED)

    def prepare(self, files: int) -> None:
        """Raises OSError."""
        if self.lacks_index(files):
            self.forget()
            self._unindexed, self._outdated = self._write_index(), 0

    def suspects(self, files: int) -> Names:
        """Every file that has changed is among them."""
        names: Names = defaultdict(set)
        for folder, name in self._candidates(files):
            if folder in self._folders and _is_called(self._folders[folder].get(name)):
                names[folder].add(name)
        return names

    def _asks_git(self, files: int) -> bool:
        return files > FEWEST_FILES and self._can_ask

    def _candidates(self, files: int) -> Iterable[Place]:
        if self._asks_git(files):
            try:
                return self._ask_git(files)
            except (GitError, OSError) as error:
                structlog.get_logger().info("a checkpoint checks its files without git", why=str(error))
                self._unindexed, self._can_ask = None, False
        return ((folder, name) for folder in self._folders for name in self._folders[folder])

    def _ask_git(self, files: int) -> set[Place]:
        if not (self._path / "index").exists():
            self.forget()
        self.prepare(files)
        asked = (f"--git-dir={self._path}", "--work-tree=.", "diff-files", "--name-only", "-z")
        changed = git(self._root, *asked, users_config=False, seconds=PATIENCE_S).split(b"\0")[:-1]
        return {os.path.split(os.path.join(self._root, path)) for path in changed}.union(self._unindexed or ())

    def _write_index(self) -> set[Place]:
        """Returns the files that it lacks."""
        entries, unindexed, top = {}, set(), len(os.path.join(self._root, b""))
        for folder in self._folders:
            start = os.path.join(folder, b"")[top:]
            is_short = len(start) < LONGEST_FOLDER
            for name, entry in self._folders[folder].items():
                if entry.is_indexable and is_short:
                    entries[start + name] = entry.stamp + EMPTY_BLOB
                elif _is_called(entry):
                    unindexed.add((folder, name))
        for folder_name in ("objects", "refs"):
            (self._path / folder_name).mkdir(parents=True, exist_ok=True)
        (self._path / "HEAD").write_text("ref: refs/heads/none\n")
        write_index(f"{self._path}/index", entries, len(EMPTY_BLOB))
        return unindexed
