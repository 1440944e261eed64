"""Rules that answers give, the commands that manage them, and secrets on their way to the model and the store."""

import pytest

from tests.sessions.test_secrets import KEY_LINES, PEM
from tests.support.client import Refused
from tests.support.commands import as_json, succeed
from tests.support.provider_replies import Js, Say


def test_a_projects_rule_settles_waiting_calls_outlives_the_daemon_and_can_be_removed(turnd):
    client = turnd.connect()
    turn = client.submit(client.session(), code="await Promise.all(['a', 'b', 'c'].map(name => write(name, '')))")
    client.event("request.opened")
    while len([event for event in client.events if event["type"] == "request.opened"]) < 3:
        client.read()
    assert "Allowed for this project: write(**)" in turnd.cli("approve", "--project").stderr
    assert client.finish(turn).status == "completed"
    assert sorted(path.name for path in turnd.workspace.iterdir()) == ["a", "b", "c"]

    succeed(turnd, "restart")
    client = turnd.connect()
    session = client.session()
    assert client.eval(session, "await write('d', '')").status == "completed"
    assert succeed(turnd, "permissions").split() == ["project", "allow", "write(**)"]
    assert "there is no rule" in turnd.cli("permissions", "remove", "write(**)", "sh(a)").stderr
    succeed(turnd, "permissions", "remove", "write(**)")

    turn = client.submit(session, code="await write('e', '')")
    client.answer(client.event("request.opened", turnId=turn), "allow_always")
    client.finish(turn)
    [listed] = as_json(turnd, "permissions")["rules"]
    assert (listed["scope"], listed["sessionId"]) == ("session", session)
    succeed(turnd, "permissions", "remove", "write(**)", "-s", session)

    assert client.eval(session, "await write('f', '')", allow=["write(f)"]).status == "completed"
    with pytest.raises(Refused, match="closing parenthesis"):
        client.submit(session, code="1", allow=["write(f"])
    first = client.submit(session, code="await write('f', 'again')")
    second = client.submit(client.session(), code="await write('g', '')")
    for turn in (first, second):
        client.event("request.opened", turnId=turn)
    for verb in ("approve", "deny"):
        done = turnd.cli(verb)
        assert (done.returncode, "2 sessions are waiting" in done.stderr, session[:8] in done.stderr) == (1, True, True)
    client.cancel(client.events[-1]["sessionId"], client.events[-1]["turnId"])
    succeed(turnd, "approve")
    assert sorted(client.finish(turn).status for turn in (first, second)) == ["cancelled", "completed"]


def test_secrets_reach_neither_the_model_nor_the_store(turnd, provider):
    values = ["dotenv-0123456789", "url-pass-0123", "sub-0123456789", "later-0123456789", "env-0123456789"]
    (turnd.workspace / "api").mkdir()
    (turnd.workspace / ".env").write_text(
        f"API_SECRET={values[0]}\nDB=postgres://app:{values[1]}@db\nMODE=development\n"
    )
    (turnd.workspace / "api/.env.local").write_text(f"TOKEN={values[2]}\n")
    (turnd.workspace / "server.pem").write_text(PEM)
    commands = "cat .env api/.env.local; sed -n 3p server.pem; echo $GITHUB_TOKEN; . ./.env; echo ${#API_SECRET}"
    provider.script(
        Js("globalThis.kept = await read('.env'); console.log(kept, await grep('.', {path: 'server.pem'}))"),
        Js(f"await sh('{commands}')"),
        Js("await sh('mkdir new; echo KEY=later-$(seq -s \"\" 0 9) > new/.env; cut -d= -f2 new/.env')"),
        Say("Done."),
    )
    succeed(turnd, "ask", "--mode", "yolo", "go", env={"GITHUB_TOKEN": values[4]})
    succeed(turnd, "stop")
    sent = b"".join(request.raw for request in provider.requests)
    stored = b"".join(path.read_bytes() for path in turnd.root.rglob("turnd.*") if path.is_file())
    for seen in (sent, stored):
        assert b"API_SECRET=[redacted]" in seen and b"MODE=development" in seen
        assert [value for value in (*values, *KEY_LINES) if value.encode() in seen] == []
    assert b"17" in provider.requests[2].raw.rpartition(b"TOKEN=[redacted]")[2]
