"""The methods for turns, sessions and the daemon itself."""

import os

import msgspec
import trio

from daemon.connection import Connection
from daemon.event_view import EventView
from daemon.metrics import exposition
from protocol import methods as wire
from protocol.errors import INVALID_PARAMS, NOT_FOUND, RpcError
from sessions.store.records import NEWEST
from sessions.timeline import timeline
from sessions.turns.turn import Turn


def _pending(turn: Turn) -> wire.PendingTurn:
    wait = turn.progress.wait
    pending = wire.PendingTurn(turn.id, "running" if turn.is_active or wait else "queued", turn.seq, turn.summary, wait)
    if turn.caller is None:
        pending.state = "waiting_for_client"
    return pending


async def open(client: Connection, params: wire.Open) -> wire.Opened:
    engine = client.engine
    if params.session or params.external_id or params.latest:
        await engine.follow_links(params.cwd)
    session, created = await engine.changes.open_in_worktree(params) if params.worktree else engine.open(params)
    mode, models = client.engine.choices(session, client.caller(session))
    return wire.Opened(client.engine.info(session.record), created, session.log.seq, mode, next(iter(models), None))


async def submit(client: Connection, params: wire.Submit) -> wire.Submitted:
    session = client.engine.session(params.session_id)
    return wire.Submitted(await client.engine.submit(session, params, client.caller(session)))


async def attach(client: Connection, params: wire.Attach) -> wire.Attached:
    session = client.engine.session(params.session_id)
    view = EventView(client.peer, session.id, params.shows)
    client.subscribe(session, view, params.after, repeat_requests=params.after is None)
    if params.carry_on:
        client.engine.client_returned(session, client.caller(session))
    requests = [entry.params(session.id) for entry in client.engine.requests(session).values()]
    return wire.Attached(session.log.seq, [_pending(turn) for turn in client.engine.turns(session)], requests)


async def detach(client: Connection, params: wire.SessionRef) -> wire.Empty:
    client.unsubscribe(client.engine.session(params.session_id))
    return wire.Empty()


async def cancel(client: Connection, params: wire.Cancel) -> wire.Cancelled:
    session = client.engine.session(params.session_id)
    turn = next((turn for turn in client.engine.turns(session) if params.turn_id in (None, turn.id)), None)
    if turn is not None:
        client.engine.cancel([turn])
    elif params.turn_id is not None and session.log.ending_of(params.turn_id) is None:
        raise RpcError(NOT_FOUND, f"the session has no turn {params.turn_id[:80]!r}")
    return wire.Cancelled(turn.id if turn else None)


async def answer(client: Connection, params: wire.Answer) -> wire.Answered:
    session = client.engine.session(params.session_id)
    client.engine.client_returned(session, client.caller(session))
    return wire.Answered(client.engine.answer(session, params.request_id, params.answer, params.reason))


async def sessions(client: Connection, params: wire.ListSessions) -> wire.SessionPage:
    try:
        before = msgspec.json.decode(params.cursor, type=tuple[float, wire.Cursor]) if params.cursor else NEWEST
    except msgspec.DecodeError:
        raise RpcError(INVALID_PARAMS, "the cursor is not one that a listing gave") from None
    if params.cwd is not None:
        await client.engine.follow_links(params.cwd)
    records = client.engine.recent(params.cwd, before, params.limit + 1, params.empty)
    page, cursor = records[: params.limit], None
    if len(records) > len(page):
        cursor = msgspec.json.encode((page[-1].updated_at, page[-1].number)).decode()
    return wire.SessionPage([client.engine.info(record) for record in page], cursor)


async def fork(client: Connection, params: wire.Fork) -> wire.SessionInfo:
    session = client.engine.session(params.session_id)
    return client.engine.info((await client.engine.fork(session, params.name, params.at)).record)


async def configure(client: Connection, params: wire.Configure) -> wire.SessionInfo:
    session = client.engine.session(params.session_id)
    client.engine.change(session, params.mode, params.model, params.title)
    return client.engine.info(session.record)


async def turns(client: Connection, params: wire.SessionRef) -> wire.Turns:
    marks = enumerate(await timeline(client.engine.session(params.session_id).log), 1)
    return wire.Turns([wire.TurnInfo(number, m.turn_id, m.seq, m.summary, m.files) for number, m in marks])


async def rewind(client: Connection, params: wire.Rewind) -> wire.RewindDone:
    return await client.engine.rewind(client.engine.session(params.session_id), params)


async def inbox(client: Connection, params: wire.ListInbox) -> wire.Inbox:
    return wire.Inbox(client.engine.inbox(params.busy))


async def seen(client: Connection, params: wire.SessionRef) -> wire.Empty:
    client.engine.session(params.session_id).mark_seen()
    return wire.Empty()


async def prune(client: Connection, params: wire.Prune) -> wire.Pruned:
    removed, kept = await client.engine.prune(params.older_than_ms / 1000, params.force)
    return wire.Pruned(removed, client.engine.store_bytes(), kept)


async def status(client: Connection, params: wire.Empty) -> wire.Status:
    return await client.engine.status()


async def metrics(client: Connection, params: wire.Empty) -> wire.Metrics:
    sample = await client.engine.status()
    counts = client.engine.counts.copy()
    return wire.Metrics(await trio.to_thread.run_sync(exposition, sample, counts))


async def reap(client: Connection, params: wire.Empty) -> wire.Reaped:
    return wire.Reaped(await client.engine.reap())


async def reload(client: Connection, params: wire.Empty) -> wire.Reloaded:
    return wire.Reloaded(await client.control.reload())


async def set_provider(client: Connection, params: wire.SetProvider) -> wire.Reloaded:
    def edit() -> None:
        from sessions.settings import editing  # late: it brings tomlkit

        editing.set_provider(client.control.paths, params.id, params.provider, params.model)

    return wire.Reloaded(await client.control.reload(edit))


async def shutdown(client: Connection, params: wire.Shutdown) -> wire.ShuttingDown:
    client.control.shut_down("restart" if params.restart else "stop")
    return wire.ShuttingDown(os.getpid())
