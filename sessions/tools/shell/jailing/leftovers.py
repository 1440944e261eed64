"""Publishes the copies of git folders that a killed daemon left. All of it blocks.

A copy that is yet to be published has a mark, on which its daemon holds a lock.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import structlog

from sessions.tools.shell.jailing.gitcopy import GitCopy, NotPublished
from sessions.tools.shell.jailing.publishing import Publication
from sessions.tools.shell.temp import NOTES, UNPUBLISHED, try_to_remove, unpublished_copies


def mark(copy: GitCopy) -> BinaryIO:
    """The caller keeps the file open until it has called `unmark`."""
    file = open(os.path.join(copy.folder, UNPUBLISHED), "xb", buffering=0)  # noqa: SIM115
    fcntl.flock(file, fcntl.LOCK_EX)
    file.write(msgspec.msgpack.encode(copy))
    return file


def unmark(file: BinaryIO) -> None:
    with file, suppress(FileNotFoundError):
        os.unlink(file.name)


def publish_leftovers(temps: str) -> None:
    """`temps` holds the /tmp of each session. What happened is noted beside it, for the session's next command."""
    for path in unpublished_copies(temps):
        # It is skipped if it is in use, or its mark is only being written.
        with suppress(BlockingIOError, FileNotFoundError, msgspec.DecodeError), open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            copy = msgspec.msgpack.decode(file.read(), type=GitCopy)
            if os.path.exists(path):
                publication = Publication(copy)
                if copy.repository.is_real and (note := _publish(publication, copy.repository.common)):
                    structlog.get_logger().warning("git work was interrupted", outcome=note)
                    temp, _, name = copy.folder.rpartition(".")
                    os.makedirs(temp + NOTES, 0o700, exist_ok=True)
                    Path(temp + NOTES, name).write_bytes(os.fsencode(note))
                unmark(file)
                if not publication.needs_copy:
                    try_to_remove(copy.folder)


def take_notes(temp: str) -> list[str]:
    notes = [path.read_text(errors="replace") for path in Path(temp + NOTES).glob("*")]
    try_to_remove(temp + NOTES)
    return notes


def _publish(publication: Publication, common: str) -> str:
    changes = f"the daemon died during an earlier line with git work. Its changes to {common}"
    try:
        publication.run()
    except NotPublished as why:
        return f"{changes} were not applied: {why}"
    if not publication.changed:
        return ""
    return f"{changes} are applied as far as it had come; see `git status` and `git stash list`"
