"""Random git work in the jail, and the same work done directly on a twin. GIT_TWIN_SEEDS=100 tries more of it."""

import os
import random
import subprocess

import pytest

from tests.support.tools import FakeContext

pytestmark = pytest.mark.needs("bwrap", "git")

LINES = 25
CONFIG = "[user]\nname = t\nemail = t@example.com\n[init]\ndefaultBranch = main\n[core]\neditor = true\n"
SET_UP = """
git init -q; echo up.git > .gitignore; echo 0 | tee a b; git add .; git commit -qm first
git clone -q . ../up; cd ../up
for to in main far; do git switch -qC $to; for i in 1 2; do echo $i > $to; git add .; git commit -qm $i; done; done
git tag -am released released; git clone -q --bare . ../work/up.git; cd ../work; git remote add origin ./up.git
"""
STATE = """
git for-each-ref; git symbolic-ref HEAD; git rev-parse HEAD; git ls-files -s; git stash list; git status
git reflog --format='%gD %H' HEAD --branches; git config --local -l | sort; cat .git/shallow
git fsck --no-dangling --connectivity-only; find .git -name '*.lock' -o -name 'tmp_obj*'; tail *
"""
BRANCHES = ("main", "main", "topic", "topic/a", "topic/a/b", "far", "é")
WORK = (
    *("echo {n} >> {file}; git add {file}", "echo {n} > {file}; git add . && git commit -qm {n}") * 3,
    *("git commit -qam {n}", "git commit -q --amend -m {n}", "git mv {file} c", "git rm -q {file}"),
    *("git switch {branch}", "git switch -c {branch}", "git checkout -b {branch} origin/far") * 2,
    *("git switch --detach @~", "git branch {branch}", "git branch -d {branch}", "git branch -c {branch}"),
    *("git branch -m {branch}", "git branch -m {branch} {other}", "git branch -u origin/main"),
    *("git tag v/{n}", "git tag -am {n} v", "git revert --no-edit @"),
    *("echo {n} > {file}; git stash -u", "git stash", "git stash pop", "git stash branch {branch}"),
    *("git merge {branch}", "git merge --autostash --no-ff {branch}", "git merge --abort", "git merge origin/far"),
    *("git rebase {branch}", "git rebase --autostash {branch}", "git rebase --apply {branch}", "git rebase --abort"),
    *("git add . && git rebase --continue", "git cherry-pick {branch}", "git cherry-pick ..{branch}"),
    *("git cherry-pick --abort", "git reset @~", "git reset --hard {branch}", "git reset --soft @~"),
    *("git fetch", "git fetch --prune origin", "git fetch --depth 1", "git fetch --unshallow", "git fetch --deepen 1"),
    *("git pull --rebase origin main", "git bisect start @ @~2", "git bisect reset"),
)


def line_of(rng):
    def one():
        branch, other = rng.choices(BRANCHES, k=2)
        return rng.choice(WORK).format(n=rng.randrange(1000), file=rng.choice("ab"), branch=branch, other=other)

    return rng.choice(("; ", " && ")).join(one() for _ in range(rng.randint(1, 4)))


@pytest.mark.parametrize("seed", range(int(os.environ.get("GIT_TWIN_SEEDS", "1"))))
async def test_git_does_in_the_jail_what_it_does_outside(shell, tmp_path, seed):
    def directly(folder, line):
        options = {"cwd": tmp_path / folder, "env": environ, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.run(["bash", "-c", line], text=True, **options)

    rng, date = random.Random(seed), "2020-01-01T00:00:00Z"
    environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home")}
    environ |= {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
    for folder in ("home", "work"):
        (tmp_path / folder).mkdir()
    (tmp_path / "home/.gitconfig").write_text(CONFIG)
    assert directly("work", f"set -e; {SET_UP} cp -a . ../twin").returncode == 0
    lines = []
    for _ in range(LINES):
        if rng.random() < 0.15:
            for folder in ("work", "twin"):
                directly(folder, "git pack-refs --all; git repack -dq")
        lines.append(line := line_of(rng))
        result = await shell.sh(FakeContext(tmp_path / "work", "auto", environ=environ), line)
        expected = directly("twin", line)
        story = "\n".join([*lines, result.stderr, expected.stdout])
        assert (result.code, "the jail" in result.stderr) == (expected.returncode, False), story
        assert directly("work", STATE).stdout == directly("twin", STATE).stdout, story
