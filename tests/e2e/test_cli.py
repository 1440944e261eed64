"""The commands that run turns and manage sessions."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import jsonschema
import pytest

from daemon.cli.parser import build_parser, parse
from tests.support.client import until
from tests.support.commands import as_json, finish, read_until, spawn, succeed
from tests.support.daemon import EXECUTABLE
from tests.support.provider import Fail, Js, Say

TOUCH = 'await sh("touch made")'


def commands_of(parser):
    for action in parser._actions:
        if action.metavar == "COMMAND" and action.choices:
            for name, member in action.choices.items():
                yield [name]
                yield from ([name, *rest] for rest in commands_of(member))


def last_prompt(provider):
    return provider.requests[-1].user_texts[-1]


def open_request(turnd, session):
    return until(lambda: as_json(turnd, "queue", session)["requests"], "a request")[0]


@pytest.fixture
def terminal():
    """The person's end of a terminal, and the streams that put a command on it with its output piped."""
    ours, theirs = os.openpty()
    with open(ours, "r+b", buffering=0) as person:
        yield person, {"stdin": theirs, "stderr": theirs}
    os.close(theirs)


def test_every_command_is_in_the_manual_and_has_help_with_an_example(capsys):
    commands = list(commands_of(build_parser()))
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text()
    assert [command for command in commands if not re.search(rf"`{' '.join(command)}[ `]", manual)] == []
    assert ["sessions", "rm"] in commands
    for command in commands:
        with pytest.raises(SystemExit, match="0"):
            parse([*command, "--help"])
        assert f"turnd {' '.join(command)}" in capsys.readouterr().out.partition("example:")[2]


@pytest.mark.parametrize("args", [[], ["nonsense"], ["ask"], ["eval"], ["chat"], ["eval", "-s", "", "1"]])
def test_wrong_usage_exits_with_2_and_starts_nothing(turnd, args):
    done = turnd.cli(*args)
    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (2, "", False)
    assert not turnd.socket.exists()


def test_standard_output_has_the_answer_alone(turnd, provider):
    provider.script(Js(TOUCH, text="Looking.", thought="hmm"), Say("All ", "done."))
    done = turnd.cli("ask", "--mode", "yolo", "go")
    assert (done.returncode, done.stdout) == (0, "Looking.\nAll done.\n")
    assert "touch made" in done.stderr


def test_a_piped_turn_imports_nothing_heavy(turnd):
    turnd.start()
    command = [sys.executable, "-X", "importtime", EXECUTABLE, "ask", "hi"]
    done = subprocess.run(command, env=turnd.env, cwd=turnd.workspace, input="", capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.partition("| site\n")[2].splitlines()}
    assert done.stdout == "ok\n"
    assert "protocol.client" in imported
    assert not imported & {"msgspec", "trio", "subprocess", "shutil", "rich", "sessions", "typing", "socket"}
    assert [name for name in imported if name.startswith("daemon.cli.commands.")] == ["daemon.cli.commands.turns"]


def test_piped_input_joins_the_prompt_whatever_its_bytes(turnd, provider):
    process = spawn(turnd, "ask", b"caf\xe9?", env={"ODD": "\udcff"}, stdin=subprocess.PIPE)
    stdout, stderr = process.communicate(b"\xef\xbb\xbfna\xc3\xafve \xff")
    assert (stdout, b"not valid UTF-8" in stderr) == (b"ok\n", True)
    assert last_prompt(provider).endswith("caf??\n\nnaïve \ufffd")
    assert "NUL" in turnd.cli("ask", input="h\0i\0").stderr


def test_slow_piped_input_is_waited_for_and_says_so(turnd, provider):
    process = spawn(turnd, "ask", "read this", stdin=subprocess.PIPE)
    read_until(process.stderr, "</dev/null")
    assert process.communicate(b"late")[0] == b"ok\n"
    assert last_prompt(provider).endswith("late")


