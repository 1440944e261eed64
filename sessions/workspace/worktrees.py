"""A git worktree that starts as an exact copy of a checkout, and what has been done in it since. All of it blocks.

Files are copied and compared here, not by git, which would run the repository's filters. A file's base is what it was
at the start or at the last merge; its content is kept, unless the commit that the worktree started from has it.
"""

import filecmp
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import filterfalse

import msgspec
from msgspec import Struct

from sessions.system.baton import Baton
from sessions.system.folders import FolderOpener, is_within, opened_folder, remove_tree
from sessions.system.git import GitError, blob_id, git, listed
from sessions.system.stamps import is_before, stamp_of
from sessions.workspace import disk
from sessions.workspace.git_index import indexable_before, tracked_stamp, write_index
from sessions.workspace.ignores import matcher
from sessions.workspace.ledger import Ledger, encode
from sessions.workspace.repository import folders_from_root
from sessions.workspace.versions import Change, Version, digest_of, shown


class Base(Struct, array_like=True, gc=False):
    version: Version | None
    stamp: int = 0
    blob: bytes = b""  # git's id for the content


class Worktree(Struct):
    path: bytes
    checkout: bytes  # the root of the one that it was made from
    branch: str
    commit: str
    is_whole: bool = False
    is_set_up: bool = False

    def save(self, ledger: Ledger) -> None:
        sql = "INSERT INTO worktrees VALUES (?1, ?2) ON CONFLICT DO UPDATE SET worktree = ?2"
        ledger.run(sql, self.path, encode(self))


def all_worktrees(ledger: Ledger) -> list[Worktree]:
    return [msgspec.msgpack.decode(row, type=Worktree) for (row,) in ledger.run("SELECT worktree FROM worktrees")]


def find(ledger: Ledger, workspace: bytes) -> Worktree | None:
    return next((worktree for worktree in all_worktrees(ledger) if is_within(workspace, worktree.path)), None)


def new_path(folder: str, workspace: str, name: str | None) -> bytes:
    words = re.findall(r"[A-Za-z0-9]+", name or os.path.basename(workspace))
    return os.fsencode(os.path.join(folder, "-".join((*words, ""))[:40] + os.urandom(3).hex()))


def create(
    ledger: Ledger, path: bytes, workspace: bytes, copy: Sequence[str], holds_secret: disk.HoldsSecret, baton: Baton
) -> bytes:
    """Returns the place of `workspace` in the new worktree."""
    if not (folders := folders_from_root(os.fsdecode(workspace))):
        raise GitError(f"a worktree needs a git repository, and {shown(workspace)} is in none")
    checkout = os.fsencode(folders[0])
    if not git(checkout, "rev-list", "--max-count=1", "--ignore-missing", "HEAD"):
        raise GitError(f"a worktree needs a first commit, and {shown(checkout)} has none")
    commit = git(checkout, "rev-parse", "HEAD").decode().strip()
    worktree = Worktree(path, checkout, "turnd/" + os.path.basename(path).decode(), commit)
    worktree.save(ledger)
    try:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        git(checkout, "worktree", "add", "--quiet", "--no-checkout", "-b", worktree.branch, path, commit)
        with baton.walk() as pause:
            bases = _copy_files(ledger, worktree, holds_secret, pause)
        for _ in _copied(worktree, _ignored_to_copy(checkout, os.path.relpath(workspace, checkout), copy)):
            continue
        inside = os.path.normpath(os.path.join(path, os.path.relpath(workspace, checkout)))
        os.makedirs(inside, exist_ok=True)
        with ledger.transaction():
            for name, base in bases.items():
                _save_base(ledger, worktree, None, name, base)
            worktree.is_whole = True
            worktree.save(ledger)
    except BaseException:
        remove(ledger, worktree)
        raise
    return inside


def remove(ledger: Ledger, worktree: Worktree) -> None:
    if os.path.lexists(worktree.path):
        remove_tree(worktree.path)
    # The user may have removed either, or the repository, or have the branch checked out.
    with suppress(GitError):
        git(worktree.checkout, "worktree", "remove", "--force", "--force", worktree.path)
    with suppress(GitError):
        git(worktree.checkout, "branch", "-D", worktree.branch)
    ledger.run("DELETE FROM worktrees WHERE path = ?", worktree.path)


