import os
import subprocess

import pytest
import trio

from tests.support.tools import FakeContext, eventually

pytestmark = pytest.mark.needs("bwrap", "git")


@pytest.fixture
def outside(tmp_path):
    """Runs a line as the user, in `work`: a repository with one commit."""
    (tmp_path / "home").mkdir()
    (tmp_path / "work").mkdir()
    (tmp_path / "home/.gitconfig").write_text("[user]\nname = t\nemail = t@example.com\n[init]\ndefaultBranch = main\n")

    def run(line):
        environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
        done = subprocess.run(["bash", "-ec", line], cwd=tmp_path / "work", env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run("git init -q; echo one > file; git add .; git commit -qm one")
    return run


@pytest.fixture
def jailed(shell, tmp_path, outside):
    async def run(line, workspace="work", **options):
        context = FakeContext(tmp_path / workspace, "auto", environ={"HOME": str(tmp_path / "home")})
        return await shell.sh(context, line, **options)

    return run


async def test_local_work_reaches_the_repository(jailed, outside):
    outside("git gc -q")
    for line in (
        "git switch -qc topic/a && echo topic > file && git commit -qam topic",
        "git switch -q main && echo main > file && git stash -q",
        "git stash pop -q && git commit -qam main && git tag v1 && git branch spare",
        "git branch -d spare && git switch -q topic/a; ! git rebase main",
        "echo both > file && git add file && git rebase --continue",
        "git mv file moved && git commit -qm moved",
    ):
        result = await jailed(line)
        assert result.code == 0, (line, result)
    assert outside("git log --format=%s%d").split("\n")[:3] == [
        "moved (HEAD -> topic/a)",
        "topic",
        "main (tag: v1, main)",
    ]
    assert (
        outside(
            "git fsck --no-dangling; git status --short; git stash list; find .git -name '*.lock' -o -name 'rebase-*'"
        )
        == ""
    )


@pytest.mark.parametrize(
    "harm",
    [
        "rm -rf .git",
        "rm -rf .git/refs/* .git/logs .git/objects/*",
        "echo junk > .git/refs/heads/main",
        "echo '[core] pager = x' >> .git/config; echo x > .git/hooks/post-commit; echo /tmp > .git/commondir",
        "mkdir .git/rebase-merge; echo 'exec x' > .git/rebase-merge/git-rebase-todo",
        "mkdir -p .git/objects/aa; echo x > .git/objects/aa/" + "a" * 38,
    ],
)
async def test_nothing_in_a_line_harms_history_config_or_hooks(jailed, outside, tmp_path, harm):
    (tmp_path / "work/harm").write_text(harm)
    state = "find .git -type f ! -name index -exec sha1sum {} + | sort"
    before = outside(state)
    for line in ("sh harm", "git add file; sh harm"):
        await jailed(line)
        assert outside(state) == before


async def test_commits_that_a_line_drops_are_kept_from_gc(jailed, outside, tmp_path):
    commit = outside("git switch -qc side; git commit -q --allow-empty -m side; git rev-parse @; git switch -q main")
    (tmp_path / "work/harm").write_text("git branch -D side; git reflog expire --expire=all --all; git gc --prune=now")
    await jailed("git add file; sh harm")
    assert commit in outside("git gc -q --prune=now; git reflog --format=%H TURND_KEPT")


async def test_the_users_work_meanwhile_is_never_overwritten(jailed, outside, tmp_path):
    async def as_the_user(line):
        await eventually((tmp_path / "work/started").exists)
        outside(f"{line}; rm started")

    line = "echo a >> file; git commit -qam jail; touch started; while test -e started; do sleep 0.01; done"
    async with trio.open_nursery() as nursery:
        nursery.start_soon(as_the_user, "git update-index --index-version 4")  # as an editor's refresh rewrites it
        assert (await jailed(line)).code == 0
        nursery.start_soon(as_the_user, "git commit -q --allow-empty -m user")
        result = await jailed(line)
    assert (result.code, "someone else changed" in result.stderr) == (1, True)
    assert outside("git log --format=%s; git log -1 --format=%s TURND_KEPT").split() == ["user", "jail", "one", "jail"]


async def test_a_linked_worktree_and_a_subfolder_commit_and_leave_the_main_checkout_alone(jailed, outside, shell):
    outside("git worktree add -q ../linked; mkdir ../linked/sub")
    line = "echo two > file && git add file && git commit -qm two && git status --short"
    assert (await jailed(line, "linked")).code == 0
    assert (await jailed("echo x > .git", "linked")).code == 1
    assert (await jailed(f"cat ../file && {line}", "linked/sub")).stdout == "two\n"
    assert outside("git log --format=%s linked; git log --format=%s; git status -s").split() == [
        "two",
        "two",
        "one",
        "one",
    ]


async def test_git_may_replace_a_file_with_a_secret_only_if_it_is_committed(shell, outside, tmp_path):
    outside("git switch -qc keys; echo key | tee clean edited; git add .; git commit -qm keys; echo new > edited")
    context = FakeContext(tmp_path / "work", "auto")
    context.unkept_files = [str(tmp_path / "work" / name) for name in ("clean", "edited")]
    assert (await shell.sh(context, "rm clean")).code == 1
    await shell.sh(context, "git switch -qf main")
    assert outside("ls; cat edited").split() == ["edited", "file", "new"]


async def test_nested_repositories_and_hooks_in_the_workspace_are_safe(jailed, outside):
    await jailed("true")
    outside("git clone -q . a/nested; git config core.hooksPath .husky/_; git remote add origin https://me:pw@a.test/")
    for line in ("echo x >> a/nested/.git/config", "mv a b", "echo x > .husky/pre-commit", "grep pw .git/config"):
        assert (await jailed(line)).code == 1, line
    assert (await jailed("cd a/nested && git commit -q --allow-empty -m nested")).code == 0
    assert outside("git -C a/nested log -1 --format=%s") == "nested\n"


async def test_a_repository_that_a_command_makes_is_disarmed(jailed, outside):
    outside("git init -q ../other")
    plant = "git config core.fsmonitor 'touch ran'; git remote add origin https://a.test/; echo x > .git/hooks/pre-push"
    result = await jailed(f"mkdir new far; echo 'gitdir: ../../other/.git' > far/.git; cd new; git init -q; {plant}")
    assert "the jail renamed" in result.stderr
    assert outside("cd new; git status -s; git remote; ls . ../far/.git .git/hooks 2>/dev/null || :") == "origin\n.:\n"
    assert (await jailed("rm -r new far")).code == 0
