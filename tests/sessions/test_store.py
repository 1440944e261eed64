import sqlite3
import stat
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.events import Notice, Text, Thought
from sessions.secrets import Secrets
from sessions.store.database import StoreError, check_integrity
from sessions.store.log import Log
from sessions.store.store import Store


def new_log(store):
    record, inserting = store.records.draft("/", "test")
    store.database.commit([inserting])
    return Log(store.database, record, Secrets())


def read_all(log, after, merged=False):
    entries = []
    while page := log.read(entries[-1].seq if entries else after, merged=merged):
        entries += page
    return entries


@pytest.fixture
def path(tmp_path):
    store = Store(str(tmp_path / "turnd.db"))
    log = new_log(store)
    for number in range(300):
        log.append("t", Notice(f"{number} " * 50))
    store.database.close()
    return tmp_path / "turnd.db"


EVENTS = st.builds(lambda kind, text: kind(text), st.sampled_from([Text, Text, Text, Thought, Notice]), st.text())


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from("aaab"), EVENTS), max_size=25))
def test_replay_from_any_cursor_is_what_a_watcher_saw(script):
    store = Store(":memory:")
    log, seen = new_log(store), []
    log.watchers.append(seen.append)
    for turn, event in script:
        log.append(turn, event)
    assert [entry.seq for entry in seen] == list(range(1, len(script) + 1))
    for cursor in range(len(script) + 1):
        assert read_all(log, cursor) == seen[cursor:]
        merged = read_all(log, cursor, merged=True)
        assert "".join(entry.event.text for entry in merged) == "".join(entry.event.text for entry in seen[cursor:])
    store.database.close()


async def test_finished_replies_take_little_more_room_than_their_text(tmp_path):
    store = Store(str(tmp_path / "turnd.db"))
    log, words = new_log(store), [f"w{number} " for number in range(2000)]
    await store.shrink()
    empty = store.database.size()
    for word in words:
        log.append("turn_0123456789abcdef", Text(word))
    log.append("turn_0123456789abcdef", Notice("done"))
    await store.shrink()
    assert store.database.size() - empty <= 4 * len("".join(words))
    assert [entry.event.text for entry in read_all(log, 1500)] == [*words[1500:], "done"]
    store.database.close()


def test_a_store_is_private_and_opens_again_whole(path):
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert check_integrity(str(path)) is None
    store = Store(str(path))
    [record] = store.records.recent(None, (float("inf"), 0), 10)
    assert len(read_all(Log(store.database, record, Secrets()), 0)) == 300
    assert store.database.query("PRAGMA journal_mode") == [("wal",)]
    store.database.close()


def run_sql(sql):
    def spoil(path):
        with closing(sqlite3.connect(path)) as connection:
            connection.execute(sql)

    return spoil


def overwrite(start, end):
    def spoil(path):
        content = bytearray(path.read_bytes())
        content[start:end] = b"\xa5" * len(content[start:end])
        path.write_bytes(content)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (run_sql("PRAGMA user_version = 99"), "format 99, newer"),
        (run_sql("PRAGMA application_id = 7"), "not a turnd store"),
        (overwrite(0, 100), "damaged"),
        (overwrite(-12288, -4096), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:20000]), "damaged"),
    ],
)
def test_a_newer_foreign_or_damaged_store_is_refused_and_left_untouched(path, spoil, message):
    spoil(path)
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with pytest.raises(StoreError, match=message):
        Store(str(path))
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
