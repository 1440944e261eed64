import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.client import PATIENCE_S, Refused, until
from tests.support.daemon import EXECUTABLE
from tests.support.provider import Js, Say
from tests.support.trees import make_repository, picture, shell

pytestmark = pytest.mark.needs("git")
MCP_SERVER = Path(__file__).parents[1] / "sessions/tools/mcp_server.py"
LINES = "".join(f"line {number}\n" for number in range(1, 21))


def sh(command, **options):
    return f"await sh({json.dumps(command)}, {json.dumps(options)})"


def succeed(turnd, *args):
    done = turnd.cli(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_all_that_a_turn_did_is_shown_undone_and_redone(turnd):
    work = turnd.workspace
    make_repository(
        work, {"a": LINES, "b": "b\n", "c": "c\n", "src/d": "d\n", ".gitattributes": "crlf text\n", "crlf": "x\r\n"}
    )
    shell(work, "printf 'caf\\351\\n' > latin; cp -a . ../original")
    before, index = picture(work), (work / ".git/index").read_bytes()
    client = turnd.connect()
    session = client.session()
    commands = (
        "sed -i s/b/B/ b latin; echo y >> crlf; echo more >> latin; mv c moved; rm -r src; chmod +x a; ln -s a link"
    )
    code = f"await edit('a', 'line 2\\n', 'two\\n2\\n'); await write('new/deep/e', 'e\\n'); {sh(commands)}"
    files = client.eval(session, code, mode="yolo").ended["files"]
    assert files[0] == {"path": "a", "added": 2, "removed": 1}
    assert [file["path"] for file in files] == ["a", "b", "c", "crlf", "latin", "link", "moved", "new/deep/e", "src/d"]
    assert "files" not in client.eval(session, sh("ls"), mode="yolo").ended
    after = picture(work)

    with open(turnd.root / "patch", "wb") as patch:  # as bytes, which keep their line ends
        subprocess.run([EXECUTABLE, "diff"], env=turnd.env, cwd=work, stdout=patch, check=True)
    shell(turnd.root / "original", "echo '* -text' > .git/info/attributes; git apply ../patch")
    assert {name: entry[1] for name, entry in picture(turnd.root / "original").items()} == {
        name: entry[1] for name, entry in after.items()
    }
    assert succeed(turnd, "diff", "--turn", "2") == "" and "new/deep/e" in succeed(turnd, "diff", "--stat")
    assert " 9 +" in succeed(turnd, "sessions", "list")

    assert f"reverted {work}/moved" in succeed(turnd, "undo") and picture(work) == before
    assert "nothing to undo" in turnd.cli("undo").stderr and succeed(turnd, "diff") == ""
    succeed(turnd, "redo")
    assert picture(work) == after and (work / ".git/index").read_bytes() == index

    client.eval(session, "await write('later', '')", mode="yolo")
    succeed(turnd, "sessions", "fork", "--at", "3", "--name", "early")
    assert "later" not in succeed(turnd, "diff", "early", "--stat")
    succeed(turnd, "rewind", session, "--to", "1")
    assert picture(work) == before
    succeed(turnd, "redo", session)
    assert picture(work).keys() == {*after, "later"}

    assert client.call("_turnd/status")["checkpointBytes"] > 0
    succeed(turnd, "sessions", "rm", "early", session)
    assert not any(b"line 7" in path.read_bytes() for path in turnd.home.glob("*-checkpoints/*"))
    assert not list(turnd.home.glob("*-checkpoints/*.copies"))


def test_what_others_change_during_and_after_a_turn_is_kept(turnd):
    work = turnd.workspace
    (work / "shared").write_text(LINES)
    client = turnd.connect()
    first, second = client.session(), client.session()
    gate = turnd.root / "gate"
    slow = sh(f"touch ../started; until [ -e {gate} ]; do sleep 0.01; done; echo 1 > one")
    turn = client.submit(first, code=f"await edit('shared', 'line 2\\n', 'A\\n'); await ask('?'); {slow}", mode="yolo")
    question = client.event("request.opened", turnId=turn)
    shell(work, "sed -i 's/line 10/user/' shared; echo mine > mine")
    client.answer(question, "go")
    until((turnd.root / "started").exists, "the command to start")
    client.eval(second, f"await edit('shared', 'line 19', 'B'); {sh('echo 2 > two')}", mode="yolo")
    gate.touch()
    assert [file["path"] for file in client.finish(turn).ended["files"]] == ["one", "shared"]

    (work / "one").write_text("the user's\n")
    with pytest.raises(Refused, match=f"conflict in: {work}/one;"):
        client.call("_turnd/undo", sessionId=first)
    kept = picture(work)
    client.call("_turnd/undo", sessionId=first, force=True)
    assert (work / "shared").read_text() == LINES.replace("line 10", "user").replace("line 19", "B")
    assert sorted(picture(work)) == ["mine", "shared", "two"]
    client.call("_turnd/redo", sessionId=first)
    assert picture(work) == kept


def test_a_job_that_ends_in_the_turn_is_the_turns_and_edits_beside_a_server_are_not(turnd):
    work = turnd.workspace
    client = turnd.connect()
    session = client.session()
    job = sh("sleep 0.1; touch early; until [ -e ../gate ]; do sleep 0.01; done; touch late", background=True)
    meanwhile = f"while (!(await glob('early')).length); {sh('touch ../gate')}"
    client.eval(session, f"var id = ({job}).job; {meanwhile}; await job(id, {{waitMs: 20000}})", mode="yolo")
    assert client.call("_turnd/undo", sessionId=session) == {"reverted": [str(work / "early"), str(work / "late")]}

    server = sh("sleep 600", background=True)
    turn = client.submit(session, code=f"{server}; await ask('?'); await write('made', '')", mode="yolo")
    question = client.event("request.opened", turnId=turn)
    (work / "mine").touch()
    client.answer(question, "go")
    client.finish(turn)
    undone = client.call("_turnd/undo", sessionId=session)
    assert list(picture(work)) == ["mine"] and "mine was left as it is" in undone["notes"][0]


def test_a_turn_that_was_killed_midway_is_undone(turnd):
    work = turnd.workspace
    shell(work, "echo a > a; echo b > b")
    before = picture(work)
    client = turnd.connect()
    session = client.session()
    client.submit(session, code=sh("echo changed > a; rm b; touch ../started; sleep 600"), mode="yolo")
    until((turnd.root / "started").exists, "the command to start")
    turnd.kill()
    (work / "mine").touch()
    turnd.start().connect().call("_turnd/undo", sessionId=session)
    now = picture(work)
    assert now.pop("mine") and now == before


def test_what_an_mcp_tool_or_a_task_agent_changed_is_undone(turnd, provider):
    client = turnd.connect()
    server = {"name": "notes", "command": sys.executable, "args": [str(MCP_SERVER)], "env": []}
    session = client.session(servers=[server])
    provider.script(Js(sh("touch by-task")), Say("done"))
    files = client.eval(session, "await mcp.notes.pid(); await task('do it')", mode="yolo").ended["files"]
    assert [file["path"] for file in files] == ["by-task", "journal"]
    client.call("_turnd/undo", sessionId=session)
    assert not picture(turnd.workspace)


KILL_AT_RENAME = """
import os, sys

def arm() -> None:
    sys.addaudithook(lambda event, args: event == "os.rename" and ".turnd-" in str(args[0]) and os.kill(os.getpid(), 9))
"""


def test_a_kill_during_a_write_or_an_undo_leaves_no_temporary_file(turnd):
    work = turnd.workspace
    shell(work, "echo a > a; echo b > b")
    before = picture(work)
    turnd.extension("fuse", KILL_AT_RENAME)
    client = turnd.connect()
    session = client.session()
    client.submit(session, code=f"{sh('echo 1 | tee a b')}; await arm(); await edit('a', '1', '2')", mode="yolo")
    turnd.process.wait(PATIENCE_S)
    assert list(turnd.root.rglob(".turnd-*"))

    client = turnd.start().rejoin(session)
    until(lambda: not list(turnd.root.rglob(".turnd-*")), "the temporary file to go")
    client.eval(session, "await arm()", mode="yolo")
    client.send("_turnd/undo", sessionId=session)
    turnd.process.wait(PATIENCE_S)
    assert any(name.endswith(".tmp") for name in picture(work))
    assert "cut short" in turnd.start().connect().call("_turnd/undo", sessionId=session)["notes"][0]
    assert picture(work) == before


@pytest.mark.needs("bwrap")
def test_a_file_with_a_credential_has_no_copy_so_nothing_changes_it_unasked(turnd):
    dotenv, text = turnd.workspace / ".env", "API_KEY=abcd1234efgh5678\n"
    dotenv.write_text(text)
    client = turnd.connect()
    session = client.session()
    assert "Read-only" in client.eval(session, sh("echo > .env; mv .env old; rm .env"), mode="auto").output
    turn = client.submit(session, code="await write('.env', '')", mode="auto")
    assert "cannot be undone" in client.event("request.opened", turnId=turn)["reason"]
    client.cancel(session, turn)
    assert dotenv.read_text() == text

    client.eval(session, "await edit('.env', 'API_', 'MY_')", mode="auto", allow=["write(.env)"])
    assert "it held a credential" in client.call("_turnd/undo", sessionId=session)["notes"][0]
    assert not any(b"abcd1234" in path.read_bytes() for path in turnd.home.glob("*-checkpoints/*"))


def test_undo_names_a_turn_that_it_passes_over_and_the_links_that_it_parts(turnd):
    work = turnd.workspace
    (work / "build").mkdir()
    for name, text in {".gitignore": "build/\n", "build/data": "rows", "a": "old"}.items():
        (work / name).write_text(text)
    (work / "twin").hardlink_to(work / "a")
    client = turnd.connect()
    session = client.session()
    for cell in ("await edit('a', 'old', 'new')", "await sh('rm build/data')"):
        client.eval(session, cell, mode="yolo")
    links, passed_over = client.call("_turnd/undo", sessionId=session)["notes"]
    assert links.startswith("Other hard links") and passed_over.startswith("A later turn ran commands")


def test_only_a_rule_that_names_a_file_with_a_secret_lets_it_change_unasked(turnd):
    (turnd.workspace / ".env").write_text("API_TOKEN=abc9f8a7b6c5d4e\nDEBUG=0\n")
    client = turnd.connect()
    session, cell = client.session(), "await edit('.env', 'DEBUG=0', 'DEBUG=1')"
    turn = client.submit(session, code=cell, allow=["write(**)"])
    client.answer(client.event("request.opened"), "deny")
    client.finish(turn)
    assert client.eval(session, cell, allow=["write(.env)"]).status == "completed"