def test_eval_prints_its_output_and_keeps_variables_by_session(turnd):
    first = turnd.cli("eval", "-s", "sums", "const x = 20; console.log('set'); x + 1")
    assert (first.stdout, first.stderr) == ("set\n21\n", "Created session sums.\n")
    session = as_json(turnd, "sessions", "list")[0]["sessionId"]
    for which in (["-c"], ["-s", "sums"], ["-s", session[:8].upper()]):
        assert succeed(turnd, "eval", *which, input="x * 2") == "40\n"
    failed = turnd.cli("eval", "x")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.startswith("turnd: runtime: ReferenceError")


def test_a_failed_or_cut_off_turn_exits_with_1_and_says_why(turnd, provider):
    provider.script(Fail(401, "that key is wrong"), Say("Half", stop="max_tokens"))
    failed, cut = turnd.cli("ask", "hi"), turnd.cli("ask", "hi")
    assert (failed.returncode, failed.stdout, "that key is wrong" in failed.stderr) == (1, "", True)
    assert (cut.returncode, cut.stdout, "output limit" in cut.stderr) == (1, "Half\n", True)


def test_without_a_provider_ask_says_how_to_set_one_and_leaves_no_session(turnd):
    (turnd.home / "config.toml").unlink()
    done = turnd.cli("ask", "-s", "new", "hi")
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 2)
    assert as_json(turnd, "sessions", "list") == []
    succeed(turnd, "provider", "set", "local", "--base-url", turnd.provider.url, "--model", "m")
    assert succeed(turnd, "ask", "hi") == "ok\n"


def test_ctrl_c_cancels_the_turn(turnd, provider):
    provider.script(Say("so far", stall=True))
    process = spawn(turnd, "ask", "go")
    read_until(process.stdout, "so far")
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert as_json(turnd, "sessions", "show")["events"][-1]["status"] == "cancelled"


def test_a_closed_pipe_is_quiet(turnd):
    process = spawn(turnd, "ask", "go")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 1)


def test_a_command_runs_with_its_standard_streams_closed(turnd):
    script = """exec "$0" eval --mode yolo 'await write("made", "x"); 1' <&- >&- 2>&-"""
    assert subprocess.run(["sh", "-c", script, EXECUTABLE], env=turnd.env, cwd=turnd.workspace).returncode == 0
    assert (turnd.workspace / "made").exists()


def test_what_nobody_can_answer_is_denied_with_the_remedy(turnd, provider):
    provider.script(Js(TOUCH), Js('await ask("Which one?")'), Say("I could not."))
    done = turnd.cli("ask", "go")
    assert (done.returncode, done.stdout) == (0, "I could not.\n")
    for told in (done.stderr, provider.requests[-1].raw.decode()):
        assert all(remedy in told for remedy in ("sh(touch", "--mode yolo", "turnd answer"))
    assert not (turnd.workspace / "made").exists()


def test_a_person_at_a_terminal_approves_and_answers(turnd, terminal):
    person, streams = terminal
    code = r"""await sh("touch made # \x1b[2J"); await ask("Which?", {choices: ["red", "blue"]})"""
    process = spawn(turnd, "eval", code, **streams)
    shown = read_until(person, "Allow?")
    assert "touch made # ␛[2J" in shown
    assert "\x1b" not in shown
    person.write(b"y\n")
    read_until(person, "Answer:")
    person.write(b"2\n")
    code, stdout, _ = finish(process)
    assert (code, "blue" in stdout, (turnd.workspace / "made").exists()) == (0, True, True)


def test_a_prompt_ends_when_another_client_answers_or_at_ctrl_c(turnd, terminal):
    person, streams = terminal
    process = spawn(turnd, "eval", f'{TOUCH}; await sh("touch never")', **streams)
    read_until(person, "Allow?")
    succeed(turnd, "approve")
    read_until(person, "Allow?")
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    assert [path.name for path in turnd.workspace.iterdir()] == ["made"]


def test_controls_in_an_answer_do_not_reach_a_terminal(turnd, provider, terminal):
    person, streams = terminal
    provider.script(Say("a\x1b", "]52;c;eA==\x07b"))
    process = spawn(turnd, "ask", "go", stdout=streams["stdin"])
    assert read_until(person, "\n") == "a␛]52;c;eA==␇b\r\n"
    assert finish(process)[0] == 0


