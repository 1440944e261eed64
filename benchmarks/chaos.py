"""Drives sessions through turns while the daemon is killed and restarted, workers are killed, replies stall and
clients drop. Then it audits what the clients saw against the store and against the side effects.

    python -m benchmarks.chaos [--seed N] [--sabotage NAME]
"""

import argparse
import os
import random
import re
import signal
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import NamedTuple

from benchmarks.sabotage import AFTER_THE_TURNS, BEFORE_THE_TURNS, NAMES
from tests.support.client import PATIENCE_S, Connection, Refused, until
from tests.support.daemon import Turnd, is_running
from tests.support.provider import Js, Say, ScriptedProvider

SETTINGS = "[turns]\ndrain_ms = 150\ncancel_grace_ms = 1000\n[cache]\nmax_environments = 12"
KINDS = ["talk"] * 3 + ["effect"] * 3 + ["compute", "stall"]
LOST = (OSError, EOFError)


class Violation(NamedTuple):
    kind: str
    detail: str


def model(request):
    """Acts on the newest prompt, "KIND KEY". Like a real model, it repeats a call whose result it cannot see."""
    *_, prompt = re.finditer(r"(talk|effect|compute|stall) (s\d+-\d+)", request.raw.decode())
    kind, key = prompt.groups()
    if kind == "stall":
        return Say("stalling", stall=True)
    if kind == "talk" or "tool_call_id" in prompt.string[prompt.end() :]:
        return Say(*"abcdefgh", gap=0.005)
    if kind == "effect":
        return Js(f"await sh('echo {key} >> effects; sleep 0.03'); 'done {key}'")
    return Js("var total = 0; for (let i = 0; i < 2e5; i++) total += i")


class Driver:
    """One session's client. It never gives up on a turn, and reconnects by cursor and key."""

    def __init__(self, turnd, name, turns, seed):
        self._turnd = turnd
        self._dice = random.Random(f"{seed}-{name}")
        self._todo = [(f"{name}-{number}", self._dice.choice(KINDS)) for number in range(turns)]
        self._connection = None
        with closing(self._dial()) as connection:
            self.session = connection.acp_session()
        self.acknowledged = {}  # turn id by key
        self.seen = []
        self.faults = []
        self.disconnects = 0

    def run(self, tickets):
        while self._todo:
            tickets.acquire()
            more = min(self._dice.choice([0, 0, 2]), len(self._todo) - 1)  # so that there is a queue to lose
            size = 1 + sum(tickets.acquire(blocking=False) for _ in range(more))
            batch, self._todo = self._todo[:size], self._todo[size:]
            while not self._attempt(batch):
                self.disconnects += 1
        self._hang_up()

    def _dial(self):
        return Connection(self._turnd.socket, self._turnd.workspace, validate=lambda *_: None)

    def _hang_up(self):
        if self._connection:
            self._take_events()
            self._connection.close()
        self._connection = None

    def _take_events(self):
        self.seen += self._connection.events
        self._connection.events.clear()
        self._connection.messages.clear()

    def _attempt(self, batch):
        try:
            if self._connection is None:
                self._connection = until(self._try_to_dial, "a daemon")
                self._connection.call("_turnd/attach", sessionId=self.session, after=len(self.seen))
            for key, kind in batch:
                self._submit(self._connection, key, kind)
            for key, kind in batch:
                self._follow(self.acknowledged[key], cancel=kind == "stall")
            return True
        except Refused as refusal:
            self.faults.append(Violation("event lost", f"the daemon does not know what its client saw: {refusal}"))
            self._todo.clear()
            return True
        except TimeoutError:
            raise AssertionError(f"a turn of {batch} hangs after {self.seen[-3:]}") from None
        except LOST:
            pass  # which is what this run is for
        self._hang_up()
        return False

    def _submit(self, connection, key, kind):
        turn = connection.submit(self.session, f"{kind} {key}", key=key)
        if self.acknowledged.setdefault(key, turn) != turn:
            self.faults.append(Violation("key admitted twice", key))

    def _try_to_dial(self):
        with suppress(OSError):
            return self._dial()

    def _follow(self, turn, cancel):
        while True:
            self._take_events()
            kinds = {event["type"] for event in self.seen[-200:] if event["turnId"] == turn}
            if "turn.ended" in kinds:
                return
            if cancel and "text" in kinds:
                time.sleep(self._dice.uniform(0, 0.1))
                self._connection.call("_turnd/cancel", sessionId=self.session, turnId=turn)
                cancel = False
            elif self._dice.random() < 0.01:
                raise ConnectionAbortedError
            else:
                self._connection.read()

    def audit(self, effects):
        with closing(self._dial()) as connection:
            latest = connection.call("_turnd/attach", sessionId=self.session, after=0)["seq"]
            while len(connection.events) < latest:
                connection.read()
            stored = connection.events[:latest]
            for key in self.acknowledged:
                self._submit(connection, key, "talk")
        if latest < len(self.seen) or [event["seq"] for event in stored] != list(range(1, latest + 1)):
            yield Violation("event lost", f"{self.session} stores {len(stored)} events, and {len(self.seen)} were seen")
        elif stored[: len(self.seen)] != self.seen:
            yield Violation("event changed", f"{self.session}: what was seen is not what is stored")
        queued = [event["turnId"] for event in stored if event["type"] == "turn.queued"]
        if queued != list(self.acknowledged.values()):
            yield Violation("wrong turns", f"{self.session} does not store the acknowledged ones, in order")
        ends = Counter(event["turnId"] for event in stored if event["type"] == "turn.ended")
        outputs = {event["output"] for event in stored if event["type"] == "call.ended"}
        for key, turn in self.acknowledged.items():
            if ends[turn] != 1:
                yield Violation("end repeated" if ends[turn] else "end lost", key)
            if effects[key] > 1:
                yield Violation("effect repeated", f"{key} ran {effects[key]} times")
            if f"done {key}" in outputs and not effects[key]:
                yield Violation("effect lost", key)
        for event in stored:
            if event["type"] == "turn.ended" and event["status"] == "failed":
                yield Violation("turn failed", str(event["error"]))
        yield from self.faults


