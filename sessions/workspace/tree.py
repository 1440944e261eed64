"""A workspace as its last scan found it, with the content of each file. All of it blocks.

Invariants:
1. A scan reports what differs from the scan before. Its caller records that and calls `save` in one transaction.
2. While changes count, a folder stays ignored or not as it was. So a changed .gitignore neither creates nor deletes.
3. What a scan reports has its true digest, whatever stood in for that in the copies.
"""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from sessions.system.folders import FolderOpener
from sessions.system.stamps import inode_at, is_before
from sessions.workspace import disk
from sessions.workspace.copies import Copies, Shelf, checksum_of
from sessions.workspace.findings import Findings, Found
from sessions.workspace.git_index import index_stamp, indexable_before
from sessions.workspace.ignores import Ignores
from sessions.workspace.ledger import Ledger
from sessions.workspace.listings import IN_PACKS, NO_COPY, NO_STAMP, Entries, Entry, Listings
from sessions.workspace.packs import FEWEST_FILES, Identity, identity_of
from sessions.workspace.roll_call import Names, RollCall
from sessions.workspace.survey import Survey, check_size
from sessions.workspace.versions import LARGEST_FILE, LARGEST_IGNORED_FILE, Version, digest_of
from sessions.workspace.watch import Watch

SLACK_BYTES = 16 << 20
DOT = ord(".")


