"""What a daemon that is left alone must do.

python -m benchmarks.overnight waiting [--turns N]    what waiting turns cost, before and after a restart
python -m benchmarks.overnight restarts               ten detached sessions through three restarts
"""

import argparse
import json
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import psutil

from tests.support.client import until
from tests.support.commands import as_json, succeed
from tests.support.daemon import Turnd
from tests.support.provider import Call, Fail, Say, ScriptedProvider

KEY = "sk-overnight-0123456789abcdef"
HOUR_S = 3_600
SETTLE_S = 3  # for the fork server to start, and the last turns to be parked
WATCH_S = 20
RESTARTS = 3
WAIT_S = 10  # long enough for all sessions to be waiting at once
WAITS = {
    "timer": Call("wait", {"ms": HOUR_S * 1000}),
    "limited": Fail(429, headers={"Retry-After": str(HOUR_S)}),
    "approval": Call("sh", {"command": "touch approved"}),
}


def footprint_mib(pid):
    """Of the daemon and all its processes, with the memory file that holds the clients' environments."""
    daemon = psutil.Process(pid)
    # Without the pages of files: a process's share of those changes with whatever else runs on the machine.
    sizes = [each.memory_info() for each in (daemon, *daemon.children(recursive=True))]
    held = sum(size.rss - size.shared for size in sizes)
    files = {link.stat() for link in Path(f"/proc/{pid}/fd").iterdir() if "turnd-handover" in str(link.readlink())}
    return (held + sum(file.st_size for file in files)) / 2**20


def cpu_s(pid):
    return time.clock_gettime(~pid << 3 | 2)  # the id that clock_getcpuclockid gives


def waiting(turnd, turns):
    """Timers, rate limits and approvals in equal parts, each sent with an environment of 4 kB."""
    turnd.provider.respond = lambda request: WAITS.get(request.body["model"], Say("ok"))
    environ = turnd.env | {f"VARIABLE_{number}": "x" * 60 for number in range(50)}
    client = turnd.connect(env=environ)

    def submit(kind):
        session = client.call("_turnd/open", cwd=str(turnd.workspace))["session"]["sessionId"]
        client.submit(session, kind, model=f"mock/{kind}")
        client.messages.clear()

    def count(state):
        with closing(turnd.connect()) as visitor:
            return sum(item["state"] in state for item in visitor.call("_turnd/inbox", busy=True)["items"])

    def report(when, pid, before):
        time.sleep(SETTLE_S)
        used = cpu_s(pid)
        time.sleep(WATCH_S)
        cpu_ms, memory = (cpu_s(pid) - used) * 1000, footprint_mib(pid) - before
        assert count(("waiting", "sleeping")) == turns
        print(f"{turns} turns {when}: {memory:.1f} MiB more, {cpu_ms:.1f} ms of CPU in {WATCH_S} s")

    submit("warm")
    until(lambda: count(("done",)))
    time.sleep(SETTLE_S)
    before = footprint_mib(turnd.process.pid)
    for number in range(turns):
        submit(list(WAITS)[number % len(WAITS)])
    until(lambda: not count(("running",)))
    report("waiting", turnd.process.pid, before)
    requests, began = len(turnd.provider.requests), time.monotonic()
    assert "needs its client" not in turnd.cli("restart").stderr
    print(f"the restart took {time.monotonic() - began:.2f} s")
    report("after it", as_json(turnd, "status")["pid"], before)
    return [] if len(turnd.provider.requests) == requests else ["a waiting turn asked the model"]


def restarts(turnd):
    """Each session has one wait open at each restart, and a side effect after each. Returns what went wrong."""
    kinds = ["build"] * 4 + ["limited", "approval", "timer"] * 2
    names = [f"{kind}-{number}" for number, kind in enumerate(kinds)]
    scripts, effects = {name: [] for name in names}, Counter()
    for name, kind in zip(names, kinds, strict=True):
        for phase in range(RESTARTS):
            effects[f"{name}.{phase}"] = 1
            effect = f"echo {name}.{phase} >> effects"
            build = f"echo first; until test -e go{phase}; do sleep 0.02; done; {effect}; echo last"
            scripts[name] += {
                "build": [Call("sh", {"command": build, "background": True}), Call("wait", {"job": phase + 1})],
                "limited": [Fail(429, headers={"Retry-After": str(WAIT_S)}), Call("sh", {"command": effect})],
                "timer": [Call("wait", {"ms": WAIT_S * 1000}), Call("sh", {"command": effect})],
                "approval": [Call("sh", {"command": effect})],
            }[kind]
    turnd.provider.respond = lambda request: (scripts[request.body["model"]] or [Say("finished")]).pop(0)
    turnd.configure('api_key_env = "MOCK_KEY"')
    turnd.start()
    for name in names:
        mode = "ask" if name.startswith("approval") else "auto"
        succeed(
            turnd, "ask", "--detach", "-s", name, "--mode", mode, "--model", f"mock/{name}", name, env={"MOCK_KEY": KEY}
        )
    problems, seen = [], set()

    def new_waits():
        with closing(turnd.connect()) as client:
            items = client.call("_turnd/inbox", busy=True)["items"]
        waits = {(item["name"], item["waiting"]["since"]) for item in items if item["waiting"]}
        return waits if len(waits - seen) == len(names) else None

    for phase in range(RESTARTS):
        seen |= until(new_waits, "every session to wait")
        if "needs its client" in turnd.cli("restart").stderr:
            problems.append("a turn needed its client")
        (turnd.workspace / f"go{phase}").touch()
        for name in names:
            if name.startswith("approval"):
                succeed(turnd, "approve", name)
    problems += [str(result) for result in json.loads(turnd.cli("wait", "--json", *names).stdout) if result["error"]]
    if (happened := Counter((turnd.workspace / "effects").read_text().split())) != effects:
        problems.append(f"effects repeated: {dict(happened - effects)}; lost: {dict(effects - happened)}")
    last = {request.body["model"]: request for request in turnd.provider.requests}
    for name in names[:4]:
        if sum("first\nlast\n" in result for result in last[name].tool_results) != RESTARTS:
            problems.append(f"{name} lost output: {last[name].tool_results}")
    if KEY.encode() in turnd.stored_bytes():
        problems.append("the key was stored")
    print(f"{len(names)} sessions, {RESTARTS} restarts, {happened.total()} side effects of {effects.total()}")
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenario", choices=["waiting", "restarts"])
    parser.add_argument("--turns", type=int, default=1000)
    args = parser.parse_args()
    with ScriptedProvider() as provider, closing(Turnd(provider)) as home:
        found = waiting(home, args.turns) if args.scenario == "waiting" else restarts(home)
    print(*found, f"{len(found)} problems", sep="\n")
    sys.exit(bool(found))
