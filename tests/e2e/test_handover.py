"""What `turnd restart` carries to the next daemon, and what `turnd stop` ends."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from tests.e2e.test_waiting import HOUR_MS, KEY, by_prompt, job, requests_of
from tests.support.client import until
from tests.support.commands import as_json, succeed
from tests.support.daemon import is_running
from tests.support.provider import Call, Js, Say

SLEEPER = "echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600"
AFTER_GO = "until test -e go; do sleep 0.01; done; "


def test_detached_turns_and_their_jobs_carry_on_through_restarts_with_no_client(turnd, provider):
    turnd.configure('api_key_env = "MOCK_KEY"')
    build = f"echo ran >> ../effects; touch early; seq 3; {AFTER_GO} touch late; seq 4 6; echo $WHO >&2; exit 7"
    by_prompt(provider, build=[job(build), Call("wait", {"job": 1})], next=[])
    turnd.start()
    detach, own = ("ask", "--detach", "--mode", "yolo", "-s", "one"), {"MOCK_KEY": KEY, "WHO": "the client"}
    session = succeed(turnd, *detach, "build", env=own).strip()
    turnd.rejoin(session).event("turn.waiting")
    succeed(turnd, "eval", "--detach", "--mode", "yolo", "-s", "one", "await sh('echo $WHO >> ../effects')", env=own)
    for _ in range(2):
        assert "needs its client" not in turnd.cli("restart").stderr
    (turnd.workspace / "go").touch()
    succeed(turnd, "wait", "one")
    result = provider.requests[-1].tool_results[1]
    assert all(part in result for part in ("1\n2\n3\n4\n5\n6\n", "the client", "7")), result
    assert (turnd.root / "effects").read_text() == "ran\nthe client\n"
    succeed(turnd, "undo", "-s", "one")
    assert {path.name for path in turnd.workspace.iterdir()} <= {"go"}
    assert [request.headers["Authorization"] for request in provider.requests] == [f"Bearer {KEY}"] * 3
    assert KEY.encode() not in turnd.stored_bytes()


def test_a_turn_that_is_admitted_while_the_daemon_drains_keeps_its_environment(turnd, provider):
    turnd.configure('api_key_env = "MOCK_KEY"')
    client = turnd.connect(env={"MOCK_KEY": KEY})
    session = client.session()
    client.eval(session, "var rows = Array.from({length: 20000}, (_, id) => ({id})); 0")  # slow to save
    client.call("_turnd/shutdown", restart=True)
    turns = []
    with suppress(EOFError, ConnectionError):
        while len(turns) < 30:
            turns.append(client.submit(session, "go"))
    turnd.process.wait(30)
    after = turnd.start().rejoin(session)
    assert [item for item in after.call("_turnd/inbox")["items"] if item["needsClient"]] == []
    assert after.finish(turns[-1]).status == "completed"


@pytest.fixture
def host():
    """A server that a jail takes for another machine."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nfetched\n")

    with HTTPServer(("127.0.0.2", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.2:{server.server_port}"
        server.shutdown()


@pytest.mark.needs("bwrap", "curl")
def test_a_jailed_job_keeps_its_network_and_its_way_to_ask_after_a_restart(turnd, provider, host):
    fetch, wait = f"curl -s http://{host}/", Call("wait", {"job": 1})
    by_prompt(
        provider,
        ruled=[job(AFTER_GO + fetch), wait],
        allowed_once=[Call("sh", {"command": fetch}), job(AFTER_GO + fetch), wait],
        asking=[job(AFTER_GO + fetch), wait],
        ended=[Call("sh", {"command": fetch}), job(f"{AFTER_GO} {fetch} > page")],
    )
    client, sessions, turns = turnd.connect(), {}, {}
    for name in ("ruled", "allowed_once", "asking", "ended"):
        sessions[name] = client.session()
        turns[name] = client.submit(sessions[name], name, mode="auto", allow=[f"net({host})"] * (name == "ruled"))
        if answer := {"allowed_once": "allow_once", "ended": "allow_always"}.get(name):
            client.answer(client.event("request.opened", turnId=turns[name]), answer)
        client.event("turn.ended" if name == "ended" else "turn.waiting", turnId=turns[name])
    succeed(turnd, "restart")
    (turnd.workspace / "go").touch()
    asking = turnd.rejoin(sessions["asking"])
    asking.answer(asking.event("request.opened"), "allow_once")
    for name in ("ruled", "allowed_once", "asking"):
        assert "fetched" in turnd.rejoin(sessions[name]).finish(turns[name]).output, name
    until(lambda: (turnd.workspace / "page").read_text() == "fetched\n")


@pytest.mark.parametrize("when", ["alone", "during a restart", "after a restart that started no daemon"])
def test_stop_ends_jobs_and_keeps_no_environment(turnd, provider, when):
    hold = threading.Event()
    by_prompt(provider, serve=[job(SLEEPER), Call("wait", {"ms": HOUR_MS})], slow=[Js("1", text="a", hold=hold)])
    client = turnd.connect(env=turnd.env)
    session = client.session()
    turn = client.submit(session, "serve", mode="yolo")
    client.event("turn.waiting")
    client.submit(client.session(), "slow")
    client.event("text")
    until((turnd.workspace / "pid").exists)
    processes = [process.pid for process in turnd.descendants()]
    client.call("_turnd/shutdown", restart=when != "alone")
    if when == "during a restart":
        client.call("_turnd/shutdown", restart=False)
    hold.set()
    turnd.process.wait(30)
    if when.startswith("after"):
        assert is_running(int((turnd.workspace / "pid").read_text()))
        succeed(turnd, "stop")
    until(lambda: not any(map(is_running, processes)), "all of its processes to end")

    if when == "alone":
        assert f"turnd attach {session}" in turnd.cli("restart").stderr
        assert {(item["state"], item["needsClient"]) for item in as_json(turnd, "inbox")} == {("waiting", True)}
        assert "needs its client" in turnd.cli("wait", "--timeout", "1s", session, env={"A_KEY": "another"}).stderr
        back = turnd.connect(env=turnd.env)
        back.call("_turnd/attach", sessionId=session, after=0)
        back.submit(session, "wake up", delivery="steer")
        assert back.finish(turn).status == "completed" and len(requests_of(provider, "serve")) == 3


def test_a_restart_that_could_not_start_a_daemon_leaves_the_running_one(turnd, provider):
    provider.script(job(SLEEPER), Say("started"))
    client = turnd.connect()
    client.ask(client.session(), "go", mode="yolo")
    turnd.configure(top="colour = 1")
    done = turnd.cli("restart")
    assert done.returncode == 1 and "colour" in done.stderr and "left running" in done.stderr
    assert psutil.Process(turnd.process.pid).is_running() and client.call("_turnd/status")["environments"][0]["jobs"]
