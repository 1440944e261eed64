"""Opening a recorded store, and all that its users would then see."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

FOLDER = Path(__file__).parent
WORKSPACE = "/recorded/workspace"
USE_VARIABLES = "`${rows.length} ${rows[0].name} ${index.get(1) === rows[0]} ${double(21)}`"


def restore(turnd, sql, files):
    with closing(sqlite3.connect(turnd.home / "turnd.db")) as store:
        store.executescript(sql.replace(WORKSPACE, str(turnd.workspace)))
    for name, text in files.items():
        (turnd.workspace / name).write_text(text)


def conversation(request):
    """Without the system prompt and a new turn's note of the day, which belong to the release and not to the store."""
    messages = json.dumps([message for message in request.body["messages"] if message["role"] != "system"])
    return json.loads(re.sub(r"\\n\\n<turnd>Today is .*?</turnd>", "", messages))


def observe(turnd, lengths):
    """`lengths` has the number of stored events by session name."""
    client, requests = turnd.connect(), turnd.provider.requests
    listed = {info["name"]: info for info in client.call("_turnd/sessions")["sessions"]}
    ids = {name: info["sessionId"] for name, info in listed.items()}
    seen = {"sessions": {name: [info["sessionId"], info["title"], info["channel"]] for name, info in listed.items()}}

    seen["events"] = {}
    for name, length in lengths.items():
        client.call("_turnd/attach", sessionId=ids[name], after=0)
        while len(events := [event for event in client.events if event["sessionId"] == ids[name]]) < length:
            client.read()
        seen["events"][name] = events[:length]

    open_turns = [client.event("turn.queued", key=key)["turnId"] for key in ("parked", "queued")]
    seen["endings"] = [client.finish(turn).status for turn in open_turns]
    seen["repeated key"] = client.submit(ids["busy"], "This one is queued.", key="queued")
    seen["carried on"] = [conversation(request) for request in requests]

    seen["next request"], seen["variables"] = {}, {}
    for name in ("compacted", "fork"):
        client.ask(ids[name], "What next?")
        seen["next request"][name] = conversation(requests[-1])
        used = client.eval(ids[name], USE_VARIABLES)
        seen["variables"][name] = used.output + used.notices

    seen["reverted"] = sorted(client.call("_turnd/undo", sessionId=ids["edited"])["reverted"])
    seen["files after undo"] = {path.name: path.read_text() for path in turnd.workspace.iterdir()}
    return json.loads(json.dumps(seen).replace(str(turnd.workspace), WORKSPACE))
