"""Times sessions, streams and cells at a usual size and at ten times that, through the socket, `turnd acp` and the CLI.

    python -m benchmarks.scale [SCENARIO...]

Times are medians in ms. `stall` is the slowest answer that another client got meanwhile, which bounds how long the
event loop was blocked.
"""

import os
import selectors
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from benchmarks.rig import Rig, Wire, compare, percentile, report, run_js, run_scenarios, text, timed


def compare_cell(rig, label, code, times=5, **more):
    session, bridge = rig.session(), rig.bridge()
    edited = rig.session(bridge, attach=False)
    unwatched = rig.wire.call("_turnd/open", cwd=str(rig.workspace))["session"]["sessionId"]
    compare(
        rig,
        label,
        times,
        socket=lambda: rig.wire.turn(session, code=code),
        acp=lambda: bridge.call("session/prompt", sessionId=edited, prompt=text(run_js(code))),
        cli=lambda: rig.cli("eval", "-s", unwatched, code),
        **more,
    )


def long_session(size):
    with Rig() as rig:
        session, bridge, where = rig.session(), rig.bridge(), {"cwd": str(rig.workspace), "mcpServers": []}
        for number in range(size):
            rig.wire.turn(session, prompt=text("SAY 60 0" if number % 3 else run_js(f"'row {number} '.repeat(40)")))
        rig.wire.call("_turnd/detach", sessionId=session)
        own = Wire.dial(rig.socket)
        compare(
            rig,
            f"{size:,} turns: replay, load, export",
            5,
            socket=lambda: own.replay(session),
            acp=lambda: bridge.call("session/load", sessionId=session, **where),
            cli=lambda: rig.cli("sessions", "export", session),
        )
        compare(
            rig,
            f"{size:,} turns: fork",
            5,
            socket=lambda: own.call("_turnd/fork", sessionId=session),
            cli=lambda: rig.cli("sessions", "fork", session),
        )
        compare(
            rig,
            f"{size:,} turns: a turn",
            15,
            socket=lambda: own.turn(session, prompt=text("SAY 1 0")),
            acp=lambda: bridge.call("session/prompt", sessionId=session, prompt=text("SAY 1 0")),
            cli=lambda: rig.cli("ask", "-s", session, "SAY 1 0"),
        )
        rig.wire.call("session/close", sessionId=session)
        own.replay(session)
        compare(
            rig,
            f"{size:,} turns: first turn after eviction",
            1,
            socket=lambda: own.turn(session, prompt=text("SAY 1 0")),
        )


def many_sessions(size):
    def list_all(wire, method):
        cursor = wire.call(method).get("nextCursor")
        while cursor:
            cursor = wire.call(method, cursor=cursor).get("nextCursor")

    with Rig() as rig:
        for _ in range(size):
            session = rig.session()
            rig.wire.turn(session, prompt=text("SAY 20 0"))
            rig.wire.call("_turnd/detach", sessionId=session)
        bridge = rig.bridge()
        compare(
            rig,
            f"{size:,} sessions: list all",
            5,
            socket=lambda: list_all(rig.wire, "_turnd/sessions"),
            acp=lambda: list_all(bridge, "session/list"),
            cli=lambda: rig.cli("sessions", "list"),
        )
        bridge.process.kill()  # or it would start a daemon itself
        starts = []
        for _ in range(3):
            rig.stop()
            starts.append(timed(rig.start))
        report(f"{size:,} sessions: start-up", socket=sorted(starts)[1])


def streams(size, seconds=4):
    """Each session has a socket client and an ACP client. They count lines without parsing, to spare the cores."""
    with Rig() as rig, selectors.DefaultSelector() as selector:
        rig.wire.turn(rig.session(), prompt=text("SAY 1 0"))
        prompts = []
        for _ in range(size):
            watcher, editor = Wire.dial(rig.socket), Wire.dial(rig.socket)
            session = rig.session(editor, attach=False)
            watcher.call("_turnd/attach", sessionId=session)
            selector.register(watcher.socket, selectors.EVENT_READ, b'"turn.ended"')
            selector.register(editor.socket, selectors.EVENT_READ, b'"end_turn"')
            prompts.append((editor, session))
        daemon, lines = psutil.Process(rig.daemon.pid), 0
        with rig.probing("_turnd/status") as took:
            began, cpu = time.perf_counter(), sum(daemon.cpu_times()[:2])
            for editor, session in prompts:
                editor.send("session/prompt", sessionId=session, prompt=text(f"SAY {50 * seconds} 20"))
            while selector.get_map():
                for key, _ in selector.select():
                    data = key.fileobj.recv(1 << 20)
                    lines += data.count(b"\n")
                    if key.data in data:
                        selector.unregister(key.fileobj)
                time.sleep(0.005)
            wall, cpu = time.perf_counter() - began, sum(daemon.cpu_times()[:2]) - cpu
        report(
            f"{size} sessions streaming for {seconds} s",
            status_p50=percentile(took, 0.5),
            status_p99=percentile(took, 0.99),
            took_s=wall,
            cpu_percent=round(100 * cpu / wall),
            deltas_per_event=2 * size * 50 * seconds / lines,
        )


