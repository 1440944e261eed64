"""`turnd chat` in a real pseudo-terminal."""

import json
import re
import threading

import psutil
import pytest

from tests.support.provider import Fail, Js, Say
from tests.support.terminal import ALT_ENTER, CTRL_C, CTRL_D, CTRL_U, ENTER, TAB, UP, Terminal


def open_chat(turnd, *args, **options):
    chat = Terminal(turnd, *args, **options)
    chat.expect("mock/mock")
    return chat


@pytest.fixture
def chat(turnd):
    with open_chat(turnd, "chat", "-s", "talk") as terminal:
        yield terminal


def wait_until_idle(chat):
    """The status line is drawn last, so with it a missing spinner is no half-drawn frame."""
    chat.until(lambda: "Esc cancels" not in chat.visible and " · mock/" in chat.visible, "the turn to end")


def last_message(request):
    return str(request.body["messages"][-1]["content"])


def test_a_turn_an_approval_a_cancel_and_a_restart(turnd, provider):
    (turnd.workspace / "a.py").write_text("x = 1\n")
    hold = threading.Event()
    provider.script(
        Say("# Title\n\nSome **strong** words\n\n", "```python\nimport os\n", hold=hold, input_tokens=12_800),
        Js('await edit("a.py", "1", "2")'),
        Say("Edited."),
        Say("Going on and on", stall=True),
        Js('await sh("while [ ! -e go ]; do sleep 0.05; done")'),
        Say("Carried on."),
    )
    with open_chat(turnd) as chat:  # bare `turnd`, which also starts the daemon
        chat.enter("hello")
        chat.expect("import os")
        chat.until(lambda: re.search(r"Writing \d+s", chat.visible), "the spinner")
        assert chat.style_of("strong").bold
        assert chat.style_of("import").fg != "default"
        hold.set()
        chat.expect("ask · mock/mock · 10% of context")
        wait_until_idle(chat)

        chat.enter("change it")
        chat.expect("│ 1 - x = 1\n│ 1 + x = 2")
        assert (chat.style_of("- x = 1").fg, chat.style_of("+ x = 2").fg) == ("red", "green")
        chat.answer("y")
        chat.expect("Edited.")
        wait_until_idle(chat)
        assert (turnd.workspace / "a.py").read_text() == "x = 2\n"

        chat.enter("ramble")
        chat.expect("Going on and on")
        chat.press(CTRL_C)
        chat.expect("Cancelled.")
        assert provider.requests[-1].closed.wait(30)

        chat.enter("wait for it")
        chat.answer("y")
        chat.expect("○ $ while [ ! -e go ]")
        old = turnd.connect()
        pid = old.call("_turnd/shutdown", restart=True)["pid"]
        (turnd.workspace / "go").touch()
        chat.expect("Carried on.")
        assert turnd.connect().call("_turnd/status")["pid"] != pid

        wait_until_idle(chat)
        chat.press(CTRL_D)
        assert chat.finish() == 0
    for once in ("Title", "import os", "Edited.", "Going on and on", "wait for it", "Carried on.", "turnd chat -s"):
        assert chat.text.count(once) == 1, chat.text


def test_always_shows_its_rule_and_a_denial_carries_its_reason(chat, turnd, provider):
    provider.script(Js('await sh("touch a"); await sh("touch a"); await sh("mkdir b")'), Say("Understood."))
    chat.enter("go")
    chat.expect("always adds the rule sh(touch a")
    chat.answer("a")
    chat.expect("│ mkdir b")
    chat.answer("no not there")
    chat.expect("Understood.")
    assert chat.text.count("Run this command?") == 2
    assert "not there" in last_message(provider.requests[1])
    assert [path.name for path in turnd.workspace.iterdir()] == ["a"]


def test_what_was_typed_ahead_answers_nothing_and_another_client_closes_the_request(chat, turnd, provider):
    hold = threading.Event()
    provider.script(Js('await sh("touch a")', hold=hold), Say("Left alone."))
    chat.enter("go")
    provider.wait_for_requests(1)
    chat.press("yes")
    chat.expect(" yes\n")
    hold.set()
    chat.answer("", cue="first send or clear")
    chat.expect("typed before the request came")

    chat.answer("and then test it")  # no answer either: it steers
    chat.expect("next: and then test it")
    assert turnd.cli("deny", "talk").returncode == 0
    chat.expect("Left alone.")
    assert "→ denied" in chat.text
    assert "Allow?" not in chat.text
    assert not (turnd.workspace / "a").exists()


def test_an_answer_begun_for_one_request_does_not_approve_the_next(chat, turnd, provider):
    provider.script(Js('await sh("touch a"); await sh("mkdir b")'))
    chat.enter("go")
    chat.answer("y\\")
    chat.expect(" y\n")
    assert turnd.cli("approve", "talk").returncode == 0
    chat.expect("│ mkdir b")
    chat.answer("", cue="first send or clear")
    chat.expect("closed meanwhile")
    assert not (turnd.workspace / "b").exists()


def test_a_question_takes_a_number_or_words(chat):
    chat.enter('/js [await ask("Which?", {choices: ["red", "blue"]}), await ask("Where?")].join(" in ")')
    chat.answer("2", cue="Type a number")
    chat.answer("/usr/lib", cue="Your answer?")
    chat.expect("blue in /usr/lib")


def test_typing_during_a_turn_steers_it(chat, turnd, provider):
    hold = threading.Event()
    provider.script(Js("1 + 1", text="Starting", hold=hold), Say("Turned around."))
    chat.enter("go")
    chat.expect("Starting")
    chat.enter("the other way")
    chat.expect("next: the other way")
    hold.set()
    chat.expect("Turned around.")
    assert "the other way" in last_message(provider.requests[1])
    lines = turnd.cli("attach", "talk", "--json", "--after", "0").stdout.splitlines()
    assert [json.loads(line)["type"] for line in lines].count("turn.queued") == 1


