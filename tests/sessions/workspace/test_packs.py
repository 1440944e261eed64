"""Git's packs stand in for copies only where they hold the very bytes, and for as long as they are needed."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from sessions.workspace import packs, tree
from sessions.workspace.checkpoints import Refusal
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.spans import Owner, Span
from sessions.workspace.undo_stack import UndoStack
from tests.support.checkpoints import TOKEN
from tests.support.trees import pack, picture, shell

pytestmark = pytest.mark.needs("git")
PLAIN = "as git has it"
ROT13 = "git -c 'filter.rot.clean=tr a-z n-za-m' add -A; git commit -qm more"
ADD = "git add -A; git commit -qm more"


@pytest.fixture(autouse=True)
def every_repository_is_large(monkeypatch):
    monkeypatch.setattr(tree, "FEWEST_FILES", 0)


def start(folder, line="true", init=""):
    shell(folder, f"git init -q {init}; echo {PLAIN} > plain; echo other > a; {ADD}; {line}")
    pack(folder)


def copied(bench):
    return b"".join(path.read_bytes() for path in bench.folder.glob("*.copies"))


async def tidy(bench):
    await bench.checkpoints.work(EVERYWHERE, bench.checkpoints.tidy)


@pytest.mark.parametrize(
    "line",
    [
        rf"echo '* text=auto' > .gitattributes; printf 'a\r\nb\n' > a; {ADD}",
        r"printf 'a\r\n' > a; git -c core.autocrlf=input add a; git commit -qm more",
        f"echo 'a eol=crlf' > .gitattributes; {ADD}; rm a; git checkout -q a",
        f"echo '$Id: {'0' * 40} $' > a; {ADD}; echo 'a ident' > .git/info/attributes; rm a; git checkout -q a",
        f"echo 'a filter=rot' > .gitattributes; echo words > a; {ROT13}",
        f"echo 'a filter=rot' > .git/info/attributes; echo words > a; {ROT13}",
        f"echo 'a working-tree-encoding=IBM037' > .gitattributes; printf '\\201' > a; {ADD}",
        "git update-index --assume-unchanged a; touch -r a .git/time; echo OTHER > a; touch -r .git/time a",
        "git config core.trustctime false; touch -r a .git/time; echo OTHER > a; touch -r .git/time a",
        "echo new > b; git add -N b; echo untracked > c",
        f"chmod 600 a; ln a twin; ln -s a link; touch empty; mkfifo pipe; {ADD}",
        f"""echo odd > "$(printf 'caf\\351\\n100644 0 0\\tx')"; {ADD}""",
        "git update-index --index-version 4 --split-index",
        f"mkdir inner; (cd inner; git init -q; echo inner > a; {ADD})",
    ],
)
async def test_deleted_files_come_back_exactly_whatever_git_made_of_them(bench, line):
    start(bench.work, line)
    await bench.turn("rm -f pipe")
    assert PLAIN.encode() not in copied(bench)
    before = picture(bench.work)
    await bench.turn("find . -name .git -prune -o ! -type d -exec rm {} +")
    assert await bench.undo() == [] and picture(bench.work) == before


@pytest.mark.parametrize("init", ["", "--object-format=sha256"])
async def test_packed_files_are_not_copied_and_outlive_their_repository(bench, init, monkeypatch):
    monkeypatch.setattr(packs, "BATCH_BYTES", 10)
    start(bench.work, init=init)
    shell(bench.work, f"echo loose > b; {ADD}; echo edited > a")
    before = picture(bench.work)
    await bench.turn("true")
    assert copied(bench) == b"edited\nloose\n"
    await bench.checkpoints.close()
    bench.restart()
    await bench.turn("rm -rf .git *")
    [note] = await bench.undo()
    assert "git's own files" in note and picture(bench.work) == before


async def test_a_filter_counts_in_a_workspace_below_the_top(bench):
    top = bench.work
    start(top, f"mkdir -p s/d; echo 's/d/a filter=rot' > .gitattributes; echo word | tee s/d/a > s/b; {ROT13}")
    bench.work = top / "s"
    await bench.turn("true")
    assert copied(bench) == b"word\n"
    await bench.turn("rm -r *")
    assert await bench.undo() == [] and shell(bench.work, "cat d/a b") == "word\nword\n"


async def test_a_file_that_is_touched_or_made_executable_keeps_its_content(bench):
    start(bench.work)
    before = picture(bench.work)
    await bench.turn("chmod +x a")
    await bench.turn("touch plain")
    assert await bench.undo() == [] and picture(bench.work) == before
    with pytest.raises(Refusal):
        await bench.undo()


async def test_packs_that_git_has_dropped_serve_until_they_are_let_go(bench):
    start(bench.work)
    await bench.turn("true")
    shell(bench.work, "mkdir ../other; ln .git/objects/pack/* ../other")  # as another workspace's checkpoints do
    without_packs = bench.checkpoints.disk_bytes()
    shell(bench.work, "git rm -q --cached a; git commit -q --amend --allow-empty -m other")
    shell(bench.work, "git reflog expire --expire=now --all; git gc -q --prune=now")
    assert bench.checkpoints.disk_bytes() > without_packs
    await bench.turn("rm a")
    await tidy(bench)
    assert not list(bench.folder.glob("*.packs"))
    assert await bench.undo() == [] and (bench.work / "a").read_text() == "other\n"


@pytest.mark.parametrize("line", ["rm -r d", "echo clean > d/key", "echo more >> d/key"])
async def test_a_secret_in_a_pack_is_restored_from_git_and_never_copied(bench, line):
    start(bench.work, f"mkdir d; echo {TOKEN} | tee d/key > .env; {ADD}")
    bench.secrets.add(TOKEN)
    before = picture(bench.work)
    await bench.turn(line)
    after = picture(bench.work)
    holders = [bytes(bench.work / ".env"), bytes(bench.work / "uncovered/.env")]
    assert bench.checkpoints.unkept_files(bytes(bench.work), holders) - {bytes(bench.work / "d/key")} == {holders[0]}
    await bench.undo(force=">>" in line)  # which overwrites a credential that has no copy
    assert picture(bench.work) == before
    if ">>" not in line:
        await bench.checkpoints.work(EVERYWHERE, lambda it: UndoStack(bench.checkpoints, it, "session").redo(False))
        assert picture(bench.work) == after
        assert await bench.undo() == [] and picture(bench.work) == before
    assert TOKEN.encode() not in bench.stored() + await bench.recorded()


async def test_a_secret_that_git_no_longer_has_is_named(bench):
    start(bench.work, f"echo {TOKEN} > key; {ADD}")
    bench.secrets.add(TOKEN)
    await bench.turn("rm -rf key a .git/objects/pack")
    assert await bench.undo() == ["key was left as it is: it held a credential, and git no longer has it"]
    assert sorted(picture(bench.work)) == ["a", "plain"]


async def test_the_loss_of_one_pack_costs_no_file_of_another(bench, monkeypatch):
    monkeypatch.setattr(packs, "MOST_DAMAGED", 4)
    start(bench.work)
    [first] = bench.work.glob(".git/objects/pack/*.pack")
    shell(bench.work, f"for n in $(seq 9); do echo $n > $n; done; {ADD}")
    pack(bench.work, "-dq")
    await bench.turn("true")
    [second] = (link for link in bench.folder.glob("*.packs/objects/pack/*.pack") if link.name != first.name)
    second.unlink()
    await bench.turn("rm *")
    assert len(await bench.undo()) == 9 and sorted(picture(bench.work)) == ["a", "plain"]


async def test_neither_a_damaged_blob_nor_a_failure_of_git_costs_other_files(bench, monkeypatch):
    start(bench.work, f"head -c 5000 /dev/urandom > b; {ADD}")
    [path] = bench.work.glob(".git/objects/pack/*.pack")
    path.chmod(0o600)
    path.write_bytes(path.read_bytes().replace((bench.work / "b").read_bytes()[2000:2020], bytes(20)))
    await bench.turn("true")
    git, codes = packs.git, [()]  # no exit code will do, once

    def failing_once(*arguments, **options):
        return git(*arguments, **options | {"codes": codes.pop()} if codes else options)

    monkeypatch.setattr(packs, "git", failing_once)
    await bench.turn("rm *")
    assert await bench.undo() == ["b was left as it is: the copy is gone"] and not codes
    assert sorted(picture(bench.work)) == ["a", "plain"]


@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_bytes(bytes(200))], ids=["gone", "zeroed"])
async def test_a_damaged_pack_is_named_and_never_restored(bench, damage):
    start(bench.work)
    await bench.turn("true")
    [link] = bench.folder.glob("*.packs/objects/pack/*.pack")
    link.chmod(0o600)
    damage(link)
    await bench.turn("echo new | tee a made")
    assert await bench.undo() == ["a was left as it is: the copy is gone"]
    assert sorted(picture(bench.work)) == ["a", "plain"]


@pytest.mark.parametrize("damage", [shutil.rmtree, lambda path: (path / "HEAD").write_text("")], ids=["gone", "empty"])
async def test_files_are_copied_if_a_power_cut_took_the_links(bench, damage):
    start(bench.work)
    await bench.checkpoints.begin(Span(Owner("session", 0), bytes(bench.work), True, b"touch made"))
    (bench.work / "made").touch()
    await bench.checkpoints.close()
    bench.restart()
    assert bench.checkpoints.is_cold(bytes(bench.work))
    damage(*bench.folder.glob("*.packs"))
    await bench.turn("rm a")
    assert await bench.undo() == await bench.undo() == []
    assert sorted(picture(bench.work)) == ["a", "plain"] and (bench.work / "a").read_text() == "other\n"


@pytest.mark.parametrize(
    "line",
    [
        "mv .git/objects/pack ../pack; ln -s ../../../pack .git/objects/pack",
        'for p in .git/objects/pack/*.pack; do mv $p ..; ln -s "$PWD/../${p##*/}" $p; done',
        "echo damaged > .git/index",
        "git config filter.once.clean cat",
    ],
)
async def test_files_are_copied_from_a_repository_that_is_odd(bench, line):
    start(bench.work)
    shell(bench.work, line)
    await bench.turn("true")
    assert PLAIN.encode() in copied(bench)


async def test_files_are_copied_from_another_file_system(bench):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        if os.stat(other).st_dev == bench.work.stat().st_dev:
            pytest.skip("the tests' own folder is on that file system")
        bench.work = Path(os.path.realpath(other))
        start(bench.work)
        await bench.turn("true")
        assert PLAIN.encode() in copied(bench) and not list(bench.folder.glob("*.packs"))


async def test_what_a_killed_first_scan_left_is_removed(bench):
    start(bench.work)
    await bench.turn("true")
    await bench.checkpoints.work(EVERYWHERE, lambda ledger: ledger.run("DELETE FROM folders"))
    await bench.checkpoints.close()
    bench.restart()
    await tidy(bench)
    assert not [path for path in bench.folder.iterdir() if path.suffix in (".copies", ".packs")]
