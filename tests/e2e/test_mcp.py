"""MCP through a real daemon and the `turnd mcp` commands."""

import shlex
import sys

import pytest

from tests.sessions.tools.test_mcp import scripted
from tests.support.acp import NODE_MODULES
from tests.support.commands import as_json, succeed
from tests.support.oauth_server import ProtectedServer
from tests.support.provider import Calls, Say

BROWSER = shlex.join(
    [sys.executable, "-I", "-S", "-c", "import sys, urllib.request as r; r.urlopen(sys.argv[1])", "%s"]
)


@pytest.mark.needs("bwrap")
def test_a_server_is_added_and_logged_in_to_and_its_token_is_never_stored(turnd):
    client = turnd.connect()
    session = client.session()
    with ProtectedServer() as server:
        succeed(turnd, "mcp", "add", "p", server.url)
        assert "`turnd mcp login p`" in client.eval(session, "await mcp.p.token()", mode="yolo").error["message"]
        succeed(turnd, "mcp", "login", "p", env={"BROWSER": BROWSER})
        assert client.eval(session, "await mcp.p.token()", mode="yolo").output == "[redacted]"
        assert [row["tools"] for row in as_json(turnd, "mcp", "list")["servers"]] == [["token", "admin"]]
    key = (turnd.home / "mcp/oauth.key").read_text()
    jailed = client.eval(session, f"await sh('cat {turnd.home}/mcp/oauth.key')", mode="auto").output
    assert "exit code 1" in jailed and key not in jailed
    turnd.stop()
    assert server.issued and not any(token.encode() in turnd.stored_bytes() for token in server.issued)


def test_the_model_gets_an_image_a_prompt_and_the_instructions_once_and_again_after_a_compaction(turnd, provider):
    succeed(turnd, "mcp", "add", "s", "--", scripted().command, *scripted().args, "--", "-x")
    assert '"--", "-x"]' in (turnd.home / "config.toml").read_text()
    client = turnd.connect()
    session = client.session()
    picture = Calls(("js", {"code": "const r = await mcp.s.picture(); [r, JSON.stringify(r), r[0].data.length]"}))
    provider.script(picture, Say("seen"), Say("summed"))
    client.ask(session, "look", mode="yolo")
    assert (
        provider.requests[1].raw.count(b"data:image/png;base64,iVBOR") == provider.requests[1].raw.count(b"iVBOR") == 1
    )
    assert "92" in provider.requests[1].tool_results[-1]
    client.ask(session, "/mcp__s__sum_up the plan", mode="ask")
    assert b"Sum up the plan." in provider.requests[2].raw
    assert [request.raw.count(b"Mind the cheese.") for request in provider.requests] == [0, 1, 1]
    assert "mcp__s__sum_up" in [each["name"] for each in client.call("_turnd/setup", sessionId=session)["commands"]]
    provider.script(Say("a summary"), Say("done"))
    client.ask(session, "/compact")
    client.ask(session, "go on")
    assert b"a summary" in provider.requests[-1].raw and b"Mind the cheese." in provider.requests[-1].raw


@pytest.mark.needs("npm packages")
def test_server_filesystem_without_arguments_gets_the_workspace_as_its_root(turnd):
    program = NODE_MODULES / "@modelcontextprotocol/server-filesystem/dist/index.js"
    turnd.configure(f'[mcp.fs]\ncommand = "node"\nargs = ["{program}"]')
    (turnd.workspace / "a").write_text("here")
    client = turnd.connect()
    assert (
        client.eval(client.session(), "(await mcp.fs.read_text_file({path: 'a'})).content", mode="yolo").output
        == "here"
    )
