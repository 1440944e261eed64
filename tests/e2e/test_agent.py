"""Long contexts, goals, task agents and the rest of a day's work."""

import base64
import subprocess
import threading

import pytest

from tests.support.client import Refused, until
from tests.support.daemon import is_running
from tests.support.provider import APIS, Fail, Js, Raw, Say, Silent, chunk, sse

OVERFLOW = Fail(400, "This model's maximum context length is 8000 tokens")
IMPATIENT = "[provider_timeouts]\nidle_ms = 1000"


def is_side_request(request):
    return "tools" not in request.body


def chatted(turnd, provider):
    provider.script(Js("var table = 'x'.repeat(3000); table"), Say("first answer"), Say("second answer"))
    client = turnd.connect()
    session = client.session()
    client.ask(session, "first question")
    client.ask(session, "second question")
    return client, session


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("trigger", ["command", "overflow", "nearly full"])
def test_compaction_keeps_a_tail_and_names_the_variables(turnd, provider, api, trigger):
    turnd.configure(api=api, context_window=8000)
    client, session = chatted(turnd, provider)
    if trigger == "nearly full":
        provider.script(Say("long", input_tokens=7000))
        client.ask(session, "more")
    provider.script(*[OVERFLOW] * (trigger == "overflow"), Say("THE SUMMARY"))
    if trigger == "command":
        assert client.ask(session, "/compact").text == ""
    before = list(client.events)
    assert client.ask(session, "third question").text == "ok"

    summary, last = provider.requests[-2:]
    assert is_side_request(summary) and b"first question" in summary.raw
    assert b"THE SUMMARY" in last.raw and b"exist: table" in last.raw
    assert b"first question" not in last.raw and b"second answer" in last.raw
    turnd.stop()
    replay = turnd.start().rejoin(session)
    replay.ask(session, "fourth question")
    assert replay.events[: len(before)] == before and b"THE SUMMARY" in provider.requests[-1].raw


@pytest.mark.parametrize(
    "mishap", [Say(" "), Fail(400, "no"), Say("hal", stall=True), Say("ha", stop="max_tokens"), None]
)
def test_a_summary_that_goes_wrong_leaves_the_history_as_it_was(turnd, provider, mishap):
    turnd.configure(IMPATIENT)
    client, session = chatted(turnd, provider)
    provider.script(*[mishap or Silent()] * (2 if getattr(mishap, "stall", False) else 1))  # a timeout is tried again
    turn = client.submit(session, "/compact")
    provider.wait_for_requests(4)
    outcome = client.finish(turn) if mishap else client.cancel(session, turn)
    assert outcome.status == ("failed" if mishap else "cancelled") and not outcome.of("compacted")
    client.ask(session, "third question")
    assert provider.requests[-1].user_texts == ["first question", "second question", "third question"]


@pytest.mark.parametrize("summary", [OVERFLOW, Say("a summary")])
def test_endless_overflow_is_one_clear_error_after_bounded_attempts(turnd, provider, summary):
    client, session = chatted(turnd, provider)
    provider.respond = lambda request: summary if is_side_request(request) else OVERFLOW
    error = client.ask(session, "third question").error
    assert error["kind"] == "overflow" and "maximum context length" in error["message"]
    assert len(provider.requests) <= 3 + 5


@pytest.mark.parametrize("api", APIS)
def test_reasoning_goes_back_after_a_restart_and_never_to_another_model(turnd, provider, api):
    turnd.configure(api=api)
    provider.script(Js("1", thought="deep thought"), Say(" "), Say())
    client = turnd.connect()
    session = client.session()
    client.ask(session, "one")
    assert "empty" in client.ask(session, "two").notices
    turnd.stop()
    client = turnd.start().rejoin(session, after=None)
    assert client.ask(session, "three").status == "completed"
    assert b"deep thought" in provider.requests[3].raw
    assert client.ask(session, "four", model="mock/other").status == "completed"
    assert provider.requests[4].body["model"] == "other" and b"deep thought" not in provider.requests[4].raw


def test_an_overflow_after_partial_output_is_not_answered_by_asking_again(turnd, provider):
    client, session = chatted(turnd, provider)
    provider.script(Raw(sse(chunk(content="partial"), {"error": {"message": OVERFLOW.message}})))
    turn = client.ask(session, "third question")
    assert (turn.status, turn.text, len(provider.requests)) == ("failed", "partial", 4)


