"""Runs git for the daemon, which is outside the jail. All of it blocks.

A repository's config and hooks may be a command's work, so git must run no program that they name. Hooks, the file
system monitor and fetches of missing objects are turned off here. Filters cannot be, so callers use only commands that
neither read nor write the content of a working tree.
"""

import hashlib
import os
import subprocess
from collections.abc import Container, Mapping
from typing import BinaryIO

from sessions.system.memory_file import file_with
from sessions.system.programs import SYSTEM_PATH, system_program

PATIENCE_S = 120
INERT = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
INHERITED = ("HOME", "XDG_CONFIG_HOME")
ENVIRON = {
    "PATH": SYSTEM_PATH,
    "GIT_ALLOW_PROTOCOL": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "LC_ALL": "C",
}
POINTER_BYTES = 8192  # more than any path


class GitError(Exception):
    """Git is missing, took too long, or has failed."""


class GitFailed(GitError):
    """It ran to its end, and its exit code says no."""


def git(
    folder: str | bytes,
    *arguments: str | bytes,
    feed: bytes | BinaryIO = b"",
    users_config: bool = True,
    environ: Mapping[str, str] | None = None,
    codes: Container[int] = (0,),
    seconds: float | None = None,
) -> bytes:
    """Its output. `environ` takes the place of the daemon's variables that say where the user's config is."""
    if not (program := system_program("git")):
        raise GitError("this needs git, which is not installed in a system folder such as /usr/bin")
    if environ is None:
        environ = {name: os.environ[name] for name in INHERITED if name in os.environ}
    if not users_config:
        environ = {**environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    settings = [word for setting in INERT for word in ("-c", setting)]
    name = "git " + next(word for word in map(os.fsdecode, arguments) if not word.startswith("-"))
    seconds = seconds or PATIENCE_S
    # Files, not pipes: git writes 4 KiB at a time, and each read would take the GIL from another thread.
    with file_with("git", feed if isinstance(feed, bytes) else b"") as given, file_with("git") as output:
        try:
            done = subprocess.run(
                [program, "-C", folder, *settings, *arguments],
                stdin=given if isinstance(feed, bytes) else feed,
                stdout=output,
                stderr=subprocess.PIPE,
                env={**environ, **ENVIRON},
                timeout=seconds,
            )
        except OSError as error:
            raise GitError(f"{name} could not start: {error.strerror}") from None
        except subprocess.TimeoutExpired:
            raise GitError(f"{name} took over {seconds:g} s") from None
        if done.returncode not in codes:
            raise GitFailed(f"{name} failed: {done.stderr.decode(errors='replace').strip()}")
        output.seek(0)
        return output.read()


def listed(folder: bytes, *options: str) -> list[bytes]:
    """What `git ls-files` lists."""
    return git(folder, "ls-files", "-z", *options).split(b"\0")[:-1]


def blob_id(content: bytes, like: str | bytes) -> bytes:
    """In a repository that has the id `like`."""
    algorithm = "sha1" if len(like) == 40 else "sha256"
    return hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content)).hexdigest().encode()


def pointed_to(path: str) -> str | None:
    """The path that a pointer file names, such as a worktree's `.git`, read as git reads it. None if it is no file."""
    if not os.path.isfile(path):  # a command may have put a pipe there
        return None
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as file:
            named = (file.read(POINTER_BYTES) or b"").removeprefix(b"gitdir: ").rstrip(b"\r\n").partition(b"\0")[0]
    except OSError:
        return None
    return os.path.join(os.path.dirname(path), os.fsdecode(named)) if named else None
