import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest
import trio

from sandbox import wire
from sandbox.budget import Budget
from sandbox.channel import Channel
from sandbox.forkserver import ForkServer
from sandbox.pidfd import open_process
from sandbox.sandbox import Sandbox
from sandbox.types import SandboxUnavailable
from tests.sandbox.conftest import LIMITS, Host, Session, until


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def test_the_server_starts_on_demand_and_ends_with_its_nursery():
    descriptors = psutil.Process().num_fds()
    async with trio.open_nursery() as nursery:
        server = ForkServer(nursery)
        assert (server.pid, server.confinement) == (None, None)
        server.warm()
        pids = [server.pid]

        async def spawn():
            pids.append((await server.spawn()).pid)

        async with trio.open_nursery() as spawns:
            for _ in range(10):
                spawns.start_soon(spawn)
        nursery.cancel_scope.cancel()
    assert len(set(pids)) == 11
    await until(lambda: all(map(gone, pids)))
    assert psutil.Process().num_fds() <= descriptors


async def test_a_cancelled_spawn_leaves_no_worker(js, server):
    js.sandbox.kill()
    with trio.CancelScope() as scope:
        scope.cancel()
        await server.spawn()
    (await server.spawn()).kill()
    await until(lambda: not psutil.Process(server.pid).children())


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_dead_or_frozen_server_is_replaced(js, server, signal_number):
    old = server.pid
    os.kill(old, signal_number)
    await js.start()
    assert await js.output("1") == "1"
    assert gone(old)


async def test_a_server_that_cannot_start_says_why(nursery):
    with pytest.raises(SandboxUnavailable, match="missing is not defined"):
        await ForkServer(nursery, "missing").spawn()


DAEMON = """
import trio
from sandbox.budget import Budget
from sandbox.forkserver import ForkServer
from sandbox.types import Limits

async def main():
    async with trio.open_nursery() as nursery:
        server = ForkServer(nursery)
        stopped, deaf = await server.spawn(), await server.spawn()
        nursery.start_soon(deaf.execute, "Array(2 ** 32 - 1).join('')", None, None, Budget(Limits(*[99999] * 4)))
        await trio.testing.wait_all_tasks_blocked()
        print(server.pid, stopped.pid, deaf.pid, flush=True)

import trio.testing
trio.run(main)
"""


async def test_nothing_outlives_a_killed_daemon():
    with subprocess.Popen([sys.executable, "-c", DAEMON], stdout=subprocess.PIPE) as daemon:
        try:
            server, stopped, deaf = map(int, daemon.stdout.readline().split())
            os.kill(server, signal.SIGSTOP)
            os.kill(stopped, signal.SIGSTOP)
        finally:
            daemon.kill()
    await until(lambda: gone(server) and gone(stopped) and gone(deaf))


async def test_workers_outlive_trios_idle_threads(server, monkeypatch):
    monkeypatch.setattr("trio._core._thread_cache.IDLE_TIMEOUT", 0.01)
    js = Session(server)
    await js.start()
    await js.output("const kept = 1")
    await trio.sleep(0.5)
    assert await js.output("kept") == "1"


async def test_a_worker_holds_only_its_channel_and_no_environment(js, server):
    await js.output("1")
    worker = psutil.Process(js.sandbox.pid)
    assert worker.num_fds() == 1
    assert set(worker.environ()) <= {"LC_CTYPE"}
    assert worker.rlimit(psutil.RLIMIT_AS)[0] != psutil.RLIM_INFINITY
    with open(f"/proc/{worker.pid}/status") as status:
        assert ("Seccomp:\t2" in status.read()) >= server.confinement["seccomp"]


BYPASS = """
import os, socket, sys
from sandbox.guest.confine import Confinement

confinement = Confinement()
confinement.finish_loading()
if not all(confinement.layers.values()):
    sys.exit(77)
confinement.apply(keep=1)
attempts = {
    "read": lambda: open(sys.argv[1]),
    "write": lambda: open(sys.argv[1], "w"),
    "remove": lambda: os.unlink(sys.argv[1]),
    "socket": socket.socket,
    "fork": lambda: os.fork() or os._exit(0),
    "exec": lambda: os.execv(sys.executable, ["python", "-c", ""]),
}
for name, attempt in attempts.items():
    try:
        attempt()
    except PermissionError:
        os.write(1, name.encode() + b" ")
os._exit(0)
"""


def test_with_the_engine_bypassed_a_worker_can_open_no_file_socket_or_process(tmp_path):
    (file := tmp_path / "file").write_text("text")
    run = subprocess.run([sys.executable, "-c", BYPASS, file], capture_output=True, text=True)
    if run.returncode == 77:
        pytest.skip("this system lacks a confinement layer")
    assert run.stdout.split() == ["read", "write", "remove", "socket", "fork", "exec"]
    assert file.read_text() == "text"


@pytest.mark.parametrize(
    "frames",
    [
        b"\xff" * 9,
        wire.pack(99),
        wire.pack(wire.PART, 1, b'"\xff"'),
        wire.pack(wire.DONE, 1, b'{"kind":"other","message":""}'),
        wire.pack(wire.DONE, 2, b"null"),
        wire.pack(wire.CALL, 1, b'["hang",[]]') * 65,
    ],
    ids=["size", "kind", "text", "result", "request", "calls"],
)
async def test_a_worker_that_breaks_the_protocol_is_killed(nursery, frames):
    ours, theirs = socket.socketpair()
    with theirs, subprocess.Popen(["sleep", "60"]) as process:
        sandbox = Sandbox(process.pid, open_process(process.pid), Channel(ours, nursery), lambda _: None)
        theirs.sendall(frames)
        assert (await sandbox.execute("", None, Host(), Budget(LIMITS))).error.kind == "crashed"
    assert process.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("module", "strangers"),
    [("sandbox.forkserver", "_quickjs tree_sitter sandbox.guest"), ("sandbox.guest.server", "trio msgspec pyseccomp")],
)
def test_each_side_loads_only_its_own_libraries(module, strangers):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not set(subprocess.check_output([sys.executable, "-c", code], text=True).split()) & set(strangers.split())


async def test_a_killed_worker_can_be_waited_for(js):
    js.sandbox.kill()
    await js.sandbox.wait_gone()
    assert not psutil.pid_exists(js.sandbox.pid)
