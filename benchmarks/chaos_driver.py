"""One session's client in the chaos run."""

import itertools
import random
import time
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from benchmarks.chaos_audit import Violation, audit, audit_waits
from tests.support.client import Connection, Refused, until
from tests.support.trees import make_repository, picture

LOST = (OSError, EOFError)


class Driver:
    """It never gives up on a turn, and reconnects by cursor and key. Every third has a worktree."""

    def __init__(self, turnd, number, turns, seed, kinds):
        self._turnd, self._name = turnd, f"s{number}"
        self._dice = random.Random(f"{seed}-{self._name}")
        self._todo = [(f"{self._name}-{turn}", self._dice.choice(kinds)) for turn in range(turns)]
        self._undoes = itertools.cycle([True, False, True, False, True])  # the dice's throws depend on timing
        self._connection = None
        self._project = turnd.workspace / self._name
        self._project.mkdir()
        make_repository(self._project, {"notes": "start\n"})
        with closing(self._dial()) as connection:
            opened = connection.call("_turnd/open", cwd=str(self._project), worktree=number % 3 == 2)["session"]
        self.session, self._workspace = opened["sessionId"], Path(opened["workspace"])
        self._acknowledged = {}  # turn id by key
        self._lifetimes = {}  # when each was submitted, and when its end had been seen
        self.seen = []
        self.faults = []
        self.tally = Counter()

    def run(self, tickets):
        while self._todo:
            tickets.acquire()
            more = min(self._dice.choice([0, 0, 2]), len(self._todo) - 1)  # so that there is a queue to lose
            more *= all(kind != "edit" for _, kind in self._todo[: more + 1])
            size = 1 + sum(tickets.acquire(blocking=False) for _ in range(more))
            batch, self._todo = self._todo[:size], self._todo[size:]
            began, before, original = time.time(), picture(self._workspace), picture(self._project)
            self._insist("event lost", self._take_turns, batch)
            self._lifetimes |= {key: (began, time.time()) for key, _ in batch}
            if (after := picture(self._workspace)) == before:
                continue
            if next(self._undoes):
                self._insist("undo failed", self._change_files, "undo", self._workspace, after, before)
            elif self._workspace != self._project:
                self._insist("merge failed", self._change_files, "merge", self._project, original, after)
        self._hang_up()

    def _insist(self, if_refused, action, *args):
        while True:
            try:
                if self._connection is None:
                    self._connection = until(self._try_to_dial, "a daemon")
                    self._connection.call("_turnd/attach", sessionId=self.session, after=len(self.seen))
                return action(*args)
            except Refused as refusal:
                self.faults.append(Violation(if_refused, f"{self._name}: {refusal}"))
                return self._todo.clear()
            except TimeoutError:
                raise AssertionError(f"{args} hangs after {self.seen[-3:]}") from None
            except LOST:  # which is what this run is for
                self.tally["disconnects"] += 1
                self._hang_up()

    def _change_files(self, verb, folder, old, new):
        """Whenever the daemon died, the next one has the files either all old or all new."""
        self._connection.call("_turnd/diff", sessionId=self.session, stat=True)
        if picture(folder) == old:
            self._connection.call(f"_turnd/{verb}", sessionId=self.session, **{"force": True} if verb == "undo" else {})
        self.tally[f"{verb}s"] += 1
        if (found := picture(folder)) != new:
            self.faults.append(Violation(f"{verb} failed", f"{self._name}: {found.items() ^ new.items()}"))

    def _dial(self):
        return Connection(self._turnd.socket, self._turnd.workspace, validate=lambda *_: None)

    def _try_to_dial(self):
        with suppress(OSError):
            return self._dial()

    def _hang_up(self):
        if self._connection:
            self._take_events()
            self._connection.close()
        self._connection = None

    def _take_events(self):
        self.seen += self._connection.events
        self._connection.events.clear()
        self._connection.messages.clear()

    def _take_turns(self, batch):
        for key, kind in batch:
            self._submit(self._connection, key, kind)
        for key, kind in batch:
            self._follow(self._acknowledged[key], cancel=kind == "stall")

    def _submit(self, connection, key, kind):
        # A model of its own, since all who use one share its rate limit.
        options = {"key": key, "model": f"mock/{self._name}", "mode": "ask" if kind == "approve" else "yolo"}
        turn = connection.submit(self.session, f"{kind} {key}", **options)
        if self._acknowledged.setdefault(key, turn) != turn:
            self.faults.append(Violation("key admitted twice", key))

    def _follow(self, turn, cancel):
        answered = None
        while True:
            self._take_events()
            latest = {event["type"]: event for event in self.seen[-300:] if event["turnId"] == turn}
            if "turn.ended" in latest:
                return
            if cancel and "text" in latest:
                time.sleep(self._dice.uniform(0, 0.1))
                self._connection.call("_turnd/cancel", sessionId=self.session, turnId=turn)
                cancel = False
            elif (request := latest.get("request.opened")) not in (None, answered):
                time.sleep(self._dice.uniform(0, 0.3))
                self._connection.answer(answered := request, "allow_once")
            elif self._dice.random() < 0.01:
                raise ConnectionAbortedError
            else:
                self._connection.read()

    def audit(self, effects, faults):
        """`faults` has the time and the kind of each."""
        with closing(self._dial()) as connection:
            latest = connection.call("_turnd/attach", sessionId=self.session, after=0)["seq"]
            while len(connection.events) < latest:
                connection.read()
            stored = connection.events[:latest]
            for key in self._acknowledged:
                self._submit(connection, key, "talk")
        yield from audit(stored, self.seen, self._acknowledged, effects)
        for key, turn in self._acknowledged.items():
            events, (began, ended) = [event for event in stored if event["turnId"] == turn], self._lifetimes[key]
            suffered = {what for moment, what in faults if began <= moment <= ended}
            with_prompts = [event for event in stored if event["turnId"] == turn or event["type"] == "turn.queued"]
            yield from audit_waits(with_prompts, "kill" in suffered)
            for wait in (event for event in events if event["type"] == "turn.waiting"):
                self.tally[f"waits on {wait['on']}"] += 1
                self.tally[f"waits on {wait['on']} in a turn that met a restart"] += "restart" in suffered
        yield from self.faults
