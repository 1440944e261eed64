import errno
import os
import re
import subprocess
from itertools import count

import pytest
import trio

from sessions.tools.function import ToolError
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.jailing import git_writes, leftovers
from sessions.tools.shell.jailing.gitcopy import GitCopy
from sessions.tools.shell.jailing.mounts import Mounts
from sessions.tools.shell.jailing.publishing import Publication
from sessions.tools.shell.jailing.repositories import Repository
from sessions.tools.shell.keepers import Child, Keepers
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
        "git config branch.main.remote 'ext::sh -c x'",
        "echo junk > .git/shallow",
        "echo " + "a" * 40 + " > .git/refs/heads/main",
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


async def test_the_users_work_meanwhile_is_never_overwritten(meanwhile, outside):
    line = "echo a >> file; git commit -qam jail"
    result, _ = await meanwhile(line, "git update-index --index-version 4")  # as an editor's refresh rewrites it
    assert result.code == 0
    result, _ = await meanwhile(line, "git commit -q --allow-empty -m user")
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


STATE = (
    "git for-each-ref; git symbolic-ref HEAD; git ls-files -s; git reflog; find .git -name '*.lock' -o -name 'tmp_*'"
)
UPSTREAM = """
git init -q ../up; cd ../up; for i in 1 2 3; do echo $i > far; git add .; git commit -qm $i; done
git clone -q --bare . ../work/up.git; cd ../work; git -C up.git config uploadpack.allowFilter true
"""


@pytest.fixture
def meanwhile(jailed, outside, tmp_path):
    """Runs a line in the jail, and one as the user just before that ends. Also returns the state after the user's."""

    async def run(line, users_line):
        async def as_the_user():
            await eventually((tmp_path / "work/started").exists)
            states.append(outside(f"{users_line}; {STATE}; rm started"))

        states = []
        async with trio.open_nursery() as nursery:
            nursery.start_soon(as_the_user)
            result = await jailed(f"{line}; touch started; while test -e started; do sleep 0.01; done")
        return result, states[0]

    return run


async def test_a_branch_takes_the_place_of_its_own_folder_and_keeps_its_upstream(jailed, outside):
    outside("git switch -qc feature/x -t main")
    for name in ("feature", "feature/y/z"):
        assert (await jailed(f"git branch -m {name}")).code == 0
        assert outside("git status -sb; git branch") == f"## {name}...main\n* {name}\n  main\n"


@pytest.mark.parametrize(
    "users_line",
    ["touch .git/index.lock", "git branch new/inner", "git branch -m spare new; git gc -q", "git branch other"],
)
async def test_a_refused_line_changes_nothing_and_what_it_made_has_a_name(meanwhile, outside, monkeypatch, users_line):
    monkeypatch.setattr(git_writes, "LOCK_SECONDS", 0)
    outside("git branch spare; git branch old; echo unsaved > file")
    result, state = await meanwhile("git stash; git branch -m old new; git branch other/inner", users_line)
    assert (result.code, outside(STATE)) == (1, state)
    stash = re.search(r"TURND_KEPT.* (\w+) \(refs/stash\)", result.stderr)[1]
    assert outside(f"rm -f .git/index.lock; git gc -q --prune=now; git stash apply -q {stash}; cat file") == "unsaved\n"


async def test_a_write_that_fails_takes_the_earlier_ones_back(jailed, outside, monkeypatch):
    def rename(source, target, real=os.rename, **options):
        if str(target).endswith("/.git/HEAD"):
            raise OSError(errno.ENOSPC, "No space left on device")
        real(source, target, **options)

    before = outside(f"git switch -qc feature/x; {STATE}")
    monkeypatch.setattr(os, "rename", rename)
    result = await jailed("git commit -q --allow-empty -m made && git branch -m feature")
    assert (result.code, outside(STATE), outside("git log -1 --format=%s TURND_KEPT")) == (1, before, "made\n")


async def test_a_shallow_history_stays_whole(jailed, outside, tmp_path):
    outside(UPSTREAM)
    (tmp_path / "work/harm").write_text("rm .git/shallow")
    for line, code, commits in (
        ("git fetch --depth 1 ./up.git main:up", 0, 1),
        ("git add file; sh harm", 1, 1),
        ("git fetch --unshallow ./up.git main:up", 0, 3),
        ("git fetch --depth 1 ./up.git main:up", 0, 1),
    ):
        assert (await jailed(line)).code == code, line
        assert int(outside("git gc -q --prune=now; git fsck --no-dangling; git rev-list --count up")) == commits
    assert outside("git log --format=%s TURND_KEPT").split() == ["2", "1"]


