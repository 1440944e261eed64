"""The params and results of the `_turnd/` methods that take changes back, show them, and merge a worktree."""

from typing import Annotated

from msgspec import Meta

from protocol.content import Wire
from protocol.events import FileStat


class Undo(Wire):
    """Take back the newest turn that changed files or, as `_turnd/redo`, the newest undo.

    A conflict with a later change is refused and changes nothing. With `force`, such a file is overwritten, and so is
    one that someone else may have changed while the turn ran. The opposite method brings back what was overwritten.
    """

    session_id: str
    force: bool = False


class Undone(Wire):
    reverted: list[str]  # absolute paths
    notes: list[str] = []  # what was left as it is, and why


class Redone(Wire):
    restored: list[str]
    notes: list[str] = []


class ShowDiff(Wire):
    """What the session has changed and not undone, or what one turn changed. With `stat`, `patch` is empty."""

    session_id: str
    turn: Annotated[int, Meta(ge=1, le=2**31)] | None = None
    stat: bool = False


class Patch(Wire, omit_defaults=False):
    patch: str  # for `git apply`
    files: list[FileStat]
    notes: list[str]  # what the patch leaves out


class Merge(Wire):
    """Bring the work in a session's worktree into the original checkout, as uncommitted changes.

    A conflict is refused and changes nothing. With `markers`, text gets git's conflict markers instead, any other file
    that conflicts gets the session's version, and `notes` names both.
    """

    session_id: str
    markers: bool = False


class Merged(Wire, omit_defaults=False):
    merged: list[str]  # absolute paths
    notes: list[str]


class Remove(Wire):
    """Delete sessions, all or none. Without `force`, one whose worktree has unmerged work is refused."""

    session_ids: Annotated[list[str], Meta(max_length=10_000)]
    force: bool = False


class Removed(Wire):
    removed: list[str]


METHODS: dict[str, tuple[type[Wire], type[Wire]]] = {
    "_turnd/undo": (Undo, Undone),
    "_turnd/redo": (Undo, Redone),
    "_turnd/diff": (ShowDiff, Patch),
    "_turnd/merge": (Merge, Merged),
    "_turnd/remove": (Remove, Removed),
}
