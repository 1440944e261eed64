"""The ACP methods."""

import os
import time
from typing import Any, Final

import msgspec

from daemon.acp import commands, options
from daemon.acp.updates import dig
from daemon.acp.view import AcpView
from daemon.connection import Connection
from daemon.methods import changes, core
from protocol import VERSION, acp
from protocol.changes import Remove
from protocol.content import Mode, own_words
from protocol.errors import INVALID_PARAMS, NOT_FOUND, TURN_FAILED, RpcError
from protocol.methods import Empty, ListSessions, SessionRef, Submit
from sessions.providers.catalog import NO_PROVIDER
from sessions.registry import normal_folders
from sessions.settings.schema import McpServer

LIST_PAGE = 200
LOGIN = "login"
SESSION_CAPABILITIES = ("list", "resume", "close", "delete", "additionalDirectories", "title")


async def initialize(client: Connection, params: acp.Initialize) -> object:
    client.capabilities = params.client_capabilities if isinstance(params.client_capabilities, dict) else {}
    client.is_codecompanion = dig(params.client_info, "name") == "CodeCompanion.nvim"
    client.own_environ = params.extras.env and client.engine.shared(params.extras.env)
    if any("\0" in name + value or "=" in name for name, value in (params.extras.env or {}).items()):
        client.own_environ = {}  # its turns must not fall back to the daemon's
        raise RpcError(INVALID_PARAMS, "_meta.turnd.env has a NUL character, or a name with `=`")
    login: dict[str, object] = {"id": LOGIN, "name": "Set up a provider", "description": "Run `turnd login`"}
    if dig(client.capabilities, "auth", "terminal") is True:
        login |= {"type": "terminal", "args": ["--login"], "description": "Choose a provider, and give its key"}
    return {
        "protocolVersion": acp.PROTOCOL_VERSION,
        "agentInfo": {"name": "turnd", "version": VERSION},
        "authMethods": [login],
        "agentCapabilities": {
            "loadSession": True,
            "promptCapabilities": {"image": True, "embeddedContext": True},
            "mcpCapabilities": {"http": True, "sse": True},
            "sessionCapabilities": {name: {} for name in SESSION_CAPABILITIES},
        },
        "_meta": {"turnd": {"pid": os.getpid()}},
    }


async def authenticate(client: Connection, params: acp.Authenticate) -> object:
    """No key passes through the editor, so this only says whether `turnd login` is still to be run."""
    if params.method_id != LOGIN:
        raise RpcError(INVALID_PARAMS, f"the one authentication method is `{LOGIN}`")
    if not client.engine.has_model(client.own_environ):
        raise _needs_login()
    return Empty()


def _needs_login() -> RpcError:
    return RpcError(acp.AUTH_REQUIRED, "No model is set up. Run `turnd login` in a terminal, then try again.")


async def new(client: Connection, params: acp.NewSession) -> object:
    servers = _mcp_servers(params.mcp_servers)
    session = client.engine.create(params.cwd, "acp", folders=normal_folders(params.additional_directories))
    client.mcp_servers[session.id] = servers
    if editor := client.editor(session):
        editor.know_folders_as([params.cwd, *params.additional_directories])
    described = options.describe(client, session)
    client.subscribe(session, AcpView(client, session), None, repeat_requests=True)
    client.nursery.start_soon(commands.advertise, client, session)  # after the answer, which gives the id its meaning
    return {"sessionId": session.id, **described}


async def load(client: Connection, params: acp.ResumeSession) -> object:
    return await _rejoin(client, params, replays=True)


async def resume(client: Connection, params: acp.ResumeSession) -> object:
    return await _rejoin(client, params, replays=False)


