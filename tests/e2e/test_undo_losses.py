"""Ways in which taking a turn back, or throwing a worktree away, could lose work or copy a secret."""

import sqlite3
import zlib
from contextlib import closing

import pytest

from sessions.workspace.trees import LARGE_BYTES
from tests.e2e.test_undo import sh
from tests.e2e.test_worktrees import open_apart
from tests.support.client import Refused, until
from tests.support.provider import Js, Say
from tests.support.trees import make_repository, picture, shell

pytestmark = pytest.mark.needs("git")
TOKEN = "tok9f8a7b6c5d4e3f2a1b"


def is_copied(turnd, text):
    folder = turnd.home / "turnd.db-checkpoints"
    with closing(sqlite3.connect(f"file:{folder}/ledger.db?mode=ro", uri=True)) as ledger:
        contents = [zlib.decompress(body) for (body,) in ledger.execute("SELECT body FROM contents")]
    return any(text.encode() in each for each in (*contents, *(path.read_bytes() for path in folder.glob("*.copies"))))


def test_a_secret_that_appears_in_a_turn_keeps_nothing_else_from_being_undone(turnd):
    work = turnd.workspace
    make_repository(work, {"a": "a", "conf": "mine", "notes": "use shop_dev_1", "example": "DB_PASSWORD=shop_dev_1"})
    client = turnd.connect()
    session = client.session()

    def undo(code, **options):
        assert client.eval(session, code, mode="yolo").status == "completed"
        return "\n".join(client.call("_turnd/undo", sessionId=session, **options).get("notes", ()))

    notes = undo(f"await write('a', 'b'); await write('.env', 'API_TOKEN={TOKEN}'); {sh('ls')}")
    assert ".env was left" in notes and (work / "a").read_text() == "a"
    assert "--force" in undo(sh("cp .env conf")) and TOKEN in (work / "conf").read_text()
    client.call("_turnd/redo", sessionId=session)
    assert "Redo cannot" in client.call("_turnd/undo", sessionId=session, force=True)["notes"][0]
    assert (work / "conf").read_text() == "mine" and not is_copied(turnd, TOKEN)
    undo(sh("cp example .env.local; rm notes"))
    assert (work / "notes").read_text() == "use shop_dev_1"

    client.eval(session, sh("echo b | tee a conf"), mode="yolo")
    (work / "conf").write_text(TOKEN)
    assert "conf was left" in client.call("_turnd/undo", sessionId=session)["notes"][0]
    assert (work / "a").read_text() == "a" and (work / "conf").read_text() == TOKEN


@pytest.mark.parametrize("name", ["tls.yaml", "server.pem", "notes"])
def test_a_key_that_was_written_under_any_name_is_known_from_then_on(turnd, name):
    client, line = turnd.connect(), "Ab3" * 20
    code = f"""const line = 'Ab3'.repeat(20), mark = 'PRIVATE' + ' KEY-----'
        await write('{name}', `-----BEGIN ${{mark}}\\n${{line}}\\n-----END ${{mark}}\\n`)
        await write('bare', line); (await sh('tail -n +2 *')).stdout"""
    output = client.eval(client.session(), code, mode="yolo").output
    assert "[redacted]" in output and line not in output and not is_copied(turnd, line)


