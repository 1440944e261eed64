"""Putting back the files that a turn changed through `write` and `edit`."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack

from sessions.tools.files import disk
from sessions.tools.function import FileChange, ToolError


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
