"""The lifecycle from the inside, with real workers: for what cannot be arranged through the socket."""

import os
import random
import signal
from collections import Counter
from contextlib import asynccontextmanager

import psutil
import pytest
import trio
import trio.testing

from protocol import events
from protocol.methods import Submit
from protocol.paths import Paths
from sandbox.types import SandboxUnavailable
from sessions.cache import variables as worker
from sessions.caller import Caller
from sessions.engine import Engine
from sessions.secrets import Secrets
from sessions.services import Services
from sessions.settings.loader import Config
from sessions.store.store import Store
from tests.support.daemon import is_running

CONFIG = 'mode = "yolo"\n[turns]\ncancel_grace_ms = 100\n[cache]\nmax_environments = 2\nidle_ttl_ms = 1\n'
WEDGE = "import time\n\ndef wedge(seconds: float) -> None:\n    time.sleep(seconds)\n"
CELLS = ["var n = (globalThis.n ?? 0) + 1", "1", "await wedge(0.3)", "await ask('?')", "for (;;) await plan([])", "x.y"]


@asynccontextmanager
async def running_engine(home, config=CONFIG):
    (home / "extensions").mkdir()
    (home / "extensions/wedge.py").write_text(WEDGE)
    (home / "config.toml").write_text(config)
    paths, store = Paths({"TURND_HOME": str(home)}), Store(":memory:")
    async with trio.open_nursery() as nursery:
        engine = Engine(Services(nursery, store, Config(paths), paths, {}, Secrets()))
        yield engine
        await engine.stop()
        nursery.cancel_scope.cancel()
    store.database.close()


def submit(engine, session, code):
    return session.turn(engine.admission.submit(session, Submit(session.id, code=code), Caller()))


async def evaluate(engine, session, code):
    seen = []
    session.log.watchers.append(seen.append)
    turn = submit(engine, session, code)
    await turn.settled.wait()
    session.log.watchers.pop()
    outputs = [entry.event.output for entry in seen if isinstance(entry.event, events.CallEnded)]
    return turn.ending.error or outputs[0]


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.005)


async def test_a_sandbox_that_cannot_be_built_is_tried_twice(tmp_path):
    async with running_engine(tmp_path) as engine:
        forks, session = engine.services.forks, engine.registry.create(str(tmp_path), "test")
        spawn, failures = forks.spawn, [SandboxUnavailable("no memory")] * 3

        async def flaky_spawn():
            if failures:
                raise failures.pop()
            return await spawn()

        forks.spawn = flaky_spawn
        error = await evaluate(engine, session, "1")
        assert (error.kind, len(failures)) == ("sandbox", 1) and "no memory" in error.message
        assert await evaluate(engine, session, "1") == "1"


async def test_a_snapshot_that_kills_every_worker_fails_one_turn_and_leaves_none_behind(tmp_path):
    async with running_engine(tmp_path) as engine:
        forks, session = engine.services.forks, engine.registry.create(str(tmp_path), "test")
        await evaluate(engine, session, "var x = 1")
        await engine.housekeeping.close(session)
        spawn, doomed = forks.spawn, []

        async def spawn_doomed():
            sandbox = await spawn()
            doomed.append(sandbox.pid)
            os.kill(sandbox.pid, signal.SIGKILL)
            return sandbox

        forks.spawn = spawn_doomed
        assert (await evaluate(engine, session, "x")).kind == "sandbox" and len(doomed) == 2
        forks.spawn = spawn
        assert await evaluate(engine, session, "'usable'") == "usable"
        await until(lambda: not any(map(is_running, doomed)))


async def test_a_turn_cancelled_while_it_waits_for_the_lock_ends_once(tmp_path):
    async with running_engine(tmp_path) as engine:
        session = engine.registry.create(str(tmp_path), "test")
        entry = await engine.cache.acquire(session)
        waiter = submit(engine, session, "1")
        await trio.testing.wait_all_tasks_blocked()
        engine.runner.stop(waiter, events.TurnEnded("cancelled"))
        await waiter.settled.wait()
        assert [type(e.event) for e in session.log.read(0)] == [events.TurnQueued, events.TurnEnded]
        assert entry.lock.held and not entry.condemned
        engine.cache.release(entry)


async def test_a_handover_costs_no_poll_interval(tmp_path):
    async with running_engine(tmp_path, "[turns]\nlock_poll_ms = 60000") as engine:
        session = engine.registry.create(str(tmp_path), "test")
        entry = await engine.cache.acquire(session)
        waiter = submit(engine, session, "1")
        await trio.testing.wait_all_tasks_blocked()
        engine.cache.remove(entry)
        engine.cache.release(entry)
        with trio.fail_after(30):
            await waiter.settled.wait()
        assert waiter.ending.status == "completed" and engine.cache.get(session) is not entry