def note_written(ledger: Ledger, path: bytes, before: Version | None, holds_secret: disk.HoldsSecret) -> None:
    """A file that `write` or `edit` made is work, even if git ignores it."""
    if (worktree := find(ledger, path)) is None:
        return
    name = os.path.relpath(path, worktree.path)
    known = ledger.run("SELECT 1 FROM bases WHERE worktree = ? AND path = ?", worktree.path, name)
    if not known and b".git" not in name.split(b"/"):
        is_copy = before == disk.read(os.path.join(worktree.checkout, name), holds_secret)[0]
        _save_base(ledger, worktree, None, name, Base(before if is_copy else None))


def follow_checkout(ledger: Ledger, worktree: Worktree, checkout: bytes) -> None:
    """The repository has moved."""
    worktree.checkout = checkout
    worktree.save(ledger)
    with suppress(GitError):  # before 2.29 git cannot; merging does without
        git(checkout, "worktree", "repair", worktree.path)


def has_commits_left_behind(worktree: Worktree) -> bool:
    """Whether its branch has commits that are neither in its files nor in another branch."""
    branch = f"refs/heads/{worktree.branch}"
    try:
        head = [git(worktree.path, "rev-parse", "HEAD").decode().strip()] if os.path.isdir(worktree.path) else []
        others = [worktree.commit, *head, f"--exclude={worktree.branch}", "--branches", "--remotes"]
        return bool(git(worktree.checkout, "rev-list", "--max-count=1", "--ignore-missing", branch, "--not", *others))
    except GitError:  # the repository is gone, and its commits with it
        return False


class Work:
    """What differs in a worktree from its bases, as changes to the checkout that it was made from."""

    def __init__(self, ledger: Ledger, worktree: Worktree, holds_secret: disk.HoldsSecret) -> None:
        self._ledger, self._worktree, self._holds_secret = ledger, worktree, holds_secret
        sql = """SELECT path, base FROM bases LEFT JOIN steps ON step = number
            WHERE worktree = ? AND NOT coalesce(undone, 0) ORDER BY bases.rowid"""
        decode = msgspec.msgpack.Decoder(Base).decode
        self._bases = {name: decode(base) for name, base in ledger.run(sql, worktree.path)}
        self.checkout = worktree.checkout
        self.changes: list[Change] = []
        if not os.path.isdir(worktree.path):
            return
        untouched = set(self._untouched())
        for name in sorted({*self._bases, *_files(worktree.path, untouched)} - untouched):
            base, own, original = self._bases.get(name, Base(None)), *self._both(name)
            now = disk.read(own, holds_secret)[0]
            change = Change(original, base.version, None if now and now.is_folder else now)
            if change.before != change.after and not (change.gap and _are_same(own, original)):
                self.changes.append(change)

    def kept(self, change: Change) -> Change:
        """The change with its contents in the ledger. Without the base's, it can only conflict, never be merged."""
        name = os.path.relpath(change.path, self._worktree.checkout)
        base = self._bases.get(name)
        if base and base.version and base.blob and not self._ledger.has(base.version):
            with suppress(GitError):
                content = git(self._worktree.checkout, "cat-file", "blob", base.blob)
                if digest_of(content) == base.version.digest and not self._holds_secret(content):
                    self._ledger.keep(base.version, content)
        now, content = disk.read(self._both(name)[0], self._holds_secret)
        after = self._ledger.keep_for(
            Change(name, None, change.after), lambda version: content if version == now else None
        )
        return Change(change.path, change.before, after.after)

    def note_merged(self, step: int, changes: Sequence[Change]) -> None:
        """They count as merged for as long as that step is not undone."""
        for change in changes:
            name = os.path.relpath(change.path, self._worktree.checkout)
            _save_base(self._ledger, self._worktree, step, name, Base(change.after))

    def note_unmerged(self, paths: Iterable[bytes]) -> None:
        """Take back `note_merged` for the files that could not be written."""
        newest = "SELECT max(rowid) FROM bases WHERE worktree = ? AND path = ? AND step IS NOT NULL"
        for path in paths:
            name = os.path.relpath(path, self.checkout)
            self._ledger.run(f"DELETE FROM bases WHERE rowid = ({newest})", self._worktree.path, name)

    def _untouched(self) -> Iterator[bytes]:
        with opened_folder(self._worktree.path) as root:
            for name, base in self._bases.items():
                try:
                    if stamp_of(os.lstat(name, dir_fd=root)) == base.stamp:
                        yield name
                except disk.ABSENT:
                    continue

    def _both(self, name: bytes) -> tuple[bytes, bytes]:
        return os.path.join(self._worktree.path, name), os.path.join(self._worktree.checkout, name)