def test_a_detached_turn_is_answered_and_collected_by_other_commands(turnd):
    code = f"""{TOUCH}; const pet = await ask("Pet?"); await sh("mkdir x").catch(e => pet + " " + e.message)"""
    session = succeed(turnd, "eval", "--detach", code).strip()
    watcher = spawn(turnd, "attach", session)
    read_until(watcher.stderr, "turnd approve")
    assert "touch made" in succeed(turnd, "queue")
    assert "no question is open" in turnd.cli("answer", "cat").stderr
    succeed(turnd, "approve", session, "--always")
    read_until(watcher.stderr, "turnd answer")
    succeed(turnd, "answer", "-s", session, "cat")
    succeed(turnd, "deny", "--request", open_request(turnd, session)["requestId"], "--reason", "not today")

    code, stdout, _ = finish(watcher)
    assert (code, "cat " in stdout, "not today" in stdout) == (0, True, True)
    assert succeed(turnd, "attach") == stdout
    assert turnd.cli("approve").returncode == 1


def test_attach_shows_only_the_last_turn_however_long_unless_given_a_cursor(turnd, provider):
    provider.script(Say("first"), Js("for (let i = 0; i < 60; i++) await write('f', `${i}`)"), Say("second"))
    succeed(turnd, "ask", "one")
    succeed(turnd, "ask", "-c", "--mode", "yolo", "two")
    assert succeed(turnd, "attach") == "second\n"
    assert succeed(turnd, "attach", "--after", "0") == "first\nsecond\n"


def test_a_queued_turn_is_listed_and_cancelled_alone(turnd, provider):
    provider.script(Say("busy", stall=True))
    running, second, third = (as_json(turnd, "ask", "-s", "q", "--detach", word)["turnId"] for word in "abc")
    watcher = spawn(turnd, "attach", "q")
    read_until(watcher.stdout, "busy")
    watcher.send_signal(signal.SIGINT)
    assert finish(watcher)[0] == 130

    succeed(turnd, "cancel", "q", "--turn", second)
    turns = as_json(turnd, "queue", "-s", "q")["turns"]
    assert [(turn["turnId"], turn["state"]) for turn in turns] == [(running, "running"), (third, "queued")]
    succeed(turnd, "cancel", "--all")
    assert (as_json(turnd, "queue")["turns"], len(provider.requests)) == ([], 1)


def test_ask_carries_its_turn_and_environment_across_a_restart(turnd, provider):
    hold = threading.Event()
    provider.script(Js('(await sh("echo $FLAVOUR")).stdout', text="Before.", hold=hold), Say("After."))
    process = spawn(turnd, "ask", "--mode", "yolo", "go", env={"FLAVOUR": "quince"})
    before = read_until(process.stdout, "Before.")
    old = turnd.connect().call("_turnd/shutdown", restart=True)["pid"]
    hold.set()
    code, after, _ = finish(process)
    assert (code, before + after) == (0, "Before.\nAfter.\n")
    assert (len(provider.requests), b"quince" in provider.requests[-1].raw) == (2, True)
    assert as_json(turnd, "status")["pid"] != old


def test_ask_keeps_its_partial_answer_and_fails_when_the_daemon_is_killed(turnd, provider):
    provider.script(Say("so far", stall=True))
    turnd.start()
    process = spawn(turnd, "ask", "go")
    read_until(process.stdout, "so far")
    turnd.kill()
    code, rest, stderr = finish(process)
    assert (code, rest, len(provider.requests)) == (1, "\n", 1)
    assert stderr.startswith("turnd: ")


def test_ask_does_not_undo_a_stop_and_attach_carries_the_turn_on(turnd, provider):
    hold = threading.Event()
    provider.script(Js("1", text="Before.", hold=hold), Say("After."))
    process = spawn(turnd, "ask", "go")
    read_until(process.stdout, "Before.")
    turnd.connect().call("_turnd/shutdown")
    hold.set()
    code, _, stderr = finish(process)
    assert (code, "turnd attach" in stderr) == (1, True)
    assert turnd.cli("status").returncode == 1
    assert succeed(turnd, "attach") == "Before.\nAfter.\n"


