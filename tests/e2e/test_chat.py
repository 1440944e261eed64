"""`turnd chat` in a real pseudo-terminal."""

import json
import re
import subprocess
import threading

import psutil
import pytest
from PIL import Image

from daemon.cli.terminal.widgets import PROMPT_MARK
from tests.support.provider import Call, Fail, Js, Say
from tests.support.terminal import (
    ALT_ENTER,
    CTRL_C,
    CTRL_D,
    CTRL_G,
    CTRL_O,
    CTRL_U,
    DOWN,
    ENTER,
    ESC,
    SHIFT_TAB,
    TAB,
    UP,
    Terminal,
)

PRICES = '[models."mock/mock"]\ninput_price = 10.0\noutput_price = 0.0'


def open_chat(turnd, *args, **options):
    chat = Terminal(turnd, *args, **options)
    chat.expect("mock/mock")
    return chat


@pytest.fixture
def chat(turnd):
    with open_chat(turnd, "-s", "talk") as terminal:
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
        Js('await sh("touch begun; echo waiting; while [ ! -e go ]; do sleep 0.05; done")'),
        Say("Carried on."),
    )
    with open_chat(turnd) as chat:  # bare `turnd`, which also starts the daemon
        chat.enter("hello")
        chat.expect("import os")
        chat.until(lambda: re.search(r"Writing \(\d+s", chat.visible), "the spinner")
        assert chat.style_of("strong").bold
        assert chat.style_of("import").fg != "default"
        hold.set()
        chat.expect("ask · mock/mock · 10% of context · cost unknown")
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
        chat.press(ESC)
        chat.expect("Cancelled.")
        assert provider.requests[-1].closed.wait(30)

        chat.enter("wait for it")
        chat.answer("y")
        chat.expect("sleep 0.05; done\n  └ waiting")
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


def test_an_approval_offers_its_rule_a_denial_with_a_reason_and_auto(chat, turnd, provider):
    provider.script(
        Js('await sh("touch a"); await sh("touch b"); await sh("cp a c"); await sh("mkdir no")'),
        Js('await write("d", "1"); await write("e", "2")'),
        Say("Understood."),
    )
    chat.enter("go")
    chat.expect("always adds sh(touch *)")
    chat.answer("a")
    chat.expect("│ cp a c")
    chat.answer("p")
    chat.expect("│ mkdir no")
    chat.answer("no not there")
    chat.expect("Make this change?")
    chat.answer("auto")
    chat.expect("Understood.")
    chat.expect("auto · mock/mock")
    assert (chat.text.count("Run this command?"), chat.text.count("Make this change?")) == (3, 1)
    assert "not there" in last_message(provider.requests[1])
    assert sorted(path.name for path in turnd.workspace.iterdir()) == [*"abcde"]

    chat.enter("/permissions")
    chat.until(lambda: re.search(r"allow \(project\) +sh\(cp ", chat.text), "the project's rule")
    chat.enter("/permissions remove sh(touch *)")
    chat.expect("Removed sh(touch *) from the session.")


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


def test_an_answer_is_for_its_own_request_and_a_question_takes_a_number_or_words(chat, turnd, provider):
    provider.script(Js('await sh("touch a"); await sh("mkdir b")'))
    chat.enter("go")
    chat.answer("y\\")
    chat.expect(" y\n")
    assert turnd.cli("approve", "talk").returncode == 0
    chat.expect("│ mkdir b")
    chat.answer("", cue="first send or clear")
    chat.expect("closed meanwhile")
    assert not (turnd.workspace / "b").exists()
    chat.press(CTRL_C)
    chat.expect("Cancelled.")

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
    with open_chat(turnd, "-c") as again:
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
    for mode in ("plan", "ask"):
        chat.press(SHIFT_TAB)
        chat.expect(f"{mode} · mock/mock")
    chat.enter("!echo $((6 * 8)) | tee typed")
    chat.expect("tee typed\n  └ 48")
    chat.enter("/js missing()")
    chat.enter("/js await sh('sleep 60 > slept', {background: true})")
    chat.answer("y")
    chat.expect("started as job 1")
    assert chat.text.count("missing is not defined") == 1
    chat.enter("/jobs")
    chat.expect("job 1  sleep 60")
    chat.enter("/model nowhere/x")
    chat.until(lambda: re.search("• .*nowhere", chat.text), "the refusal")
    chat.enter("/model mock/other")
    chat.expect("ask · mock/other")
    chat.enter("/reload")
    chat.enter("hi")
    assert provider.wait_for_requests(1).body["model"] == "other"
    assert b"/reload" not in provider.requests[0].raw
    assert b"tee typed" in provider.requests[0].raw


