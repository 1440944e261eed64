"""What checkpoints leave out is named, and what they keep is bounded."""

import os
import shutil
import threading
from pathlib import Path

import pytest
import trio
import trio.testing

from sessions.system.stamps import UNSETTLED, stamp_to_keep
from sessions.workspace import checkpoints, disk, patch, survey, tree, trees
from sessions.workspace.checkpoints import Checkpoints, Refusal, Uncovered
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.undo_stack import UndoStack
from tests.support.checkpoints import TOKEN
from tests.support.trees import make_repository, picture, shell

pytestmark = pytest.mark.needs("git")


async def test_what_has_no_copy_is_named_and_the_rest_is_restored(bench, monkeypatch):
    monkeypatch.setattr(disk, "LARGEST_FILE", 100)
    bench.secrets.add(TOKEN)
    make_repository(bench.work, {".gitignore": "built/\n*.local\n", "a": "a", "large": "x" * 101, "key": TOKEN})
    shell(bench.work, "mkdir built inner; touch built/x; echo mine > small.local; git -C inner init -q")
    await bench.turn("rm -rf a large key built inner small.local")
    assert sorted(note.partition(" was left")[0] for note in await bench.undo()) == [
        "built",
        "inner/.git",
        "key",
        "large",
    ]
    assert sorted(picture(bench.work)) == [".gitignore", "a", "inner", "small.local"]
    assert TOKEN.encode() not in bench.stored()


async def test_files_come_back_after_their_repository_is_gone(bench):
    make_repository(bench.work, {".gitattributes": "* text\n", "a": "a\r\n"})
    before = picture(bench.work)
    await bench.turn("rm -rf .git .gitattributes a")
    assert "git's own files" in (await bench.undo())[0] and picture(bench.work) == before


async def test_a_copy_is_dropped_once_its_secret_is_known(bench):
    (bench.work / "settings").write_text(TOKEN)
    await bench.turn("true")
    assert TOKEN.encode() in bench.stored()
    bench.secrets.add(TOKEN)
    await bench.turn("true")
    assert TOKEN.encode() not in bench.stored()
    assert bench.checkpoints.unkept_files(bytes(bench.work)) == {bytes(bench.work / "settings")}


@pytest.mark.parametrize(("limit", "value", "most_read"), [("MOST_FILES", 39, 0), ("MOST_BYTES", 399, 10)])
async def test_a_workspace_past_a_limit_is_named_without_being_copied(bench, monkeypatch, limit, value, most_read):
    for number in range(40):
        (bench.work / str(number)).write_text("0123456789")
    read, read_in = [], disk.read_in
    monkeypatch.setattr(survey, limit, value)
    monkeypatch.setattr(disk, "read_in", lambda *arguments: read.append(1) or read_in(*arguments))
    for _ in range(2):
        with pytest.raises(Uncovered, match="the folder has over"):
            await bench.turn("true")
    assert len(read) <= most_read and "not all that the turn changed" in (await bench.undo())[0]


async def test_the_oldest_turns_go_first_when_room_runs_out(bench, monkeypatch):
    monkeypatch.setattr(checkpoints, "MOST_HISTORY_BYTES", 350_000)
    for number in range(5):
        await bench.turn(f"head -c 100000 /dev/urandom > {number}")
    await bench.checkpoints.work(EVERYWHERE, bench.checkpoints.tidy)
    assert os.path.getsize(bench.folder / "ledger.db") <= 350_000
    assert await bench.undo() == await bench.undo() == []
    with pytest.raises(Refusal, match="disk limit"):
        await bench.undo()
    assert sorted(picture(bench.work)) == ["0", "1", "2"]


async def test_undoing_an_undo_removes_the_folders_that_it_needed(bench):
    shell(bench.work, "mkdir d; touch d/a d/b")
    await bench.turn("rm d/a")
    shutil.rmtree(bench.work / "d")
    await bench.undo()
    assert sorted(picture(bench.work)) == ["d", "d/a"]
    await bench.checkpoints.work(EVERYWHERE, lambda ledger: UndoStack(bench.checkpoints, ledger, "session").redo(False))
    assert not picture(bench.work)


async def test_long_work_in_one_folder_holds_up_no_other_even_while_an_undo_waits(bench, nursery):
    release = threading.Event()
    await bench.turn("true")
    nursery.start_soon(bench.checkpoints.work, b"/elsewhere", lambda _: release.wait())
    await trio.testing.wait_all_tasks_blocked()
    nursery.start_soon(bench.checkpoints.work, EVERYWHERE, lambda _: None)
    await trio.testing.wait_all_tasks_blocked()
    try:
        with trio.fail_after(30):
            await bench.checkpoints.work(bytes(bench.work), lambda _: None)
    finally:
        release.set()


