"""Has a released turnd write a small store, and records what that release makes of it after a restart.

    python -m tests.stores.write PATH/TO/turnd

It writes format-N.sql and format-N.json beside this file. Run it once for each released format.
"""

import json
import re
import sqlite3
import sys
import threading
from contextlib import closing

from tests.stores.reading import FOLDER, WORKSPACE, observe, restore
from tests.support.daemon import Turnd
from tests.support.provider import Js, Say, ScriptedProvider

VARIABLES = "var rows = [{id: 1, name: 'café'}], index = new Map([[1, rows[0]]]); function double(n) { return 2 * n }"


def named_session(client, turnd, name):
    opened = client.call("_turnd/open", cwd=str(turnd.workspace), session=name, create=True)
    session = opened["session"]["sessionId"]
    client.call("_turnd/attach", sessionId=session)
    return session


def compact_and_fork(client, provider, session):
    """The kept messages are of every kind, since a compaction that counts them depends on each."""
    provider.script(Say("An early answer. " * 120))
    client.ask(session, "An early question.")
    provider.script(Js(VARIABLES, "rows.length", thought="Two calls."), Say("One ", "row ", "is loaded."))
    client.ask(session, "Load the rows.")
    client.eval(session, "double(4)")
    provider.script(Say("Half a rep", stall=True))
    cut = client.submit(session, "This one is cancelled.")
    client.event("text", turnId=cut)
    client.cancel(session, cut)
    provider.script(Say("The first summary."))
    client.ask(session, "/compact")
    client.call("_turnd/fork", sessionId=session, name="fork")

    provider.script(Say("A later answer. " * 120))
    client.ask(session, "A later question.")
    hold = threading.Event()
    fills_the_window = Js("rows.push({id: 2})", input_tokens=120_000)
    provider.script(Js("rows.length", text="Counting.", hold=hold), fills_the_window)
    provider.script(Say("The second summary."), Say("Added."))
    turn = client.submit(session, "Count the rows.")
    client.event("text", turnId=turn)
    client.submit(session, "Then add one.", delivery="steer")
    hold.set()
    assert client.finish(turn).of("compacted")


def change_files(client, provider, session, workspace):
    (workspace / "notes.txt").write_text("before\n")
    provider.script(Js("await edit('notes.txt', 'before', 'after'); await write('new.txt', 'new')"), Say("Changed."))
    assert client.ask(session, "Change the notes.", mode="auto").status == "completed"


def leave_turns_open(client, provider, session):
    provider.script(Js("var begun = 1; await ask('Go on?')"))
    client.submit(session, "This one is parked.", key="parked")
    client.event("request.opened")
    client.submit(session, "This one is queued.", key="queued")


def readable(blob):
    """JSON is spelt out, so that the dump can be read and its paths replaced."""
    content = bytes.fromhex(blob[1])
    if not content.startswith((b"{", b"[")):
        return blob[0]
    return "CAST('{}' AS BLOB)".format(content.decode().replace("'", "''"))


def dump(turnd):
    with closing(sqlite3.connect(turnd.home / "turnd.db")) as store:
        names = ("auto_vacuum", "application_id", "user_version")
        pragmas = {name: store.execute(f"PRAGMA {name}").fetchone()[0] for name in names}
        lines = [f"PRAGMA {name} = {value};" for name, value in pragmas.items()]
        lines += [re.sub(r"X'([0-9A-F]+)'", readable, line) for line in store.iterdump()]
    lines.append("PRAGMA journal_mode = WAL;\n")
    return pragmas["user_version"], "\n".join(lines).replace(str(turnd.workspace), WORKSPACE)


def write(executable):
    with ScriptedProvider() as provider, closing(Turnd(provider, executable)) as turnd:
        client = turnd.connect()
        release = client.call("_turnd/status")["version"]
        compact_and_fork(client, provider, named_session(client, turnd, "compacted"))
        change_files(client, provider, named_session(client, turnd, "edited"), turnd.workspace)
        leave_turns_open(client, provider, named_session(client, turnd, "busy"))
        assert turnd.stop() == 0 and provider.rejections == []
        number, sql = dump(turnd)
        files = {path.name: path.read_text() for path in sorted(turnd.workspace.iterdir())}
        lengths = dict(
            turnd.query(
                "SELECT name, max(position) - (number << 32) FROM sessions JOIN events ON number = position >> 32"
                " GROUP BY name"
            )
        )
    with ScriptedProvider() as provider, closing(Turnd(provider, executable)) as turnd:
        restore(turnd, sql, files)
        record = {"release": release, "files": files, "lengths": lengths, "observed": observe(turnd, lengths)}
    (FOLDER / f"format-{number}.sql").write_text(sql)
    (FOLDER / f"format-{number}.json").write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    write(sys.argv[1])
