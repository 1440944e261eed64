"""The ACP methods."""

import os
import time
from typing import Any

import msgspec

from daemon.acp import options
from daemon.acp.view import AcpView
from daemon.connection import Connection
from daemon.methods import core
from protocol import VERSION, acp
from protocol.content import Mode
from protocol.errors import INVALID_PARAMS, TURN_FAILED, RpcError
from protocol.methods import Empty, ListSessions, SessionRef, Submit
from sessions.settings.schema import McpServer

LIST_PAGE = 200


async def initialize(client: Connection, params: acp.Initialize) -> object:
    client.capabilities = params.client_capabilities or {}
    client.own_environ = params.extras.env and client.engine.shared(params.extras.env)
    if any("\0" in name + value or "=" in name for name, value in (params.extras.env or {}).items()):
        client.own_environ = {}  # its turns must not fall back to the daemon's
        raise RpcError(INVALID_PARAMS, "_meta.turnd.env has a NUL character, or a name with `=`")
    return {
        "protocolVersion": acp.PROTOCOL_VERSION,
        "agentInfo": {"name": "turnd", "version": VERSION},
        "authMethods": [],
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True},
            "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
        },
        "_meta": {"turnd": {"pid": os.getpid()}},
    }


async def new(client: Connection, params: acp.NewSession) -> object:
    servers = _mcp_servers(params.mcp_servers)
    session = client.engine.create(params.cwd, "acp")
    client.mcp_servers[session.id] = servers
    described = options.describe(client, session)
    view = AcpView(client, session, [])
    client.subscribe(session, view, None, repeat_requests=True)
    client.nursery.start_soon(view.advertise_commands)  # after the answer, without which the id means nothing
    return {"sessionId": session.id, **described}


async def load(client: Connection, params: acp.ResumeSession) -> object:
    return await _rejoin(client, params, params.extras.after or 0)


async def resume(client: Connection, params: acp.ResumeSession) -> object:
    return await _rejoin(client, params, params.extras.after)


async def _rejoin(client: Connection, params: acp.ResumeSession, after: int | None) -> object:
    session = client.engine.session(params.session_id)
    client.mcp_servers[session.id] = _mcp_servers(params.mcp_servers)
    described, latest = options.describe(client, session), session.log.seq
    view = AcpView(client, session, params.extras.keys)
    subscription = client.subscribe(session, view, after, repeat_requests=True)
    client.engine.client_returned(session, client.caller(session))
    await subscription.reached(latest)
    client.nursery.start_soon(view.advertise_commands)
    return {**described, "_meta": {"turnd": {"seq": latest}}}


async def prompt(client: Connection, params: acp.Prompt) -> object:
    session = client.engine.session(params.session_id)
    if session.id not in client.subscriptions:
        client.subscribe(session, AcpView(client, session, []), None, repeat_requests=True)
    key = params.extras.key or os.urandom(12).hex()
    client.prompts.add((session.id, key))
    try:
        wanted = Submit(session.id, params.prompt, key=key)
        turn_id, ending = await client.engine.run(session, wanted, client.caller(session))
        if subscription := client.subscriptions.get(session.id):
            await subscription.reached(session.log.seq)
    finally:
        client.prompts.discard((session.id, key))
    if ending.error is not None:
        raise RpcError(TURN_FAILED, ending.error.message)
    stop_reason = "cancelled" if ending.status == "cancelled" else ending.stop_reason or "end_turn"
    return {"stopReason": stop_reason, "_meta": {"turnd": {"turnId": turn_id, "usage": ending.usage}}}


async def cancel(client: Connection, params: acp.Cancel) -> object:
    """Cancel this client's own prompts, or, if it has none in flight, the running turn."""
    session = client.engine.session(params.session_id)
    keys = params.extras.keys or [key for session_id, key in client.prompts if session_id == session.id]
    turns = list(client.engine.turns(session))
    client.engine.cancel([turn for turn in turns if turn.queued.key in keys] if keys else turns[:1])
    return Empty()


async def list_(client: Connection, params: acp.ListSessions) -> object:
    page = await core.sessions(client, ListSessions(params.cwd, params.cursor, LIST_PAGE))
    sessions = [
        {
            "sessionId": info.session_id,
            "cwd": info.workspace,
            "title": info.title or info.name,
            "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(info.updated_at)),
        }
        for info in page.sessions
    ]
    return {"sessions": sessions} | ({"nextCursor": page.next_cursor} if page.next_cursor else {})


async def close(client: Connection, params: SessionRef) -> object:
    session = client.engine.session(params.session_id)
    await client.engine.close(session)
    client.forget(session)
    return Empty()


async def delete(client: Connection, params: SessionRef) -> object:
    session = client.engine.session(params.session_id)
    await client.engine.delete(session)
    for watcher in client.everyone:
        watcher.forget(session)
    return Empty()


async def set_mode(client: Connection, params: acp.SetMode) -> object:
    client.engine.change(client.engine.session(params.session_id), mode=params.mode_id)
    return Empty()


async def set_config_option(client: Connection, params: acp.SetConfigOption) -> object:
    session = client.engine.session(params.session_id)
    if params.config_id == "model":
        client.engine.change(session, model=params.value)
    elif params.config_id == "mode":
        mode: Any = msgspec.convert(params.value, Mode)
        client.engine.change(session, mode=mode)
    else:
        raise RpcError(INVALID_PARAMS, "configId is `mode` or `model`")
    return {"configOptions": options.describe(client, session)["configOptions"]}


def _mcp_servers(servers: list[acp.McpServer]) -> dict[str, McpServer]:
    for server in servers:
        if not (server.command if server.type == "stdio" else server.type == "http" and server.url):
            raise RpcError(INVALID_PARAMS, f"MCP server {server.name!r} needs a `command`, or type `http` and a `url`")
    return {
        server.name: McpServer(
            command=server.command,
            args=tuple(server.args),
            env={variable.name: variable.value for variable in server.env},
            url=server.url,
            headers={header.name: header.value for header in server.headers},
        )
        for server in servers
    }
