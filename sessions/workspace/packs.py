"""Lets a large repository's packs stand in for copies of the files that are as git stored them. All of it blocks.

The packs are hard-linked into a private repository, so neither a `gc` nor the loss of `.git` takes them away. A blob
stands in for a file only if the index has the file's present inode and change time, and git did not convert it. A
change of line ends shows in the size; a filter, `ident` or an encoding may not, so their files are left out.
"""

import os
import re
import shutil
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from io import BytesIO
from itertools import accumulate, groupby

import structlog

from sessions.system.folders import opened_folder
from sessions.system.git import GitError, blob_id, git
from sessions.system.stamps import inode_at, is_before
from sessions.workspace import disk
from sessions.workspace.git_index import LOW_HALF
from sessions.workspace.repository import folders_from_root

FEWEST_FILES = 1_000  # fewer are copied in the time that git takes to answer
BATCH_BYTES = 16 << 20
MOST_DAMAGED = 1_000  # blobs in a batch: git has to be started again after each
# The second fits nothing. Without it, git 2.39 looks up the attributes of a subfolder's files under wrong paths.
UNCONVERTED = (":(attr:!filter !ident !working-tree-encoding)", ":/.git")
INDEX_ENTRY = re.compile(  # if a git prints another form, nothing matches, and all files are copied
    rb"\d+ (\w+) \d\t[^\0]*\0  ctime: (\d+):(\d+)\n.*\n.*\tino: (\d+)\n.*\n  size: (\d+)\t.*\n"
)

Identity = tuple[int, int, int]  # as the index has them: a file's change time, half of its inode, and its size


def identity_of(status: os.stat_result) -> Identity:
    return status.st_ctime_ns, status.st_ino & LOW_HALF, status.st_size


class Packs:
    def __init__(self, path: str) -> None:
        self._path, self._links = path, os.path.join(path, "objects", "pack")
        self._source = os.path.join(path, "source")  # a symlink to the folder that they were linked from
        self._indexed_ns = 0

    @property
    def exist(self) -> bool:
        return os.path.isdir(self._links)

    def are_readable(self) -> bool:
        """Nothing of the private repository is synced, so a power cut may have damaged it."""
        with suppress(GitError):
            return self.exist and bool(self._cat_file("--batch-check", [b"HEAD"]))
        return False

    def outlived_bytes(self) -> int:
        """Of the packs that their repository has dropped. The others take no room."""
        with suppress(FileNotFoundError), os.scandir(self._links) as links:
            return sum(it.stat().st_size for it in links if inode_at(f"{self._source}/{it.name}") != it.stat().st_ino)
        return 0

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._path)

    def link(self, root: bytes) -> bool:
        """In place of those that were linked before. Returns False if there are none that would serve."""
        self.remove()
        try:
            return bool(folders_from_root(os.fsdecode(root))) and self._link(root)
        except (OSError, GitError) as error:  # as when they are on another file system
            structlog.get_logger().info("a checkpoint copies what git has too", why=str(error))
            self.remove()
            return False

    def blobs(self, root: bytes) -> list[tuple[Identity, bytes]]:
        """After `link`: each file that a blob stands in for, with that blob."""
        try:
            listing = git(root, "ls-files", "-z", "--stage", "--debug", "--", *UNCONVERTED)
            entries = [entry.groups() for entry in INDEX_ENTRY.finditer(listing)]
            stored_sizes = self._cat_file("--batch-check=%(objectsize)", [entry[0] for entry in entries]).splitlines()
        except GitError as error:
            structlog.get_logger().info("a checkpoint copies what git has too", why=str(error))
            return []
        return [
            ((changed_ns, int(inode), int(size)), blob)
            for (blob, seconds, rest, inode, size), stored in zip(entries, stored_sizes, strict=False)
            if size == stored and is_before(changed_ns := int(seconds) * 10**9 + int(rest), self._indexed_ns)
        ]

    def read(self, sizes: Mapping[bytes, int]) -> Iterator[tuple[bytes, bytes | None]]:
        """Each of these blobs with its content, or None if that is damaged or gone."""
        with_totals = zip(sizes, accumulate(sizes.values()), strict=True)
        for _, batch in groupby(with_totals, lambda pair: pair[1] // BATCH_BYTES):
            due = deque(blob for blob, _ in batch)
            patience = MOST_DAMAGED
            while due and patience > 0:
                try:
                    yield from self._read_some(due)
                    patience -= 1
                except GitError:  # it gets one more try; what is still due in the end is reported as gone
                    patience -= MOST_DAMAGED // 2
            yield from ((blob, None) for blob in due)

    def _read_some(self, due: deque[bytes]) -> Iterator[tuple[bytes, bytes | None]]:
        """Up to the one at which git stops."""
        answers = BytesIO(self._cat_file("--batch=%(objectsize)", due))
        while due:
            blob, header = due.popleft(), answers.readline().strip()
            content = answers.read(int(header) + 1) if header.isdigit() else b""
            yield blob, content[:-1] if content and blob_id(content[:-1], like=blob) == blob else None
            if not header or (header.isdigit() and len(content) <= int(header)):
                return

    def _link(self, root: bytes) -> bool:
        asked = ("--show-object-format", "--git-path", "index", "--git-path", "objects/pack")
        algorithm, *paths = git(root, "rev-parse", *asked).splitlines()
        index = os.stat(os.path.join(root, paths[0]))
        # A filter's work outlasts the attribute that called for it. What LFS does shows in the size.
        filters = git(root, "config", "--name-only", "--get-regexp", r"^filter\.", codes=(0, 1)).splitlines()
        if not all(name.startswith(b"filter.lfs.") for name in filters):
            return False
        with opened_folder(source := os.path.normpath(os.path.join(root, paths[-1]))) as folder:
            names = [name for name in disk.names_in(folder) if re.fullmatch(rb"\w+-\w+\.idx", name)]
            # Most objects are loose then, and asking for each in vain would take longer than copying.
            if sum(os.lstat(name, dir_fd=folder).st_size for name in names) < index.st_size // 20:
                return False
            git("/", "init", "--bare", "--template=", b"--object-format=" + algorithm, self._path, users_config=False)
            os.symlink(source, self._source)
            for name in (*names, *(name.removesuffix(b"idx") + b"pack" for name in names)):
                link = os.path.join(os.fsencode(self._links), name)
                os.link(name, link, src_dir_fd=folder, follow_symlinks=False)
                if not stat.S_ISREG(os.lstat(link).st_mode):
                    raise OSError("a pack is not a file")
        self._indexed_ns = min(index.st_mtime_ns, time.time_ns())
        return True

    def _cat_file(self, mode: str, blobs: Iterable[bytes]) -> bytes:
        """At a damaged pack git stops, and what it has said by then still holds."""
        arguments, feed = ("--git-dir=.", "cat-file", "--buffer", mode), b"\n".join((*blobs, b""))
        return git(self._path, *arguments, feed=feed, users_config=False, codes=(0, 128))