def test_each_request_starts_with_the_bytes_of_the_last(turnd, provider):
    provider.script(Js("1"), Say("a"), Js("2"))
    client = turnd.connect()
    session = client.session()
    client.ask(session, "one")
    turnd.stop()
    turnd.start().rejoin(session).ask(session, "two", mode="plan")
    for earlier, later in zip(provider.requests, provider.requests[1:], strict=False):
        assert later.raw.startswith(earlier.raw.removesuffix(b"]}"))
    assert "mode is now plan" in str(provider.requests[2].user_texts)


def test_a_goal_steers_further_rounds_until_it_is_met(turnd, provider):
    provider.script(Say("done?"), Say("NOT YET: two tests fail"), Say("done!"), Say("MET: all pass"))
    client = turnd.connect()
    turn = client.ask(client.session(), "/goal the tests pass")
    assert (turn.status, turn.text) == ("completed", "done?done!")
    assert [event["verdict"] for event in turn.of("goal")] == ["not_yet", "met"]
    assert [is_side_request(request) for request in provider.requests] == [False, True] * 2
    assert "two tests fail" in provider.requests[2].user_texts[-1]


@pytest.mark.parametrize(
    ("verdict", "complaint"),
    [(Say("IMPOSSIBLE: no disk"), "no disk"), (Say("NOT YET"), "10 rounds"), (Say("M", stall=True), "idle_ms")],
)
def test_a_goal_that_is_not_reached_fails_the_turn(turnd, provider, verdict, complaint):
    turnd.configure(IMPATIENT)
    provider.respond = lambda request: verdict if is_side_request(request) else Say("ok")
    client = turnd.connect()
    assert complaint in client.ask(client.session(), "go", goal="it works").error["message"]


def test_cancel_stops_the_rounds_of_a_goal(turnd, provider):
    provider.script(Say("ok"), Silent())
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, "go", goal="it works")
    evaluation = provider.wait_for_requests(2)
    assert client.cancel(session, turn).status == "cancelled"
    assert evaluation.closed.wait(30) and len(provider.requests) == 2