def host_calls(size):
    with Rig() as rig:
        (rig.workspace / "small").write_text("a line\n")
        compare_cell(rig, f"{size:,} host calls in turn", f"for (let i = 0; i < {size}; i++) await read('small')", 3)
        at_once = f"(await Promise.all(Array.from({{length: {size}}}, () => read('small')))).length"
        compare_cell(rig, f"{size:,} host calls at once", at_once, 3)


def large_text(megabytes):
    with Rig() as rig:
        line = "const naïve = compute(alpha, 'beta');  // something\n"
        half = line * (megabytes * 500_000 // len(line.encode()))
        (rig.workspace / "big").write_text(f"{half}MARK{half}")
        compare_cell(rig, f"{megabytes} MB: read", "(await read('big')).length")
        compare_cell(rig, f"{megabytes} MB: edit", "await edit('big', 'MARK', 'MARK.')")
        compare_cell(
            rig, f"{megabytes} MB: a cell's result", f"'a line of text\\n'.repeat({megabytes * 1_000_000 // 15})"
        )


def search(size):
    def ripgrep(*args):
        command = [shutil.which("rg", path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"), *args]
        return lambda: subprocess.run(command, cwd=rig.workspace, stdin=subprocess.DEVNULL, capture_output=True)

    with Rig() as rig:
        for number in range(size):
            folder = rig.workspace / f"pkg{number // 1000}/mod{number // 50}"
            folder.mkdir(parents=True, exist_ok=True)
            needle = "needle\n" if number % 100 == 0 else ""
            (folder / f"f{number}.{'py' if number % 2 else 'txt'}").write_text("some ordinary line\n" * 40 + needle)
        compare_cell(rig, f"{size:,} files: grep", "(await grep('needle')).length", ripgrep=ripgrep("-n", "needle"))
        compare_cell(
            rig, f"{size:,} files: glob", "(await glob('**/*.py')).length", ripgrep=ripgrep("--files", "-g", "*.py")
        )


def disk(deltas):
    with Rig() as rig:

        def stored():
            return rig.wire.call("_turnd/prune", olderThanMs=10**12)["storeBytes"]

        session, before = rig.session(), stored()
        rig.wire.turn(session, prompt=text(f"SAY {deltas} 1"))
        events = rig.wire.call("_turnd/attach", sessionId=session)["seq"]
        size = sum(len(f"w{number} ") for number in range(deltas))
        report(f"a reply of {deltas:,} paced deltas", events=events, disk_per_text=(stored() - before) / size)


def idle(seconds):
    with Rig() as rig:
        rig.wire.turn(rig.session(), prompt=text(run_js("1")))
        time.sleep(1)
        daemon = psutil.Process(rig.daemon.pid)

        def cpu_ms():
            """Of each process's main thread, from the scheduler: `cpu_times` counts in steps of 10 ms."""
            processes = (daemon, *daemon.children(recursive=True))
            return sum(int(Path(f"/proc/{each.pid}/schedstat").read_text().split()[0]) for each in processes) / 1e6

        before = cpu_ms()
        time.sleep(seconds)
        report(f"idle for {seconds} s, one session cached", cpu_ms=cpu_ms() - before)


def lifecycle(rows):
    state = (
        "class P { constructor(n) { this.n = n } }; const f = x => x * 2, seen = new Map([[1, new Date]]), items = [];"
    )
    with Rig() as rig:

        def evaluate(session, code="1"):
            time.sleep(0.05)
            return timed(lambda: rig.wire.turn(session, code=code))

        def after_eviction():
            rig.wire.call("session/close", sessionId=ordinary)
            rig.wire.call("_turnd/attach", sessionId=ordinary)
            return evaluate(ordinary)

        def median(sample):
            return percentile([sample() for _ in range(21)], 0.5)

        empty, ordinary, heavy = rig.session(), rig.session(), rig.session()
        evaluate(ordinary, state + "for (let i = 0; i < 50; i++) items.push(new P(i))")
        warm, first = median(lambda: evaluate(empty)), median(lambda: evaluate(rig.session()))
        report("eval in an evicted session", warm=warm, fork=first - warm, evicted=median(after_eviction))
        evaluate(
            heavy, f"var rows = Array.from({{length: {rows}}}, (_, id) => ({{id, name: 'row ' + id, tags: [id]}}))"
        )
        report(
            f"eval beside {rows:,} rows", empty=median(lambda: evaluate(empty)), heavy=median(lambda: evaluate(heavy))
        )


def churn(size):
    with Rig() as rig:
        memory = {}
        for count in range(1, size + 1):
            session = rig.session()
            rig.wire.turn(session, prompt=text(run_js(f"var n = {count}")))
            rig.wire.call("_turnd/detach", sessionId=session)
            if count in (size // 10, size):
                memory[f"after_{count}"] = rig.memory_mib()
        report("the daemon's MiB as sessions come and go", **memory)


SCENARIOS = {
    long_session: (100, 1_000),
    many_sessions: (1_000, 10_000),
    streams: (50, 200, 500),
    host_calls: (1_000, 10_000),
    large_text: (1, 10),
    search: (5_000, 50_000),
    disk: (2_000,),
    idle: (30,),
    lifecycle: (50_000,),
    churn: (2_000,),
}

if __name__ == "__main__":
    run_scenarios(SCENARIOS, __doc__)
