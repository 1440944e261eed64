import os
import random
import subprocess
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from protocol.paths import Paths
from sessions.policy import git_files
from sessions.system import git as runner
from sessions.system import programs
from sessions.system.folders import MOST_OPEN, FolderOpener, remove_tree
from sessions.tools.shell.jailing import homes
from sessions.tools.shell.jailing.gitcopy import GitCopy, NotPublished
from sessions.tools.shell.jailing.publishing import Publication
from sessions.tools.shell.jailing.repositories import Repository


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return str(path)


@pytest.fixture
def git_hangs(tmp_path, monkeypatch):
    hanging = program(tmp_path / "bin/git", "exec sleep 600")
    monkeypatch.setattr(runner, "system_program", lambda _: hanging)
    for module, name in ((runner, "PATIENCE_S"), (homes, "GIT_SECONDS"), (git_files, "GIT_SECONDS")):
        monkeypatch.setattr(module, name, 0.05)


@pytest.mark.needs("git")
def test_a_git_in_the_workspace_is_never_run_though_it_leads_the_path(tmp_path, monkeypatch):
    program(tmp_path / ".venv/bin/git", "echo planted")
    monkeypatch.setenv("PATH", f"{tmp_path}/.venv/bin:{os.environ['PATH']}")
    assert runner.git(str(tmp_path), "version").startswith(b"git version")

    monkeypatch.setenv("PATH", f"{tmp_path}/.venv/bin")
    monkeypatch.setattr(programs, "SYSTEM_PATH", str(tmp_path / "nothing"))
    (tmp_path / ".venv/bin").chmod(0o555)
    with pytest.raises(runner.GitError, match="not installed"):
        runner.git(str(tmp_path), "version")


def test_a_private_home_is_furnished_though_git_hangs(tmp_path, git_hangs):
    paths, work = Paths({"HOME": str(tmp_path), "TURND_HOME": str(tmp_path / "turnd")}), str(tmp_path)
    with capture_logs() as logged:
        assert homes.furnish(paths, work, work, work, {}) == []
    assert [line["error"] for line in logged] == ["git config took over 0.05 s"]
    assert "auto" in next(tmp_path.rglob(".gitconfig")).read_text()


def test_nothing_is_published_if_git_hangs(tmp_path, git_hangs):
    (packs := tmp_path / "copy/git/objects/pack").mkdir(parents=True)
    (packs / "new.pack").write_bytes(b"PACK")
    with pytest.raises(NotPublished, match="git index-pack took over"):
        Publication(GitCopy(Repository.at(str(tmp_path)), str(tmp_path / "copy"), 0o022)).run()


@pytest.mark.needs("git")
def test_a_failed_question_to_git_is_logged_and_gets_the_cautious_answer(tmp_path):
    root, files = str(tmp_path), [str(tmp_path / ".env")]
    with capture_logs() as logged:
        assert git_files.any_tracked(root, files)  # no repository, which is no news
        subprocess.run(["git", "init", "-q", root], env={"PATH": os.environ["PATH"]}, check=True)
        assert git_files.any_tracked(root, files) and not logged
        (tmp_path / ".git/index").write_text("damaged")
        assert git_files.tracked(root, files) == set()
    assert [line["error"].partition(":")[0] for line in logged] == ["git ls-files failed"]


@pytest.mark.parametrize("content", [b"gitdir: ../caf\xe9 \r\n", b"../caf\xe9 \n", b"gitdir: ../caf\xe9 \0more"])
def test_a_pointer_file_is_read_as_git_reads_it(tmp_path, content):
    (tmp_path / ".git").write_bytes(content)
    assert os.fsencode(runner.pointed_to(str(tmp_path / ".git"))) == bytes(tmp_path) + b"/../caf\xe9 "


def test_a_pipe_or_a_folder_points_nowhere(tmp_path):
    os.mkfifo(tmp_path / ".git")
    assert runner.pointed_to(str(tmp_path / ".git")) is None and runner.pointed_to(str(tmp_path)) is None


def test_a_locked_tree_is_removed_and_what_it_links_to_is_left_alone(tmp_path):
    (tmp_path / "tree/a/b").mkdir(parents=True)
    (tmp_path / "other").mkdir(0o500)
    (tmp_path / "tree/a/link").symlink_to(tmp_path / "other")
    for name in ("tree/a/b", "tree/a", "tree"):
        (tmp_path / name).chmod(0)
    remove_tree(str(tmp_path / "tree"))
    assert os.listdir(tmp_path) == ["other"] and (tmp_path / "other").stat().st_mode & 0o777 == 0o500


def test_an_opener_reaches_any_folders_in_any_order_with_few_descriptors_and_follows_no_symlink(tmp_path):
    dice, paths = random.Random(1), [tmp_path]
    for _ in range(200):
        paths.append(dice.choice(paths[-3:]) / dice.choice(["a", "ab", "b"]))
        paths[-1].mkdir(exist_ok=True)
    (tmp_path / "link").symlink_to(paths[1])
    before = len(os.listdir("/proc/self/fd"))
    with closing(FolderOpener()) as opener:
        for path in dice.choices(paths, k=500):
            assert os.fstat(opener.open(bytes(path) + dice.choice([b"", b"/"]))).st_ino == path.stat().st_ino
            assert len(os.listdir("/proc/self/fd")) <= before + MOST_OPEN
        with pytest.raises(NotADirectoryError):
            opener.open(bytes(tmp_path / "link" / "a"))
    assert len(os.listdir("/proc/self/fd")) == before