def test_sessions_are_shown_exported_forked_and_removed(turnd, provider):
    provider.script(Js('const kept = 7; await write("a.txt", "hi\\n")'), Say("Written."))
    succeed(turnd, "ask", "-s", "work", "--mode", "yolo", "Write \x1b[1ma file")
    assert "work" in succeed(turnd, "sessions", "list")
    assert as_json(turnd, "sessions", "list", cwd=turnd.root) == []
    assert len(as_json(turnd, "sessions", "list", "--all", cwd=turnd.root)) == 1
    for command in ("show", "export"):
        document = succeed(turnd, "sessions", command, "work")
        assert all(part in document for part in ("## User", "```js\nconst kept", "+hi", "Written."))
    events = [json.loads(line) for line in succeed(turnd, "sessions", "export", "--format", "jsonl").splitlines()]
    assert events == as_json(turnd, "sessions", "show")["events"]

    assert as_json(turnd, "sessions", "fork", "work", "--name", "copy")["name"] == "copy"
    assert succeed(turnd, "eval", "-s", "copy", "kept") == "7\n"
    assert "a.txt" in succeed(turnd, "undo", "work")
    assert turnd.cli("sessions", "rm", "copy", "typo").returncode == 1
    assert len(as_json(turnd, "sessions", "rm", "copy")["removed"]) == 1
    assert as_json(turnd, "sessions", "prune", "--older-than", "1d")["removed"] == 0
    assert as_json(turnd, "sessions", "prune", "--older-than", "0s")["removed"] == 1


def test_a_listing_has_every_page(turnd):
    connection = turnd.connect()
    for _ in range(1001):
        connection.call("_turnd/open", cwd=str(turnd.workspace))
    assert len({session["sessionId"] for session in as_json(turnd, "sessions", "list")}) == 1001


def test_real_events_and_results_fit_the_schema(turnd, provider):
    schema = json.loads(succeed(turnd, "schema"))
    provider.script(Js(TOUCH, thought="hmm"), Say("No."))
    events = [json.loads(line) for line in succeed(turnd, "ask", "--json", "go").splitlines()]
    assert (events[0]["type"], events[-1]["type"]) == ("turn.queued", "turn.ended")

    def validator(part):
        return jsonschema.Draft202012Validator(part | {"$defs": schema["$defs"]})

    event_validator = validator(schema["notifications"]["_turnd/event"]["params"])
    for event in events:
        event_validator.validate(event)
    assert not event_validator.is_valid({"type": "text", "text": "no envelope"})
    validator(schema["methods"]["_turnd/status"]["result"]).validate(as_json(turnd, "status"))


def test_bash_completes_commands(turnd):
    script = succeed(turnd, "completion", "bash")
    script += '\nCOMP_WORDS=(turnd sessions ex); COMP_CWORD=2; _shtab_turnd; echo "${COMPREPLY[@]}"'
    assert subprocess.run(["bash"], input=script, capture_output=True, text=True).stdout == "export\n"


def test_a_piped_run_says_when_a_rule_refused_an_action(turnd, provider):
    turnd.configure('[permissions]\ndeny = ["sh(git push*)"]')
    provider.script(Js("await sh('git push')"))
    assert "denied: " in turnd.cli("ask", "--mode", "yolo", "go").stderr


def test_eval_prints_what_a_person_would_want(turnd):
    assert turnd.cli("eval", "--mode", "yolo", "await write('a', 'x')").stdout == ""
    assert len(turnd.cli("eval", "Array.from({length: 300}, (_, i) => i)").stdout.splitlines()) < 25
    for code in (0, 1):  # the second time, the call itself fails
        done = turnd.cli("eval", "-s", "shadow", "const grep = await grep('x')")
        assert done.returncode == code and "tools.grep" in done.stdout
