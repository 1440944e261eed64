"""The limits on a tree. A survey finds that one is past them before most of it has been copied. All of it blocks."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from itertools import accumulate, islice

from sessions.workspace.ignores import Ignores
from sessions.workspace.versions import LARGEST_FILE, LARGEST_IGNORED_FILE

MOST_FILES = 100_000
MOST_BYTES = 1 << 30


class TooLarge(Exception):
    def __init__(self) -> None:
        super().__init__(f"the folder has over {MOST_FILES:,} files or {MOST_BYTES >> 30} GiB that git does not ignore")


def check_size(files: int, size: int) -> None:
    if files > MOST_FILES or size > MOST_BYTES:
        raise TooLarge


class Survey:
    def __init__(
        self, root: bytes, own: Container[bytes], ignores: Ignores, between_folders: Callable[[], None]
    ) -> None:
        self._root, self._own, self._ignores, self._between_folders = root, own, ignores, between_folders
        self._copied_files, self._is_weighed = 0, False

    def before_copying(self, copied_bytes: int) -> None:
        """Raises TooLarge. Counting and weighing each take a walk, so they wait until much is being copied."""
        if self._copied_files == MOST_FILES // 50 and self.has_more_files_than(MOST_FILES):
            raise TooLarge
        self._copied_files += 1
        if copied_bytes > MOST_BYTES // 4 and not self._is_weighed:
            self._is_weighed = True
            if any(total > MOST_BYTES for total in accumulate(map(self._size_of_copy, self._files()))):
                raise TooLarge

    def has_more_files_than(self, most: int) -> bool:
        return any(islice(self._files(), most, None))

    def _files(self) -> Iterator[os.DirEntry[bytes]]:
        due = [self._root]
        while due:
            self._between_folders()
            folder = due.pop()
            if folder != self._root and (folder in self._own or self._ignores.ignores(folder, True)):
                continue
            with suppress(OSError), os.scandir(folder) as entries:  # the scan deals with what cannot be listed
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry
                    elif entry.name != b".git":
                        due.append(entry.path)

    def _size_of_copy(self, file: os.DirEntry[bytes]) -> int:
        try:
            size = file.stat(follow_symlinks=False).st_size
        except OSError:
            return 0
        is_left_out = size > LARGEST_FILE or (size > LARGEST_IGNORED_FILE and self._ignores.ignores(file.path, False))
        return 0 if is_left_out else size
