"""Takes back the newest turn that changed files through `write` and `edit`."""

import trio

from protocol.errors import REFUSED, RpcError
from protocol.events import Reminder
from sessions.session import Session
from sessions.store.store import Store, unpack
from sessions.tools.files.undo import revert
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
