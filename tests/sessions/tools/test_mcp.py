import gzip
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest
import trio

from protocol.events import ActionEnded, ActionStarted
from sessions.settings.schema import McpServer, Permissions, ProviderSettings, Settings
from sessions.tools.function import ToolError
from sessions.tools.mcp import server as lifecycle
from tests.support.tools import eventually, is_running, with_rules

HERE = Path(__file__).parent
EVERYTHING = str(HERE.parents[1] / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js")


def scripted(**env):
    return McpServer(sys.executable, ("-I", "-S", str(HERE / "mcp_server.py")), env)


def journal(workshop):
    path = workshop.workspace / "journal"
    return path.read_text().split() if path.exists() else []


@pytest.fixture
async def shop(workshop):
    await workshop.prepare(servers={"s": scripted()})
    return workshop


@asynccontextmanager
async def everything_over_http(port=0, transport="streamableHttp"):
    command = ["node", "--require", str(HERE.parents[2] / "scripts/loopback.cjs"), EVERYTHING, transport]
    environ = {"PATH": os.environ["PATH"], "PORT": str(port)}
    process = await trio.lowlevel.open_process(command, env=environ, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    try:
        printed = b""
        while not (found := re.search(rb"bound to (\d+)\n", printed)):
            printed += await process.stderr.receive_some() or pytest.fail(printed.decode())
        yield int(found[1])
    finally:
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            await process.stderr.aclose()


async def check_everything(workshop):
    assert await workshop.call("mcp", "e", "echo", {"message": "é\u2028😀"}) == "Echo: é\u2028😀"
    assert "temperature" in await workshop.call("mcp", "e", "get-structured-content", {"location": "Chicago"})
    assert "image" in [block["type"] for block in await workshop.call("mcp", "e", "get-tiny-image")]
    assert (await workshop.call("help", "sum of numbers")).startswith('mcp.e["get-sum"](args: {a: number')
    with pytest.raises(ToolError, match=r'Usage: mcp.e\["get-sum"\]'):
        await workshop.call("mcp", "e", "get-sum", {"a": "one"})
    with pytest.raises(ToolError, match=r'did you mean mcp.e\["get-sum"\]'):
        await workshop.call("mcp", "e", "get_sum", {})


@pytest.mark.needs("npm packages")
async def test_the_reference_server_works_over_stdio(workshop):
    await workshop.prepare(Settings(mcp={"e": McpServer("node", (EVERYTHING, "stdio"))}))
    await check_everything(workshop)


@pytest.mark.needs("npm packages")
async def test_the_reference_server_works_over_http_and_after_it_restarts(workshop):
    async with everything_over_http() as port:
        await workshop.prepare(servers={"e": McpServer(url=f"http://127.0.0.1:{port}/mcp")})
        await check_everything(workshop)
    async with everything_over_http(port):
        with pytest.raises(ToolError, match="was not repeated"):
            await workshop.call("mcp", "e", "echo", {"message": "to a forgotten session"})
        assert await workshop.call("mcp", "e", "echo", {"message": "again"}) == "Echo: again"


@pytest.mark.needs("npm packages")
async def test_the_reference_server_works_over_the_older_http_transport(workshop):
    async with everything_over_http(transport="sse") as port:
        await workshop.prepare(servers={"e": McpServer(url=f"http://127.0.0.1:{port}/sse", sse=True)})
        await check_everything(workshop)


@pytest.mark.parametrize("status", [200, 401, 500])
async def test_an_http_reply_that_unpacks_to_too_much_is_refused(workshop, new_site, status):
    site = new_site()
    body = gzip.compress(bytes(33 << 20), compresslevel=1)
    site.routes["/mcp"] = (status, {"content-type": "application/json", "content-encoding": "gzip"}, body)
    await workshop.prepare(servers={"h": McpServer(url=f"{site.url}/mcp")})
    with pytest.raises(ToolError, match="over 32 MiB"):
        await workshop.call("mcp", "h", "anything")


async def test_an_http_server_gets_its_headers_and_its_refusal_is_reported(workshop, new_site):
    site = new_site()
    site.routes["/mcp"] = (401, {}, b"")
    config = McpServer(url=f"{site.url}/mcp", headers={"Authorization": "Bearer open-sesame"})
    await workshop.prepare(servers={"h": config})
    with pytest.raises(ToolError, match=r"MCP server h is not running.*401.*`turnd mcp login h`"):
        await workshop.call("mcp", "h", "anything")
    assert site.requests[0][2]["authorization"] == "Bearer open-sesame"


async def test_a_server_that_is_down_is_reported_with_the_cause(workshop):
    with trio.socket.socket() as unheard:
        await unheard.bind(("127.0.0.1", 0))
        await workshop.prepare(servers={"h": McpServer(url=f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp")})
        with pytest.raises(ToolError, match="Connection refused"):
            await workshop.call("mcp", "h", "anything")


@pytest.mark.parametrize("url", ["nonsense", "ftp://127.0.0.1/", "http://[/"])
async def test_a_bad_url_fails_the_call_and_nothing_else(workshop, url):
    await workshop.prepare(servers={"h": McpServer(url=url)})
    with pytest.raises(ToolError, match="MCP server h is not running"):
        await workshop.call("mcp", "h", "anything")


@pytest.mark.parametrize(("mode", "deny"), [("plan", ()), ("ask", ()), ("auto", ()), ("yolo", ["mcp.s.*"])])
async def test_no_server_starts_without_permission(shop, mode, deny):
    context = shop.context(mode, settings=with_rules(deny=deny))
    with pytest.raises(ToolError, match="denied"):
        await shop.call("mcp", "s", "pid", context=context)
    assert "could not be listed: denied" in await shop.call("help", "mcp.s", context=context)
    assert journal(shop) == [] and shop.services.server_pids() == []


async def test_help_asks_to_start_a_server_only_when_it_is_named(shop):
    context = shop.context("ask", answers=["allow_always"])
    assert 'help("mcp.s") asks' in await shop.call("help", "crash things", context=context)
    assert context.approvals == []
    assert "mcp.s.crash(args: {id?: number /* Which one */})" in await shop.call("help", "mcp.s", context=context)
    with pytest.raises(ToolError, match="denied"):  # permission to list is not permission to call
        await shop.call("mcp", "s", "pid", context=context)


async def test_a_call_is_an_action_and_leaves_the_prompt_unchanged(shop):
    before = shop.toolbox.declarations()
    context = shop.context("ask", settings=with_rules(allow=["mcp.s.pid"]))
    pid = await shop.call("mcp", "s", "pid", {"id": 1}, context=context)
    started, ended = context.events
    assert isinstance(started, ActionStarted) and started.action.title == 'mcp.s.pid({"id":1})'
    assert ended == ActionEnded(started.action.id, pid) and context.syncs == 1
    await shop.prepare(servers={"s": scripted()})
    assert shop.toolbox.declarations() == before and '"s"' in before
    assert await shop.call("mcp", "s", "pid") == pid
    assert shop.services.server_pids() == [psutil.Process(int(pid)).ppid()]


async def test_concurrent_first_calls_share_one_server(shop):
    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(shop.call, "mcp", "s", "pid")
    assert (journal(shop).count("started"), journal(shop).count("pid")) == (1, 20)


async def test_five_hundred_tools_cost_few_tokens(workshop):
    await workshop.prepare(servers={"s": scripted(FILLERS="500")})
    listing = await workshop.call("help", "mcp.s")
    assert "mcp.s.filler_499" in listing and len(listing) < 21_000
    found = await workshop.call("help", "filler 377")
    assert found.startswith("mcp.s.filler_377(") and len(found) < 13_000
    assert "filler" not in workshop.toolbox.declarations()


async def test_a_tool_that_appears_later_is_found(shop):
    await shop.call("mcp", "s", "grow")
    assert (await shop.call("help", "mcp.s.grown")).startswith("mcp.s.grown(")
    assert await shop.call("mcp", "s", "grown")


async def test_a_crash_is_reported_and_the_call_is_not_repeated(shop):
    first = await shop.call("mcp", "s", "pid")
    with pytest.raises(ToolError, match=r"(?s)exited with code 1.*was not repeated.*out of cheese"):
        await shop.call("mcp", "s", "crash")
    assert await shop.call("mcp", "s", "pid") != first
    assert journal(shop).count("crash") == 1


async def test_a_server_that_died_between_calls_is_started_again(shop):
    first = await shop.call("mcp", "s", "pid")
    psutil.Process(int(first)).kill()
    await eventually(lambda: not shop.services.servers)
    assert await shop.call("mcp", "s", "pid") != first


async def test_a_missing_program_is_named(workshop):
    await workshop.prepare(servers={"s": McpServer("no-such-program")})
    with pytest.raises(ToolError, match="cannot start no-such-program"):
        await workshop.call("mcp", "s", "pid")


async def test_a_server_that_never_answers_is_given_up(workshop, monkeypatch):
    monkeypatch.setattr(lifecycle, "START_SECONDS", 0.1)
    await workshop.prepare(servers={"s": McpServer("sleep", ("600",))})
    with pytest.raises(ToolError, match="did not answer"):
        await workshop.call("mcp", "s", "pid")
    assert workshop.services.server_pids() == []


async def test_a_tool_error_is_thrown_and_the_server_stays(shop):
    with pytest.raises(ToolError, match="no such ticket"):
        await shop.call("mcp", "s", "fail")
    await shop.call("mcp", "s", "pid")
    assert journal(shop).count("started") == 1


async def test_noise_is_survived_in_bounded_memory(shop):
    assert await shop.call("mcp", "s", "noise")
    (server,) = shop.services.servers
    assert len(server.launch.stderr) <= 2_000


async def test_an_oversized_message_is_refused(shop):
    with pytest.raises(ToolError, match="over 32 MiB"):
        await shop.call("mcp", "s", "flood")


async def test_cancelling_a_call_tells_the_server_and_keeps_it(shop):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(shop.call, "mcp", "s", "hang")
        await eventually(lambda: "hang" in journal(shop))
        nursery.cancel_scope.cancel()
    await shop.call("mcp", "s", "pid")
    assert journal(shop)[-3:] == ["hang", "notifications/cancelled", "pid"]


async def test_closing_kills_a_frozen_server_and_its_descendants(shop):
    pids = [int(await shop.call("mcp", "s", tool)) for tool in ("pid", "spawn")]

    async def close_when_frozen():
        await eventually(lambda: "freeze" in journal(shop))
        shop.toolbox.close()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(close_when_frozen)
        with pytest.raises(ToolError, match="not running"):
            await shop.call("mcp", "s", "freeze")
    await eventually(lambda: not any(map(is_running, pids)))


async def test_an_unused_server_stops_but_a_busy_one_does_not(shop, mock_clock):
    mock_clock.rate = 1
    pid = int(await shop.call("mcp", "s", "pid"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(shop.call, "mcp", "s", "hang")
        await eventually(lambda: "hang" in journal(shop))
        mock_clock.jump(2 * lifecycle.IDLE_SECONDS)
        assert await shop.call("mcp", "s", "pid") == str(pid)
        nursery.cancel_scope.cancel()
    mock_clock.jump(lifecycle.IDLE_SECONDS)
    await eventually(lambda: not is_running(pid))
    assert "mcp.s.pid" in await shop.call("help", "mcp.s")
    assert journal(shop).count("started") == 1
    assert await shop.call("mcp", "s", "pid") != str(pid)


async def test_a_changed_server_is_replaced_and_a_removed_one_goes(shop):
    first = int(await shop.call("mcp", "s", "pid"))
    await shop.prepare(Settings(mcp={"s": scripted(FROM="config")}), servers={"s": scripted(FROM="client")})
    assert json.loads(await shop.call("mcp", "s", "env"))["FROM"] == "client"
    await eventually(lambda: not is_running(first))
    await shop.prepare()
    assert "mcp" not in shop.toolbox.names
    await eventually(lambda: not shop.services.servers)


async def test_a_server_gets_no_provider_key_even_one_passed_to_commands(shop):
    provider = ProviderSettings("openai-chat", "http://127.0.0.1/v1", api_key_env="LOCAL_KEY")
    settings = Settings(providers={"local": provider}, permissions=Permissions(pass_env=("LOCAL_KEY",)))
    context = shop.context(settings=settings, environ={"LOCAL_KEY": "sk-provider", "OTHER": "kept"})
    environ = json.loads(await shop.call("mcp", "s", "env", context=context))
    assert "LOCAL_KEY" not in environ and environ["OTHER"] == "kept"


async def test_credentials_of_servers_become_secrets_and_other_values_do_not(workshop):
    env = {"GITHUB_TOKEN": "secret-one", "DB": "postgres://u:secret-two@db/x", "GH_PAT": "secret-three"}
    plain = {"LOG_LEVEL": "everything", "KEY_FILE": "/etc/some/file", "AUTHOR": "the maintainers"}
    remote = McpServer(url="https://example.com/?api_key=secret-four", headers={"Authorization": "Bearer secret-five"})
    await workshop.prepare(servers={"a": scripted(**env, **plain), "b": remote})
    assert "secret" not in workshop.secrets.redact("secret-one secret-two secret-three secret-four secret-five")
    assert [workshop.secrets.redact(value) for value in plain.values()] == list(plain.values())


async def test_ten_sessions_with_servers_leave_no_process_or_descriptor(workshop):
    me = psutil.Process()

    async def visit(number):
        toolbox = workshop.new_toolbox(f"session-{number}")
        await toolbox.prepare(Settings(), {}, {"s": scripted()})
        pids.append(int(await toolbox.call(workshop.context(), "mcp", ["s", "pid"])))
        toolbox.close()

    pids = []
    children, descriptors = set(me.children(recursive=True)), me.num_fds()
    async with trio.open_nursery() as nursery:
        for number in range(10):
            nursery.start_soon(visit, number)
    await eventually(lambda: not workshop.services.servers)
    assert len(set(pids)) == 10 and not any(map(is_running, pids))
    assert set(me.children(recursive=True)) <= children and me.num_fds() <= descriptors


DAEMON = """
import sys, trio
from pathlib import Path
from tests.sessions.tools.conftest import Workshop
from tests.sessions.tools.test_mcp import scripted

async def main():
    async with trio.open_nursery() as nursery:
        shop = Workshop(nursery, Path(sys.argv[1]))
        await shop.prepare(servers={"s": scripted()})
        print(await shop.call("mcp", "s", "pid"), flush=True)
        await shop.call("mcp", "s", "freeze")

trio.run(main)
"""


async def test_a_frozen_server_does_not_outlive_a_killed_daemon(tmp_path):
    command = [sys.executable, "-c", DAEMON, str(tmp_path)]
    daemon = await trio.lowlevel.open_process(command, stdout=subprocess.PIPE, cwd=HERE.parents[2])
    try:
        pid = int(await daemon.stdout.receive_some())
        await eventually(lambda: "freeze" in (tmp_path / "workspace/journal").read_text())
    finally:
        daemon.kill()
        await daemon.wait()
        await daemon.stdout.aclose()
    await eventually(lambda: not is_running(pid))
