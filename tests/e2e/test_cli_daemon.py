"""How commands start, find and stop the daemon."""

import json
import os
import select
import socket
import threading

import psutil

from daemon.listener import lock_store
from protocol import VERSION
from tests.e2e.test_systemd import Login
from tests.support.client import until
from tests.support.commands import as_json, finish, spawn, succeed
from tests.support.daemon import is_running


def test_status_and_stop_start_nothing(turnd):
    assert (turnd.cli("status").returncode, turnd.cli("stop").returncode) == (1, 0)
    assert not turnd.socket.exists()


def test_a_started_daemon_inherits_nothing_of_its_client(turnd):
    reader, writer = os.pipe()
    client = spawn(turnd, "eval", "1", env={"SOME_KEY": "secret", "LC_TIME": "C"}, pass_fds=[writer])
    os.close(writer)
    assert finish(client)[:2] == (0, "1\n")
    with open(reader, "rb") as pipe:
        assert pipe.read() == b""  # which ends only if nobody holds the other end

    daemon = psutil.Process(as_json(turnd, "status")["pid"])
    assert daemon.cwd() == "/"
    assert os.getsid(daemon.pid) != os.getsid(0)
    assert daemon.environ().keys() - {"SHLVL", "_"} == {"HOME", "LANG", "LC_TIME", "PATH", "TURND_HOME"}
    assert daemon.environ()["PATH"].startswith("/usr/local/sbin:")


def test_clients_that_start_at_once_over_a_stale_socket_share_one_daemon(turnd):
    turnd.start().kill()
    assert turnd.socket.exists()
    clients = [spawn(turnd, "ask", "hi") for _ in range(3)]
    assert [finish(client) for client in clients] == [(0, "ok\n", "")] * 3
    assert len(as_json(turnd, "status")["environments"]) == 3


def test_a_start_waits_for_a_daemon_that_still_holds_the_store(turnd):
    tries = set()
    with lock_store(str(turnd.home / "turnd.db")):
        client = spawn(turnd, "ask", "hi")
        until(lambda: tries.update(psutil.Process(client.pid).children()) or len(tries) > 1, "a first try to lose")
    assert finish(client) == (0, "ok\n", "")


def test_a_daemon_that_cannot_start_is_quoted(turnd):
    turnd.configure(top="colour = 1")
    done = turnd.cli("ask", "hi")
    assert done.returncode == 1
    assert all(part in done.stderr for part in ("did not start", "config.toml", "colour"))


def test_a_socket_path_that_is_too_long_works_or_names_the_limit_and_the_remedy(turnd):
    deep = {"TURND_HOME": str(turnd.root / ("deep" * 30))}
    done = turnd.cli("eval", "1", env=deep)
    turnd.cli("stop", env=deep)
    assert done.stdout == "1\n" or ("107" in done.stderr and "TURND_HOME" in done.stderr)


def test_with_the_units_installed_only_systemd_starts_the_daemon_and_status_does_not_wake_it(turnd):
    login = Login(turnd)
    assert login.run("service", "install").returncode == 0
    login.mark("turnd.socket is-active")
    login.socket.parent.mkdir(exist_ok=True)
    with socket.create_server(str(login.socket), family=socket.AF_UNIX) as held_by_systemd:
        assert login.run("status").returncode == 1
        assert not select.select([held_by_systemd], [], [], 0)[0]
    login.mark("no-manager")
    done = login.run("eval", "1")
    assert (done.returncode, "systemctl --user start turnd.socket" in done.stderr) == (1, True)


def test_restart_replaces_the_daemon_and_stop_waits_for_its_exit(turnd):
    succeed(turnd, "eval", "-s", "kept", "const x = 3")
    first = as_json(turnd, "status")["pid"]
    succeed(turnd, "restart")
    second = as_json(turnd, "status")["pid"]
    assert not is_running(first)
    assert succeed(turnd, "eval", "-s", "kept", "x") == "3\n"
    succeed(turnd, "stop")
    assert not is_running(second)
    assert succeed(turnd, "eval", "1") == "1\n"


def serve_as_old_daemon(turnd, pid):
    """Listen as version 0.0.1, until told to shut down."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(turnd.socket))
    listener.listen()

    def serve():
        with listener:
            while True:
                with listener.accept()[0] as connection, connection.makefile() as lines:
                    for request in map(json.loads, lines):
                        leaving = request["method"] == "_turnd/shutdown"
                        if leaving:
                            turnd.socket.unlink()
                        result = {"agentInfo": {"version": "0.0.1"}, "pid": pid}
                        connection.sendall(json.dumps({"id": request["id"], "result": result}).encode() + b"\n")
                        if leaving:
                            return

    threading.Thread(target=serve, daemon=True).start()


def test_a_daemon_of_another_version_is_named_and_can_be_stopped_or_restarted(turnd):
    gone = spawn(turnd, "--version")
    assert finish(gone)[1] == f"turnd {VERSION}\n"
    serve_as_old_daemon(turnd, gone.pid)
    for command in (["ask", "hi"], ["status"]):
        done = turnd.cli(*command)
        assert (done.returncode, VERSION in done.stderr, "0.0.1" in done.stderr) == (1, True, True)
    succeed(turnd, "stop")
    serve_as_old_daemon(turnd, gone.pid)
    succeed(turnd, "restart")
    assert as_json(turnd, "status")["version"] == VERSION


def test_the_daemon_is_inspected_reloaded_and_told_to_trust(turnd):
    succeed(turnd, "eval", "-s", "visible", "1")
    assert all(part in succeed(turnd, "status") for part in ("visible", "idle", "turnd.db"))
    assert "# TYPE turnd_" in succeed(turnd, "metrics")
    assert as_json(turnd, "reap") == {"evicted": 0}

    (turnd.workspace / ".turnd").mkdir()
    (turnd.workspace / ".turnd/config.toml").write_text('[permissions]\nallow = ["sh(touch *)"]\n')
    assert "config.toml" in succeed(turnd, "trust")
    succeed(turnd, "eval", 'await sh("touch a")')
    succeed(turnd, "trust", "--revoke")
    assert turnd.cli("eval", 'await sh("touch b")').returncode == 1

    succeed(turnd, "reload")
    turnd.configure(top='mode = "reckless"')
    refused = turnd.cli("reload")
    assert (refused.returncode, "mode" in refused.stderr) == (1, True)
