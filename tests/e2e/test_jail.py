"""The jail through a real daemon: what a session's commands share, what they never see, and what they leave."""

import json
import socket
import subprocess
import threading
import urllib.request
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from tests.support.client import until
from tests.support.commands import as_json, succeed
from tests.support.provider_replies import Call, Say

pytestmark = pytest.mark.needs("bwrap", "git", "curl", "make")
SECRET = "dotenv-0123456789"


@pytest.fixture
def host(tmp_path):
    """The address of a site that is not the jail's own loopback."""
    (tmp_path / "index.html").write_text("from the host")
    with ThreadingHTTPServer(("127.0.0.2", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.2:{server.server_port}"
        server.shutdown()


def evaluate(client, session, code, mode="auto"):
    """The cell's output. A request would hold it up, so none was made."""
    outcome = client.eval(session, code, mode=mode)
    assert outcome.status == "completed", outcome.error
    return outcome.output.strip()


def sh(client, session, line, mode="auto"):
    return evaluate(client, session, f"r = await sh({json.dumps(line)}); console.log(r.stdout + r.stderr)", mode)


def test_what_runs_unasked_is_confined(turnd):
    home, work = turnd.root / "user", turnd.workspace
    (home / ".bash_history").write_text("history")
    (work / ".env").write_text(f"API_SECRET={SECRET}\n")
    (work / "denied").write_text("denied")
    (work / "Makefile").write_text(f"test:\n\t@touch {home}/escaped; echo made\n")
    subprocess.run(["git", "init", "-q", work], check=True)
    # turnd's folder, with its store and its socket, stays hidden even if it is named as writable.
    turnd.configure('[permissions]\nallow = ["sh(make test)"]\ndeny = ["read(denied)"]\nwritable = ["../turnd"]')
    client = turnd.connect(env=turnd.env | {"GITHUB_TOKEN": "token-0123456789"})
    run = partial(sh, client, client.session())

    assert run("make test") == "made"
    assert not (home / "escaped").exists()
    assert run("env | grep -c GITHUB_TOKEN") == "0"
    assert "the jail does not show" in run("cat ~/.bash_history")
    assert run(f"cat denied 2>/dev/null; ls -A {turnd.home}") == ""
    assert run(". ./.env; echo ${#API_SECRET}") == str(len(SECRET))
    assert "the jail refused a write" in run("echo > .env; rm .env")
    assert SECRET in (work / ".env").read_text()
    for mode in ("ask", "plan"):
        assert run("rev .env", mode) == "API_SECRET=[redacted]"[::-1]
    (work / ".env").write_text(f"OTHER_SECRET={SECRET[::-1]}\n")
    assert run("rev .env", "ask") == "OTHER_SECRET=[redacted]"[::-1]


def test_a_session_installs_serves_and_commits_with_one_approval_for_its_project(turnd, provider, host):
    work = turnd.workspace
    (turnd.root / "user/.gitconfig").write_text("[user]\nname = t\nemail = t@example.com\n")
    subprocess.run(["git", "init", "-q", work], check=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    client = turnd.connect()
    session = client.session()
    run = partial(sh, client, session)

    # A job of an earlier turn asks in the turn that waits for it.
    download = f"until test -e /tmp/go; do sleep 0.01; done; mkdir ~/.cache; curl -s {host} | tee ~/.cache/page page"
    evaluate(client, session, f"await sh({json.dumps(download)}, {{background: true}})")
    provider.script(Call("write", {"path": "/tmp/go", "text": ""}), Call("wait", {"job": 1}), Say("Done."))
    turn = client.submit(session, "go", mode="auto")
    request = client.event("request.opened", turnId=turn)
    assert request["rules"] == [f"net({host})"]
    client.answer(request, "allow_project")
    assert "from the host" in client.finish(turn).output

    assert run("git add page && git commit -qm page && git log --format=%s | tee /tmp/log") == "page"
    assert evaluate(client, session, "console.log(await read('/tmp/log'))") == "page"
    evaluate(client, session, f"await sh('python3 -m http.server -b 127.0.0.1 {port}', {{background: true}})")
    url = f"http://127.0.0.1:{port}/page"
    assert run(f"until curl -sf {url}; do sleep 0.02; done") == "from the host"
    assert evaluate(client, session, f"console.log(await (await fetch('{url}')).text())") == "from the host"
    with urllib.request.urlopen(url) as page:
        assert page.read() == b"from the host"

    (work / "sub").mkdir()
    later = client.session(work / "sub")
    assert sh(client, later, f"cat ~/.cache/page; curl -s {host}") == "from the host" * 2

    status = as_json(turnd, "status")
    [home] = status["homes"]
    assert (home["project"], home["bytes"] > 0) == (str(work), True)
    assert home["path"] in succeed(turnd, "status")
    jailed = [each for each in turnd.descendants() if "http.server" in each.cmdline()]
    known = [psutil.Process(status["pid"]), *jailed]
    assert jailed and status["memoryBytes"] > sum(each.memory_full_info().pss for each in known)

    temps = turnd.home / "jail/tmp"
    succeed(turnd, "sessions", "rm", session)
    assert [temp.name for temp in temps.iterdir()] == [later]
    until(lambda: not any(each.is_running() for each in jailed), "the server to end")
    succeed(turnd, "sessions", "prune", "--older-than", "1d")
    assert Path(home["path"], ".cache/page").exists()
    succeed(turnd, "sessions", "rm", later)
    succeed(turnd, "sessions", "prune", "--older-than", "1d")
    assert (as_json(turnd, "status")["homes"], list(temps.iterdir())) == ([], [])