def test_leaving_detaches_and_coming_back_shows_the_turn(chat, turnd, provider):
    provider.script(Js('await sh("touch a")', text="May I?"), Say("Thanks."))
    chat.enter("go")
    chat.expect("Allow?")
    chat.enter("/quit")
    assert chat.finish() == 0
    assert "The turn goes on. To come back: turnd chat -s talk" in chat.text
    with open_chat(turnd, "chat") as unused:  # which must not become the one that -c finds
        unused.press(CTRL_D)
        assert unused.finish() == 0
    with open_chat(turnd, "chat", "-c") as again:
        again.expect("May I?")
        again.answer("y")
        again.expect("Thanks.")


def test_commands(chat, turnd, provider):
    chat.enter("/help")
    chat.expect("Alt-Enter")
    chat.enter("/nope")
    chat.expect("There is no command /nope")
    chat.press(CTRL_U, "/mode au")
    chat.expect("Edits freely")
    chat.press(TAB, ENTER)
    chat.expect("auto · mock/mock")
    chat.enter('/js await write("new.txt", "hi\\n"); 6 * 7')
    chat.expect("└ 42")
    wait_until_idle(chat)
    chat.enter("/undo")
    chat.expect("Reverted new.txt.")
    assert not (turnd.workspace / "new.txt").exists()
    chat.enter("/model nowhere/x")
    chat.until(lambda: re.search("• .*nowhere", chat.text), "the refusal")
    chat.enter("/model mock/other")
    chat.expect("auto · mock/other")
    chat.enter("/reload")
    chat.enter("hi")
    assert provider.wait_for_requests(1).body["model"] == "other"
    assert b"/reload" not in provider.requests[0].raw


def test_multiline_input_paths_and_history(chat, turnd, provider):
    (turnd.workspace / "my notes.txt").touch()
    chat.press("look at", ALT_ENTER, "@my")
    chat.expect("my notes.txt")
    chat.press(TAB)
    chat.expect("@my\\ notes.txt")
    chat.press(ENTER, ENTER)
    asked = last_message(provider.wait_for_requests(1))
    assert "look at" in asked
    assert (turnd.workspace / "my notes.txt").as_uri() in asked
    chat.enter(" a secret")
    provider.wait_for_requests(2)
    assert (turnd.home / "chat-history").stat().st_mode & 0o777 == 0o600
    with open_chat(turnd, "chat") as second:
        second.press(UP)
        second.expect("look at\n  @my\\ notes.txt")


def test_failures_are_shown_and_a_stop_is_not_undone_until_the_next_message(chat, turnd, provider):
    provider.script(Fail(400, "bad [red]request"), Say("Back."))
    chat.enter("one")
    chat.expect("bad [red]request")
    assert turnd.cli("stop").returncode == 0
    chat.expect("stopped by `turnd stop`")
    assert turnd.cli("status").returncode == 1
    chat.enter("two")
    chat.expect("Back.")


def test_a_store_that_fails_is_reported_and_the_turn_ends_once_it_recovers(chat, turnd, provider):
    hold = threading.Event()
    provider.script(Say("So far", hold=hold))
    chat.enter("go")
    chat.expect("So far")
    daemon = psutil.Process(turnd.connect().call("_turnd/status")["pid"])
    limits = daemon.rlimit(psutil.RLIMIT_FSIZE)
    daemon.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
    hold.set()
    chat.until(lambda: re.search("• .*store", chat.text), "the complaint")
    daemon.rlimit(psutil.RLIMIT_FSIZE, limits)
    wait_until_idle(chat)


def test_a_refused_message_is_given_back(turnd):
    (turnd.home / "config.toml").write_text("")
    with Terminal(turnd, "chat") as chat:
        chat.expect("no model")
        chat.enter("a long thought")
        chat.until(lambda: re.search("• .*provider.*a long thought", chat.text, re.DOTALL), "the refusal and the text")


def test_controls_never_reach_the_terminal(chat, turnd, provider):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b2J\u202e"
    (turnd.workspace / "a.txt").write_text(f"{hostile}\n")
    code = 'await sh("cat a.txt # \\u202e\\u200b\\u001b[2J"); await write("a.txt", "x")'
    provider.script(Js(code, text=f"{hostile} &#x202e; [x](http://h/\x1b) [blink]", thought=hostile), Say("Over."))
    chat.enter("go")
    chat.expect("│ cat a.txt # \\u202e\\u200b\\x1b[2J")
    chat.answer("y")
    chat.expect("Make this change?")
    chat.answer("y")
    chat.expect("Over.")
    assert "[blink]" in chat.text
    assert not re.search("\x1b]|\x07|\x1b\\[2J|\x9b|\u202e", chat.raw.decode())


def test_no_color_and_a_narrow_window(turnd, provider):
    command = "echo " + "0123456789" * 8
    provider.script(Js(f'await sh("{command}")', text="```python\nimport os\n```"))
    with open_chat(turnd, "chat", columns=24, rows=10, env={"NO_COLOR": "1"}) as chat:
        chat.enter("go")
        chat.expect("Allow?")
        assert command.replace(" ", "") in re.sub(r"\s|\n?│", "", chat.text)
        chat.resize(8, 3)
        chat.answer("y", cue="")
        provider.wait_for_requests(2)
        chat.press(CTRL_D)
        assert chat.finish() == 0
    codes = {code for found in re.findall(rb"\x1b\[([\d;]*)m", chat.raw) for code in found.split(b";")}
    assert all(int(code or 0) < 30 for code in codes)
