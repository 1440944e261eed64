"""The workspace's file names, searched fuzzily as the user types.

All names are one string, shortest first, so a search is a few regular expressions that stop once they have enough.
"""

import os
import re
import shutil
import subprocess
import sysconfig
import threading
import time
from bisect import bisect_right
from itertools import accumulate, islice

FRESH_SECONDS = 5.0
MOST_BYTES = 16 << 20  # of names: about 300,000 files
MOST_FOUND = 50


class Names:
    def __init__(self, files: list[str]) -> None:
        folders: set[str] = set()
        for path in files:
            while (path := path.rpartition("/")[0]) and path not in folders:
                folders.add(path)
        self._paths = sorted([*files, *(folder + "/" for folder in folders)])
        self._paths.sort(key=len)
        lines = [f"\n/{path.lower()}" for path in self._paths]
        self._starts = [0, *accumulate(map(len, lines))]
        self._text = "".join(lines) + "\n"

    def search(self, query: str) -> list[str]:
        """Best first: by the start of the name, within the name, within the path, then by its letters in order."""
        query = query.lower()
        word, letters = re.escape(query), [re.escape(letter) for letter in query]
        if not query:
            patterns = [r"\n/[^./][^/\n]*+/?(?=\n)"]
        elif query in self._text:
            patterns = [rf"/{word}[^/\n]*+/?(?=\n)", rf"{word}[^/\n]*+/?(?=\n)", word]
        else:
            patterns = []
        found: dict[str, None] = {}
        for pattern in patterns:
            if len(found) < MOST_FOUND:
                found |= dict.fromkeys(self._matching(pattern, MOST_FOUND))
        if query and len(found) < MOST_FOUND:
            scattered = "".join(rf"[^{letter}\n]*+{letter}" for letter in letters)
            paths, in_name = self._matching(rf"\n{scattered}", 20 * MOST_FOUND), re.compile(scattered).match
            found |= dict.fromkeys(sorted(paths, key=lambda path: not in_name(os.path.basename(path).lower())))
        return list(found)[:MOST_FOUND]

    def _matching(self, pattern: str, most: int) -> list[str]:
        matches = islice(re.finditer(pattern, self._text), most)
        return [self._paths[bisect_right(self._starts, match.start()) - 1] for match in matches]


class FileIndex:
    """What git does not ignore. It is listed in the background, and again when a search finds the list old."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._names = Names([])
        self._listed = threading.Event()
        self._refresh()

    def search(self, query: str) -> list[str]:
        """Waits for the first listing, so call it off the screen's thread."""
        self._listed.wait()
        found = self._names.search(query)
        if time.monotonic() > self._fresh_until:
            self._refresh()
        return found

    def _refresh(self) -> None:
        self._fresh_until = float("inf")
        threading.Thread(target=self._list, daemon=True).start()

    def _list(self) -> None:
        try:
            self._names = Names(_files(self.root))
        finally:
            self._fresh_until = time.monotonic() + FRESH_SECONDS
            self._listed.set()


def _files(root: str) -> list[str]:
    ripgrep = shutil.which("rg", path=sysconfig.get_path("scripts")) or shutil.which("rg")
    if not (ripgrep and os.access(root, os.X_OK)):
        return []
    command = [ripgrep, "--files", "--no-config", "--hidden", "--glob=!.git", "--no-require-git", "--null"]
    with subprocess.Popen(
        command, cwd=root, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        assert process.stdout
        listing = process.stdout.read(MOST_BYTES)
        process.kill()
    return [path for path in os.fsdecode(listing).split("\0")[:-1] if path.isprintable()]
