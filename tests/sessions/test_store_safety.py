"""What keeps the store whole, and large work on it from holding others up."""

import sqlite3
import threading
from contextlib import closing
from itertools import groupby
from pathlib import Path

import pytest
import trio

from protocol import events
from sessions.store import StoreError, bulk
from sessions.store.database import check_integrity
from sessions.store.store import Store
from tests.sessions.test_lifecycle import evaluate, running_engine

CHANGE = [("INSERT OR REPLACE INTO strays VALUES (1)", ()), ("DELETE FROM strays", ())]


async def test_no_commit_starts_the_write_ahead_log_over_while_a_checkpoint_gets_under_way(tmp_path):
    """Before SQLite 3.51.3, that corrupts the store. A log that starts over gets a new salt."""
    store, begun, go_on = Store(str(tmp_path / "turnd.db")), trio.Event(), threading.Event()
    copy_log = store.flusher._copy_log

    def slow_copy():
        trio.from_thread.run_sync(begun.set)
        go_on.wait()
        copy_log()

    def salt():
        return Path(f"{store.database.path}-wal").read_bytes()[16:24]

    with closing(store.database):
        await store.flusher.checkpoint()  # which leaves a log that the next commit may start over
        first, store.flusher._copy_log = salt(), slow_copy
        async with trio.open_nursery() as nursery:
            nursery.start_soon(store.flusher.checkpoint)
            await begun.wait()
            before = salt()
            store.database.commit(CHANGE)
            during = salt()
            go_on.set()
        store.database.commit(CHANGE)
        assert first != before == during != salt()
    assert check_integrity(store.database.path) is None


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StoreError, match=r"needs 3\.33\.0"):
        Store(str(tmp_path / "turnd.db"))


def test_a_file_system_without_shared_memory_is_named(tmp_path, monkeypatch):
    connect = sqlite3.connect

    def without_shared_memory(path, **options):
        return connect(f"file:{path}?vfs=unix-dotfile", **options | {"uri": True})

    monkeypatch.setattr(sqlite3, "connect", without_shared_memory)
    with pytest.raises(StoreError, match=r"write-ahead log.*XDG_STATE_HOME"):
        Store(str(tmp_path / "turnd.db"))


def rows_of(store):
    return dict(store.database.query("SELECT position >> 32, count(*) FROM events GROUP BY 1"))


async def test_a_log_is_copied_and_deleted_in_batches_and_an_interrupted_copy_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(bulk, "BATCH_ROWS", 10)
    db = str(tmp_path / "turnd.db")
    async with running_engine(tmp_path, db=db) as engine:
        store, session = engine._store, engine.create(str(tmp_path), "test")
        for number in range(100):
            session.log.append(None, events.Notice(str(number)))
        sizes = []

        async def watch():
            while True:
                sizes.append(rows_of(store).get(2, 0))
                await trio.lowlevel.checkpoint()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(watch)
            copy = await engine.fork(session, None)
            assert copy.log.read(0) == session.log.read(0)
            await engine.delete(copy)
            nursery.cancel_scope.cancel()
        steps = [size for size, _ in groupby(sizes) if size]
        assert steps == [*range(10, 100, 10), *range(100, 0, -10)] and sizes[-1] == 0

        stray, inserting = store.records.draft(str(tmp_path), "fork")  # as a crash in the middle of a fork leaves it
        store.records.delete(stray, inserting)
        await store.bulk.copy(session.record.origin, session.record.horizon, stray.origin - session.record.origin)
    async with running_engine(tmp_path, db=db) as engine:
        with trio.fail_after(30):
            while engine._store.bulk.strays():
                await trio.sleep(0.005)
        assert rows_of(engine._store) == {1: 100}


async def test_an_undo_that_comes_after_the_drain_is_carried_out(tmp_path):
    (work := tmp_path / "work").mkdir()
    (home := tmp_path / "home").mkdir()
    async with running_engine(home) as engine:
        session = engine.create(str(work), "test")
        await evaluate(engine, session, "await write('note', 'a')")
        await engine.stop()
        await engine.changes.undo(session, force=False)
    assert list(work.iterdir()) == []