async def test_saving_does_not_give_way_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "SAVE_DELAY_S", 3600)
    async with running_engine(tmp_path) as engine:
        session = engine.registry.create(str(tmp_path), "test")
        await evaluate(engine, session, "var early = 1")
        await evaluate(engine, session, "1")
        assert await engine.services.store.snapshot(session.record) is None
        monkeypatch.setattr(worker, "MAX_UNSAVED_S", 0)
        await evaluate(engine, session, "1")
        assert b"early" in await engine.services.store.snapshot(session.record)


class Ledger:
    """Checks a session's events as they are committed."""

    def __init__(self):
        self.running = None
        self.queued = []
        self.ends = Counter()
        self.faults = []

    def __call__(self, entry):
        event, turn = entry.event, entry.turn_id
        if self.ends[turn]:
            self.faults.append(f"{event} after the end of its turn")
        if isinstance(event, events.TurnQueued):
            self.queued.append(turn)
        elif isinstance(event, events.TurnEnded):
            self.ends[turn] += 1
            self.running = None if self.running == turn else self.running
            if event.error and event.error.kind == "internal":
                self.faults.append(event)
        elif isinstance(event, events.TurnStarted):
            if self.running or turn != next(waiting for waiting in self.queued if not self.ends[waiting]):
                self.faults.append(f"{turn} started out of turn")
            self.running = turn
        elif turn != self.running:
            self.faults.append(f"{event} from a turn that does not run")


@pytest.mark.parametrize("seed", range(4))
async def test_any_mix_of_mishaps_keeps_the_invariants(tmp_path, seed):
    dice = random.Random(seed)
    async with running_engine(tmp_path) as engine:
        ledgers = {engine.registry.create(str(tmp_path), "test"): Ledger() for _ in range(3)}
        for session, ledger in ledgers.items():
            await evaluate(engine, session, "1")
            session.log.watchers.append(ledger)
        async with trio.open_nursery() as chores:
            for _ in range(200):
                session = dice.choice(list(ledgers))
                entry = engine.cache.get(session)
                match dice.choice(["submit"] * 3 + ["cancel"] * 3 + ["kill", "freeze", "reap", "reload", "wait"]):
                    case "submit":
                        submit(engine, session, dice.choice(CELLS))
                    case "cancel" if session.turns:
                        victim = session.turns[0] if dice.random() < 0.7 else dice.choice(session.turns)
                        engine.runner.stop(victim, events.TurnEnded("cancelled"))
                    case "kill" | "freeze" as harm if entry and (pid := entry.environment.variables.pid):
                        os.kill(pid, signal.SIGKILL if harm == "kill" else signal.SIGSTOP)
                    case "reap":
                        chores.start_soon(engine.reaper.sweep)
                    case "reload":
                        chores.start_soon(engine.reloader.reload)
                await trio.sleep(dice.choice([0, 0, 0.002, 0.02]))
            for session in ledgers:
                await engine.housekeeping.close(session)
        for session, ledger in ledgers.items():
            assert await evaluate(engine, session, "'alive'") == "alive"
            assert ledger.faults == [] and [ledger.ends[turn] for turn in ledger.queued] == [1] * len(ledger.queued)

        def workers_are_the_owned_ones():
            owned = {entry.environment.variables.pid for entry in engine.cache.entries()} - {None}
            alive = {child.pid for child in psutil.Process(engine.services.forks.pid).children()}
            return alive == owned and engine.cache.outstanding == 0

        await until(workers_are_the_owned_ones)


async def test_only_the_variables_that_reach_a_secret_are_withheld_from_a_snapshot(tmp_path):
    async with running_engine(tmp_path) as engine:
        session = engine.registry.create(str(tmp_path), "test")
        engine.services.secrets.add("top-secret")
        await evaluate(
            engine,
            session,
            """
            var secret = "a top-secret", shared = [0], ring = {shared}, keyed = {[secret]: 1}
            ring.self = new Map([[ring, new Set([[secret]])]])
            class Leaky { f() { return "top-secret" } }; class Fine { f() { return 1 } }
            var instance = new Leaky, fine = Object.assign(new Fine, {shared, half: "😀"[0]})
        """,
        )
        await engine.housekeeping.close(session)
        assert b"top-secret" not in await engine.services.store.snapshot(session.record)
        assert await evaluate(engine, session, "[secret, ring, keyed, Leaky, instance].some(x => x)") == "false"
        assert await evaluate(engine, session, "fine.f() === 1 && fine.shared === shared && fine.half.length") == "1"


async def test_a_snapshot_under_way_does_not_outlive_its_deleted_session(tmp_path, monkeypatch):
    async with running_engine(tmp_path) as engine:
        session = engine.registry.create(str(tmp_path), "test")
        packed = trio.Event()

        async def pack_while_it_is_deleted(snapshot):
            with trio.CancelScope(shield=True):
                await engine.housekeeping.delete(session)
            packed.set()
            return snapshot

        monkeypatch.setattr(worker, "pack", pack_while_it_is_deleted)
        await evaluate(engine, session, "var x = 1")
        await packed.wait()
        assert engine.services.store.database.query("SELECT * FROM snapshots") == []