def _are_same(first: bytes, second: bytes) -> bool:
    if os.path.isfile(first) and os.path.isfile(second):
        return filecmp.cmp(first, second, shallow=False)
    return not (os.path.lexists(first) or os.path.lexists(second))


def _save_base(ledger: Ledger, worktree: Worktree, step: int | None, name: bytes, base: Base) -> None:
    kept = base.version.digest if base.version and not base.blob else None
    ledger.run("INSERT INTO bases VALUES (?, ?, ?, ?, ?)", worktree.path, step, name, encode(base), kept)


def _files(root: bytes, but: Container[bytes] = ()) -> Iterator[bytes]:
    """All that git does not ignore, in submodules and inner repositories too."""
    try:
        if not os.path.lexists(os.path.join(root, b".git")):
            raise GitError
        names = list(dict.fromkeys(listed(root, "--cached", "--others", "--exclude-standard")))
    except GitError:  # a submodule's copy, or a repository that was damaged or deleted
        names = [name for name in os.listdir(root) if name != b".git"]
    for name in filterfalse(but.__contains__, names):
        if os.path.isdir(path := os.path.join(root, name)) and not os.path.islink(path):
            yield from (os.path.join(name, inner) for inner in _files(path))
        elif not disk.is_staged(os.path.basename(name)):
            yield name


def _copy_files(
    ledger: Ledger, worktree: Worktree, holds_secret: disk.HoldsSecret, pause: Callable[[], None]
) -> dict[bytes, Base]:
    """Also makes the index. With the files' stamps there, neither git nor a first checkpoint has to read them."""
    listing = git(worktree.path, "ls-tree", "-rz", worktree.commit).split(b"\0")[:-1]
    committed, old_ns = {line.split(None, 3)[2] for line in listing}, indexable_before(time.time_ns())
    bases, indexed = {}, {}
    for path, name, folder in _copied(worktree, _files(worktree.checkout)):
        status = os.lstat(name, dir_fd=folder)
        version, content = disk.read_in(folder, name, status, holds_secret)
        base = bases[path] = Base(version, stamp_of(status) if is_before(status.st_mtime_ns, status.st_ctime_ns) else 0)
        if version and version.has_content:
            if (blob := blob_id(content, like=worktree.commit)) not in committed:
                ledger.keep(version, content)
            else:
                base.blob = blob
                if status.st_mtime_ns < old_ns:
                    indexed[path] = tracked_stamp(status) + bytes.fromhex(blob.decode())
        pause()
    index = os.path.join(worktree.path, git(worktree.path, "rev-parse", "--git-path", "index").removesuffix(b"\n"))
    write_index(index, indexed, len(worktree.commit) // 2)
    # This keeps each entry that is as in the commit, and makes the others so.
    git(worktree.path, "read-tree", "-m", "-i", "--no-recurse-submodules", worktree.commit)
    return bases


def _copied(worktree: Worktree, paths: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, int]]:
    """Copy them from the checkout. Yields each that was there, with its name and its open folder in the worktree."""
    names_by_folder = defaultdict(list)
    for path in paths:
        parent, slash, name = path.rpartition(b"/")
        names_by_folder[parent + slash].append(name)
    with closing(FolderOpener()) as sources, closing(FolderOpener(create=True)) as targets:
        for parent, names in sorted(names_by_folder.items()):
            with suppress(*disk.ABSENT):  # git still lists the files of a folder that was deleted
                source = sources.open(os.path.join(worktree.checkout, parent))
                target = targets.open(os.path.join(worktree.path, parent))
                yield from ((parent + name, name, target) for name in names if disk.copy(source, target, name))


def _ignored_to_copy(checkout: bytes, workspace: bytes, patterns: Sequence[str]) -> list[bytes]:
    """The patterns are relative to the workspace, which is relative to the checkout."""
    if not patterns:
        return []
    fits = matcher(patterns)
    ignored = listed(os.path.join(checkout, workspace), "--others", "--ignored", "--exclude-standard")
    return [os.path.normpath(os.path.join(workspace, name)) for name in ignored if fits(name)]
