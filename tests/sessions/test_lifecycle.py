"""The lifecycle from the inside, with real workers: for what cannot be arranged through the socket."""

import os
import random
import signal
from collections import Counter
from contextlib import asynccontextmanager, suppress

import psutil
import pytest
import trio
import trio.testing

from protocol import events
from protocol.errors import RpcError
from protocol.methods import Rewind, Submit
from protocol.paths import Paths
from sandbox.types import SandboxUnavailable
from sessions.caller import Caller
from sessions.engine import Engine
from sessions.secrets import Secrets
from sessions.services import Services
from sessions.settings.loader import Config
from sessions.store.store import Store
from sessions.workspace.checkpoints import Refusal
from tests.support.daemon import is_running

CONFIG = """mode = "yolo"
turns = {cancel_grace_ms = 100, drain_ms = 50}
cache = {max_environments = 2, idle_ttl_ms = 1}"""
WEDGE = "import time\n\ndef wedge(seconds: float) -> None:\n    time.sleep(seconds)\n"
CELLS = ["var n = (globalThis.n ?? 0) + 1", "1", "await wedge(0.3)", "await ask('?')", "for (;;) await plan([])", "x.y"]
CELLS += ["await write('note', `${Math.random()}`)"]


@asynccontextmanager
async def running_engine(home, config=CONFIG, db=":memory:"):
    (home / "extensions").mkdir(exist_ok=True)
    (home / "extensions/wedge.py").write_text(WEDGE)
    (home / "config.toml").write_text(config)
    paths, store = Paths({"TURND_HOME": str(home)}), Store(db)
    async with trio.open_nursery() as nursery:
        engine = Engine(Services(nursery, store, Config(paths), paths, {}, Secrets()))
        yield engine
        await engine.stop()
        await engine.finish()
        nursery.cancel_scope.cancel()
    store.database.close()


def submit(engine, session, code):
    engine._admission.submit(session, Submit(session.id, code=code), Caller())
    return engine.turns(session)[-1]


async def evaluate(engine, session, code):
    seen = []
    session.log.watchers.append(seen.append)
    turn = submit(engine, session, code)
    await turn.result()
    session.log.watchers.pop()
    outputs = [entry.event.output for entry in seen if isinstance(entry.event, events.CallEnded)]
    return turn.ending.error or outputs[0]


async def until(condition):
    with trio.fail_after(30):
        while not condition():
            await trio.sleep(0.005)


async def test_a_sandbox_that_cannot_be_built_is_tried_twice(tmp_path):
    async with running_engine(tmp_path) as engine:
        forks, session = engine._services.forks, engine.create(str(tmp_path), "test")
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
        forks, session = engine._services.forks, engine.create(str(tmp_path), "test")
        await evaluate(engine, session, "var x = 1")
        await engine.close(session)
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
        session = engine.create(str(tmp_path), "test")
        async with engine._cache.hold(session):
            waiter = submit(engine, session, "1")
            await trio.testing.wait_all_tasks_blocked()
            engine.cancel([waiter])
            await waiter.result()
            assert [type(e.event) for e in session.log.read(0)] == [events.TurnQueued, events.TurnEnded]
            entry = engine._cache.entries.get(session)
            assert entry.lock.held and not entry.condemned


async def test_a_handover_costs_no_poll_interval(tmp_path):
    async with running_engine(tmp_path, "[turns]\nlock_poll_ms = 60000") as engine:
        session = engine.create(str(tmp_path), "test")
        async with engine._cache.hold(session) as first:
            waiter = submit(engine, session, "1")
            await trio.testing.wait_all_tasks_blocked()
            engine._cache.drop(session)
        with trio.fail_after(30):
            await waiter.result()
        assert waiter.ending.status == "completed" and engine._cache.peek(session) is not first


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
        if turn is None:
            return
        if isinstance(event, events.TurnParked):
            self.running = None
        elif isinstance(event, events.TurnQueued):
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


async def refusable(verb, *args):
    with suppress(RpcError, Refusal):
        await verb(*args)