async def test_only_a_partial_clone_takes_a_partial_fetch(jailed, outside):
    outside(f"{UPSTREAM} git remote add origin ./up.git")
    result = await jailed("git fetch --filter=blob:none origin")
    assert (result.code, "partial clone" in result.stderr, outside("git fsck; git branch -r")) == (1, True, "")
    outside("git config remote.origin.promisor true")
    assert (await jailed("git fetch --filter=blob:none origin")).code == 0
    assert outside("git gc -q; git fsck; git log -1 --format=%s origin/main") == "3\n"


async def test_a_commit_is_refused_and_kept_if_its_content_lies_in_a_folder_that_is_not_published(jailed, outside):
    outside("git config filter.big.clean 'mkdir -p .git/lfs/objects; tee .git/lfs/objects/1 | wc -c'")
    result = await jailed("echo 'big filter=big' > .gitattributes; echo content > big; git add . && git commit -qm big")
    assert (result.code, "lfs/objects/1" in result.stderr) == (1, True)
    kept = outside("git log --format=%s; git log -1 --format=%s TURND_KEPT; cat .git/TURND_KEPT.*/lfs/objects/1")
    assert kept.split() == ["one", "big", "content"]


async def test_git_work_is_refused_as_a_job(jailed, outside):
    with pytest.raises(ToolError, match="Run the git part first"):
        await jailed("git switch -c feature && sleep 60", background=True)
    assert (await jailed("git log; sleep 60", background=True)).job == 1


async def test_a_shell_that_is_cancelled_with_its_command_still_publishes(outside, tmp_path):
    outside("echo unsaved > file")
    async with trio.open_nursery() as nursery:
        shell = Shell(nursery, Keepers(nursery), Jail())
        nursery.start_soon(shell.sh, FakeContext(tmp_path / "work", "auto"), "git stash; touch started; sleep 60")
        await eventually((tmp_path / "work/started").exists)
        nursery.cancel_scope.cancel()
    assert outside("git stash pop -q; cat file") == "unsaved\n"


async def test_a_repository_is_the_users_even_if_it_appears_the_moment_that_a_command_has_ended(
    jailed, outside, monkeypatch
):
    async def slowly(child, real=Child.wait_for_descendants):
        await real(child)
        await cloned.wait()

    cloned = trio.Event()
    monkeypatch.setattr(Child, "wait_for_descendants", slowly)
    await jailed("true")
    outside("git clone -q . nested")
    cloned.set()
    assert (await jailed("echo x >> nested/.git/config")).code == 1


async def test_the_copy_stays_if_the_repository_has_no_room_for_its_objects(jailed, outside, shell, monkeypatch):
    def install(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(git_writes.Writes, "install", install)
    result = await jailed("echo unsaved > file; git stash")
    await eventually(lambda: not shell.commands)
    folder, stash = re.search(r"stays in (\S+), with (\w+) \(refs/stash\)", result.stderr).groups()
    assert outside(f"GIT_ALTERNATE_OBJECT_DIRECTORIES={folder}/objects git show {stash}:file") == "unsaved\n"


@pytest.mark.parametrize("writes", range(5))
def test_the_next_daemon_finishes_a_publication_that_was_cut_short(outside, tmp_path, monkeypatch, writes):
    def put(self, name, draft, real=git_writes.Writes._put):
        if next(done) == writes:
            raise SystemExit
        real(self, name, draft)

    outside("git switch -qc feature/x")
    copy, done = GitCopy(Repository.at(str(tmp_path / "work")), str(tmp_path / "temps/session.1"), 0o022), count()
    copy.make(Mounts())
    outside(f"GIT_OBJECT_DIRECTORY=.git/objects git --git-dir {copy.after} branch -m feature")
    with monkeypatch.context() as killed, leftovers.mark(copy), pytest.raises(SystemExit):
        leftovers.publish_leftovers(str(tmp_path / "temps"))  # which leaves alone a copy that is in use
        killed.setattr(git_writes.Writes, "_put", put)
        killed.setattr(git_writes.Writes, "__exit__", lambda *_: None)
        Publication(copy).run()
    leftovers.publish_leftovers(str(tmp_path / "temps"))
    assert outside("git branch; find .git -name '*.lock'") == "* feature\n  main\n"
    assert "are applied" in leftovers.take_notes(str(tmp_path / "temps/session"))[0]


async def test_a_stash_of_untracked_files_passes_over_those_that_are_read_only(shell, outside, tmp_path):
    outside("mkdir .turnd; echo x | tee .turnd/config.toml 'a [key]' new file")
    context = FakeContext(tmp_path / "work", "auto")
    context.unkept_files = [str(tmp_path / "work/a [key]")]
    assert (await shell.sh(context, "git stash -u")).code == 0
    assert outside("git status -s") == '?? .turnd/\n?? "a [key]"\n'
    assert (await shell.sh(context, "git stash pop && git add .")).code == 0
    assert outside("git diff --cached --name-only").splitlines() == [".turnd/config.toml", "a [key]", "file", "new"]
