"""A write that inotify does not report is found before a turn can overwrite it."""

import mmap
import os
import time
from contextlib import contextmanager

import pytest
import trio
import trio.testing

from sessions.system import git
from sessions.workspace import roll_call, tree, trees
from sessions.workspace.git_index import indexable_before
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.spans import Owner, Span
from tests.support.trees import make_repository, pack, picture, shell

pytestmark = pytest.mark.needs("git")

# Each length of padding, names that sort around a slash, and names that git would quote or refuse.
NAMES = [*("n" * length for length in range(1, 9)), "d.x", "d/e/f", "d0", ".GIT/x", os.fsdecode(b'caf\xe9 *\n"')]


@contextmanager
def through_a_link(path):
    other = next(parent for parent in path.parents if parent.name == "work").with_name("other")
    other.hardlink_to(path)
    other.write_text("mine")
    other.unlink()
    yield


@contextmanager
def through_a_mapping(path):
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"mine"
        yield


async def next_second():
    now = time.time_ns()
    while indexable_before(time.time_ns()) <= now:
        await trio.sleep(0.01)


@pytest.fixture
async def large(bench, monkeypatch):
    """A tree that counts as large, and has had a turn. All of its files are old enough for git to check."""
    monkeypatch.setattr(roll_call, "FEWEST_FILES", 0)
    monkeypatch.setattr(tree, "FEWEST_FILES", 0)
    for name in NAMES:
        (bench.work / name).parent.mkdir(parents=True, exist_ok=True)
        (bench.work / name).write_text("same")
    shell(bench.work, "touch empty; ln -s n link; touch -d 1960-01-01 early; touch -d 2200-01-01 late")
    await next_second()
    await bench.turn("true")
    return bench


@pytest.mark.parametrize("write", [through_a_link, through_a_mapping])
async def test_in_a_small_tree(bench, write):
    (bench.work / "a").write_text("same")
    await bench.turn("true")
    with write(bench.work / "a"):
        await bench.turn("rm a")
    assert await bench.undo() == [] and (bench.work / "a").read_text() == "mine"


async def test_in_a_large_tree_whatever_came_between(large, monkeypatch):
    async def rest():
        monkeypatch.setattr(trees, "IDLE_TREE_S", 0)
        await large.checkpoints.work(EVERYWHERE, large.checkpoints.tidy)

    async def restart():
        await large.checkpoints.close()
        large.restart()

    async def job():
        await large.checkpoints.begin(Span(Owner("other", 1), bytes(large.work), is_tree=True, in_background=True))

    names = iter(NAMES)
    for between in (trio.lowlevel.checkpoint, rest, restart, job):
        for write in (through_a_link, through_a_mapping):
            with write(path := large.work / next(names)):
                await between()
                await large.turn(f"rm {path.name}")
            assert await large.undo(force=between is job) == [] and path.read_text() == "mine"


async def test_git_names_exactly_the_files_that_changed(large, monkeypatch):
    looked_at, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda name, **at: looked_at.extend([name] * len(at)) or lstat(name, **at))
    await large.turn("true")
    assert looked_at == []
    await large.turn("rm empty; mkdir empty")
    looked_at.clear()
    for name in NAMES:
        with through_a_link(large.work / name):
            continue
    await large.turn("true")
    assert sorted(looked_at) == sorted(os.fsencode(os.path.basename(name)) for name in NAMES)


async def test_a_second_write_in_the_same_second_and_of_the_same_size_is_found(large):
    await next_second()
    (large.work / "n").write_text("once")
    await trio.sleep(0.05)  # its stamp has settled, but git may compare whole seconds
    await large.turn("true")
    await large.checkpoints.close()
    large.restart()
    (large.work / "n").write_text("mine")
    await large.turn("rm n")
    assert await large.undo() == [] and (large.work / "n").read_text() == "mine"


async def test_a_file_that_is_newer_than_the_index_is_checked(large):
    await large.turn("mkdir new; echo same > new/file")
    with through_a_link(large.work / "new/file"):
        await large.turn("rm -r new")
    assert await large.undo() == [] and (large.work / "new/file").read_text() == "mine"


