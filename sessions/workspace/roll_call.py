"""Finds the files whose status is no longer that in a tree's listings. All of it blocks.

Git does that three times as fast as Python, in threads. So a large tree's stamps are written out as the index of a
private, empty repository, and `git diff-files` names those that no longer fit. It reads no file's content.
"""

import os
import shutil
from collections import defaultdict
from contextlib import suppress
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

Names = dict[bytes, set[bytes]]  # by folder


def _is_called(entry: Entry) -> bool:
    return not entry.version.is_folder and entry.version.gap != "ignored"


class RollCall:
    """Whoever changes an entry calls `note`. The owner calls `close`."""

    def __init__(self, path: str, root: bytes, folders: Listings) -> None:
        self._path, self._root, self._folders = Path(path).absolute(), root, folders
        self._unindexed: set[tuple[bytes, bytes]] | None = None  # None: there is no index
        self._outdated = 0

    def note(self, folder: bytes, name: bytes, entry: Entry | None) -> None:
        if self._unindexed is None:
            return
        if entry and _is_called(entry):
            self._unindexed.add((folder, name))
        else:
            self._unindexed.discard((folder, name))
        self._outdated += not entry or entry.is_indexable

    def suspects(self, files: int) -> Names:
        """Every file that has changed is among them."""
        if files > FEWEST_FILES:
            try:
                return self._ask_git()
            except (GitError, OSError) as error:
                structlog.get_logger().info("a checkpoint checks its files without git", why=str(error))
                self._unindexed = None
        listed = ((path, self._folders[path].items()) for path in self._folders)
        return {path: {name for name, entry in entries if _is_called(entry)} for path, entries in listed}

    def close(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._path)

    def _ask_git(self) -> Names:
        if self._unindexed is None or self._outdated > MOST_OUTDATED:
            self._unindexed, self._outdated = self._write_index(), 0
        asked = (f"--git-dir={self._path}", "--work-tree=.", "diff-files", "--name-only", "-z")
        changed = git(self._root, *asked, users_config=False, seconds=PATIENCE_S).split(b"\0")[:-1]
        found = self._unindexed.union(os.path.split(os.path.join(self._root, path)) for path in changed)
        names: Names = defaultdict(set)
        for folder, name in found:
            names[folder].add(name)
        return names

    def _write_index(self) -> set[tuple[bytes, bytes]]:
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
