"""When the store is synced. A crash cannot show it, so the daemon gets a disk that keeps only what was synced."""

import sqlite3
import threading
from contextlib import closing

import pytest

from protocol import errors
from tests.support.client import Refused, until
from tests.support.provider import Js, Say

SITECUSTOMIZE = """
import errno, os, sqlite3
from contextlib import closing

HOME, real_sync = os.environ["TURND_HOME"], os.fdatasync

def sync(descriptor):
    if not os.readlink(f"/proc/self/fd/{descriptor}").endswith("turnd.db-wal"):
        return real_sync(descriptor)
    if os.path.exists(f"{HOME}/broken"):
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    with closing(sqlite3.connect(f"{HOME}/turnd.db")) as store, closing(sqlite3.connect(f"{HOME}/syncing")) as copy:
        store.backup(copy)
    real_sync(descriptor)
    os.replace(f"{HOME}/syncing", f"{HOME}/synced")

os.fdatasync = sync
"""


class Disk:
    def __init__(self, turnd):
        self._turnd = turnd
        self._synced = turnd.home / "synced"
        self.broken = turnd.home / "broken"  # while this exists, every sync fails
        (turnd.root / "sitecustomize.py").write_text(SITECUSTOMIZE)
        turnd.start(env={"PYTHONPATH": str(turnd.root)})

    def count(self, table):
        with closing(sqlite3.connect(f"file:{self._synced}?immutable=1", uri=True)) as store:
            return store.execute(f"SELECT count(*) FROM {table}").fetchone()[0]

    def session(self, client):
        """A new session whose own sync is over, so that it cannot carry what comes next."""
        session = client.session()
        until(lambda: self._synced.exists() and self.count("sessions"), "the session to be synced")
        return session

    def cut_power(self):
        self._turnd.kill()
        for suffix in ("", "-wal", "-shm"):
            (self._turnd.home / f"turnd.db{suffix}").unlink()
        self._synced.rename(self._turnd.home / "turnd.db")
        self._turnd.start()


@pytest.fixture
def disk(turnd):
    return Disk(turnd)


def test_a_submit_is_answered_only_once_it_is_on_disk(turnd, provider, disk):
    provider.respond = lambda request: Say("thinking", stall=True)
    client = turnd.connect()
    session = disk.session(client)
    disk.broken.touch()
    with pytest.raises(Refused, match="cannot sync the store") as refusal:
        client.submit(session, "first", key="first")
    assert refusal.value.code == errors.STORE_FAILED
    disk.broken.unlink()
    turns = [client.submit(session, key, key=key) for key in ("first", "second")]
    disk.cut_power()
    after = turnd.connect()
    assert [after.submit(session, key, key=key) for key in ("first", "second")] == turns


def test_a_turn_whose_side_effect_happened_is_not_run_again(turnd, provider, disk):
    hold = threading.Event()
    provider.script(Js("await sh('echo ran >> effects; exec sleep 600')", hold=hold))
    client = turnd.connect()
    session = disk.session(client)
    turn = client.submit(session, "go", mode="yolo")
    hold.set()  # only now, or the submit's sync could carry the call
    until((turnd.workspace / "effects").exists)
    disk.cut_power()
    outcome = turnd.rejoin(session).finish(turn)
    assert outcome.status == "interrupted" and outcome.of("call.started")


def test_no_side_effect_happens_while_its_turn_cannot_be_synced(turnd, provider, disk):
    (turnd.workspace / "old").write_text("before")
    client = turnd.connect()
    session = disk.session(client)
    for effect in ("write('new', 'x')", "edit('old', 'before', 'after')", "sh('touch new')"):
        hold = threading.Event()
        provider.script(Js(f"await {effect}", hold=hold))
        turn = client.submit(session, "go", mode="yolo")
        disk.broken.touch()
        hold.set()
        outcome = client.finish(turn)
        assert {path.name: path.read_text() for path in turnd.workspace.iterdir()} == {"old": "before"}, effect
        assert "cannot sync the store" in str(outcome.events), effect
        disk.broken.unlink()


def test_a_turns_end_reaches_the_disk_unasked(turnd, provider, disk):
    hold = threading.Event()
    provider.script(Say("the ", "answer", hold=hold))
    client = turnd.connect()
    session = disk.session(client)
    turn = client.submit(session, "go")
    assert disk.count("open_turns") == 1
    hold.set()
    seen = client.finish(turn).events
    until(lambda: disk.count("open_turns") == 0, "the turn's end to be synced")
    disk.cut_power()
    assert turnd.rejoin(session).finish(turn).events == seen
