"""Ways to break a promise on purpose, to show that the chaos run's audit sees each one."""

import sqlite3
from contextlib import closing

from tests.support.provider import Fail

LAST_EVENT = "(SELECT max(position) FROM events)"


def _change_store(sql):
    def change(turnd):
        with closing(sqlite3.connect(turnd.home / "turnd.db")) as store, store:
            store.execute(sql)

    return change


def _change_effects(change):
    def rewrite(turnd):
        log = turnd.root / "effects"
        log.write_text(change(log.read_text()))

    return rewrite


def _refuse_requests(turnd):
    turnd.provider.respond = lambda request: Fail(400)


def _leak_a_process(turnd):
    turnd.extension("leak", "import subprocess\nsubprocess.Popen(['sleep', '600'], start_new_session=True)\n")


def _block_checkpoints(turnd):
    (turnd.home / "turnd.db-checkpoints").touch()


def _patch_daemon(code):
    def patch(turnd):
        (turnd.root / "sitecustomize.py").write_text(code)
        turnd.env["PYTHONPATH"] = str(turnd.root)

    return patch


BEFORE_THE_TURNS = {
    "refuse-requests": _refuse_requests,
    "leak-a-process": _leak_a_process,
    "block-checkpoints": _block_checkpoints,
    "end-jobs": _patch_daemon("from daemon.control import Control\nControl.hands_over = False"),
    "forget-waits": _patch_daemon("from sessions.turns import recovery\nrecovery._why_lost = lambda turn: 'forgotten'"),
}

# These run while no daemon does.
AFTER_THE_TURNS = {
    "change-text": _change_store("UPDATE events SET body = CAST(replace(body, 'abcdefgh', 'hgfedcba') AS BLOB)"),
    "drop-an-end": _change_store(f"DELETE FROM events WHERE position = {LAST_EVENT}"),
    "repeat-an-end": _change_store(
        f"INSERT INTO events SELECT position + 1, turn, cuts, body FROM events WHERE position = {LAST_EVENT}"
    ),
    "invent-a-turn": _change_store(
        f"INSERT INTO events SELECT {LAST_EVENT} + 1, 'invented', cuts, body FROM events"
        " WHERE json_extract(CAST(body AS TEXT), '$.type') = 'turn.queued' LIMIT 1"
    ),
    "forget-keys": _change_store("DELETE FROM turn_keys"),
    "repeat-effects": _change_effects(lambda effects: effects * 2),
    "drop-effects": _change_effects(lambda effects: ""),
}

NAMES = [*BEFORE_THE_TURNS, *AFTER_THE_TURNS]
