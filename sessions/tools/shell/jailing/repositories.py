"""What in a git repository decides which programs the user's git runs, and how a planted one is made harmless."""

import os
import re
import stat
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec import Struct

from sessions.system.folders import is_within
from sessions.system.git import pointed_to

NAMES_A_PATH = re.compile(r'(?im)^\s*(hookspath|fsmonitor|path)\s*=\s*"?([^"\n;#]+?)"?\s*$')
CREDENTIALS = re.compile(r"(?im)(?<=http://)[^/@\s]+@|(?<=https://)[^/@\s]+@|^[ \t]*extraheader\b.*")
SECTION = re.compile(r'\[([a-z]+)(?: "[^"\\]*")?\]')
SETTING = re.compile(r"([a-zA-Z]+) *= *(?!ext::)[^\\\r]*")
HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase symlinks autocrlf eol sparsecheckout",
    "extensions": "objectformat refstorage partialclone",
    "remote": "url pushurl fetch tagopt promisor partialclonefilter",
    "branch": "remote merge rebase",
    "submodule": "url active",
    "user": "name email",
    "commit": "gpgsign",
    "init": "defaultbranch",
}
SET_ASIDE = ".untrusted"


class Repository(Struct, frozen=True):
    root: str  # of the checkout
    own: str  # its git folder
    common: str  # where the objects and branches are: another folder for a linked worktree

    @classmethod
    def at(cls, root: str) -> "Repository":
        marker = os.path.join(root, ".git")
        own = pointed_to(marker) or marker
        common = pointed_to(os.path.join(own, "commondir")) or own
        return cls(root, os.path.realpath(own), os.path.realpath(common))

    @property
    def is_real(self) -> bool:
        return os.path.isfile(os.path.join(self.own, "HEAD")) and os.path.isdir(os.path.join(self.common, "objects"))

    def pointers(self) -> list[str]:
        """What `at`, `lenders` and `programs` read."""
        in_common = (os.path.join(self.common, name) for name in ("config", "hooks/", "objects/info/alternates"))
        return [os.path.join(self.root, ".git"), os.path.join(self.own, "commondir"), *in_common]

    def lenders(self) -> list[str]:
        """The stores from which it borrows objects."""
        objects = os.path.join(self.common, "objects")
        lines = small_text(os.path.join(objects, "info/alternates")).splitlines()
        stores = (os.path.realpath(os.path.join(objects, line)) for line in lines)
        return [store for store in stores if os.path.isdir(os.path.join(store, "pack"))]

    def config_without_credentials(self) -> str | None:
        """None if it holds none."""
        text = small_text(os.path.join(self.common, "config"))
        cleaned = CREDENTIALS.sub("", text)
        return None if cleaned == text else cleaned

    def programs(self) -> list[str]:
        """Hooks and config that lie outside its git folder."""
        hooks = os.path.join(self.common, "hooks")
        found = [hooks, os.path.join(self.common, "config")]
        with suppress(OSError):
            found += [entry.path for entry in os.scandir(hooks) if entry.is_symlink()]
        for key, value in NAMES_A_PATH.findall(small_text(os.path.join(self.common, "config"))):
            path = os.path.normpath(os.path.join(self.common if key.lower() == "path" else self.root, value))
            if key.lower() == "hookspath":
                path = path.removesuffix("/_")  # husky's hooks run the scripts one folder up
                if is_within(os.path.realpath(path), self.root):
                    with suppress(OSError):
                        os.makedirs(path, exist_ok=True)  # only what exists can be made read-only
            found.append(path)
        paths = map(os.path.realpath, found)
        return [path for path in paths if not is_within(path, self.common) and path != self.root]

    def disarm(self, writable: Sequence[str], guarded: Collection[str]) -> list[str]:
        """Set aside the hooks and settings that could run a program, where a jailed command may have made them."""

        def is_foreign(folder: str) -> bool:
            return folder not in guarded and not any(is_within(folder, each) for each in writable)

        if is_foreign(self.own) or is_foreign(self.common):  # a later jail would show what it points to
            return [set_aside(os.path.join(self.root, ".git"))]
        moved = []
        if self.common not in guarded and any(is_foreign(os.path.dirname(store)) for store in self.lenders()):
            moved.append(set_aside(os.path.join(self.common, "objects")))
        for folder in {self.own, self.common}.difference(guarded):
            hooks, config = os.path.join(folder, "hooks"), os.path.join(folder, "config")
            with suppress(OSError):
                if os.path.islink(hooks) or any(not name.endswith(".sample") for name in os.listdir(hooks)):
                    moved.append(set_aside(hooks))
            with suppress(OSError):
                status = os.lstat(config)
                lines = small_text(config).split("\n")
                kept = _harmless(lines)
                if (
                    kept != lines
                    or not stat.S_ISREG(status.st_mode)
                    or status.st_size != len("\n".join(lines).encode())
                ):
                    moved.append(set_aside(config))
                    with open(config, "x") as file:
                        file.write("\n".join(kept))
        return moved


def _harmless(lines: list[str]) -> list[str]:
    kept, allowed = [], list[str]()
    for line in lines:
        text = line.strip()
        if text.startswith("["):
            section = SECTION.fullmatch(text)
            allowed = HARMLESS.get(section[1], "").split() if section else []
            if allowed:
                kept.append(line)
        elif not text or ((setting := SETTING.fullmatch(text)) and setting[1].lower() in allowed):
            kept.append(line)
    return kept


def set_aside(path: str) -> str:
    """Nothing is deleted, since the user may have made it at the same moment."""
    if not os.access(folder := os.path.dirname(path), os.W_OK):
        os.chmod(folder, 0o755)
    taken = os.path.lexists(path + SET_ASIDE)
    os.rename(path, path + SET_ASIDE + ("-" + os.urandom(3).hex() if taken else ""))
    return path


def small_text(path: str) -> str:
    """The start of a regular file, or "". A command may have put a pipe there."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                return file.read(1 << 20).decode(errors="replace").replace("\0", "")
    return ""
