"""Changing the config, the providers and the extensions under a running daemon."""

import signal

import pytest

from tests.support.client import Refused, until
from tests.support.daemon import is_running
from tests.support.provider import ScriptedProvider

READ = "await read('notes.txt')"
DENY = '[permissions]\ndeny = ["read(notes.txt)"]'


def test_a_tighter_rule_applies_to_every_next_turn_and_not_to_a_running_one(turnd):
    (turnd.workspace / "notes.txt").write_text("secret plans")
    client = turnd.connect()
    idle, busy = client.session(), client.session()
    client.eval(idle, "var mine = 1")
    running = client.submit(busy, code=f"var mine = 2; await ask('?'); {READ}")
    request = client.event("request.opened")
    workers = {session: found["workerPid"] for session, found in client.environments().items()}

    turnd.configure(DENY)
    assert client.call("_turnd/reload") == {"warnings": []}
    until(lambda: not is_running(workers[idle]))
    assert is_running(workers[busy])
    client.answer(request, "go on")
    assert client.finish(running).output == "secret plans"
    until(lambda: not is_running(workers[busy]))
    for session, mine in ((idle, "1"), (busy, "2")):
        assert "denied" in client.eval(session, READ).error["message"]
        assert client.eval(session, "mine").output == mine


def test_a_bad_config_changes_nothing_and_says_why(turnd):
    client = turnd.connect()
    session = client.session()
    client.eval(session, "1")
    worker = client.environments()[session]["workerPid"]
    turnd.configure("[sandbox]\ncpu_ms = -5")
    with pytest.raises(Refused, match=r"config\.toml.*sandbox\.cpu_ms"):
        client.call("_turnd/reload")
    assert "sandbox.cpu_ms" in client.ask(session, "/reload").error["message"]
    assert client.ask(session, "hello").status == "completed"
    assert client.environments()[session]["workerPid"] == worker


@pytest.mark.parametrize("way", ["signal", "prompt"])
def test_sighup_and_a_slash_command_reload_too(turnd, provider, way):
    (turnd.workspace / "notes.txt").write_text("x")
    client = turnd.connect()
    session = client.session()
    turnd.configure(DENY)
    if way == "signal":
        turnd.process.send_signal(signal.SIGHUP)
        until(lambda: b"reloaded" in (turnd.home / "turnd.log").read_bytes())
    else:
        assert "Reloaded" in client.ask(session, "/reload").notices
    assert "denied" in client.eval(session, READ).error["message"]
    client.ask(session, "hello")
    assert "/reload" not in provider.requests[0].user_texts


def test_a_provider_change_moves_every_session_but_one_whose_kickoff_fails(turnd, provider):
    client = turnd.connect()
    (turnd.workspace / "key").write_text("the-key-of-this-workspace")
    moved, stuck, unused = client.session(), client.session(turnd.root), client.session(turnd.home)
    client.ask(moved, "one")
    client.ask(stuck, "one")
    client.eval(unused, "1")
    with ScriptedProvider() as successor:
        table = {"api": "openai-chat", "base_url": successor.url, "api_key_command": "cat key"}
        with pytest.raises(Refused) as refusal:
            client.call("_turnd/set_provider", id="mock", provider=table)
        assert [session in str(refusal.value) for session in (moved, stuck, unused)] == [False, True, False]
        assert client.ask(moved, "two").notices == ""
        assert successor.requests[0].headers["Authorization"] == "Bearer the-key-of-this-workspace"
        for _ in range(2):
            assert "earlier provider settings" in client.ask(stuck, "two").notices
        assert (len(provider.requests), len(successor.requests)) == (4, 1)

        (turnd.home / "config.toml").write_text(successor.config().replace("mock", "other"))
        client.call("_turnd/reload")
        client.ask(stuck, "three")
        assert (len(provider.requests), len(successor.requests)) == (4, 2), "a removed provider is never kept"


def test_extensions_come_go_and_are_replaced_by_a_reload(turnd):
    turnd.extension("one", "def greet() -> str:\n    return 'hello'\n\ndef gone() -> int:\n    return 1\n")
    client = turnd.connect()
    session = client.session()
    assert client.eval(session, "var kept = await greet(); typeof gone", mode="yolo").output == "function"
    turnd.extension("one", "def greet() -> str:\n    return 'bonjour'\n")
    turnd.extension("broken", "x = 1\ndef (\n")
    [warning] = client.call("_turnd/reload")["warnings"]
    assert "broken.py:2" in warning
    after = client.eval(session, "`${kept} ${await greet()} ${typeof gone}`", mode="yolo")
    assert after.output == "hello bonjour undefined"


def test_a_project_counts_only_while_it_is_what_was_trusted(turnd):
    project = turnd.workspace / ".turnd"
    (project / "extensions").mkdir(parents=True)
    (project / "extensions/local.py").write_text("def local() -> int:\n    return 1\n")
    config = '[providers.mock]\nbase_url = "http://127.0.0.1:9/v1"\n[mcp.x]\ncommand = "true"\n'
    (project / "config.toml").write_text(config + '[permissions]\nallow = ["sh(*)"]\n')
    client = turnd.connect()

    def is_ignored():
        session = client.session()
        first = client.eval(session, "typeof local")
        if first.output == "function":
            assert client.eval(session, "(await sh('touch made')).code").output == "0"
            return False
        assert "turnd trust" in first.notices and client.ask(session, "hi").status == "completed"
        turn = client.submit(session, code="await sh('touch made')")
        client.answer(client.event("request.opened", turnId=turn), "deny")
        return True

    assert is_ignored()
    assert len(client.call("_turnd/trust", cwd=str(turnd.workspace))["files"]) == 2
    assert not is_ignored()
    (project / "extensions/local.py").write_text("def local() -> int:\n    return 2\n")
    assert is_ignored()


def test_a_tighter_rule_does_not_wait_for_an_earlier_reloads_key_command(turnd):
    (turnd.workspace / "notes.txt").write_text("x")
    client = turnd.connect()
    session = client.session()
    client.ask(session, "one")
    turnd.configure('api_key_command = "touch asked; until [ -e go ]; do sleep 0.01; done; echo some-key-123"')
    slow = client.send("_turnd/reload")
    until((turnd.workspace / "asked").exists)
    turnd.configure(DENY)
    client.call("_turnd/reload")
    assert "denied" in client.eval(session, READ).error["message"]
    (turnd.workspace / "go").touch()
    client.result(slow)
    assert "denied" in client.eval(session, READ).error["message"]
