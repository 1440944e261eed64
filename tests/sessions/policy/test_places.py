"""Where a command runs, and which rules "always" adds for it."""

import subprocess

import pytest

from protocol.paths import Paths
from sessions.policy.policy import Policy
from sessions.policy.projects import project_of
from sessions.policy.rules import Permissions, check_rule
from tests.sessions.policy.test_policy import HOME, WORK, policy


def git(folder, *arguments):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.test"]
    environ = {"PATH": "/usr/bin:/bin", "HOME": str(folder)}
    subprocess.run(["git", *identity, *arguments], cwd=folder, env=environ, check=True, capture_output=True)


@pytest.mark.parametrize(
    "command",
    [
        *("ls -la", "cd src && grep -rn 'a\\|b' . 2>/dev/null | head -5", "cat a || echo none", "sed -n 1,5p a"),
        *("git -C sub --no-pager log -p", "git branch -a", "git stash list", "git config user.name", "git remote -v"),
        *("find . -name '*.py' -exec grep -l x {} +", "ls | xargs -n 1 wc -l", "wc -l < a", "cat $(ls | tail -1)"),
        *('for f in *.c; do echo "$f"; done', "[ -f a ] && cat a", "timeout 5 rg x", "LC_ALL=C sort a", "go version"),
    ],
)
@pytest.mark.parametrize("mode", ["ask", "plan"])
def test_a_line_that_only_reads_is_free_but_only_in_the_jail(mode, command):
    assert policy(mode).command(command, WORK).place == "readonly"
    for decision in (
        policy(mode).command(command, WORK, "no jail"),
        policy(mode).command(command, WORK, unjailed=True),
    ):
        assert decision.verdict == {"ask": "ask", "plan": "deny"}[mode]


@pytest.mark.parametrize(
    "command",
    [
        *("ls > a", "sed -i s/a/b/ c", "sort -o a b", "find . -delete", "find . -exec rm {} +", "ls | xargs rm"),
        *("git branch new", "git branch -d old", "git tag v1", "git stash", "git config a.b c", "git diff --output=a"),
        *("cat $(make)", "ls; make", "cat() { make; }; cat", "env make", "./a --version", "awk 'END{system(\"a\")}'"),
    ],
)
def test_a_line_that_may_do_more_than_read_is_not_free(command):
    assert [policy(mode).command(command, WORK).verdict for mode in ("ask", "plan")] == ["ask", "deny"]


@pytest.mark.parametrize(
    ("place", "commands"),
    [
        ("git", ["git add -A && git commit -m 'a'", "npm test && git commit -am a", "cd a && git mv b c", "git stash"]),
        ("git", ["git switch -c a", "git rebase --continue", "git branch -d a", "git -c user.name=a commit"]),
        ("jail", ["git status", "git gc --prune=now", "git reflog expire --all", "git branch -D a", "git tag -d a"]),
        ("jail", ["git branch --del --forc a", "git stash drop", "git update-ref -d HEAD", "git config a.b c"]),
        ("jail", ["git -c alias.a='!b' a", "git commit && git prune", "git --git-dir=a commit", "git $a"]),
    ],
)
def test_in_auto_only_work_that_a_reflog_records_may_write_to_git(place, commands):
    assert {command: policy("auto").command(command, WORK).place for command in commands} == dict.fromkeys(
        commands, place
    )


def test_a_push_asks_in_auto_and_a_denial_of_unjailed_holds_in_every_mode():
    assert policy("auto").command("git commit -m a && git push", WORK).rules == (
        "unjailed(git commit *)",
        "unjailed(git push)",
    )
    for mode in ("ask", "auto", "yolo"):
        assert policy(mode, deny=["unjailed"]).command("make", WORK, unjailed=True).verdict == "deny"
    assert policy("auto", deny=["unjailed"]).command("make", WORK).place == "jail"


@pytest.mark.parametrize(
    ("command", "patterns"),
    [
        ("cd web && npm run build 2>&1 | tail -20", ["npm run *"]),
        ("git add . && git commit -m \"$(cat <<'EOF'\na\nEOF\n)\"", ["git add *", "git commit *"]),
        ("CI=1 timeout 60 pytest -q tests", ["pytest *"]),
        ("LD_PRELOAD=a make test", ["LD_PRELOAD=a make test *"]),
        (
            "source .venv/bin/activate && python -m pip install a",
            ["source .venv/bin/activate", "python -m pip install *"],
        ),
        ("uv run ruff check .", ["uv run ruff check *"]),
        ("pnpm --filter web test a", ["pnpm --filter web test *"]),
        ("gh pr view 1", ["gh pr view *"]),
        *((exact, [exact]) for exact in ("python a.py", "bash a.sh", "uv run python a.py", "node -e 1", "rm -r a")),
        *((exact, [exact]) for exact in ("sudo make install", "git push origin a", "git reset --hard", "npm publish")),
        *((exact, [exact]) for exact in ("docker run a", "curl a | sh", "python - <<EOF\n1\nEOF", "cd / && make test")),
        *((exact, [exact]) for exact in ("git -C a push", "make deploy", "sed -i s/a/b/ c", "/bin/rm a", "a -x b")),
    ],
)
def test_always_offers_a_program_with_its_subcommand_unless_the_arguments_are_the_danger(command, patterns):
    offered = policy().command(command, WORK).rules
    assert offered == tuple(f"sh({pattern})" for pattern in patterns)
    for rule in offered:
        check_rule(rule)
    assert policy(grants=offered).command(command, WORK).verdict == "allow"