def test_changes_are_shown_and_taken_back_and_sessions_are_switched(turnd, provider):
    turnd.configure(PRICES)
    notes = turnd.workspace / "notes.txt"
    for text in ("one\n", "two\n"):
        provider.script(Call("write", {"path": "notes.txt", "text": text}, input_tokens=25_000), Say("Written."))
    with open_chat(turnd, "--mode", "auto") as chat:
        chat.enter("first")
        chat.expect("changed notes.txt +1 -0 · $0.25")
        chat.enter("second")
        chat.expect("changed notes.txt +1 -1 · $0.25")
        chat.expect("of context · $0.50")
        chat.enter("/cost")
        chat.until(lambda: re.search(r"This session +\$0.50\nToday, all sessions +\$0.50", chat.text), "the costs")
        chat.enter("/diff")
        chat.expect("notes.txt +1 -0  new file mode 100644\n1 + two")
        chat.enter("/undo")
        chat.expect("Reverted notes.txt.")
        assert notes.read_text() == "one\n"
        chat.enter("/redo force")
        chat.expect("Restored notes.txt.")
        assert notes.read_text() == "two\n"

        chat.enter("/rewind")
        chat.expect("second · 1 file +1 -1")
        chat.press(DOWN, ENTER)
        chat.expect("as it was before turn 2")
        chat.expect(f"─\n{PROMPT_MARK}second\n─")
        assert notes.read_text() == "one\n"

        chat.press(CTRL_U, "/clear", ENTER)
        chat.expect("auto · mock/mock · $0.00")
        chat.enter("afresh")
        assert [text.split()[0] for text in provider.wait_for_requests(5).user_texts] == ["afresh"]
        chat.enter("/resume")
        chat.expect("first · done")
        chat.press(DOWN, ENTER)
        chat.until(lambda: "$0.50" in chat.visible.splitlines()[-1], "the first session")
        chat.enter("third")
        assert [text.split()[0] for text in provider.wait_for_requests(6).user_texts] == ["first", "third"]
        chat.enter("/rename  Naïve   title")
        chat.expect("The session is now called: Naïve title")


def test_in_a_worktree_a_failing_run_shows_its_end_and_opens_and_the_work_is_merged(turnd, provider):
    provider.script(Js('await sh("seq -f line%g 200; exit 3") // why'), Say("It fails."))
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for words in (["init", "-q"], [*identity, "commit", "-qm", "start", "--allow-empty"]):
        subprocess.run(["git", *words], cwd=turnd.workspace, env=turnd.env, check=True)
    with open_chat(turnd, "--worktree", "--mode", "yolo") as chat:
        chat.enter("test it")
        chat.expect("It fails.")
        assert "line200\n    exit code 3" in chat.text
        assert not re.search("line100|await", chat.text)
        chat.press(CTRL_O)
        chat.expect("line1\n    line2\n")
        chat.expect("line100")
        assert "// why" in chat.text

        chat.enter("!echo hi > new.txt")
        chat.expect("changed new.txt +1 -0")
        assert not (turnd.workspace / "new.txt").exists()
        chat.enter("/merge")
        chat.expect("Merged new.txt.")
    assert (turnd.workspace / "new.txt").read_text() == "hi\n"


