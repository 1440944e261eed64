"""The methods of `protocol.changes`."""

from daemon.connection import Connection
from protocol import changes as wire
from sessions.timeline import numbered, timeline


async def undo(client: Connection, params: wire.Undo) -> wire.Undone:
    undone = await client.engine.changes.undo(client.engine.session(params.session_id), params.force)
    return wire.Undone(undone.paths, undone.notes)


async def redo(client: Connection, params: wire.Undo) -> wire.Redone:
    redone = await client.engine.changes.redo(client.engine.session(params.session_id), params.force)
    return wire.Redone(redone.paths, redone.notes)


async def diff(client: Connection, params: wire.ShowDiff) -> wire.Patch:
    session = client.engine.session(params.session_id)
    seq = numbered(await timeline(session.log), params.turn).seq if params.turn else None
    return await client.engine.changes.diff(session, seq, params.stat)


async def merge(client: Connection, params: wire.Merge) -> wire.Merged:
    merged = await client.engine.changes.merge(client.engine.session(params.session_id), params.markers)
    return wire.Merged(merged.paths, merged.notes)


async def remove(client: Connection, params: wire.Remove) -> wire.Removed:
    sessions = list(dict.fromkeys(map(client.engine.session, params.session_ids)))
    await client.engine.delete(*sessions, force=params.force)
    for session in sessions:
        for watcher in client.everyone:
            watcher.forget(session)
    return wire.Removed([session.id for session in sessions])
