import os
import subprocess
import sys

import psutil
import pytest
import trio

from sessions.tools.shell.keepers import IDLE_SECONDS, Keepers, spawn, tether
from tests.support.tools import eventually, is_running, pid_in

ENVIRON = {"PATH": os.environ["PATH"]}
# Stands in for the daemon: one command, one jailed command and one tethered server, each with an escaped descendant.
DAEMON = """
import sys, trio
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.keepers import Keepers, tether
from tests.support.tools import FakeContext

trio._core._thread_cache.IDLE_TIMEOUT = 0.05  # of 10 s

def script(name):
    return f"(setsid sleep 600 &); echo $$ > {name}; sleep 600"

async def main(work):
    async with trio.open_nursery() as nursery:
        keepers = Keepers(nursery)
        shell = Shell(nursery, keepers, Jail())
        await shell.sh(FakeContext(work, "yolo"), script("plain"), background=True)
        await shell.sh(FakeContext(work, "auto"), script("jailed"), background=True)
        await trio.lowlevel.open_process(tether(["sh", "-c", script("tethered")]), cwd=work)

trio.run(main, sys.argv[1])
"""


@pytest.mark.needs("bwrap")
async def test_commands_outlive_the_spawning_thread_but_not_a_killed_daemon(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    environ = {**os.environ, "TMPDIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    daemon = await trio.lowlevel.open_process([sys.executable, "-c", DAEMON, str(work)], env=environ)
    try:
        for name in ("plain", "jailed", "tethered"):
            await pid_in(work / name)
        process = psutil.Process(daemon.pid)
        await eventually(lambda: process.num_threads() == 1)  # trio's idle threads have exited
        await trio.sleep(0.5)  # time for a wrongly triggered keeper to kill
        descendants = process.children(recursive=True)
        assert [child.name() for child in descendants].count("sleep") == 6
    finally:
        daemon.kill()
        await daemon.wait()
    await eventually(lambda: not any(is_running(child.pid) for child in descendants))


async def test_the_server_starts_on_first_use_stops_when_idle_and_starts_again(nursery, mock_clock):
    def servers():
        return set(psutil.Process().children()) - others

    mock_clock.rate = 1
    others = set(psutil.Process().children())
    keepers = Keepers(nursery)
    assert not servers()
    running = await spawn(keepers.request, ["sleep", "600"], "/", ENVIRON)
    assert servers()
    mock_clock.jump(IDLE_SECONDS + 1)
    await eventually(lambda: not servers())
    later = await spawn(keepers.request, ["sh", "-c", "exit 7"], "/", ENVIRON)
    running.kill()
    assert (await running.wait(), await later.wait()) == (143, 7)
    running.close()
    later.close()


@pytest.mark.parametrize(
    ("argv", "code", "stdout", "stderr"),
    [
        (["sh", "-c", "cat; sleep 600 & exit 3"], 3, b"input", b""),
        (["env"], 0, f"PATH={ENVIRON['PATH']}\n".encode(), b""),
        (["no-such-program"], 127, b"", b"cannot start no-such-program"),
    ],
    ids=["streams", "environment", "missing"],
)
async def test_a_tethered_program_behaves_as_it_would_alone(argv, code, stdout, stderr):
    tethered = tether(argv)
    result = subprocess.run(tethered, input=b"input", env=ENVIRON, capture_output=True, check=False)
    assert (result.returncode, result.stdout) == (code, stdout)
    assert stderr in result.stderr


async def test_terminating_a_tethered_program_ends_its_descendants(tmp_path):
    argv = tether(["sh", "-c", "setsid sleep 600 & echo $! > escaped; wait"])
    process = await trio.lowlevel.open_process(argv, cwd=tmp_path)
    escaped = await pid_in(tmp_path / "escaped")
    process.terminate()
    await process.wait()
    assert not is_running(escaped)
