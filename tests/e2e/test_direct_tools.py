"""The file tools through a real daemon."""

import subprocess

from tests.support.provider import Calls, Say


def result_of(client, provider, session, tool, **arguments):
    provider.script(Calls((tool, arguments)), Say("done"))
    client.ask(session, "go", mode="auto")
    return provider.requests[-1].tool_results[-1]


def test_a_first_request_is_small_and_the_situation_is_told_only_when_it_changes(turnd, provider):
    subprocess.run(["git", "init", "-qb", "trunk"], cwd=turnd.workspace, env=turnd.env, check=True)
    client = turnd.connect()
    session = client.session()
    client.ask(session, "one", mode="auto")
    client.ask(session, "two")
    subprocess.run(["git", "switch", "-qc", "other"], cwd=turnd.workspace, env=turnd.env, check=True)
    client.ask(session, "three")
    first, _, last = provider.requests
    assert len(first.raw) < 9_500
    assert (last.raw.count(b"on branch trunk"), last.raw.count(b"on branch other")) == (1, 1)
    assert last.body["messages"][:2] == first.body["messages"]


def test_a_stale_write_is_refused_after_a_crash_and_in_a_fork(turnd, provider):
    file = turnd.workspace / "a"
    file.write_text("one\n")
    client = turnd.connect()
    session = client.session()
    assert result_of(client, provider, session, "read", path="a") == "1\tone"
    turnd.kill()
    file.write_text("one\nmine\n")
    client = turnd.start().rejoin(session)
    fork = client.call("_turnd/fork", sessionId=session)["sessionId"]
    client.call("_turnd/attach", sessionId=fork, after=0)
    for each in (session, fork):
        assert "read it again" in result_of(client, provider, each, "write", path="a", text="two\n")
    assert file.read_text() == "one\nmine\n"


def test_a_file_made_while_its_write_is_parked_for_approval_is_kept(turnd, provider):
    provider.script(Calls(("write", {"path": "a", "text": "theirs"})), Say("done"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go")
    request = client.event("request.opened")
    turnd.stop()
    (turnd.workspace / "a").write_text("mine")
    client = turnd.start().rejoin(session)
    client.answer(request, "allow_once")
    client.finish(turn)
    assert "read it again" in provider.requests[-1].tool_results[-1]
    assert (turnd.workspace / "a").read_text() == "mine"


def test_polling_a_job_that_still_runs_is_not_taken_for_being_stuck(turnd, provider):
    polls = [Calls(("js", {"code": "await job(1, {waitMs: 1})"}))] * 16
    provider.script(Calls(("sh", {"command": "sleep 600", "background": True})), *polls, Say("still building"))
    client = turnd.connect()
    assert client.ask(client.session(), "build", mode="yolo").text == "still building"
    assert sum("Use `wait`" in text for text in provider.requests[-1].user_texts) == 1
