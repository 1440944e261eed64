"""The `_turnd/` methods. `protocol.methods` says what each one does."""

import os
from functools import partial

import msgspec
import trio

from daemon import metrics
from daemon.client import Client
from daemon.event_view import EventView, event_params
from protocol import methods as wire
from protocol.errors import INVALID_PARAMS, NOT_FOUND, RpcError
from protocol.events import TurnEnded
from sessions.registry import normal_workspace
from sessions.settings import trust as project_trust
from sessions.store.records import NEWEST, Record
from sessions.turns.turn import Turn


def _info(record: Record) -> wire.SessionInfo:
    return wire.SessionInfo(
        session_id=record.id,
        name=record.name,
        title=record.title,
        workspace=record.workspace,
        channel=record.channel,
        external_id=record.external_id,
        mode=record.mode,
        model=record.model,
        created_at=record.created_at,
        updated_at=record.updated_at,
    )


def _pending(turn: Turn) -> wire.PendingTurn:
    pending = wire.PendingTurn(turn.id, "running" if turn.launched else "queued", turn.seq, turn.summary)
    if turn.caller is None:
        pending.state = "waiting_for_client"
    return pending


async def open_session(client: Client, params: wire.Open) -> wire.Opened:
    session, created = client.engine.registry.open(params)
    mode, model = client.mode_and_model(session, client.engine.admission.settings_for(session))
    return wire.Opened(_info(session.record), created, session.log.seq, mode, model)


async def submit(client: Client, params: wire.Submit) -> wire.Submitted:
    session = client.engine.registry.get(params.session_id)
    turn_id = client.engine.admission.submit(session, params, client.caller(session))
    await client.engine.services.store.flusher.sync()
    return wire.Submitted(turn_id)


async def attach(client: Client, params: wire.Attach) -> wire.Attached:
    session = client.engine.registry.get(params.session_id)
    client.subscribe(session, EventView(client.peer, session.id), params.after, repeat_requests=params.after is None)
    if params.carry_on:
        client.engine.admission.client_returned(session, client.caller(session))
    requests = [msgspec.json.decode(b"".join(event_params(session.id, r.entry))) for r in session.requests.values()]
    return wire.Attached(session.log.seq, [_pending(turn) for turn in session.turns], requests)


async def detach(client: Client, params: wire.SessionRef) -> wire.Empty:
    client.unsubscribe(client.engine.registry.get(params.session_id))
    return wire.Empty()


async def cancel(client: Client, params: wire.Cancel) -> wire.Cancelled:
    session = client.engine.registry.get(params.session_id)
    turn = next(iter(session.turns), None) if params.turn_id is None else session.turn(params.turn_id)
    if turn is not None:
        client.engine.runner.stop(turn, TurnEnded("cancelled"))
    elif params.turn_id is not None and session.log.ending_of(params.turn_id) is None:
        raise RpcError(NOT_FOUND, f"the session has no turn {params.turn_id[:80]!r}")
    return wire.Cancelled(turn.id if turn else None)


async def answer(client: Client, params: wire.Answer) -> wire.Answered:
    session = client.engine.registry.get(params.session_id)
    if params.request_id not in session.requests and not session.log.has_request(params.request_id):
        raise RpcError(NOT_FOUND, f"the session has no request {params.request_id[:80]!r}")
    return wire.Answered(session.answer(params.request_id, params.answer, params.reason))


async def list_sessions(client: Client, params: wire.ListSessions) -> wire.SessionPage:
    try:
        before = msgspec.json.decode(params.cursor, type=tuple[float, wire.Cursor]) if params.cursor else NEWEST
    except msgspec.DecodeError:
        raise RpcError(INVALID_PARAMS, "the cursor is not one that a listing gave") from None
    workspace = None if params.cwd is None else normal_workspace(params.cwd)
    records = client.engine.services.store.records.recent(workspace, before, params.limit + 1)
    page, cursor = records[: params.limit], None
    if len(records) > len(page):
        cursor = msgspec.json.encode((page[-1].updated_at, page[-1].number)).decode()
    return wire.SessionPage([_info(record) for record in page], cursor)


async def fork(client: Client, params: wire.Fork) -> wire.SessionInfo:
    session = client.engine.registry.get(params.session_id)
    return _info((await client.engine.housekeeping.fork(session, params.name)).record)


async def prune(client: Client, params: wire.Prune) -> wire.Pruned:
    removed = await client.engine.housekeeping.prune(params.older_than_ms / 1000)
    return wire.Pruned(removed, client.engine.services.store.database.size())


async def undo(client: Client, params: wire.SessionRef) -> wire.Undone:
    return wire.Undone(await client.engine.housekeeping.undo(client.engine.registry.get(params.session_id)))


async def get_status(client: Client, params: wire.Empty) -> wire.Status:
    return await client.server.status.sample()


async def get_metrics(client: Client, params: wire.Empty) -> wire.Metrics:
    sample = await client.server.status.sample()
    counts = client.engine.services.counts.copy()
    return wire.Metrics(await trio.to_thread.run_sync(metrics.exposition, sample, counts))


async def reap(client: Client, params: wire.Empty) -> wire.Reaped:
    return wire.Reaped(await client.engine.reaper.sweep())


async def reload(client: Client, params: wire.Empty) -> wire.Reloaded:
    return wire.Reloaded(await client.server.reload())


async def set_provider(client: Client, params: wire.SetProvider) -> wire.Reloaded:
    def edit() -> None:
        from sessions.settings import editing  # late: it brings tomlkit

        editing.set_provider(client.engine.services.paths, params.id, params.provider, params.model)

    return wire.Reloaded(await client.server.reload(edit))


async def trust(client: Client, params: wire.Trust) -> wire.Trusted:
    paths, workspace = client.engine.services.paths, normal_workspace(params.cwd)
    files: list[str] = []

    def grant() -> None:
        files.extend(project_trust.trust(paths, workspace))

    await client.server.reload(partial(project_trust.revoke, paths, workspace) if params.revoke else grant)
    return wire.Trusted(files)


async def shutdown(client: Client, params: wire.Shutdown) -> wire.ShuttingDown:
    client.server.shut_down(stay_down=not params.restart)
    return wire.ShuttingDown(os.getpid())
