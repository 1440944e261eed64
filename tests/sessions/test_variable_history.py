"""Variables are stored by what changed, and the state before any turn can be had back."""

import random

import trio

from sessions.cache import variables
from sessions.store import snapshots
from sessions.store.chunking import chunks
from tests.sessions.test_lifecycle import evaluate, running_engine

TABLES = ("snapshot_versions", "snapshot_holders", "snapshot_chunks")
NOISE = "const noise = n => Array.from({length: n}, () => Math.random().toString(36)).join(' ');"


def variables_of(engine, session):
    return engine._cache.peek(session).variables


def stored(engine):
    return dict(engine._services.store.database.query("SELECT digest, length(body) FROM snapshot_chunks"))


def rows(engine):
    return [engine._services.store.database.query(f"SELECT count(*) FROM {table}")[0][0] for table in TABLES]


async def test_every_turn_can_be_rewound_even_if_the_next_came_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "SAVE_DELAY_S", 3600)
    async with running_engine(tmp_path) as engine:
        session, before = engine.create(str(tmp_path), "test"), []
        for code in ("var n = 1", "n++", "n", "n = 'x'.repeat(1e5); 0", "n = 5"):
            before.append(session.log.seq + 1)
            await evaluate(engine, session, code)
        before.append(session.log.seq + 1)
        for turn, expected in ((2, "2"), (0, "undefined"), (5, "5"), (4, "xxxxxxxxx"), (1, "1"), (3, "2")):
            assert await variables_of(engine, session).rewind(before[turn]) is None
            await engine.close(session)
            assert await evaluate(engine, session, "String(globalThis.n).slice(0, 9)") == expected


async def test_a_save_stores_only_what_changed(tmp_path):
    async with running_engine(tmp_path) as engine:
        session = engine.create(str(tmp_path), "test")
        big = "var early = [], text = noise(1e5), table = Array.from({length: 2e4}, (_, id) => ({id, tags: [id]}))"
        await evaluate(engine, session, NOISE + big)
        for code in ("1", "early.push({}, [])", "var late = {}", "void (text = 'new ' + text)", "delete early"):
            await variables_of(engine, session).save()
            before = stored(engine)
            await evaluate(engine, session, code)
            await variables_of(engine, session).save()
            written = sum(size for digest, size in stored(engine).items() if digest not in before)
            assert written < sum(before.values()) / 5, code
        await engine.close(session)
        assert await evaluate(engine, session, "text.slice(0, 3) + table[19999].tags[0]") == "new19999"


async def test_history_is_bounded_and_a_version_that_is_gone_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "MOST_BYTES", 250_000)
    async with running_engine(tmp_path) as engine:
        session, before = engine.create(str(tmp_path), "test"), []
        for turn in range(6):
            before.append(session.log.seq + 1)
            await evaluate(engine, session, f"{NOISE} var turn = {turn}, text = noise(1e4)")
        assert await variables_of(engine, session).rewind(before[5]) is None
        assert 100_000 < sum(stored(engine).values()) <= 250_000
        assert await evaluate(engine, session, "turn") == "4"
        assert "no longer stored" in await variables_of(engine, session).rewind(before[2])
        assert await evaluate(engine, session, "typeof turn") == "undefined"
        assert await variables_of(engine, session).rewind(before[0]) is None


async def test_a_copy_shares_chunks_and_deletion_leaves_none(tmp_path):
    async with running_engine(tmp_path) as engine:
        store = engine._services.store
        session, copy = engine.create(str(tmp_path), "test"), engine.create(str(tmp_path), "test")
        await evaluate(engine, session, NOISE + "var turn = 1, text = noise(1e4)")
        await variables_of(engine, session).save()
        first, second_turn = stored(engine), session.log.seq + 1
        await evaluate(engine, session, "turn = 2; void (text = noise(1e4))")
        await variables_of(engine, session).save()
        store.database.commit(store.snapshots.copying(session.record, copy.record, second_turn))
        await engine.delete(session)
        assert stored(engine) == first
        assert await evaluate(engine, copy, "turn") == "1"
        await engine.delete(copy)
        assert rows(engine) == [0, 0, 0]


async def test_a_save_under_way_does_not_outlive_its_deleted_session(tmp_path, monkeypatch):
    async with running_engine(tmp_path) as engine:
        session, saved = engine.create(str(tmp_path), "test"), trio.Event()
        save = engine._services.store.snapshots.save

        async def save_after_deletion(*arguments):
            with trio.CancelScope(shield=True):
                await engine.delete(session)
                await save(*arguments)
            saved.set()

        monkeypatch.setattr(engine._services.store.snapshots, "save", save_after_deletion)
        await evaluate(engine, session, "var x = 'x'.repeat(1e5)")
        await saved.wait()
        assert rows(engine) == [0, 0, 0]


async def test_saving_gives_way_within_a_turn_but_not_for_ever(tmp_path, monkeypatch):
    monkeypatch.setattr(variables, "SAVE_DELAY_S", 3600)
    execute = variables.Variables.execute
    monkeypatch.setattr(variables.Variables, "execute", lambda self, _turn, *rest: execute(self, "one turn", *rest))
    async with running_engine(tmp_path) as engine:
        session, store = engine.create(str(tmp_path), "test"), engine._services.store.snapshots
        await evaluate(engine, session, "var early = 1")
        await evaluate(engine, session, "1")
        assert store.version(session.record).is_empty
        monkeypatch.setattr(variables, "MAX_UNSAVED_S", 0)
        await evaluate(engine, session, "1")
        assert b"early" in await store.read(store.version(session.record))


def test_chunks_join_to_the_whole():
    dice = random.Random(1)
    for _ in range(50):
        lines = [dice.randbytes(dice.choice((0, 9, 300))).hex() * dice.choice((1, 40, 900)) for _ in range(6)]
        snapshot = "\n".join(lines).encode()
        assert b"".join(chunks(snapshot)) == snapshot