async def make_mischief(engine, dice, sessions, workspace):
    async def fork(session):
        sessions.append(await engine.fork(session, None))

    rare = ["kill", "freeze", "reap", "reload", "wait", "close", "fork", "undo", "redo", "rewind", "delete", "answer"]
    async with trio.open_nursery() as chores:
        for _ in range(110):
            while len(live := [session for session in sessions if not session.deleted]) < 3:
                sessions.append(engine.create(str(workspace), "test"))
            session = dice.choice(live[:4])
            environment, turns = engine._cache.peek(session), engine.turns(session)
            match dice.choice(["submit"] * 7 + ["cancel"] * 4 + rare):
                case "submit":
                    submit(engine, session, dice.choice(CELLS))
                case "cancel" if turns:
                    engine.cancel([turns[0] if dice.random() < 0.7 else dice.choice(turns)])
                case "answer":
                    for request_id in list(engine.requests(session)):
                        engine.answer(session, request_id, "yes")
                case "kill" | "freeze" as harm if environment and (pid := environment.variables.pid):
                    os.kill(pid, signal.SIGKILL if harm == "kill" else signal.SIGSTOP)
                case "reap" | "reload" as verb:
                    chores.start_soon(getattr(engine, verb))
                case "undo" | "redo" as verb:
                    chores.start_soon(refusable, getattr(engine.changes, verb), session, False)
                case "rewind":
                    chores.start_soon(refusable, engine.rewind, session, Rewind(session.id, dice.randint(1, 3)))
                case "close" | "delete" as verb:
                    chores.start_soon(refusable, getattr(engine, verb), session)
                case "fork":
                    chores.start_soon(refusable, fork, session)
            await trio.sleep(dice.choice([0, 0, 0.002, 0.02]))
        for session in sessions:  # an endless cell would keep a chore waiting for its lock
            engine.cancel(engine.turns(session))
    for session in [session for session in sessions if not session.deleted][:3]:  # work for the drain to find
        for code in dice.sample(CELLS, 2):
            submit(engine, session, code)
    await trio.sleep(dice.choice([0, 0.01]))


@pytest.mark.parametrize("seed", range(4))
async def test_any_mix_of_mishaps_keeps_the_invariants(tmp_path, tmp_path_factory, seed):
    dice, db, sessions = random.Random(seed), str(tmp_path / "turnd.db"), []
    workspace = tmp_path_factory.mktemp("work")
    for _ in range(2):  # each daemon is drained with work under way, and the next takes it up
        async with running_engine(tmp_path, db=db) as engine:
            sessions = [engine.session(session.id) for session in sessions if not session.deleted]
            await make_mischief(engine, dice, sessions, workspace)
    async with running_engine(tmp_path, db=db) as engine:
        sessions = [engine.session(session.id) for session in sessions if not session.deleted]
        for session in sessions:
            await engine.close(session)
            assert await evaluate(engine, session, "'alive'") == "alive"
            ledger, cursor = Ledger(), 0
            while page := session.log.read(cursor):
                cursor = page[-1].seq
                for entry in page:
                    ledger(entry)
            assert ledger.faults == [] and [ledger.ends[turn] for turn in ledger.queued] == [1] * len(ledger.queued)
        owners = engine._store.database.query("SELECT DISTINCT position >> 32 FROM events")
        assert {number for (number,) in owners} == {session.record.number for session in sessions}

        def workers_are_the_owned_ones():
            owned = {entry.environment.variables.pid for entry in engine._cache.entries.all()} - {None}
            alive = {child.pid for child in psutil.Process(engine._services.forks.pid).children()}
            return alive == owned and engine._cache.entries.outstanding == 0

        await until(workers_are_the_owned_ones)


async def test_only_the_variables_that_reach_a_secret_are_withheld_from_a_snapshot(tmp_path):
    async with running_engine(tmp_path) as engine:
        session = engine.create(str(tmp_path), "test")
        engine._services.secrets.add("top-secret")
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
        await engine.close(session)
        snapshots = engine._services.store.snapshots
        assert b"top-secret" not in await snapshots.read(snapshots.version(session.record))
        assert await evaluate(engine, session, "[secret, ring, keyed, Leaky, instance].some(x => x)") == "false"
        assert await evaluate(engine, session, "fine.f() === 1 && fine.shared === shared && fine.half.length") == "1"


async def test_beside_more_busy_sessions_than_the_cap_the_last_idle_one_stays_until_a_sweep(tmp_path):
    async with running_engine(tmp_path, "cache = {max_environments = 1}") as engine:
        *busy, earlier, last = (engine.create(str(tmp_path), "test") for _ in range(4))
        for session in busy:
            submit(engine, session, "await ask('?')")
        await until(lambda: all(map(engine.requests, busy)))
        for session in (earlier, last):
            await evaluate(engine, session, "1")
        await until(lambda: engine._cache.peek(earlier) is None)
        assert engine._cache.peek(last)
        await engine.reap()
        assert [entry.session for entry in engine._cache.entries.all()] in (busy, busy[::-1])
