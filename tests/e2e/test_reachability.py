"""The daemon stays reachable, and says what is wrong, whatever happens around it."""

import json
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from tests.e2e.test_handover import AFTER_GO
from tests.e2e.test_systemd import Login
from tests.support.client import PATIENCE_S, Refused, until
from tests.support.commands import succeed
from tests.support.daemon import EXECUTABLE, is_running
from tests.support.provider import Call, Say

SOURCE = Path(__file__).parents[2]


def test_commands_reach_the_daemon_without_a_runtime_folder_and_after_it_is_wiped(turnd):
    login = Login(turnd)

    def pid(**env):
        return json.loads(login.run("status", "--json", **env).stdout)["pid"]

    try:
        assert login.run("reap").returncode == 0
        first = pid()
        assert pid(XDG_RUNTIME_DIR="") == first
        shutil.rmtree(login.socket.parent)
        assert pid() == first
    finally:
        stopped = login.run("stop", XDG_RUNTIME_DIR="")
    assert "Stopped" in stopped.stderr and not is_running(first)


def test_a_start_on_a_full_disk_shows_the_cause(turnd):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))

    options = {"capture_output": True, "text": True, "timeout": PATIENCE_S}
    done = subprocess.run([EXECUTABLE, "eval", "1"], env=turnd.env, preexec_fn=fill_disk, **options)
    assert done.returncode == 1 and "did not start: cannot open the store" in done.stderr


def test_a_daemon_whose_files_are_removed_serves_on_and_hands_its_turns_to_a_new_installation(turnd, provider):
    installed = turnd.root / "installed"
    for package in ("daemon", "protocol", "sandbox", "sessions"):
        shutil.copytree(SOURCE / package, installed / package, symlinks=True)
    turnd.configure('api_key_env = "MOCK_KEY"')
    client = turnd.start(env={"PYTHONPATH": str(installed)}).connect(env={"MOCK_KEY": "the-clients-key"})
    session = client.session()
    assert client.ask(session, "before").text == "ok"
    assert client.eval(session, "1").output == "1"
    shutil.rmtree(installed)

    assert client.ask(session, "after").text == "ok"
    for mode in ("yolo", "auto" if shutil.which("bwrap") else "yolo"):
        assert "turnd restart" in client.eval(session, "await sh('true')", mode=mode).error["message"]
    with pytest.raises(Refused, match="turnd restart"):
        client.submit(session, "go", outputSchema={})
    provider.script(Call("write", {"path": "note", "text": "a"}))
    turn = client.submit(session, "go")
    request = client.event("request.opened")
    assert "needs its client" not in turnd.cli("restart").stderr
    after = turnd.rejoin(session)
    after.answer(request, "allow_once")
    assert after.finish(turn).status == "completed"


def test_a_pause_of_the_daemon_times_out_no_command_or_stream_that_went_on(turnd, provider):
    turnd.configure("[provider_timeouts]\nidle_ms = 1500")
    provider.script(Say(*"a" * 30, gap=0.1))
    client = turnd.connect()
    running, streaming = client.session(), client.session()
    client.eval(running, "await sh('true')", mode="yolo")
    stream = client.submit(streaming, "talk")
    client.event("text")
    code = f"(await sh('touch began; {AFTER_GO}', {{timeoutMs: 1500}})).code"
    command = client.submit(running, code=code, mode="yolo")
    until((turnd.workspace / "began").exists)
    until(lambda: psutil.Process(turnd.process.pid).status() == psutil.STATUS_SLEEPING)
    turnd.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    (turnd.workspace / "go").touch()
    time.sleep(0.1)
    turnd.process.send_signal(signal.SIGCONT)
    assert client.finish(command).output == "0"
    assert (client.finish(stream).status, len(provider.requests)) == ("completed", 1)


@pytest.mark.parametrize("name", ["turnd.db", "turnd.db-wal"])
def test_nothing_is_acknowledged_into_a_deleted_store(turnd, name):
    client = turnd.connect()
    session = client.session()
    (turnd.home / name).unlink()
    with pytest.raises(Refused, match=r"deleted.*turnd restart"):
        client.submit(session, "go")
    succeed(turnd, "restart")
    assert succeed(turnd, "ask", "hi") == "ok\n"


def test_a_request_with_half_an_emoji_is_answered_under_its_own_id(turnd, provider):
    client = turnd.connect()
    assert client.ask(client.session(), "cut \ud83d, \\ud83d and 😀").status == "completed"
    assert provider.requests[0].user_texts == ["cut \ufffd, \\ud83d and 😀"]