class Tree:
    def __init__(
        self,
        ledger: Ledger,
        shelf: Shelf,
        root: bytes,
        own: Iterable[bytes],
        holds_secret: disk.HoldsSecret,
        watched_from: int,
    ) -> None:
        """`own` are turnd's folders, which are left out. The owner calls `close`."""
        self.root, self._watched_from = root, watched_from
        self._own, self._holds_secret = frozenset(own), holds_secret
        self._shelf, self._copies = shelf, Copies(shelf, holds_secret)
        self._survey: Survey | None = None  # during the first scan
        self._unread: dict[Identity, Entry] | None = None  # while git is being asked about them
        self._folders = Listings(ledger, root)
        self._roll_call = RollCall(shelf.roll, root, self._folders)
        self._files = self._bytes = 0
        self.unkept_files: frozenset[bytes] = frozenset()
        for path in self._folders:
            self._take_stock(path, self._folders[path])
        self._ignores = Ignores(root)
        self._rules_changed = False
        self._watch: Watch | None = None
        self._can_watch = True
        self._root_inode = self._scan_began_ns = 0
        self.checked_ns = 0  # when the status of all files was last looked at; 0: the next scan is to do so
        self.was_scanned = False
        self._linked: set[tuple[bytes, bytes]] = set()  # a write through another name makes no event here
        self._findings: Findings | None = None  # of the last scan, if its changes count

    @property
    def is_wasteful(self) -> bool:
        return self._copies.size > 2 * self._bytes + SLACK_BYTES

    @property
    def is_unsaved(self) -> bool:
        return bool(self._folders.unsaved)

    @property
    def watches_worth_keeping(self) -> int:
        """A small tree is checked again in no time."""
        return self._watch.size if self._watch and self._files > FEWEST_FILES else 0

    @property
    def lacks_index(self) -> bool:
        return self._roll_call.lacks_index(self._files)

    def prepare_index(self) -> None:
        self._roll_call.prepare(self._files)

    def rest(self) -> None:
        """Keep the watch, which spares the next scan a walk, but little memory."""
        self._folders.release()
        self._findings = None

    def doubt(self) -> None:
        """Have the next scan find what inotify misses: a write through an open mmap or a new hard link."""
        self.checked_ns = 0

    def covers(self, path: bytes) -> bool:
        return os.path.dirname(path) in self._folders

    def has_copied_a_secret(self) -> bool:
        return self._copies.have_a_secret()

    def close(self) -> None:
        self._stop_watching()
        self._copies.close()
        self._shelf.remove_roll()

    def is_unchanged(self) -> bool:
        """Whether a scan is sure to find nothing. It takes microseconds."""
        if not self._watch or self._watch.has_events() or self._linked or self._rules_changed:
            return False
        return bool(self._root_inode) and self._root_inode == inode_at(self.root) and self._ignores.is_untouched()

    def scan(self, counts: bool, between_folders: Callable[[], None], since_ns: int = 0) -> list[Found]:
        """Returns the changes if they count. After an exception, the tree is fit only to be closed."""
        self._findings = Findings(self._copies) if counts else None
        self._between_folders, self._scan_began_ns = between_folders, time.time_ns()
        is_first = not self._folders
        if is_first and not counts:
            self._survey = Survey(self.root, self._own, self._ignores, between_folders)
        touched = self._touched()
        if touched is not None:
            self._visit_all(touched)
        if not counts and (self._rules_changed or not self._ignores.is_current()):
            self._ignores, self._rules_changed, touched = Ignores(self.root), False, None
        if self._survey and self._survey.has_more_files_than(FEWEST_FILES) and self._shelf.packs.link(self.root):
            self._visit_all_with_packs()
        elif touched is None:
            self._visit_all({self.root: None}, leaving_indexable=not is_first)
        if touched is None or not self.checked_ns:
            if self._findings and touched is not None:
                self._findings.reported_until_ns = self._scan_began_ns
            if not is_first:
                self._visit_suspects()
            self.checked_ns = self._scan_began_ns
        self._survey = None
        if not counts and self._rules_changed:
            return self.scan(counts, between_folders)
        found = self._findings.finish(since_ns) if self._findings else []
        self._copies.flush()
        self._rules_changed |= counts and not self.was_scanned  # they have not been looked at
        self.was_scanned = True
        return found

    def save(self) -> None:
        self._folders.save()

    def load(self, version: Version) -> bytes | None:
        """The content of what the last scan reported, even with a secret learnt since: it may be the only copy."""
        return self._findings.load(version) if self._findings else None

    def _take_stock(self, path: bytes, entries: Entries) -> None:
        self._files += len(entries)
        for name, entry in entries.items():
            self._bytes += entry.size
            if entry.version.gap == "secret":
                self.unkept_files |= {os.path.join(path, name)}
            if self._copies.have_lost(entry):
                entry.stamp, entry.offset, entry.is_indexable = NO_STAMP, NO_COPY, False
                self._folders.unsaved.add(path)

    def _touched(self) -> Names | None:
        """None: anything may have changed."""
        inode, self._root_inode = self._root_inode, inode_at(self.root)
        if self._watch is None:
            return None
        touched = self._watch.touched()
        if touched is None or inode != self._root_inode or not self._watch.covers(self.root):
            return None
        for folder, name in self._linked:
            touched.setdefault(folder, set()).add(name)
        return touched

    def _start_watching(self) -> bool:
        if self._watch or not self._can_watch or self._files < self._watched_from:
            return False
        try:
            self._watch = Watch()
        except OSError:
            self._can_watch = False
        return self._can_watch

    def _stop_watching(self) -> None:
        if self._watch:
            self._watch.close()
        self._watch, self._can_watch = None, False

    def _visit_all_with_packs(self) -> None:
        """Take every file to be in the packs while git says which are, and then copy the rest."""
        unread = self._unread = {}
        self._roll_call.forget()
        with ThreadPoolExecutor(1) as beside:
            asking = beside.submit(self._shelf.packs.blobs, self.root)
            self._visit_all({self.root: None})
        self._unread = None
        for identity, blob in asking.result():
            if entry := unread.get(identity):
                entry.version = Version(entry.version.mode, blob)
        rest: Names = defaultdict(set)
        for path in self._folders:
            entries = self._folders[path]
            for name in [name for name, it in entries.items() if it.offset == IN_PACKS and not it.version.digest]:
                self._set(path, entries, name, None, 0)
                rest[path].add(name)
        self._visit_all(rest)

    def _visit_suspects(self) -> None:
        suspects = self._roll_call.suspects(self._files)
        for parent, name in map(os.path.split, self._ignores.ignoring_themselves):  # no watch sees their rule go
            suspects.setdefault(parent, set()).add(name)
        self._visit_all(suspects)

    def _visit_all(self, wanted: Names | dict[bytes, None], leaving_indexable: bool = False) -> None:
        """Look at some names in each folder, or, for None, at all that is under it."""
        due = sorted(wanted.items(), reverse=True)
        with closing(FolderOpener()) as opener:
            while due:
                path, names = due.pop()
                if names is not None and path not in self._folders:
                    continue
                self._between_folders()
                try:
                    folder = opener.open(path)
                    if names is None:
                        names = self._watched_names(path, folder, leaving_indexable)
                    due += ((inner, None) for inner in self._visit(path, folder, names))
                except disk.ABSENT:
                    self._drop_all(path, time.time_ns())
                except PermissionError:  # what is known of it stays, so that it does not count as deleted
                    continue
                if self._start_watching():
                    due = [(self.root, None)]

    def _watched_names(self, path: bytes, folder: int, leaving_indexable: bool) -> set[bytes]:
        entries = self._folders[path]
        if self._watch:
            try:
                self._watch.add(path, folder)
            except PermissionError:
                raise
            except OSError:
                self._stop_watching()
        names = {*disk.names_in(folder), *entries}
        return names - {name for name, it in entries.items() if it.is_indexable} if leaving_indexable else names

    def _visit(self, path: bytes, folder: int, names: Iterable[bytes]) -> list[bytes]:
        """Returns the folders to go into."""
        entries, inner, unread = self._folders[path], [], self._unread
        only_tracked, indexable_ns = self._ignores.is_only_for_tracked(path), indexable_before(self._scan_began_ns)
        for name in sorted(names):
            old = entries.get(name)
            try:
                status = os.lstat(name, dir_fd=folder)
            except FileNotFoundError:
                self._set(path, entries, name, None, os.fstat(folder).st_ctime_ns)
                continue
            is_folder = stat.S_ISDIR(status.st_mode)
            is_linked = status.st_nlink > 1 and not is_folder
            if is_linked and (path, name) not in self._linked:
                self._linked.add((path, name))
                self.doubt()  # its other name may be in the tree
            stamp = index_stamp(status)
            # A walk must itself come upon the links, and upon the rules for the folders that it goes into.
            is_indexable = status.st_ctime_ns < indexable_ns and not is_linked and name != b".gitignore"
            if old and old.stamp == stamp:
                if is_indexable and not old.is_indexable:
                    old.is_indexable = True
                    self._note(path, name, old)
                continue
            new, is_special = None, is_folder or name[0] == DOT or status.st_size > LARGEST_IGNORED_FILE
            if old or is_special or only_tracked:  # most files of a first scan need no judging
                if disk.is_staged(name):
                    continue
                if name == b".gitignore":
                    self._ignores.forget(path)
                new = self._left_out(path, name, status, old, only_tracked)
            if unread is not None and not (new or old or is_folder) and (size := status.st_size) <= LARGEST_FILE:
                entry = Entry(Version(status.st_mode), stamp, IN_PACKS, size, status.st_ino, is_indexable)
                entries[name] = unread[identity_of(status)] = entry
                self._files, self._bytes = self._files + 1, self._bytes + size
                continue
            new = new or self._copied(folder, name, status, stamp, old)
            if new and new.stamp == stamp:
                new.is_indexable = is_indexable
            self._set(path, entries, name, new, status.st_ctime_ns)
            if is_folder and new and not new.version.gap:
                inner.append(os.path.join(path, name))
        check_size(self._files, self._bytes)
        return inner

    def _left_out(
        self, parent: bytes, name: bytes, status: os.stat_result, old: Entry | None, only_tracked: bool
    ) -> Entry | None:
        """The entry of what is not to be copied."""
        if name == b".git":  # a folder or a file: only its coming and going is noted
            return Entry(Version(stat.S_IFDIR, gap="git"))
        is_folder = stat.S_ISDIR(status.st_mode)
        if is_folder or only_tracked or status.st_size > LARGEST_IGNORED_FILE:
            path = os.path.join(parent, name)
            if old and self._findings and is_folder == old.version.is_folder:
                is_ignored = old.version.gap == "ignored"
            elif only_tracked:
                is_ignored = not self._ignores.is_tracked(path)
            else:
                is_ignored = path in self._own or self._ignores.ignores(path, is_folder)
            if is_ignored:
                return Entry(Version(stat.S_IFDIR, gap="ignored") if is_folder else disk.uncopied(status, "ignored"))
        if old and old.version.gap == "secret" and old.version == disk.uncopied(status, "secret"):
            return old  # this daemon may not have met the secret
        return None

    def _copied(
        self, folder: int, name: bytes, status: os.stat_result, stamp: bytes, old: Entry | None
    ) -> Entry | None:
        if stat.S_ISDIR(status.st_mode) or not is_before(status.st_ctime_ns, self._scan_began_ns):
            stamp = NO_STAMP
        if self._survey and not stat.S_ISDIR(status.st_mode):
            self._survey.before_copying(self._copies.size)
        digest = checksum_of if old is None and not self._findings else digest_of
        version, content = disk.read_in(folder, name, status, self._holds_secret, digest)
        if version is None:
            return None
        if old:
            self._copies.give_digest(old, content)
            if old.version.digest == version.digest and old.offset >= 0:
                return Entry(version, stamp, old.offset, len(content), status.st_ino)
        return Entry(version, stamp, self._copies.add(content), len(content), status.st_ino)

    def _note(self, parent: bytes, name: bytes, entry: Entry | None) -> None:
        self._folders.unsaved.add(parent)
        self._roll_call.note(parent, name, entry)

    def _set(self, parent: bytes, entries: Entries, name: bytes, new: Entry | None, at_ns: int) -> None:
        old = entries.get(name)
        if new == old:
            return
        self._note(parent, name, new)
        if old:
            if self._findings:
                self._copies.give_digest(old)
            self._files, self._bytes = self._files - 1, self._bytes - old.size
        if new:
            self._files, self._bytes = self._files + 1, self._bytes + new.size
            entries[name] = new
        else:
            del entries[name]
            self._linked.discard((parent, name))
        check_size(self._files, self._bytes)
        before, after = old.version if old else None, new.version if new else None
        if before == after:
            return
        if before and before.is_folder and not (after and after.is_folder and not after.gap):
            self._drop_all(os.path.join(parent, name), at_ns)
        if after and after.gap == "secret":
            self.unkept_files |= {os.path.join(parent, name)}
        elif before and before.gap == "secret":
            self.unkept_files -= {os.path.join(parent, name)}
        if (name == b".gitignore" or (name == b".git" and parent == self.root)) and self.was_scanned:
            self._rules_changed = True
        if self._findings:
            self._findings.add(os.path.join(parent, name), old, new, at_ns)

    def _drop_all(self, folder: bytes, at_ns: int) -> None:
        if folder in self._folders:
            for name in list(entries := self._folders[folder]):
                self._set(folder, entries, name, None, at_ns)
            del self._folders[folder]
