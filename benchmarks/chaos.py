"""Drives sessions through turns, waits, jobs, undos and merges while the daemon is killed and restarted, workers are
killed, replies stall and clients drop. Then it audits what the clients saw against the store and the side effects.

    python -m benchmarks.chaos [--seed N] [--sabotage NAME]
"""

import argparse
import os
import random
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

from benchmarks.chaos_audit import Violation
from benchmarks.chaos_driver import Driver
from benchmarks.chaos_model import KINDS, Model
from benchmarks.sabotage import AFTER_THE_TURNS, BEFORE_THE_TURNS, NAMES
from tests.support.client import PATIENCE_S, Connection, until
from tests.support.daemon import Turnd, is_running
from tests.support.provider import ScriptedProvider

SETTINGS = "[turns]\ndrain_ms = 150\ncancel_grace_ms = 1000\n[cache]\nmax_environments = 12"


def disturb(turnd, what, dice, faults):
    """Returns the daemon's processes, none of which may be left at the end of the run."""
    children = [process.pid for process in turnd.descendants()]
    if what == "worker":
        with closing(Connection(turnd.socket, turnd.workspace)) as connection:
            workers = [found["workerPid"] for found in connection.environments().values() if found["workerPid"]]
        with suppress(IndexError, ProcessLookupError):  # there is none, or it has just gone
            os.kill(dice.choice(workers), signal.SIGKILL)
        return []
    faults.append((time.time(), what))  # before and after it, so that no turn that it meets lies in between
    if what == "kill":
        turnd.kill()
    else:
        with closing(Connection(turnd.socket, turnd.workspace)) as connection:
            connection.call("_turnd/shutdown", restart=True)
        turnd.process.wait(PATIENCE_S)
    faults.append((time.time(), what))
    turnd.start()
    return children


def run(
    sessions=20,
    turns=1000,
    kills=50,
    restarts=50,
    worker_kills=50,
    seed=1,
    sabotage=None,
    linger_s=PATIENCE_S,
    kinds=KINDS,
):
    """Returns the violations, and a tally of what happened. A process may take `linger_s` to end."""
    dice = random.Random(seed)
    plan = ["kill"] * kills + ["restart"] * restarts + ["worker"] * worker_kills
    dice.shuffle(plan)
    with ScriptedProvider() as provider, closing(Turnd(provider)) as turnd, ThreadPoolExecutor(sessions) as pool:
        log = turnd.root / "effects"
        provider.respond = Model(log)
        turnd.configure(SETTINGS)
        if sabotage in BEFORE_THE_TURNS:
            BEFORE_THE_TURNS[sabotage](turnd)
        turnd.start()
        drivers = [Driver(turnd, number, turns // sessions, seed, kinds) for number in range(sessions)]
        tickets, released = threading.Semaphore(0), 0  # one for each turn, so that the faults are spread over all
        running = [pool.submit(driver.run, tickets) for driver in drivers]
        tally, doomed, faults = Counter(), [], []

        def ended():
            return sum(event["type"] == "turn.ended" for driver in drivers for event in driver.seen)

        try:
            for index, what in enumerate(plan, 1):
                share = turns * index // len(plan) - released
                due, released = released + dice.randrange(share - 1), released + share
                tickets.release(share)
                until(lambda due=due: ended() >= due or any(driver.faults for driver in drivers), "turns to end")
                time.sleep(dice.uniform(0, 0.03))
                tally[what if ended() < released else f"{what} with no turn open"] += 1
                doomed += disturb(turnd, what, dice, faults)
                provider.requests.clear()
        finally:
            tickets.release(turns)
        for job in running:
            job.result()
        if sabotage in AFTER_THE_TURNS:
            turnd.stop()
            AFTER_THE_TURNS[sabotage](turnd)
            turnd.start()

        effects = Counter(log.read_text().split() if log.exists() else [])
        violations = [violation for driver in drivers for violation in driver.audit(effects, faults)]
        violations += [Violation("history refused", reason) for reason in provider.rejections]
        doomed += [process.pid for process in turnd.descendants()]
        turnd.stop()
        deadline = time.monotonic() + linger_s
        while any(map(is_running, doomed)) and time.monotonic() < deadline:
            time.sleep(0.005)
        violations += [Violation("process left", str(pid)) for pid in doomed if is_running(pid)]
    tally.update(event["status"] for driver in drivers for event in driver.seen if event["type"] == "turn.ended")
    tally.update(events=sum(len(driver.seen) for driver in drivers), effects=len(effects))
    return violations, sum((driver.tally for driver in drivers), tally)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=NAMES, help="break a promise on purpose, to show that it is noticed")
    found, happened = run(**vars(parser.parse_args()))
    print(", ".join(f"{name}: {count}" for name, count in sorted(happened.items())))
    print(*(f"{kind}: {detail}" for kind, detail in found[:20]), f"{len(found)} violations", sep="\n")
    sys.exit(bool(found))