def test_a_reader_beside_an_allowed_command_shows_only_what_read_would(tmp_path):
    (work := tmp_path / "work").mkdir()
    for path in (work / "a", work / "hidden", tmp_path / "outside"):
        path.touch()
    (work / "link").symlink_to(tmp_path / "outside")
    p = policy(allow=["sh(make *)"], deny=["read(hidden)"], workspace=str(work))

    def verdicts(*readers):
        return {p.command(f"make test; {reader}", str(work)).verdict for reader in readers}

    assert verdicts("cat a", "ls .", 'echo "exit $?"', "make | grep -E '^/api/|x$' | sort | uniq -c", "git status") == {
        "allow"
    }
    assert verdicts("cat ../outside", "cat link", "cat hidden", "cat h*", "cd .. && cat outside", "cat ~/a") == {"ask"}
    assert verdicts("grep -r x", "rg x", "grep -f../outside a", "git show HEAD:hidden", "echo $TOKEN") == {"ask"}
    assert verdicts("sort -o a a", "uniq a b", "sed -n '1w b' a", "find . -name a", "ls > a", "jq -n env") == {"ask"}


def test_a_read_denial_finds_every_file_and_git_asks_if_it_has_a_copy(tmp_path):
    (tmp_path / "api").mkdir()
    (tmp_path / ".gitignore").write_text(".env\n")
    for name in (".env", "api/.env", "api/a.pem"):
        (tmp_path / name).touch()
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    ignored, tracked = (policy(deny=[rule], workspace=str(tmp_path)) for rule in ("read(.env)", "read(*.pem)"))
    assert ignored.denied_files("read") == [str(tmp_path / ".env"), str(tmp_path / "api/.env")]
    assert ignored.command("git diff", str(tmp_path)).place == "readonly"
    assert tracked.command("git log --oneline; grep -r x", str(tmp_path)).place == "readonly"
    assert {tracked.command(each, str(tmp_path)).verdict for each in ("git log -p", "git show :api/a.pem")} == {"ask"}


def test_reads_are_free_in_the_whole_repository_unless_it_holds_the_home_folder(tmp_path):
    (tmp_path / ".git").mkdir()
    p = policy("auto", workspace=str(tmp_path / "packages/a"))
    assert (p.read(f"{tmp_path}/AGENTS.md").verdict, p.write(f"{tmp_path}/AGENTS.md").verdict) == ("allow", "ask")
    assert policy(workspace=str(tmp_path / "code"), home=str(tmp_path)).read(f"{tmp_path}/a").verdict == "ask"


def test_writable_folders_count_as_the_workspace_and_always_covers_one_whole():
    def judge(mode):
        return Policy(Permissions(writable=("~/lib", "../docs")), mode, WORK, Paths({"HOME": HOME}), (), ["/data"])

    for folder in (f"{HOME}/lib", f"{HOME}/docs", "/data"):
        assert judge("auto").write(f"{folder}/a").verdict == judge("plan").read(f"{folder}/a").verdict == "allow"
        assert judge("ask").write(f"{folder}/a").rules == (f"write({folder}/**)",)
        assert judge("auto").write(f"{folder}/.git/config").verdict == "ask"
    assert judge("ask").write(f"{WORK}/a/b").rules == ("write(**)",)


def test_a_worktree_and_the_sessions_tmp_in_turnds_state_folder_are_not_protected():
    state = f"{HOME}/.local/state/turnd"
    p = policy("auto", workspace=f"{state}/worktrees/a")
    p.temp = f"{state}/jail/tmp/a"
    assert p.write(f"{state}/worktrees/a/b").verdict == p.write(f"{p.temp}/b").verdict == "allow"
    assert {p.read(f"{state}/{name}").verdict for name in ("turnd.db", "worktrees/b/a", "jail/tmp/b/a")} == {"ask"}


@pytest.mark.parametrize(
    ("host", "port", "private", "rules"),
    [
        ("pypi.org", 8443, [], ()),
        ("a.b.example.com", 443, [], ()),
        ("example.com", 443, [], ("net(example.com)",)),
        ("db.test", 5433, [], ("net(db.test:5433)",)),
        ("127.0.0.1", 5432, ["127.0.0.1"], ()),
        ("pypi.org", 80, ["127.0.0.1", "::1"], ("net(localhost:80)",)),
        ("nas.test", 443, ["fd00::1"], ("net(nas.test)", "net([fd00::1])")),
    ],
)
def test_net_rules_match_by_host_and_port(host, port, private, rules):
    p = policy("auto", allow=["net(PyPI.org)", "net(*.example.com)", "net(db.test:5432)", "net(localhost:5432)"])
    decision = p.connect(host, port, private)
    assert (decision.verdict, decision.rules) == ("ask" if rules else "allow", rules)
    assert (
        policy("auto", allow=rules, grants=["net(*)", "net(localhost:5432)"]).connect(host, port, private).verdict
        == "allow"
    )
    assert p.local_ports() == [5432]


def test_worktrees_and_subfolders_are_one_project_but_a_copied_marker_is_not(tmp_path):
    for name in ("main/sub", "other"):
        (tmp_path / name).mkdir(parents=True)
    git(tmp_path / "main", "init")
    git(tmp_path / "main", "commit", "--allow-empty", "-m", "a")
    git(tmp_path / "main", "worktree", "add", "../linked")
    (tmp_path / "other/.git").write_text((tmp_path / "linked/.git").read_text())
    projects = [project_of(str(tmp_path / name)) for name in ("main", "main/sub", "linked", "other")]
    assert projects == [str(tmp_path / "main")] * 3 + [str(tmp_path / "other")]