def test_a_restarted_daemon_checks_a_large_workspace_while_the_model_thinks_and_copies_no_secret(turnd):
    make_repository(turnd.workspace, {"large": "x" * LARGE_BYTES, "a": "a"})
    client = turnd.connect()
    client.eval(session := client.session(), sh("true"), mode="yolo")
    turnd.stop()
    (turnd.workspace / "settings").write_text(TOKEN)
    (turnd.workspace / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    (turnd.workspace / "zzz").write_text("saved meanwhile")
    assert turnd.start().rejoin(session, after=None).ask(session, "hello").text == "ok"
    until(lambda: is_copied(turnd, "saved meanwhile"), "the new file to be copied")
    assert not is_copied(turnd, TOKEN)


def test_a_new_daemon_copies_no_secret_before_its_first_turn(turnd):
    work = turnd.workspace
    make_repository(work, {"a": "a"})
    (work / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    client = turnd.connect()
    open_apart(turnd, client, "apart")
    client.submit(client.session(), code=sh("cp .env copy; touch ../started; sleep 600"), mode="yolo")
    until((turnd.root / "started").exists, "the command to start")
    turnd.kill()
    assert turnd.start().cli("diff").returncode == 0 and not is_copied(turnd, TOKEN)


def test_what_was_moved_in_stays_and_what_was_copied_or_renamed_is_undone(turnd):
    work = turnd.workspace
    make_repository(work, {".gitignore": "data/\n", "data/x": "x", "data/y": "y", "a": "a", "b": "b"})
    shell(work, "echo only > ../thesis; echo over > ../over; touch -d 2020-01-01 data/y")
    client = turnd.connect()
    session = client.session()
    line = "mv ../thesis data/x .; mv ../over b; cp -p data/y .; mv a c; echo more >> c; git add -A; git commit -qm x"
    client.eval(session, sh(line.replace("git c", "git -c user.name=u -c user.email=u@localhost c")), mode="yolo")
    notes = client.call("_turnd/undo", sessionId=session)["notes"]
    assert sorted(picture(work)) == [".gitignore", "a", "b", "data", "data/y", "thesis", "x"]
    assert (work / "b").read_text() == "over\n" and sum("moved here" in note for note in notes) == 3
    assert "commit" in notes[-1]


def test_an_ignored_file_that_was_written_in_a_worktree_is_work_also_after_the_project_moved(turnd):
    work, moved = turnd.workspace, turnd.root / "moved"
    turnd.configure('[worktree]\ncopy = ["local"]')
    make_repository(work, {".gitignore": "data/\nlocal\n*.o\n", "a": "a", "local": "1\n"})
    client = turnd.connect()
    plain, (apart, folder) = client.session(), open_apart(turnd, client, "apart")
    client.eval(plain, "await write('a', 'b')", mode="yolo")
    client.eval(
        apart, f"await write('data/report', 'r'); await edit('local', '1', '2'); {sh('touch x.o')}", mode="yolo"
    )
    with pytest.raises(Refused, match=r"unmerged work.*data/report, local"):
        client.call("_turnd/remove", sessionIds=[apart])

    work.rename(moved)
    for session in (plain, apart):
        client.call("session/load", sessionId=session, cwd=str(moved), mcpServers=[])
    assert client.call("_turnd/merge", sessionId=apart)["merged"] == [f"{moved}/data/report", f"{moved}/local"]
    assert client.call("_turnd/undo", sessionId=plain)["reverted"] == [f"{moved}/a"]
    assert shell(folder, "git status --short") == ""


def test_changes_in_an_added_folder_are_undone_whoever_made_them(turnd, provider):
    work, library = turnd.workspace / "project", turnd.root / "library"
    make_repository(library, {"x": "x", "y": "y"})
    make_repository(work, {"a": "a"})
    turnd.configure(f'[permissions]\nwritable = ["{library}", "{turnd.workspace}"]')
    before = picture(library), picture(turnd.workspace)
    client = turnd.connect()
    session = client.session(work)
    provider.script(Js(f"await edit('{library}/y', 'y', 'z'); {sh(f'touch {library}/new')}"), Say("done"))
    code = f"{sh(f'rm {library}/x; echo b >> a; touch ../beside')}; await task('do it', {{worktree: true}})"
    files = client.eval(session, code, mode="yolo").ended["files"]
    assert len(files) == 5 and {"path": "a", "added": 1, "removed": 1} in files
    client.call("_turnd/undo", sessionId=session)
    assert (picture(library), picture(turnd.workspace)) == before
