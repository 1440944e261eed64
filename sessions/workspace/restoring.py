"""Carries changes over to files that may have changed since: for undo, redo and merge alike. All of it blocks.

Invariants:
1. A plan touches no file. It keeps the content of all that it would overwrite.
2. `carry_out` can be cut short at any point and run again.
"""

import os
import stat
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Literal

from sessions.system.folders import opened_folder
from sessions.system.git import GitError, blob_id, git
from sessions.workspace import disk
from sessions.workspace.ledger import Ledger
from sessions.workspace.repository import folders_from_root
from sessions.workspace.versions import Change, Gap, Version, digest_of, is_binary, shown

NEW_FOLDER = stat.S_IFDIR | 0o755
LABELS = ("-L", "checkout", "-L", "base", "-L", "session")
CONFLICT_CODES = range(128)  # `git merge-file` exits with the number of conflicts


def merge_text(base: bytes, ours: bytes, theirs: bytes, markers: bool = False) -> bytes | None:
    """None if the two sides conflict, unless that is to be marked in the text."""
    if any(map(is_binary, (base, ours, theirs))):
        return None
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second, tempfile.TemporaryFile() as third:
        names = []
        for file, content in ((first, ours), (second, base), (third, theirs)):
            file.write(content)
            file.flush()
            names.append(f"/proc/{os.getpid()}/fd/{file.fileno()}")
        try:
            codes = CONFLICT_CODES if markers else (0,)
            return git(b"/", "merge-file", "--stdout", "--quiet", *LABELS, *names, users_config=False, codes=codes)
        except GitError:  # without git, any two changes to one file conflict
            return None


def _is_folder(version: Version | None) -> bool:
    return version is not None and version.is_folder


def _version_at(path: bytes, holds_secret: disk.HoldsSecret, *expected: Version) -> tuple[Version | None, bytes]:
    """A file with a secret counts as a committed version that is expected there, if it has its very bytes."""
    version, content = disk.read(path, holds_secret)
    for each in expected:
        if version and (version.gap, each.gap) == ("secret", "committed"):
            _, held = disk.read(path, lambda _: False)
            if blob_id(held, like=each.digest) == each.digest:
                return Version(version.mode, each.digest, each.gap), b""
    return version, content


class Plan:
    def __init__(
        self, ledger: Ledger, holds_secret: disk.HoldsSecret, on_conflict: Literal["refuse", "overwrite", "mark"]
    ) -> None:
        self._ledger, self._holds_secret, self._on_conflict = ledger, holds_secret, on_conflict
        self.overruled: dict[bytes, str] = {}  # the conflicts that were not refused, and what became of them
        self._found: dict[bytes, Version | None] = {}
        self._planned: dict[bytes, Version | None] = {}
        self.conflicts: list[bytes] = []

    @property
    def changes(self) -> list[Change]:
        planned = (Change(path, self._found[path], version) for path, version in sorted(self._planned.items()))
        return [change for change in planned if change.before != change.after]

    def add(self, changes: Iterable[Change]) -> list[Change]:
        """Plan these changes, in order. Returns them as they will really be."""
        real = []
        for change in changes:
            current = self._now(change.path)
            self._planned[change.path] = self._carried_over(change, current)
            real.append(Change(change.path, current, self._planned[change.path]))
        real += [made for change in real if self._planned[change.path] for made in self._folders_for(change.path)]
        staying = {path for path in sorted({change.path for change in real}, reverse=True) if not self._has_room(path)}
        return [change for change in real if change.before != change.after and change.path not in staying]

    def add_with_folders(self, changes: Sequence[Change], root: bytes) -> None:
        """For changes to files alone: as git does, remove the folders that they empty."""
        needed: set[bytes] = set()
        emptied: set[bytes] = set()
        for change in changes:
            folder = change.path
            while (folder := os.path.dirname(folder)) != root:
                (needed if change.after else emptied).add(folder)
        self.add(change for change in changes if not change.after)
        self.add(Change(path, now, None) for path in emptied - needed if _is_folder(now := self._now(path)))
        self.add(change for change in changes if change.after)

    def _folders_for(self, path: bytes) -> list[Change]:
        """Plan the folders that are missing above it, so that taking the plan back removes them again."""
        missing = []
        while (holder := self._now(path := os.path.dirname(path))) is None:
            missing.append(path)
        if not holder.is_folder:
            return []
        for path in missing:
            self._planned[path] = self._found[path] if _is_folder(self._found[path]) else Version(NEW_FOLDER)
        return [Change(path, None, self._planned[path]) for path in missing]

    def gap_under(self, change: Change) -> Gap | None:
        """Why what is there now could not be kept, if it were overwritten."""
        return now.lasting_gap if (now := self._now(change.path, *change.versions)) else None

    def _now(self, path: bytes, *expected: Version) -> Version | None:
        if path not in self._found:
            version, content = _version_at(path, self._holds_secret, *expected)
            if version and version.has_content and not self._ledger.has(version):
                self._ledger.keep(version, content)
            self._found[path] = version
        return self._planned.get(path, self._found[path])

    def _carried_over(self, change: Change, current: Version | None) -> Version | None:
        base, wanted = change.before, change.after
        if current in (base, wanted):
            return wanted
        if base and current and not current.gap and stat.S_IFMT(base.mode) == stat.S_IFMT(current.mode):
            if wanted and stat.S_IFMT(wanted.mode) == stat.S_IFMT(base.mode):
                if (digest := self._merged(base, current, wanted)) is not None:
                    return Version(wanted.mode if current.mode == base.mode else current.mode, digest, wanted.gap)
            elif current.digest == base.digest:
                return wanted
        if current and wanted and current.digest == wanted.digest and _is_folder(current) == wanted.is_folder:
            return current
        if current is None and _is_folder(base) and _is_folder(wanted):
            return None
        if self._on_conflict == "refuse" or (self._on_conflict == "mark" and current and current.gap):
            self.conflicts.append(change.path)
            return current
        if self._on_conflict == "mark" and current and wanted and (marked := self._marked(base, current, wanted)):
            self.overruled[change.path] = "resolve the markers in it"
            return marked
        self.overruled[change.path] = "it has the session's version" if wanted else "the session deleted it"
        return wanted

    def _marked(self, base: Version | None, current: Version, wanted: Version) -> Version | None:
        if not (stat.S_ISREG(current.mode) and stat.S_ISREG(wanted.mode)):
            return None
        old, ours, theirs = map(self._ledger.content, (base, current, wanted))
        if (text := merge_text(old, ours, theirs, markers=True)) is None:
            return None
        self._ledger.keep(marked := Version(current.mode, digest_of(text)), text)
        return marked

    def _merged(self, base: Version, current: Version, wanted: Version) -> bytes | None:
        if current.digest in (base.digest, wanted.digest):
            return wanted.digest
        if wanted.digest == base.digest:
            return current.digest
        old, ours, theirs = (self._ledger.load(version) for version in (base, current, wanted))
        if old is None or ours is None or theirs is None or not stat.S_ISREG(base.mode):
            return None
        if (merged := merge_text(old, ours, theirs)) is None:
            return None
        self._ledger.keep(Version(base.mode, digest := digest_of(merged)), merged)
        return digest

    def _has_room(self, path: bytes) -> bool:
        planned, found = self._planned[path], self._found[path]
        if found and found.is_folder and not _is_folder(planned) and self._has_children(path):
            if planned:
                self.conflicts.append(path)
            self._planned[path] = found  # someone else's files are in it
            return False
        if planned and planned != found:
            parent = os.path.dirname(path)
            while (holder := self._now(parent)) is None:
                parent = os.path.dirname(parent)
            if not holder.is_folder:
                self.conflicts.append(path)
        return True

    def _has_children(self, path: bytes) -> bool:
        try:
            with opened_folder(path) as folder:
                children = [os.path.join(path, name) for name in disk.names_in(folder)]
        except OSError:
            return True
        return any(self._planned.get(child, True) for child in children)