async def test_what_changed_while_the_daemon_was_down_is_the_users(large):
    await large.checkpoints.close()
    large.restart()
    shell(large.work, "rm n nn; mkdir nn; echo mine > nn/x; mv d/e e; ln -s ../e d/e; chmod 600 d0; echo mine > empty")
    before = picture(large.work)
    await large.turn("rm -r *")
    assert await large.undo() == [] and picture(large.work) == before


async def test_without_git_the_files_are_still_checked_and_it_is_tried_once(large, monkeypatch):
    attempts = []
    monkeypatch.setattr(git, "system_program", attempts.append)
    await large.turn("true")
    with through_a_link(large.work / "n"):
        await large.turn("rm n")
    assert await large.undo() == [] and (large.work / "n").read_text() == "mine" and attempts == ["git"]


async def test_the_index_is_written_between_turns(large, monkeypatch):
    large.checkpoints.prepare_next_turn(bytes(large.work))
    await trio.testing.wait_all_tasks_blocked()
    await large.checkpoints.work(EVERYWHERE, lambda _: None)
    monkeypatch.delattr(roll_call, "write_index")
    with through_a_link(large.work / "n"):
        await large.turn("rm n")
    assert await large.undo() == [] and (large.work / "n").read_text() == "mine"


async def test_an_index_that_was_cleaned_away_is_written_again(large):
    await large.turn("true")
    next(large.folder.glob("*.roll/index")).unlink()
    with through_a_link(large.work / "n"):
        await large.turn("rm n")
    assert await large.undo() == [] and (large.work / "n").read_text() == "mine"


async def test_a_tree_that_was_made_ready_for_a_turn_is_checked_at_its_first_command(bench):
    (bench.work / "a").write_text("same")
    bench.seq, bench.since_ns = 1, time.time_ns()
    await bench.checkpoints.warm(bytes(bench.work))
    with through_a_link(bench.work / "a"):
        await bench.command("rm a")
    assert await bench.undo() == [] and (bench.work / "a").read_text() == "mine"


async def test_a_write_that_is_found_beside_a_command_is_not_taken_for_its_work(bench):
    (bench.work / "a").write_text("same")
    await bench.turn("touch x")
    with through_a_link(bench.work / "a"):
        await bench.command("ln x y")
    assert len(await bench.undo()) == 1
    assert picture(bench.work).keys() == {"a"} and (bench.work / "a").read_text() == "mine"


async def test_a_repository_in_place_of_a_deleted_tree_is_checked(large):
    await large.turn("true")
    await large.turn('rm -r "$PWD"')
    make_repository(large.work, {"other": "same"})
    pack(large.work)
    await large.turn("true")
    with through_a_link(large.work / "other"):
        await large.turn("rm other")
    assert await large.undo() == [] and (large.work / "other").read_text() == "mine"


async def test_a_long_turn_checks_again(bench, monkeypatch):
    (bench.work / "a").write_text("same")
    await bench.turn("true")
    monkeypatch.setattr(trees, "TRUSTED_NS", 0)
    with through_a_link(bench.work / "a"):
        await bench.command("rm a")
    assert await bench.undo() == [] and (bench.work / "a").read_text() == "mine"


async def test_what_a_command_writes_through_a_link_that_it_made_is_undone(bench):
    (bench.work / "a").write_text("mine")
    before = picture(bench.work)
    await bench.turn("true")
    await bench.command("ln a b; echo turn > b", shown="ln a b")
    await bench.undo()
    assert picture(bench.work) == before


@pytest.mark.parametrize("killed", [False, True])
async def test_a_folder_that_no_longer_ignores_itself_is_covered(bench, killed):
    shell(bench.work, "mkdir out; echo '*' > out/.gitignore; echo mine > out/file")
    await bench.turn("true")
    if killed:
        await bench.checkpoints.begin(Span(Owner("other", 1), bytes(bench.work), is_tree=True))
        await bench.checkpoints.close()
        bench.restart()
        await bench.turn("true")
    (bench.work / "out/.gitignore").unlink()
    await bench.turn("rm out/file")
    assert await bench.undo() == [] and (bench.work / "out/file").read_text() == "mine\n"
