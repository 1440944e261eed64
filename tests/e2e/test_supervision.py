"""Turns that run from a script or with no client: `ask`'s limits and forms of output, `inbox` and `wait`."""

import json
import re
import signal

from PIL import Image

from tests.support.client import until
from tests.support.commands import as_json, finish, read_until, spawn, succeed
from tests.support.provider import Call, Fail, Say

PRICES = '[models."mock/mock"]\ninput_price = 10.0\noutput_price = 0.0'
TOUCH = {"command": "touch made"}


def test_limits_end_a_turn_and_name_themselves(turnd, provider):
    turnd.configure(PRICES)
    provider.respond = lambda _: Call("read", {"path": "none"}, input_tokens=30_000)
    steps, cost = turnd.cli("ask", "--max-steps", "2", "go"), turnd.cli("ask", "--max-cost", "$0.25", "go")
    assert (steps.returncode, "--max-steps" in steps.stderr.splitlines()[-1]) == (1, True)
    assert (cost.returncode, "$0.25" in cost.stderr.splitlines()[-1], len(provider.requests)) == (1, True, 3)
    provider.script(Say("so far", stall=True))
    late = turnd.cli("ask", "--timeout", "1s", "go")
    assert (late.returncode, late.stdout, "time" in late.stderr) == (1, "so far\n", True)


def test_a_script_gets_the_answer_alone_or_as_checked_json(turnd, provider):
    Image.new("RGB", (4, 4)).save(turnd.workspace / "shot.png")
    (other := turnd.root / "other").mkdir()
    provider.script(Call("sh", TOUCH), Call("write", {"path": f"{other}/x", "text": "x"}), Say("The ", "answer."))
    allowing = "--allow", "sh(touch *)", "--allow", f"write({other}/*)", "--add-dir", "../other"
    done = turnd.cli("ask", "--quiet", "--image", "shot.png", *allowing, "go")
    assert (done.returncode, done.stdout, done.stderr) == (0, "The answer.\n", "")
    assert b"data:image/png" in provider.requests[0].raw
    assert ((turnd.workspace / "made").exists(), (other / "x").exists()) == (True, True)

    schema = {"type": "object", "required": ["count"], "properties": {"count": {"type": "integer"}}}
    (turnd.workspace / "schema.json").write_text("\ufeff" + json.dumps(schema))
    provider.script(Say('{"count": "three"}'), Say('{"count": 3}'))
    assert succeed(turnd, "ask", "--output-schema", "schema.json", "count") == '{"count": 3}\n'

    for option in ("--image=schema.json", "--output-schema=shot.png", "--max-cost=nan", "--timeout=0", "--add-dir=no"):
        refused = turnd.cli("ask", option, "go")
        assert (refused.returncode, "Traceback" in refused.stderr) == (2, False)


def test_a_denial_for_lack_of_a_terminal_is_in_the_last_line_and_the_json(turnd, provider):
    provider.script(Call("sh", TOUCH), Say("I could not."))
    done = turnd.cli("ask", "--json", "go")
    assert done.stderr.splitlines()[-1] == "turnd: 1 request denied for lack of a terminal: `touch made`"
    assert json.loads(done.stdout.splitlines()[-1])["denied"] == ["touch made"]


def test_sigterm_cancels_the_turn_and_a_closed_terminal_does_not(turnd, provider):
    provider.respond = lambda _: Say("so far", stall=True)
    for name, how, turns_left in (("timeout", signal.SIGTERM, 0), ("hangup", signal.SIGHUP, 1)):
        process = spawn(turnd, "ask", "-s", name, "go")
        read_until(process.stdout, "so far")
        process.send_signal(how)
        assert finish(process)[0] != 0
        assert len(as_json(turnd, "queue", name)["turns"]) == turns_left


def test_the_inbox_lists_what_needs_the_user_until_it_was_shown(turnd, provider):
    turnd.configure(PRICES)
    connection = turnd.connect()

    def states():
        return {item["name"]: item["state"] for item in connection.call("_turnd/inbox")["items"]}

    asking, limited = Call("sh", TOUCH, input_tokens=50_000), Fail(429, headers={"Retry-After": "600"})
    for count, (name, reply) in enumerate({"one": asking, "two": asking, "bad": Fail(400, "no luck")}.items(), 1):
        provider.script(reply)
        succeed(turnd, "ask", "-s", name, "--detach", "go")
        provider.wait_for_requests(count)
    until(lambda: states() == {"one": "waiting", "two": "waiting", "bad": "failed"}, "the three sessions")
    assert re.search(r"one +waiting +- +\$0.50 .*touch made", succeed(turnd, "inbox", cwd=turnd.root))
    for listing in (["status"], ["sessions", "list"]):
        assert re.search(r"bad +failed", succeed(turnd, *listing))

    bare = turnd.cli("approve")
    assert (bare.returncode, "one: touch made" in bare.stderr, "two: touch made" in bare.stderr) == (1, True, True)
    assert states()["one"] == states()["two"] == "waiting"
    waiting = spawn(turnd, "wait", "one")
    read_until(waiting.stderr, "one waits on you: touch made")
    assert "for this project: sh(touch *)" in turnd.cli("approve", "one", "--project").stderr
    assert finish(waiting)[:2] == (0, "one: completed; changed made; $0.50\n")
    [item] = [item for item in as_json(turnd, "inbox") if item["name"] == "one"]
    assert (item["state"], item["files"][0]["path"]) == ("done", "made")

    succeed(turnd, "cancel", "two")
    failed = turnd.cli("wait", "one", "bad", "--json")
    assert (failed.returncode, [each["status"] for each in json.loads(failed.stdout)]) == (1, ["completed", "failed"])
    succeed(turnd, "attach", "one")
    assert states() == {"bad": "failed"}

    provider.script(limited)
    sleeping = spawn(turnd, "ask", "-s", "bad", "again")
    assert "HTTP 429" in read_until(sleeping.stderr, "Waiting out a rate limit until")
    assert re.search(r"rate limit until (\w+ )?\d\d:\d\d", succeed(turnd, "queue", "bad"))
