import json
from pathlib import Path

import pytest

from tests.e2e.test_undo import LINES, sh, succeed
from tests.support.client import Refused
from tests.support.provider import Js, Say
from tests.support.trees import make_repository, picture, shell

pytestmark = pytest.mark.needs("git")


def open_apart(turnd, client, name):
    session = client.call("_turnd/open", cwd=str(turnd.workspace), session=name, create=True, worktree=True)["session"]
    client.call("_turnd/attach", sessionId=session["sessionId"])
    return session["sessionId"], Path(session["workspace"])


def test_sessions_work_apart_and_are_merged_or_thrown_away(turnd):
    work = turnd.workspace
    turnd.configure('[worktree]\ncopy = [".local"]\nsetup = "echo ready >> built"')
    make_repository(work, {"a": LINES, "b": LINES, "old/c": "c\n", ".gitignore": ".local\nbuilt\nother\n"})
    shell(work, "echo dirty >> b; echo new > untracked; echo x > .local; echo x > other")
    planted = f"touch {turnd.root}/ran"
    shell(work, f"git config core.fsmonitor '{planted}'; git config filter.x.clean '{planted}'")
    shell(work, f"git config filter.x.smudge '{planted}'; echo '* filter=x' > .git/info/attributes")
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        shell(work, f"printf '#!/bin/sh\\n{planted}' > .git/hooks/{hook}; chmod +x .git/hooks/{hook}")
    client = turnd.connect()
    (top, folder), (bottom, _), (clash, _) = (open_apart(turnd, client, name) for name in ("top", "bottom", "clash"))
    before = picture(work)
    assert picture(folder) == {name: entry for name, entry in before.items() if name != "other"}

    client.eval(top, sh("sed -i 's/line 1$/top/' a b; mv old new"), mode="yolo")
    client.eval(top, "1", mode="yolo")
    client.eval(bottom, sh("sed -i 's/line 20/bottom/' a"), mode="yolo")
    client.eval(clash, sh("sed -i 's/line 1$/clash/' a; touch extra"), mode="yolo")
    assert (folder / "built").read_text() == "ready\n" and picture(work) == before
    assert "top has unmerged work" in turnd.cli("sessions", "rm", "top").stderr

    shell(work, "sed -i 's/line 10/user/' a")
    succeed(turnd, "merge", "top")
    succeed(turnd, "merge", "-s", "bottom")
    assert (work / "a").read_text() == LINES.replace("line 1\n", "top\n").replace("line 10", "user").replace(
        "line 20", "bottom"
    )
    assert (work / "b").read_text() == LINES.replace("line 1\n", "top\n") + "dirty\n"
    assert (work / "new/c").exists() and not (work / "old").exists()
    merged = picture(work)
    with pytest.raises(Refused, match=f"both sides changed: {work}/a;"):
        client.call("_turnd/merge", sessionId=clash)
    assert picture(work) == merged and client.call("_turnd/merge", sessionId=top)["merged"] == []

    assert "resolve the markers" in turnd.cli("merge", "clash", "--markers").stderr and (work / "extra").exists()
    assert (work / "a").read_text().startswith("<<<<<<< checkout\ntop\n=======\nclash\n>>>>>>> session\nline 2\n")
    client.call("_turnd/undo", sessionId=clash)
    assert picture(work) == merged

    succeed(turnd, "undo", "bottom")
    assert "bottom" not in (work / "a").read_text() and turnd.cli("sessions", "rm", "bottom").returncode == 1
    succeed(turnd, "redo", "bottom")
    client.close()
    pruned = json.loads(succeed(turnd, "sessions", "prune", "--older-than", "0s", "--json"))
    assert pruned["removed"] == 2 and "clash has unmerged work" in pruned["kept"][0]
    succeed(turnd, "sessions", "rm", "clash", "--force")
    assert picture(work) == merged and not list(folder.parent.iterdir()) and not (turnd.root / "ran").exists()
    assert shell(work, "git branch; git worktree list").count("\n") == 2


def test_a_task_works_apart_until_its_parent_merges_it(turnd, provider):
    work = turnd.workspace
    client = turnd.connect()
    with pytest.raises(Refused, match="needs a git repository"):
        open_apart(turnd, client, "early")
    make_repository(work, {"a": "a\n"})
    session = client.session()
    provider.script(Js("await write('a', 'by the task')"), Say("done"), Say("nothing to do"))
    report = client.eval(session, "var report = await task('do it', {worktree: true}); report", mode="yolo")
    assert "merge(" in report.output and "files" not in report.ended and (work / "a").read_text() == "a\n"
    with pytest.raises(Refused, match="unmerged work"):
        client.call("session/delete", sessionId=session)
    assert "changed nothing" in client.eval(session, "await task('look', {worktree: true})", mode="yolo").output

    assert client.eval(session, "await merge(report)", mode="plan").status == "failed"
    assert client.eval(session, "await merge(report)", mode="auto").ended["files"][0]["path"] == "a"
    assert (work / "a").read_text() == "by the task" and shell(work, "git worktree list").count("\n") == 1
    client.call("_turnd/undo", sessionId=session)
    assert (work / "a").read_text() == "a\n"
