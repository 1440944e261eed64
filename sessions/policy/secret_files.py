"""Keeps the secrets of a project's dotenv and key files known, while the files come and change.

A look compares the stamps of known files, and of those that the caller names. New files elsewhere are found by the
stamps of all folders: at every look in a small project, and in a large one as often as 5% of the time allows.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from itertools import chain, islice

import trio

from sessions.policy import credentials
from sessions.secrets import SHORTEST, Secret, Secrets, key_lines
from sessions.system.stamps import UNSETTLED, stamp_at, stamp_to_keep

DOTENV = (
    r"(?i)(?!.*\.(example|sample|template|dist|[jt]s|py)$)(\.env([._-].*)?|.*\.env|\.(envrc|flaskenv|npmrc|dev\.vars))"
)
KEY_FILE = r"(?i).*\.(pem|key|p8|asc)|id_\w+|[^.]*(key|secret|credential|account|adminsdk)[^.]*(\.(json|txt|ya?ml))?"
CANDIDATE = f"{DOTENV}|{KEY_FILE.removeprefix('(?i)')}"
# Other people's code, whose keys are test data, and build output.
SKIPPED = frozenset({".git", "node_modules", "site-packages", "__pycache__", "target", ".cache", ".tox", ".gradle"})
MOST_FOLDERS = 20_000
MOST_KEY_FILES = 100
MOST_NAMED = 32
MOST_REMEMBERED = 2_000
MOST_BYTES = 256 << 10
FEW = 32  # so many folders are swept at every look
MOST_ON_THE_LOOP = 500  # stamps: about a millisecond, which a hop to a thread would double
MOST_BYTES_ON_THE_LOOP = 64 << 10  # of all the named files
SMALL_FOLDER_BYTES = 8 << 10  # a few hundred names
SWEEP_SHARE = 0.05

Stamp = int | None


class SecretFiles:
    """Shared by the sessions of a workspace. It does nothing until its first look."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._folders: dict[str, Stamp] = {}
        self._files: dict[str, Stamp] = {}
        self.holders: frozenset[str] = frozenset()  # the files in which secrets were found
        self._read: dict[str, Stamp] = {}  # so that a file which calls name again and again is read once
        self._key_files = 0
        self._next_sweep = 0.0
        self._looking = trio.Lock()

    def glance(self, root: str) -> None:
        """For a caller that cannot wait: learn from the known files, and from new ones near the top."""
        if not self._looking.locked():
            self._folders.setdefault(root, UNSETTLED)
            pending = deque(_changed(dict(islice(self._folders.items(), FEW))))
            for _ in range(FEW):
                pending += self._list(pending.popleft()) if pending else ()
            self._update(False, [])

    async def look(self, roots: Sequence[str], text: str = "", cwd: str = "/", home: str = "~") -> None:
        """Learn from what is under `roots`, and from the files that `text`, a path or a command, names."""
        words = dict.fromkeys([text[:4096], *islice(re.findall(r"[\w./~@+-]+", text[:4096]), 4 * MOST_NAMED)])
        paths = (
            os.path.join(cwd, home + word[1:] if word[:2] == "~/" else word) for word in words if word[:1] not in "-"
        )
        found = dict(islice(_sizes_of_files(paths), MOST_NAMED))
        sizes = {path: size for path, size in found.items() if stamp_at(path) != self._read.get(path, UNSETTLED)}
        named, is_little = list(sizes), sum(sizes.values()) <= MOST_BYTES_ON_THE_LOOP
        async with self._held():
            for root in roots:
                self._folders.setdefault(root, UNSETTLED)
            sweeps = bool(roots) and (len(self._folders) <= FEW or time.monotonic() >= self._next_sweep)
            stamps = self._files | self._folders if sweeps else self._files
            began = time.thread_time()
            if is_little and len(stamps) <= MOST_ON_THE_LOOP and self._has_nothing_new(stamps):
                if sweeps:
                    self._swept(began)
                self._learn(named)
            else:
                await trio.to_thread.run_sync(self._update, sweeps, named)

    @asynccontextmanager
    async def _held(self) -> AsyncIterator[None]:
        """Every call looks, and taking even a free lock would cost each a round of the event loop."""
        try:
            self._looking.acquire_nowait()
        except trio.WouldBlock:
            await self._looking.acquire()
        try:
            yield
        finally:
            self._looking.release()

    def _has_nothing_new(self, stamps: dict[str, Stamp]) -> bool:
        """Quick, and False if in doubt. Each edit changes a folder, so one small folder is listed here."""
        changed = list(islice(_changed(stamps), 2))
        if len(changed) != 1 or not _is_small_folder(changed[0]) or changed[0] not in self._folders:
            return not changed
        files = len(self._files)
        return not list(self._list(changed[0])) and len(self._files) == files

    def _update(self, sweeps: bool, named: list[str]) -> None:
        if sweeps:
            began = time.thread_time()
            pending = deque(_changed(self._folders))
            self._swept(began)
            while pending:
                pending += self._list(pending.popleft())
        changed = list(_changed(self._files))
        self._files |= {path: stamp_to_keep(path) for path in changed}
        self._learn(changed + named)

    def _swept(self, began: float) -> None:
        self._next_sweep = time.monotonic() + (time.thread_time() - began) / SWEEP_SHARE

    def _list(self, folder: str) -> Iterator[str]:
        """Take note of its files, and yield its folders that are new."""
        self._folders[folder] = stamp_to_keep(folder)
        if self._folders[folder] is None:
            del self._folders[folder]
        is_candidate = re.compile(CANDIDATE).fullmatch
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if not entry.is_dir(follow_symlinks=False):
                    if is_candidate(entry.name) and entry.path not in self._files:
                        self._watch(entry.path, entry.name)
                elif entry.name == ".git":
                    self._files.setdefault(entry.path + "/config", UNSETTLED)  # a remote's URL may hold a token
                elif (
                    entry.name not in SKIPPED and entry.path not in self._folders and len(self._folders) < MOST_FOLDERS
                ):
                    self._folders[entry.path] = UNSETTLED
                    yield entry.path

    def _watch(self, path: str, name: str) -> None:
        """Folders are listed from the top, so a tree of test keys does not crowd out the project's own."""
        if not re.fullmatch(DOTENV, name):
            self._key_files += 1
            if self._key_files > MOST_KEY_FILES:
                return
        self._files[path] = UNSETTLED

    def _learn(self, paths: list[str]) -> None:
        if paths:
            if len(self._read) > MOST_REMEMBERED:
                self._read = {}
            self._read |= {path: stamp_to_keep(path) for path in paths}
            found = {path: list(_secrets_in(path)) for path in paths}
            self._secrets.learn(chain.from_iterable(found.values()))
            self.holders = self.holders.difference(found).union(filter(found.get, found))


def _sizes_of_files(paths: Iterable[str]) -> Iterator[tuple[str, int]]:
    for path in paths:
        try:
            status = os.stat(path)
        except (OSError, ValueError):  # most words name no file
            continue
        if stat.S_ISREG(status.st_mode):
            yield path, status.st_size


def _is_small_folder(path: str) -> bool:
    try:
        return os.stat(path).st_size <= SMALL_FOLDER_BYTES
    except OSError:
        return False


def _secrets_in(path: str) -> Iterator[Secret]:
    if not os.path.isfile(path):  # opening a pipe would block
        return
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES)
    except OSError:  # then no tool can read it either
        return
    yield from (Secret(content[start:end].decode()) for start, end in key_lines(content) if end - start >= SHORTEST)
    if re.fullmatch(DOTENV, os.path.basename(path)):
        yield from credentials.in_dotenv(content.decode("utf-8-sig", "replace"))
    elif path.endswith("/.git/config"):
        yield from credentials.in_urls(content.decode(errors="replace"))


def _changed(stamps: dict[str, Stamp]) -> Iterator[str]:
    return (path for path, stamp in list(stamps.items()) if stamp_at(path) != stamp)
