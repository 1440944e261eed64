"""Takes back the newest turn that changed files through `write` and `edit`."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack

import trio

from protocol.errors import REFUSED, RpcError
from protocol.events import Reminder
from sessions.session import Session
from sessions.store.store import Store, unpack
from sessions.tools.files import disk
from sessions.tools.function import FileChange, ToolError


async def undo(store: Store, session: Session) -> list[str]:
    changes = store.changes(session.record)
    if not changes:
        raise RpcError(REFUSED, "nothing to undo: no turn changed a file through write or edit")
    if withheld := [change.path for change in changes if change.withheld]:
        raise RpcError(REFUSED, f"no copy was kept of {', '.join(withheld)}, since it held a credential")
    undoing = [FileChange(c.path, c.packed_before and await unpack(c.packed_before), c.after_digest) for c in changes]
    try:
        reverted = await trio.to_thread.run_sync(revert, undoing)
    except ToolError as error:
        raise RpcError(REFUSED, str(error)) from None
    if not session.deleted:
        store.forget_changes(session.record)
        session.log.append(None, Reminder(f"The user undid your last changes to: {', '.join(reverted)}."))
    return reverted


def revert(changes: Sequence[FileChange]) -> list[str]:
    """Restore each file and return the paths restored. Blocks.

    Takes one change for each path. If any file has changed since, raises ToolError and touches none. A file that is
    already as it was before is skipped, so an undo that was cut short can be run again.
    """
    due: list[tuple[FileChange, bytes]] = []
    changed = []
    for change in changes:
        try:
            current = disk.load_if_present(change.path)
        except OSError as error:
            changed.append(f"{change.path} ({error.strerror or error})")
            continue
        if current == change.before:
            continue
        if current is not None and hashlib.sha256(current).hexdigest() == change.after_digest:
            due.append((change, current))
        else:
            changed.append(change.path)
    if changed:
        raise ToolError(f"nothing was undone, because these files have changed since: {', '.join(changed)}")

    with ExitStack() as cleanup:
        staged = {}
        for change, current in due:
            if change.before is not None:
                with disk.worded(f"nothing was undone: cannot restore {change.path}"):
                    staged[change.path] = cleanup.enter_context(disk.Replacement(change.path, current))
                    staged[change.path].stage(change.before)
        for change, _ in due:
            with disk.worded(f"the undo stopped at {change.path}"):
                if replacement := staged.get(change.path):
                    replacement.check()
                    replacement.land()
                else:
                    with disk.parent_of(change.path) as folder:
                        os.unlink(os.path.basename(change.path), dir_fd=folder)
    return [change.path for change, _ in due]
