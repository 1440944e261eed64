"""The folders that jails keep between commands: where they lie, their size, and their removal."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress

import trio

from protocol.paths import Paths
from sessions.policy.projects import project_of
from sessions.system.folders import remove_tree

MASKED = ".masked"  # beside a session's /tmp: copies of files without their secrets, which the jail shows instead
NOTES = ".notes"  # beside it too: a file for each thing that the session's next command is to say
UNPUBLISHED = "unpublished"  # in a copy of a git folder, which also lies there


def jail_folder(paths: Paths, *names: str) -> str:
    return os.path.join(os.path.realpath(paths.state_dir), "jail", *names)


def session_temp(paths: Paths, session_id: str) -> str:
    """What the session's jailed commands see as /tmp."""
    return jail_folder(paths, "tmp", session_id)


def project_folder(paths: Paths, project: str) -> str:
    """Holds the project's private home as `home`, and its path in the file `project`."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    return jail_folder(paths, "projects", f"{os.path.basename(project)[:40]}-{digest}")


def private_homes(paths: Paths) -> dict[str, str]:
    """The folder of each project that has one."""
    found = {}
    for folder in _children(jail_folder(paths, "projects")):
        with suppress(OSError), open(os.path.join(folder, "project"), "rb") as mark:
            found[os.fsdecode(mark.read())] = folder
    return found


def disk_use(folder: str) -> int:
    total = 0
    with suppress(RecursionError):
        for parent, _, names in os.walk(folder):
            trio.from_thread.check_cancelled()
            for name in names:
                with suppress(OSError):
                    total += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return total


def unpublished_copies(temps: str) -> list[str]:
    """The mark of each. A session's /tmp has no dot in its name, and what a command puts there is no mark."""
    marks = (os.path.join(folder, UNPUBLISHED) for folder in _children(temps) if "." in os.path.basename(folder))
    return sorted(filter(os.path.exists, marks))


async def remove_temp(paths: Paths, session_id: str) -> None:
    for folder in (temp := session_temp(paths, session_id), temp + MASKED, temp + NOTES):
        if os.path.isdir(folder):
            await trio.to_thread.run_sync(try_to_remove, folder)


async def remove_unused(paths: Paths, sessions: Callable[[], Iterable[tuple[str, str]]]) -> None:
    """`sessions` gives the id and the folder of each. It is asked after the listing, so a new one loses nothing."""
    temps, homes = await trio.to_thread.run_sync(lambda: (_children(jail_folder(paths, "tmp")), private_homes(paths)))
    if temps or homes:
        await trio.to_thread.run_sync(_remove_unused, temps, homes, dict(sessions()))


def _remove_unused(temps: Collection[str], homes: dict[str, str], sessions: dict[str, str]) -> None:
    for temp in temps:
        if os.path.basename(temp).partition(".")[0] not in sessions:
            try_to_remove(temp)
    in_use = {project_of(folder) for folder in set(sessions.values()) if os.path.isdir(folder)}
    for project in homes.keys() - in_use:
        try_to_remove(homes[project])


def _children(folder: str) -> list[str]:
    return [os.path.join(folder, name) for name in os.listdir(folder)] if os.path.isdir(folder) else []


def try_to_remove(folder: str) -> None:
    with suppress(OSError, RecursionError):
        remove_tree(folder)
