"""What a jail shows. Nothing is there unless it is mounted, and nothing can be written unless it says so."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from sessions.system.folders import is_within
from sessions.tools.shell.jailing.homes import entered
from sessions.tools.shell.keepers import KEEPER

SYSTEM = (
    *("/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/sys", "/var/lib", "/var/cache"),
    *("/nix", "/gnu", "/snap", "/run/current-system", "/run/wrappers", "/home/linuxbrew/.linuxbrew"),
)
SYSTEM_CREDENTIALS = ("/etc/shadow", "/etc/shadow-", "/etc/gshadow", "/etc/gshadow-", "/etc/ssh", "/etc/ssl/private")
PYTHON = os.path.realpath(sys.executable)
SERVER = (PYTHON, "-I", "-S", "/run/turnd/keeper.py", "jail")


class Mount(Struct, frozen=True, array_like=True):
    kind: Literal["read", "write", "link", "hide"]
    source: str  # for a link, its target; for what is hidden, the thing itself
    identity: tuple[int, int] = (0, 0)  # a file that is replaced outside loses its mount, so the jail is outdated


class Mounts:
    """By the path inside. What is mounted later at the same path wins."""

    def __init__(self, table: dict[str, Mount] | None = None) -> None:
        self.table = dict(table or {})
        self.consulted: set[str] = set()  # the table stays right for as long as these are the same files

    @classmethod
    def of_system(cls) -> "Mounts":
        mounts = cls()
        for path in SYSTEM:
            if os.path.islink(path) and is_within(os.path.realpath(path), "/usr"):
                mounts.table[path] = Mount("link", os.readlink(path))
            else:
                mounts.add("read", path)
        mounts.add("read", SERVER[3], KEEPER[3])
        return mounts

    def add(self, kind: Literal["read", "write", "hide"], path: str, source: str = "") -> None:
        self.consulted.add(source or path)
        with suppress(OSError):  # what does not exist is left out
            status = os.stat(source or path)
            self.table[path] = Mount(kind, source or path, (status.st_dev, status.st_ino))

    def show(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            if not self.shows(path):
                self.add("read", path)

    def protect(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            if self.is_writable(path):
                self.add("read", path)

    def hide(self, paths: Iterable[str]) -> None:
        for path in sorted(paths):
            if self.shows(path):
                self.add("hide", path)

    def withhold(self, paths: Collection[str], but: Collection[str]) -> None:
        """Like `hide`, and nothing that was shown inside them shows through."""
        for path, mount in list(self.table.items()):
            if mount.kind == "read" and path not in but and any(path.startswith(each + "/") for each in paths):
                del self.table[path]
        self.hide(paths)

    def shows(self, path: str) -> bool:
        """Whether this path is the same thing inside as outside."""
        mount = self.table.get(nearest := self.nearest(path))
        return mount is not None and (mount.kind == "link" or (mount.kind != "hide" and mount.source == nearest))

    def is_writable(self, path: str) -> bool:
        return self.shows(path) and self.table[self.nearest(path)].kind == "write"

    def nearest(self, path: str) -> str:
        while path and path not in self.table:
            path = path.rpartition("/")[0]
        return path

    def pin(self) -> None:
        """A mount point cannot be renamed, but a folder above it could be, and the path then made anew."""
        for path in list(self.table):
            while path := path.rpartition("/")[0]:
                if path not in self.table and self.is_writable(path):
                    self.add("write", path)

    def make_way(self, private: Iterable[str]) -> None:
        """Make the mount points in `private` folders, where a link left by a command would lead bubblewrap astray."""
        for path, mount in self.table.items():
            above = self.nearest(os.path.dirname(path))
            if above and self.table[above].source in private:
                inside, is_folder = os.path.relpath(path, above), os.path.isdir(mount.source)
                with entered(self.table[above].source, inside if is_folder else os.path.dirname(inside)) as folder:
                    if not is_folder:
                        with suppress(OSError):  # not a link
                            os.readlink(name := os.path.basename(path), dir_fd=folder)
                            os.unlink(name, dir_fd=folder)
                        os.close(
                            os.open(
                                os.path.basename(path), os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder
                            )
                        )

    def arguments(self) -> list[str]:
        """Sorted, a folder comes before what is in it: a workspace shows through a hidden parent, and the reverse."""
        words, sealed = ["--dev", "/dev", "--proc", "/proc"], ["--remount-ro", "/"]
        for path, mount in sorted(self.table.items()):
            if mount.kind != "hide":
                words += [{"read": "--ro-bind", "write": "--bind", "link": "--symlink"}[mount.kind], mount.source, path]
            elif os.path.isdir(path):
                words += ["--tmpfs", path]
                sealed += ["--remount-ro", path]
            else:
                words += ["--ro-bind", "/dev/null", path]
        return words + sealed

    def check(self, mountinfo: bytes, root: int) -> None:
        """Raise OSError unless the jail at `root` is as planned. A running job could swap a path as it is mounted."""
        escaped = (line.split(b" ")[4] for line in mountinfo.splitlines())
        points = {re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point) for point in escaped}
        for path, mount in self.table.items():
            if mount.kind != "link":
                status = os.stat(path[1:], dir_fd=root, follow_symlinks=False)
                is_right = mount.kind == "hide" or (status.st_dev, status.st_ino) == mount.identity
                if not is_right or os.fsencode(path) not in points:
                    raise OSError(f"{path} changed while the jail was being built; run the command again")
