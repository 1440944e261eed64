import os
import webbrowser

import pytest
import trio

from sessions.secrets import Secrets
from sessions.settings.schema import McpOauth, McpServer, Settings
from sessions.tools.function import ToolError
from sessions.tools.mcp import management
from sessions.tools.mcp.launch import Launch
from tests.support.oauth_server import ProtectedServer, browse


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(webbrowser, "open", browse)
    with ProtectedServer() as protected:
        yield protected


async def configured(workshop, server, **oauth):
    """Give the session the server. Returns what `turnd mcp` has, which shares only files with the daemon."""
    config = McpServer(url=server.url, oauth=McpOauth(**oauth))
    await workshop.prepare(servers={"p": config})
    return Launch("p", config, [str(workshop.workspace)], Settings(), {}, workshop.services.paths, Secrets())


async def test_a_401_names_the_login_and_a_running_session_sees_both_login_and_logout(workshop, server):
    launch = await configured(workshop, server)
    with pytest.raises(ToolError, match=r"401.*`turnd mcp login p`"):
        await workshop.call("mcp", "p", "token")
    assert server.logins == []
    await management.log_in(launch)
    assert await workshop.call("mcp", "p", "token") in server.access
    assert "revoked" in await management.log_out(launch)
    assert server.refresh == {}
    with pytest.raises(ToolError, match="`turnd mcp login p`"):
        await workshop.call("mcp", "p", "token")


async def test_tokens_are_private_on_disk_and_known_as_secrets(workshop, server):
    await management.log_in(await configured(workshop, server))
    await workshop.call("mcp", "p", "token")
    assert [workshop.secrets.redact(token) for token in server.issued] == ["[redacted]"] * 2
    files = list(os.scandir(f"{workshop.services.paths.state_dir}/mcp"))
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    for file in files:
        content = await trio.Path(file.path).read_bytes()
        assert not any(token.encode() in content for token in server.issued)


async def test_sessions_share_one_refresh_and_a_refused_one_names_the_login(workshop, server):
    await management.log_in(launch := await configured(workshop, server))
    other = workshop.new_toolbox("session-2")
    await other.prepare(Settings(), {}, {"p": launch.config})
    await workshop.call("mcp", "p", "token")
    server.access.clear()
    async with trio.open_nursery() as nursery:
        for toolbox in (workshop.toolbox, other) * 3:
            nursery.start_soon(toolbox.call, workshop.context(), "mcp", ["p", "token"])
    other.close()
    assert [grant["grant_type"] for grant in server.grants] == ["authorization_code", "refresh_token"]
    assert workshop.secrets.redact(server.issued[-1]) == "[redacted]"
    server.access.clear()
    server.refresh.clear()
    with pytest.raises(ToolError, match="`turnd mcp login p`"):
        await workshop.call("mcp", "p", "token")


async def test_the_next_login_asks_for_the_scope_that_a_call_lacked(workshop, server):
    await management.log_in(launch := await configured(workshop, server, client_id="mine"))
    with pytest.raises(ToolError, match=r"more access.*`turnd mcp login p`"):
        await workshop.call("mcp", "p", "admin")
    await management.log_in(launch)
    assert await workshop.call("mcp", "p", "admin")
    assert [(login["client_id"], login["scope"]) for login in server.logins] == [
        ("mine", "read"),
        ("mine", "read admin"),
    ]


async def test_a_service_account_needs_no_login_and_its_secret_is_redacted(workshop, server):
    oauth = {"client_id": "robot", "client_secret_env": "ROBOT", "grant": "client_credentials"}
    await configured(workshop, server, issuer=server.origin, **oauth)
    with pytest.raises(ToolError, match="ROBOT is not set"):
        await workshop.call("mcp", "p", "token")
    assert await workshop.call("mcp", "p", "token", context=workshop.context(environ={"ROBOT": "beep-boop-17"}))
    assert server.logins == [] and workshop.secrets.redact("beep-boop-17") == "[redacted]"
