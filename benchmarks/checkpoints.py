"""What checkpoints and worktrees cost, by the size of the workspace: `python -m benchmarks.checkpoints`."""

import itertools
import os
import random
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.rig import Rig, median_ms, text

SOURCE = Path(os.__file__).read_bytes()
MEAN_FILE_BYTES = 4_000


def make_repository(folder, files, is_packed=True):
    dice = random.Random(1)
    for number in range(files):
        path = folder / f"package{number // 1000}/module{number // 20 % 50}/file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = dice.randrange(len(SOURCE) - 2 * MEAN_FILE_BYTES)
        path.write_bytes(b"# %d\n" % number + SOURCE[start : start + dice.randrange(2 * MEAN_FILE_BYTES)])
    (folder / ".gitignore").write_text("*.pyc\nbuild/\n")
    settings = ("user.name=bench", "user.email=bench@localhost", "gc.auto=0", "core.compression=1", "pack.window=0")
    git = ["git", "-C", folder, *(word for setting in settings for word in ("-c", setting))]
    for line in ("init -q", "add -A", "commit -qm start", *["repack -adq"] * is_packed):
        subprocess.run([*git, *line.split()], check=True)


def first_command_without_packs(files):
    with Rig() as rig:
        make_repository(rig.workspace, files, is_packed=False)
        session = rig.session()
        rig.wire.turn(session, code="1")
        return median_ms(lambda: rig.wire.turn(session, code="await sh('true')"), 1)


def measure(files):
    with Rig() as rig:
        make_repository(rig.workspace, files)
        session, numbers = rig.session(), itertools.count()
        rig.wire.turn(session, code="1")

        def run(command):
            rig.wire.turn(session, code=f"await sh('{command}')")

        def cpu_ms():
            return sum(psutil.Process(rig.daemon.pid).cpu_times()[:2]) * 1000

        def report(what, action, times=1):
            before, took = cpu_ms(), median_ms(action, times)
            print(f"  {what}: {took:.1f} ms, and {(cpu_ms() - before) / times:.1f} ms of the daemon's CPU")

        print(f"{files:,} files")
        report("first command", lambda: run("true"))
        time.sleep(0.5)  # for the work between turns
        report("`git status`, for scale", lambda: subprocess.check_output(["git", "-C", rig.workspace, "status"]), 3)
        report("second turn with a command", lambda: run("true"))
        report("a turn whose command changes nothing", lambda: run("true"), 100)
        report("a turn whose command changes a file", lambda: run(f"echo {next(numbers)} >> x"), 100)
        report("undo", lambda: rig.wire.call("_turnd/undo", sessionId=session))
        run("rm -r package0")
        report(f"undo of {min(files, 1000):,} deleted files", lambda: rig.wire.call("_turnd/undo", sessionId=session))
        print(f"  on disk: {rig.wire.call('_turnd/status')['checkpointBytes'] / 2**20:.0f} MiB")

        for what, prompt in (("a restart", None), ("a restart and a reply of 2 s", "SAY 100 20")):
            rig.stop()
            rig.start()
            rig.wire.call("_turnd/attach", sessionId=session)
            rig.wire.turn(session, code="1")
            if prompt:
                rig.wire.turn(session, prompt=text(prompt))
            else:
                time.sleep(0.2)  # for the work of the start
            report(f"first command after {what}", lambda: run("true"))
        apart = {"cwd": str(rig.workspace), "session": "apart", "create": True, "worktree": True}
        report("new worktree", lambda: apart.update(rig.wire.call("_turnd/open", **apart)["session"]))
        rig.wire.call("_turnd/attach", sessionId=apart["sessionId"])
        report("first command there", lambda: rig.wire.turn(apart["sessionId"], code="await sh('true')"))
        (Path(apart["workspace"]) / "new").write_text("new\n")
        report("merge", lambda: rig.wire.call("_turnd/merge", sessionId=apart["sessionId"]))


if __name__ == "__main__":
    for size in (20, 5_000, 50_000):
        measure(size)
        print(f"  first command, if git has no packs: {first_command_without_packs(size):.1f} ms")
