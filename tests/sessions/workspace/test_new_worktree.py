"""A new worktree's index spares git and the first checkpoint the reading of its files, and hides no change."""

import os
import time
from pathlib import Path

import pytest

from sessions.system.stamps import CLOCK_TICK_NS
from sessions.workspace import tree, worktrees
from sessions.workspace.path_locks import EVERYWHERE
from tests.support.trees import pack, picture, shell

pytestmark = pytest.mark.needs("git")
COMMIT = "git add -A; git commit -qm start"
AGE = "find . -name .git -prune -o -exec touch -h -d yesterday {} +"


async def move_apart(bench):
    def create(ledger):
        path, own = bytes(bench.work.with_name("apart")), bench.checkpoints
        return worktrees.create(ledger, path, bytes(bench.work), (), own.holds_secret, own.baton)

    bench.work = Path(os.fsdecode(await bench.checkpoints.work(EVERYWHERE, create)))


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
async def test_git_takes_the_unchanged_files_as_such_and_sees_all_others(bench, algorithm):
    shell(bench.work, f"git init -q --object-format={algorithm}; mkdir folder; echo x > folder/x; touch empty")
    shell(bench.work, "for name in same private tool swapped mode file gone; do echo $name > $name; done")
    shell(bench.work, f"chmod 600 private; chmod 700 tool; ln -s same link; {COMMIT}")
    shell(bench.work, "cp same swapped; cp same untracked; chmod +x mode; rm -r gone file folder")
    shell(bench.work, f"cp same folder; mkdir file; cp same file/x; {AGE}")
    status, before = shell(bench.work, "git status -s"), picture(bench.work)
    await move_apart(bench)
    assert shell(bench.work, "git diff-files --name-only").split() == ["file", "folder/x", "gone", "mode", "swapped"]
    assert shell(bench.work, "git status -s") == status and picture(bench.work) == before
    shell(bench.work, "git fsck --no-dangling")


@pytest.mark.parametrize("setting", ["submodule.recurse true", "core.splitIndex true", "index.version 4"])
async def test_the_users_git_config_is_no_obstacle(bench, setting):
    shell(bench.work, f"git init -q ../inner; cd ../inner; touch x; {COMMIT}")
    shell(bench.work, "git init -q; echo a > a; git -c protocol.file.allow=always submodule -q add ../inner")
    shell(bench.work, f"{COMMIT}; {AGE}; git config {setting}")
    before = picture(bench.work)
    await move_apart(bench)
    assert picture(bench.work) == before and shell(bench.work, "git status -s") == ""


async def test_an_edit_of_the_same_size_in_the_same_second_is_seen(bench):
    shell(bench.work, f"git init -q; echo old > a; {COMMIT}")
    await move_apart(bench)
    (bench.work / "a").write_text("new\n")
    assert shell(bench.work, "touch -d tomorrow $(git rev-parse --git-path index); git status -s") == " M a\n"


async def test_no_filter_runs_for_a_file_that_is_dated_in_the_future(bench, tmp_path):
    shell(bench.work, f"git init -q; echo a > a; echo b > b; {COMMIT}; {AGE}; touch -d tomorrow a")
    shell(bench.work, f"git config filter.x.clean 'touch {tmp_path}/ran'; echo '* filter=x' > .git/info/attributes")
    await move_apart(bench)
    assert not (tmp_path / "ran").exists()


async def test_its_first_checkpoint_leaves_committed_files_to_the_packs(bench, monkeypatch):
    def slow_to_index(*arguments):
        time.sleep(2 * CLOCK_TICK_NS / 1e9)  # a stamp from the tick in which the index is written counts for nothing
        write_index(*arguments)

    write_index = worktrees.write_index
    monkeypatch.setattr(worktrees, "write_index", slow_to_index)
    monkeypatch.setattr(tree, "FEWEST_FILES", 0)
    shell(bench.work, f"git init -q; echo committed > a; echo b > b; {COMMIT}; echo changed > b; {AGE}")
    pack(bench.work)
    await move_apart(bench)
    before = picture(bench.work)
    await bench.turn("true")
    assert [path.read_text() for path in bench.folder.glob("*.copies")] == ["changed\n"]
    await bench.turn("rm a b")
    assert await bench.undo() == [] and picture(bench.work) == before