def _content_of(ledger: Ledger, path: bytes, version: Version) -> bytes:
    if version.gap == "committed":
        for repository in folders_from_root(os.path.dirname(os.fsdecode(path)))[:1]:
            with suppress(GitError):
                return git(repository, "--no-replace-objects", "cat-file", "blob", version.digest)
        raise OSError("it held a credential, and git no longer has it")
    if (content := b"" if version.is_folder else ledger.load(version)) is None:
        raise OSError("the copy is gone")
    return content


def carry_out(ledger: Ledger, changes: Sequence[Change], holds_secret: disk.HoldsSecret) -> dict[bytes, str]:
    """Make a plan's changes. Returns the paths that were left, with the reason."""
    left: dict[bytes, str] = {}

    def attempt(change: Change, version: Version | None) -> None:
        try:
            current, _ = _version_at(change.path, holds_secret, *change.versions)
            if current == version:
                return
            if current and current != change.before and not (current.is_folder and _is_folder(change.after)):
                if current != change.after:
                    left[change.path] = "it was changed meanwhile"
            elif version:
                disk.put(change.path, version, _content_of(ledger, change.path, version))
            elif current:
                disk.remove(change.path, current)
        except OSError as error:
            left[change.path] = error.strerror or str(error)

    def writable(folder: Version | None) -> Version | None:
        return folder and Version(folder.mode | stat.S_IRWXU)

    for change in changes:
        if _is_folder(change.before) and change.before != writable(change.before):
            with suppress(OSError):  # what then fails inside it is reported
                if disk.read(change.path, holds_secret)[0] == change.before:
                    disk.put(change.path, Version(change.versions[0].mode | stat.S_IRWXU), b"")
    changes = [Change(c.path, writable(c.before), c.after) if _is_folder(c.before) else c for c in changes]
    for change in reversed(changes):
        if change.before and (change.after is None or change.before.is_folder != change.after.is_folder):
            attempt(change, None)
    for change in changes:
        if change.after and change.path not in left:
            attempt(change, writable(change.after) if change.after.is_folder else change.after)
    for change in reversed(changes):
        if _is_folder(change.after) and change.path not in left:
            attempt(change, change.after)
    return left


def notes_on(left: dict[bytes, str], most: int = 20) -> list[str]:
    notes = [f"{shown(path)} was left as it is: {why}" for path, why in list(left.items())[:most]]
    return notes + [f"and {len(left) - most:,} more were left"] * (len(left) > most)
