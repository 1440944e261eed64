"""Finds out that a tree is too large for checkpoints before most of it has been copied. All of it blocks."""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from itertools import accumulate, islice

from sessions.workspace.ignores import Ignores
from sessions.workspace.versions import LARGEST_FILE, LARGEST_IGNORED_FILE


class Survey:
    def __init__(
        self, root: bytes, own: Container[bytes], ignores: Ignores, check_cancelled: Callable[[], None]
    ) -> None:
        self._root, self._own, self._ignores, self._check_cancelled = root, own, ignores, check_cancelled

    def has_more_files_than(self, most: int) -> bool:
        return any(islice(self._files(), most, None))

    def has_more_bytes_than(self, most: int) -> bool:
        return any(total > most for total in accumulate(map(self._size_of_copy, self._files())))

    def _files(self) -> Iterator[os.DirEntry[bytes]]:
        due = [self._root]
        while due:
            self._check_cancelled()
            with suppress(OSError), os.scandir(due.pop()) as entries:  # the scan deals with what cannot be listed
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        yield entry
                    elif not (
                        entry.name == b".git" or entry.path in self._own or self._ignores.ignores(entry.path, True)
                    ):
                        due.append(entry.path)

    def _size_of_copy(self, file: os.DirEntry[bytes]) -> int:
        try:
            size = file.stat(follow_symlinks=False).st_size
        except OSError:
            return 0
        is_left_out = size > LARGEST_FILE or (size > LARGEST_IGNORED_FILE and self._ignores.ignores(file.path, False))
        return 0 if is_left_out else size