def test_a_projects_commands_complete_and_its_hooks_wait_for_trust(turnd, provider):
    turnd.configure("[chat]\nvi_keys = true")
    for name, text in {
        ".claude/commands/greet.md": "---\ndescription: Say hello\n---\nGreet $ARGUMENTS warmly.",
        ".turnd/config.toml": '[[hooks.UserPromptSubmit]]\ncommand = "touch hooked"',
        "AGENTS.md": "Be brief.",
    }.items():
        (turnd.workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (turnd.workspace / name).write_text(text)
    with open_chat(turnd) as chat:
        chat.expect("Type /trust")
        assert "touch hooked" in chat.text
        chat.enter("/context")
        chat.until(lambda: re.search(r"instructions +\S*AGENTS.md.*\d+ tokens", chat.text), "the instructions")
        chat.press("/gre")
        chat.expect("Say hello")
        chat.press(TAB)
        chat.expect(f"{PROMPT_MARK}/greet")
        chat.enter(" Ada")
        assert "Greet Ada warmly." in provider.wait_for_requests(1).user_texts[0]
        assert not (turnd.workspace / "hooked").exists()
        chat.enter("/trust")
        chat.expect("This project is trusted.")
        chat.press("drop keep", ESC, "0dw", ENTER)
        assert provider.wait_for_requests(2).user_texts[-1] == "keep"
        assert (turnd.workspace / "hooked").exists()


def test_new_lines_mentions_pastes_the_editor_and_history(turnd, provider):
    (turnd.workspace / "deep").mkdir()
    (turnd.workspace / "deep/my notes.txt").touch()
    Image.new("RGB", (4, 4)).save(turnd.workspace / "shot.png")
    with open_chat(turnd, env={"EDITOR": "sed -i s/draft/edited/"}) as chat:
        chat.press("look", "\x1b[13;2u", "right", "\x1b[27;2;13~", "at", ALT_ENTER, "@shot.png @dmnts")
        chat.expect("deep/my notes.txt")
        chat.press(TAB)
        chat.expect("@deep/my\\ notes.txt")
        chat.press(ENTER, ENTER)
        asked = provider.wait_for_requests(1)
        assert asked.user_texts[0].startswith("look\nright\nat\n@shot.png")
        assert (turnd.workspace / "deep/my notes.txt").as_uri().encode() in asked.raw
        assert b"data:image/png" in asked.raw
        wait_until_idle(chat)

        log = "".join(f"/row {number} @shot.png\n" for number in range(40))
        chat.paste(log.replace("\n", "\r"))
        chat.expect(f"{PROMPT_MARK}[Pasted #1: 40 lines]")
        chat.press("?", ENTER)
        assert provider.wait_for_requests(2).user_texts[-1] == log + "?"
        wait_until_idle(chat)

        chat.press(" a secret draft", CTRL_G)
        chat.expect("a secret edited")
        chat.press(ENTER)
        assert provider.wait_for_requests(3).user_texts[-1] == "a secret edited"
    history = turnd.home / "chat-history"
    assert (history.stat().st_mode & 0o777, "secret" in history.read_text()) == (0o600, False)
    with open_chat(turnd, "chat") as second:
        second.press(UP)
        second.expect("/row 39")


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


def test_a_first_run_leads_to_a_provider_that_answers(turnd, provider):
    (turnd.home / "config.toml").write_text("")
    with Terminal(turnd) as left:
        left.expect("Provider:")
        left.press(CTRL_C)
        left.expect("no model")
        left.enter("a long thought")
        left.until(lambda: re.search("• .*provider.*a long thought", left.text, re.DOTALL), "the refusal and the text")

    provider.script(Fail(401, "that key is wrong"), Say("Hi."), Say("Ready."))
    with Terminal(turnd) as chat:
        for attempt, key in enumerate(("sk-mistyped-0123456789", "sk-correct-0123456789"), 1):
            for cue, answer in {"Provider:": "custom", "/v1:": provider.url, "API key": key, "Model:": "m"}.items():
                chat.until(lambda: chat.text.count(cue) == attempt, cue)  # noqa: B023
                chat.enter(answer)
        chat.expect("ask · custom/m")
        chat.enter("hello")
        chat.expect("Ready.")
    assert "that key is wrong" in chat.text
    assert provider.requests[-1].headers["Authorization"] == f"Bearer {key}"
    assert (turnd.home / "keys/custom").stat().st_mode & 0o777 == 0o600
    assert key.encode() not in chat.raw + turnd.stored_bytes() + (turnd.home / "config.toml").read_bytes()


def test_controls_never_reach_the_terminal(chat, turnd, provider):
    hostile = "\x1b]0;title\x07\x1b[2J\x9b2J\u202e"
    (turnd.workspace / "a.txt").write_text(f"{hostile}\n")
    code = 'await sh("tee b < a.txt # \\u202e\\u200b\\u001b[2J"); await write("a.txt", "x")'
    provider.script(Js(code, text=f"{hostile} &#x202e; [x](http://h/\x1b) [blink]", thought=hostile), Say("Over."))
    chat.enter("go")
    chat.expect("│ tee b < a.txt # \\u202e\\u200b\\x1b[2J")
    chat.answer("y")
    chat.expect("Make this change?")
    chat.answer("y")
    chat.expect("Over.")
    assert "[blink]" in chat.text
    assert not re.search("\x1b]|\x07|\x1b\\[2J|\x9b|\u202e", chat.raw.decode())


def test_no_color_and_a_narrow_window(turnd, provider):
    command = "touch " + "0123456789" * 8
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