async def test_a_later_command_that_changes_nothing_needs_no_thread_and_hides_no_later_change(bench, monkeypatch):
    make_repository(bench.work, {"a": "a", ".gitignore": "built/\n"})
    await bench.turn("true")
    with monkeypatch.context() as patched:
        patched.delattr(Checkpoints, "work")
        await bench.command("cat a")
    (bench.work / "mine").touch()
    await bench.turn("rm a")
    await bench.undo()
    assert sorted(picture(bench.work)) == [".gitignore", "a", "mine"]


async def test_a_large_tree_is_made_ready_ahead_of_a_command_and_finds_what_inotify_missed(bench, monkeypatch):
    root = bytes(bench.work)
    make_repository(bench.work, {"a": "a", "large": "x" * trees.LARGE_BYTES})
    assert not bench.checkpoints.is_cold(root)  # it has no copy yet
    await bench.turn("true")
    assert not bench.checkpoints.is_cold(root)
    shell(bench.work, "ln a ../other; echo mine > ../other; rm ../other")
    monkeypatch.setattr(trees, "IDLE_TREE_S", 0)
    await bench.checkpoints.work(EVERYWHERE, bench.checkpoints.tidy)
    assert bench.checkpoints.is_cold(root)
    await bench.checkpoints.warm(root)
    with monkeypatch.context() as patched:
        patched.delattr(disk, "names_in")
        await bench.turn("true")
    await bench.turn("rm a")
    assert await bench.undo() == [] and (bench.work / "a").read_text() == "mine\n"


async def test_what_a_new_repository_tracks_in_an_ignored_folder_is_covered(bench):
    shell(bench.work, "echo dist > .gitignore; mkdir dist; echo mine > dist/x")
    await bench.turn("true")
    shell(bench.work, "git init -q; git add -f dist/x")
    await bench.turn("echo turn > dist/x")
    assert await bench.undo() == [] and (bench.work / "dist/x").read_text() == "mine\n"


@pytest.mark.parametrize("damage", [lambda copies: b"", lambda copies: bytes(len(copies))], ids=["cut", "zeroed"])
async def test_a_damaged_copy_is_never_restored_and_touches_no_other_file(bench, damage):
    make_repository(bench.work, {"deleted": "one", "changed": "two", "touched": "three", "other": "four"})
    while UNSETTLED in (stamp_to_keep(str(path)) for path in bench.work.iterdir()):  # or they would be copied again
        await trio.sleep(0.005)
    await bench.turn("true")
    [copies] = bench.folder.glob("*.copies")
    copies.write_bytes(damage(copies.read_bytes()))
    await bench.turn("rm deleted; echo new | tee changed made; touch touched")
    assert sorted(await bench.undo()) == [
        f"{name} was left as it is: the copy is gone" for name in ("changed", "deleted")
    ]
    await bench.turn("rm touched")
    await bench.undo()
    assert sorted(picture(bench.work)) == ["changed", "other", "touched"]
    assert (bench.work / "touched").read_text() == "three"


async def test_a_patch_that_is_too_large_shows_the_shallowest_files_and_names_the_rest(bench, monkeypatch):
    monkeypatch.setattr(patch, "MOST_PATCH_BYTES", 2000)
    await bench.turn("mkdir deep; for n in 1 2 3; do seq 200 > deep/$n; done; echo real > top")

    def describe(ledger):
        return patch.patch(ledger, UndoStack(bench.checkpoints, ledger, "session").net_changes(), bytes(bench.work))

    text, notes = await bench.checkpoints.work(EVERYWHERE, describe)
    assert "+real" in text and "deep/1" in text and len(notes) == 2 and "deep/3 is left out" in notes[1]


@pytest.fixture
async def rested(bench, monkeypatch):
    """A tree that counts as large, and has been idle."""
    monkeypatch.setattr(tree, "FEWEST_FILES", 3)
    monkeypatch.setattr(trees, "IDLE_TREE_S", 0)
    shell(bench.work, "for d in a b c; do mkdir $d; echo old > $d/file; done")
    await bench.turn("true")
    await bench.checkpoints.work(EVERYWHERE, bench.checkpoints.tidy)
    return bench


async def test_a_command_after_a_rest_lists_no_folder(rested, monkeypatch):
    shell(rested.work, "echo mine > a/file")
    before = picture(rested.work)
    with monkeypatch.context() as patched:
        patched.delattr(disk, "names_in")
        await rested.turn("echo turn | tee a/file b/file")
    assert await rested.undo() == [] and picture(rested.work) == before


async def test_resting_trees_keep_only_so_many_watches(rested, monkeypatch):
    def instances():
        return sum(os.path.realpath(link).endswith("inotify") for link in Path("/proc/self/fd").iterdir())

    before = instances()
    monkeypatch.setattr(trees, "MOST_RESTING_WATCHES", 3)
    await rested.checkpoints.work(EVERYWHERE, rested.checkpoints.tidy)
    assert instances() == before - 1