def test_a_task_has_its_own_sandbox_no_wider_a_policy_and_asks_through_its_parent(turnd, provider):
    provider.script(Js("await write('made', `secret: ${typeof secret}`)"), Say("the report"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, code="var secret = 1; await task('make it', {mode: 'yolo'})")
    client.answer(client.event("request.opened", turnId=turn), "allow_once")
    outcome = client.finish(turn)
    assert outcome.output == "the report" and (turnd.workspace / "made").read_text() == "secret: undefined"
    assert outcome.ended["usage"]["input"] == 20
    assert list(client.environments()) == [session] and len(client.call("_turnd/sessions")["sessions"]) == 1
    assert client.call("_turnd/undo", sessionId=session) == {"reverted": [str(turnd.workspace / "made")]}
    client.call("session/delete", sessionId=session)
    assert turnd.query("SELECT * FROM sessions") == []


def test_four_tasks_run_at_a_time_and_the_parents_clock_stops(turnd, provider):
    turnd.configure("[sandbox]\ntimeout_ms = 1000")
    hold = threading.Event()
    provider.respond = lambda request: Say(request.user_texts[0][0], hold=hold)
    client = turnd.connect()
    turn = client.submit(client.session(), code="(await Promise.all([...'abcdef'].map(p => task(p)))).join('')")
    provider.wait_for_requests(4)
    assert client.eval(client.session(), "await new Promise(r => setTimeout(r, 9000))").error["kind"] == "timeout"
    assert len(provider.requests) == 4
    hold.set()
    assert client.finish(turn).output == "abcdef"


def test_tasks_nest_only_so_deep(turnd, provider):
    provider.respond = lambda request: Say(*request.tool_results) if request.tool_results else Js("await task('on')")
    client = turnd.connect()
    assert "nest at most 2 deep" in client.ask(client.session(), "go").text


def test_a_stalled_task_fails_and_cancel_reaches_a_running_one(turnd, provider):
    turnd.configure(IMPATIENT)
    provider.script(Say("hm", stall=True), Js("await ask('?')"))
    client = turnd.connect()
    session = client.session()
    assert "idle_ms" in client.eval(session, "await task('stall')").error["message"]
    turn = client.submit(session, code="await task('wait')")
    client.event("request.opened")
    [child] = [found["workerPid"] for name, found in client.environments().items() if name != session]
    assert client.cancel(session, turn).status == "cancelled"
    until(lambda: not is_running(child))
    assert turnd.query("SELECT * FROM open_turns") == []


def test_a_model_that_repeats_one_call_is_warned_and_then_stopped(turnd, provider):
    provider.respond = lambda request: Js("'the same'")
    client = turnd.connect()
    assert client.ask(client.session(), "go").error["kind"] == "repetition"
    assert len(provider.requests) == 5 and "same call 3 times" in provider.requests[3].user_texts[-1]


def test_instructions_come_from_the_repository_root_down(turnd, provider):
    inner = turnd.workspace / "a/b"
    inner.mkdir(parents=True)
    (turnd.workspace / ".git").mkdir()
    (turnd.root / "AGENTS.md").write_text("outside rule")
    (turnd.workspace / "AGENTS.md").write_bytes("\ufeffroot règle\r\nline two\r\n".encode())
    (turnd.workspace / "a/AGENTS.md").symlink_to(turnd.root / "AGENTS.md")
    (inner / "AGENTS.md").write_text("inner rule", encoding="utf-16")
    client = turnd.connect()
    session = client.session(inner)
    notices = client.ask(session, "one").notices
    assert "outside the project" in notices and "not UTF-8" in notices
    (inner / "AGENTS.md").write_text("inner rule")
    assert client.ask(session, "two").notices == ""
    system = provider.requests[1].system
    assert system.index("\n\nroot règle\nline two") < system.index("inner rule") and "outside rule" not in system


@pytest.mark.needs("bwrap", "git")
def test_a_jail_in_a_subfolder_does_not_hide_the_repository_around_it(turnd, provider):
    repository, package = turnd.workspace, turnd.workspace / "package"
    subprocess.run(["git", "init", "-q", repository], check=True, env=turnd.env)
    for path, text in {
        "AGENTS.md": "root rule",
        ".gitignore": "ignored.js",
        ".turnd/config.toml": 'permissions.deny = ["read(.env)"]',
        **dict.fromkeys(("package/.env", "package/ignored.js", "package/kept.js"), ""),
    }.items():
        (repository / path).parent.mkdir(exist_ok=True)
        (repository / path).write_text(text)
    client = turnd.connect()
    client.call("_turnd/trust", cwd=str(repository))
    jailed = "await sh('sleep 600', {background: true}); (await sh('git rev-parse --show-toplevel')).stdout.trim()"
    assert client.eval(client.session(package), jailed, mode="auto").output == str(repository)

    session = client.session(package)
    assert "denied" in client.eval(session, "await read('.env')").error["message"]
    assert client.eval(session, "(await glob('*.js')).join()").output == "kept.js"
    client.ask(session, "go")
    assert "root rule" in provider.requests[0].system


def test_images_and_resources_reach_the_model_and_a_refused_image_does_not_stay(turnd, provider):
    data = base64.b64encode(b"\x89PNG some pixels").decode()
    prompt = [
        {"type": "image", "mimeType": "image/png", "data": data},
        {"type": "resource", "resource": {"uri": "file:///a.py", "text": "print(1)"}},
        {"type": "resource_link", "uri": "file:///b.py", "name": "b.py"},
    ]
    provider.script(Fail(400, "this model takes no images"))
    client = turnd.connect()
    session = client.session()
    assert client.ask(session, prompt).of("provider.retry")
    assert all(part in provider.requests[0].raw.decode() for part in (data, "print(1)", "file:///b.py"))
    assert client.ask(session, "never mind").status == "completed" and data.encode() not in provider.requests[2].raw


def test_a_fork_has_the_history_and_the_variables_and_goes_its_own_way(turnd, provider):
    client, session = chatted(turnd, provider)
    client.eval(session, "var side = 'original'")
    fork = client.call("_turnd/fork", sessionId=session, name="copy")["sessionId"]
    client.call("_turnd/attach", sessionId=fork)
    assert client.eval(fork, "side += ' forked'").output == "original forked"
    assert client.eval(session, "side").output == "original"
    client.ask(fork, "go on")
    assert b"first answer" in provider.requests[-1].raw

    running = client.submit(session, code="await ask('?')")
    client.event("request.opened")
    second = client.call("_turnd/fork", sessionId=session)["sessionId"]
    assert turnd.rejoin(second).finish(running).status == "interrupted"
    assert client.environments()[session]["state"] == "waiting"


def test_undo_reverts_the_last_turn_and_refuses_a_file_that_changed_since(turnd):
    old, new = turnd.workspace / "old", turnd.workspace / "new"
    client = turnd.connect()
    session = client.session()
    client.eval(session, "await write('old', 'one')", mode="yolo")
    change = "await edit('old', 'one', 'two'); await edit('old', 'two', 'three'); await write('new', 'x')"
    client.eval(session, change, mode="yolo")
    new.write_text("mine")
    with pytest.raises(Refused, match=str(new)):
        client.call("_turnd/undo", sessionId=session)
    assert old.read_text() == "three"
    new.write_text("x")
    turnd.stop()
    client = turnd.start().connect()
    assert sorted(client.call("_turnd/undo", sessionId=session)["reverted"]) == [str(new), str(old)]
    assert old.read_text() == "one" and not new.exists()
    client.call("_turnd/attach", sessionId=session)
    assert client.call("_turnd/undo", sessionId=session)["reverted"] == [str(old)] and not old.exists()
    with pytest.raises(Refused, match="nothing to undo"):
        client.call("_turnd/undo", sessionId=session)
    for cell in ("await write('earlier', '')", "1"):
        client.eval(session, cell, mode="yolo")
    assert client.call("_turnd/undo", sessionId=session)["reverted"] == [str(turnd.workspace / "earlier")]


def test_prune_gives_disk_back_and_spares_sessions_in_use(turnd):
    client = turnd.connect()
    for _ in range(3):
        session = client.session()
        client.eval(session, "'x'.repeat(2e6)")
        client.call("_turnd/detach", sessionId=session)
    busy = client.acp_session()
    client.submit(busy, code="await ask('?')")
    assert client.call("_turnd/status")["storeBytes"] > 6e6
    assert client.call("_turnd/prune", olderThanMs=3_600_000)["removed"] == 0
    pruned = client.call("_turnd/prune", olderThanMs=0)
    assert pruned["removed"] == 3 and pruned["storeBytes"] < 200_000
    assert [info["sessionId"] for info in client.call("_turnd/sessions")["sessions"]] == [busy]


def test_sessions_are_found_by_name_prefix_and_external_id_and_listed_in_pages(turnd):
    client = turnd.connect()

    def opened(cwd=turnd.workspace, **params):
        result = client.call("_turnd/open", cwd=str(cwd), **params)
        return result["session"]["sessionId"], result["created"]

    named, _ = opened(session="fix", create=True)
    external, _ = opened(externalId="thread-7", channel="chat", create=True)
    assert opened(session="fix") == opened(session=named[:8].upper()) == (named, False)
    assert opened(externalId="thread-7", channel="chat", create=True) == opened(latest=True) == (external, False)
    for miss in ({"session": named[:7]}, {"session": "fix", "cwd": turnd.root}, {"latest": True, "cwd": turnd.root}):
        with pytest.raises(Refused, match="there is no session"):
            opened(**miss)
    with pytest.raises(Refused, match="there is no session"):
        opened(session="11111111-2222-3333-4444-555555555555", create=True)
    first = client.call("_turnd/sessions", limit=1)
    second = client.call("_turnd/sessions", limit=1, cursor=first["nextCursor"])
    assert [page["sessions"][0]["sessionId"] for page in (first, second)] == [external, named]
    assert second["nextCursor"] is None


def test_a_narrower_mode_reaches_a_running_task(turnd, provider):
    provider.script(Js("await ask('?'); await write('made', 'x')"), Say("done"))
    client = turnd.connect()
    session = client.session()
    turn = client.submit(session, code="await task('work')", mode="yolo")
    question = client.event("request.opened")
    client.call("_turnd/configure", sessionId=session, mode="plan")
    client.answer(question, "go on")
    client.finish(turn)
    assert "denied" in provider.requests[1].tool_results[0] and not (turnd.workspace / "made").exists()