async def _rejoin(client: Connection, params: acp.ResumeSession, *, replays: bool) -> object:
    session, after = client.engine.session(params.session_id), params.extras.after
    servers = _mcp_servers(params.mcp_servers)
    cwd = params.cwd or session.record.workspace
    if replays or after is None:  # else it only reconnects, and what other clients have changed stays
        await client.engine.settle(session, cwd, params.additional_directories)
    client.mcp_servers[session.id] = servers
    if editor := client.editor(session):
        editor.know_folders_as([cwd, *params.additional_directories])
    described, latest = options.describe(client, session), session.log.seq
    view = AcpView(client, session, params.extras.keys, latest if replays else 0)
    subscription = client.subscribe(session, view, (after or 0) if replays else after, repeat_requests=True)
    client.engine.client_returned(session, client.caller(session), params.extras.keys)
    await subscription.reached(latest)
    if replays:
        await view.finish_history()
    client.nursery.start_soon(commands.advertise, client, session)
    return {**described, "_meta": {"turnd": {"seq": latest}}}


async def prompt(client: Connection, params: acp.Prompt) -> object:
    session, extras = client.engine.session(params.session_id), params.extras
    if session.id not in client.subscriptions:
        client.subscribe(session, AcpView(client, session), None, repeat_requests=True)
    if typed := commands.typed_in(params.prompt):
        answer = await commands.run(client, session, *typed, is_resent=extras.resent)
        await client.caught_up(session)
        for update in answer:
            client.peer.notify("session/update", {"sessionId": session.id, "update": update})
        return {"stopReason": "end_turn"}
    if editor := client.editor(session):
        editor.try_again()
    key = extras.key or os.urandom(12).hex()
    client.prompts.add((session.id, key))
    try:
        wanted = Submit(session.id, commands.with_command_first(params.prompt), key=key)
        turn_id, ending = await client.engine.run(session, wanted, client.caller(session))
        await client.caught_up(session)
    except RpcError as error:
        if error.message == NO_PROVIDER:
            raise _needs_login() from None
        raise
    finally:
        client.prompts.discard((session.id, key))
    if own_words(params.prompt).strip() == "/reload":
        await commands.advertise(client, session)
    if ending.error is not None:
        raise RpcError(TURN_FAILED, ending.error.message)
    stop_reason = "cancelled" if ending.status == "cancelled" else ending.stop_reason or "end_turn"
    meta = {"turnId": turn_id, "usage": ending.usage, "files": ending.files}
    return {"stopReason": stop_reason, "_meta": {"turnd": meta}}


async def cancel(client: Connection, params: acp.Cancel) -> object:
    """Cancel this client's own prompts, or, if it has none in flight, the running turn."""
    session = client.engine.session(params.session_id)
    keys = params.extras.keys or [key for session_id, key in client.prompts if session_id == session.id]
    turns = list(client.engine.turns(session))
    client.engine.cancel([turn for turn in turns if turn.queued.key in keys] if keys else turns[:1])
    return Empty()


async def list_(client: Connection, params: acp.ListSessions) -> object:
    page = await core.sessions(client, ListSessions(params.cwd, params.cursor, LIST_PAGE, empty=False))
    sessions = [
        {
            "sessionId": info.session_id,
            "cwd": info.project or info.workspace,
            "additionalDirectories": info.folders,
            "title": info.title or info.name or "Untitled",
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
    try:
        await changes.remove(client, Remove([params.session_id]))
    except RpcError as error:
        if error.code != NOT_FOUND:  # ACP asks that this succeed
            raise
    return Empty()


async def set_title(client: Connection, params: acp.SetTitle) -> object:
    return {"title": options.rename(client, client.engine.session(params.session_id), params.title)}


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
        if not (server.command if server.type == "stdio" else server.type in ("http", "sse") and server.url):
            needs = "a `command`, or type `http` or `sse` and a `url`"
            raise RpcError(INVALID_PARAMS, f"MCP server {server.name!r} needs {needs}")
    return {
        server.name: McpServer(
            command=server.command,
            args=tuple(server.args),
            env={variable.name: variable.value for variable in server.env},
            url=server.url,
            headers={header.name: header.value for header in server.headers},
            sse=server.type == "sse",
        )
        for server in servers
    }


METHODS: Final = {"initialize": initialize, "authenticate": authenticate} | {
    f"session/{method.__name__.rstrip('_')}": method
    for method in (new, load, resume, prompt, cancel, list_, close, delete, set_title, set_mode, set_config_option)
}