def disturb(turnd, what, dice):
    """Returns the processes that must now end."""
    children = [process.pid for process in turnd.descendants()]
    if what == "worker":
        with closing(Connection(turnd.socket, turnd.workspace)) as connection:
            workers = [found["workerPid"] for found in connection.environments().values() if found["workerPid"]]
        with suppress(IndexError, ProcessLookupError):  # there is none, or it has just gone
            os.kill(dice.choice(workers), signal.SIGKILL)
        return []
    turnd.stop(signal.SIGKILL if what == "kill" else signal.SIGTERM)
    turnd.start()
    return children


def run(sessions=20, turns=1000, kills=50, restarts=50, worker_kills=50, seed=1, sabotage=None, linger_s=PATIENCE_S):
    """Returns the violations, and a tally of what happened. A process may take `linger_s` to end."""
    dice = random.Random(seed)
    plan = ["kill"] * kills + ["restart"] * restarts + ["worker"] * worker_kills
    dice.shuffle(plan)
    with ScriptedProvider() as provider, closing(Turnd(provider)) as turnd, ThreadPoolExecutor(sessions) as pool:
        provider.respond = model
        turnd.configure(SETTINGS, top='mode = "yolo"')
        if sabotage in BEFORE_THE_TURNS:
            BEFORE_THE_TURNS[sabotage](turnd)
        turnd.start()
        drivers = [Driver(turnd, f"s{number}", turns // sessions, seed) for number in range(sessions)]
        tickets, released = threading.Semaphore(0), 0  # one for each turn, so that the faults are spread over all
        running = [pool.submit(driver.run, tickets) for driver in drivers]
        tally, doomed = Counter(), []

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
                doomed += disturb(turnd, what, dice)
                provider.requests.clear()
        finally:
            tickets.release(turns)
        for job in running:
            job.result()
        if sabotage in AFTER_THE_TURNS:
            turnd.stop()
            AFTER_THE_TURNS[sabotage](turnd)
            turnd.start()

        log = turnd.workspace / "effects"
        effects = Counter(log.read_text().split() if log.exists() else [])
        violations = [violation for driver in drivers for violation in driver.audit(effects)]
        violations += [Violation("history refused", reason) for reason in provider.rejections]
        doomed += [process.pid for process in turnd.descendants()]
        turnd.stop()
        deadline = time.monotonic() + linger_s
        while any(map(is_running, doomed)) and time.monotonic() < deadline:
            time.sleep(0.005)
        violations += [Violation("process left", str(pid)) for pid in doomed if is_running(pid)]
    tally.update(event["status"] for driver in drivers for event in driver.seen if event["type"] == "turn.ended")
    tally.update(events=sum(len(driver.seen) for driver in drivers), effects=len(effects))
    tally.update(disconnects=sum(driver.disconnects for driver in drivers))
    return violations, tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sabotage", choices=NAMES, help="break a promise on purpose, to show that it is noticed")
    found, happened = run(**vars(parser.parse_args()))
    print(", ".join(f"{name}: {count}" for name, count in sorted(happened.items())))
    print(*(f"{kind}: {detail}" for kind, detail in found[:20]), f"{len(found)} violations", sep="\n")
    sys.exit(bool(found))
