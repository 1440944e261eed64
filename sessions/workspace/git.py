"""Runs git for the daemon, which is outside the jail. All of it blocks.

A repository's config and hooks may be a command's work, so git must run no program that they name. Hooks, the file
system monitor and fetches of missing objects are turned off here. Filters cannot be, so callers use only commands that
neither read nor write the content of a working tree.
"""

import os
import subprocess
from collections.abc import Container

PATIENCE_S = 120
INERT = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
INHERITED = ("PATH", "HOME", "XDG_CONFIG_HOME")
ENVIRON = {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


class GitError(Exception):
    """Git is missing, or has failed."""


def git(
    folder: bytes, *arguments: str | bytes, feed: bytes = b"", users_config: bool = True, codes: Container[int] = (0,)
) -> bytes:
    settings = [word for setting in INERT for word in ("-c", setting)]
    environ = {name: os.environ[name] for name in INHERITED if name in os.environ} | ENVIRON
    if not users_config:
        environ |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    command: list[str | bytes] = ["git", "-C", folder, *settings, *arguments]
    try:
        done = subprocess.run(command, input=feed, capture_output=True, env=environ, timeout=PATIENCE_S)
    except FileNotFoundError:
        raise GitError("this needs git, which is not on the daemon's PATH") from None
    except subprocess.TimeoutExpired:
        raise GitError(f"git {os.fsdecode(arguments[0])} took over {PATIENCE_S} s") from None
    if done.returncode not in codes:
        raise GitError(f"git {os.fsdecode(arguments[0])} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def listed(folder: bytes, *options: str) -> list[bytes]:
    """What `git ls-files` lists."""
    return git(folder, "ls-files", "-z", *options).split(b"\0")[:-1]
