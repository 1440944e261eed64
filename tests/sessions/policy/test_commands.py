import os
import random
import subprocess

import pytest

from sessions.policy.decision import Decision
from tests.sessions.policy.test_policy import WORK, policy


def verdict(command, mode="ask", **rules):
    return policy(mode, **rules).command(command, WORK).verdict


@pytest.mark.parametrize(
    "command",
    [
        "git",
        "git  status ",
        "git add . && git commit -m 'a; b > c $(d) `e`' || git reset",
        "git log | head -5\ngit status; git diff &",
        'git show "$(git rev-parse HEAD)" $HOME ${USER} *.py `git describe`',
        "(git status) && { git diff; }",
        "git diff <(git show a)",
        "git status 2>&1 >/dev/null </dev/null",
        "git status &> /dev/null # fine",
        "git log \\\n  --oneline",
        'git commit -m "one\n\ntwo \\`three\\` costs 5$"',
        "git commit -F - <<'EOF'\n$(rm x) `rm y`\nEOF",
        "git commit -F - <<EOF\nby $USER\nEOF\n",
        "git commit -m \"$(head <<'EOF'\ncafé\nEOF\n)\"",
        "if git diff --quiet; then git pull; fi",
        "CI=1 npm test",
        "git apply <<'EOF'\n" + "+é line\n" * 5000 + "EOF",
    ],
    ids=lambda command: command[:40],
)
def test_a_command_whose_every_part_is_allowed_does_not_ask(command):
    assert verdict(command, allow=["sh(git *)", "sh(head*)", "sh(CI=1 npm test)"]) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *(f"git status{separator}rm x" for separator in (" && ", " || ", "; ", " | ", "\n", " & ", " |& ", "\n\\")),
        *("git $(rm x)", 'git "$(rm x)"', "git `rm x`", "git <(rm x)", "git >(rm x)", "(git a; rm x)"),
        *("git log > x", "git log >> x", "git log &> x", "git log 2> x", "git log >& x", "> x git log", "git a < x"),
        *("git log >/dev/null/../x", "git log >/dev/null x", "(git log) > x"),
        *("GIT_SSH=x git pull", "PATH=.; git a", "export PATH=.; git a", "git=1 rm x", "git a; x=$(rm y)"),
        *("for PATH in .; do git a; done", "git() { rm x; }; git a", "git ${x:-`rm x`}", "git $((x))", "((x))"),
        *("git <<E\n$(rm x)\nE", "git <<E\n`rm x`\nE", "git <<E && rm x\nE", "git <<E | rm x\nE", "git <<E >x\nE"),
        *("git <<'E'\nE\nrm x\nE", "git <<< $(rm x)", "git `git \\`rm x\\``", "git \\ #; rm x"),
        *(
            "git 'open",
            "git a |",
            "git a\rrm x",
            "git a;" * 2000,
            "git|" * 4000,
            "git " + ")" * 100_000,
            "git " * 30000,
        ),
    ],
    ids=lambda command: command[:40],
)
def test_anything_beyond_the_allowed_commands_asks(command):
    assert verdict(command, allow=["sh(git*)"]) == "ask"


@pytest.mark.parametrize(
    "command",
    [
        *("rm -rf x", "ls && rm x", "ls $(rm x)", "A=1 rm x", "/bin/rm x", "\\rm x", "'r'm x", "rm"),
        *("sudo -u me rm x", "ls | xargs rm", "bash -lc 'ls; rm x'", 'eval "rm x"', "for a in b; do rm $a; done"),
        *("ls\n\\rm x", "cat <<E\n`rm x`\nE", "rm x; 'open", "echo > secrets/a", "git >/dev/null push"),
    ],
)
def test_a_deny_rule_matches_any_part(command):
    assert verdict(command, "yolo", deny=["sh(rm *)", "sh(git push*)", "write(secrets)"]) == "deny"


@pytest.mark.parametrize("command", ["echo rm x", "git rm x", "rmdir x", "echo 'a; rm x'", "echo 'a; rm x' > log"])
def test_a_deny_rule_leaves_other_commands_alone(command):
    assert verdict(command, "yolo", deny=["sh(rm *)"]) == "allow"


@pytest.mark.parametrize("command", ["rm *", "rm a\\*", "rm $a", "rm a < list", "ls | rm a", "rm 'a"])
def test_the_rule_offered_for_a_command_allows_that_command_alone(command):
    grants = []
    p = policy(grants=grants)
    grants += p.command(command, WORK).rules
    assert p.command(command, WORK).verdict == "allow"
    for other in ("rm b", "rm a", "rm", "rm a\\b", command + " c"):
        assert p.command(other, WORK).verdict == "ask"


def test_a_rule_does_not_reach_outside_the_workspace_through_cwd():
    decision = policy(allow=["sh(git *)"]).command("git clean -fdx", "/elsewhere")
    assert (decision.verdict, decision.rules) == ("ask", ())


def test_auto_mode_jails_all_but_what_an_unjailed_rule_allows_and_asks_without_a_jail():
    p = policy("auto", allow=["sh(make test)", "unjailed(docker ps)"])
    assert p.command("make test", WORK).place == p.command("docker ps; make", WORK).place == "jail"
    assert p.command("docker ps | head", WORK) == p.command("make test", WORK, no_jail="none") == Decision("allow")
    assert p.command("make test", WORK, unjailed=True).rules == ("unjailed(make test *)",)
    refused = p.command("make", WORK, no_jail="no bubblewrap")
    assert (refused.verdict, refused.reason, refused.jailed) == ("ask", "no bubblewrap", False)


TOKENS = [
    *("ok ", "ok ", "no", " ", "\n", "\t", ";", "&&", "|", "&", "$(", "<(", "(", ")", "`", "'", '"', "\\", "\\\n"),
    *("#", "$", "${", "{ ", "}", "=", ">", "<", "2>&1", ">/dev/null", "<<E\n", "<<'E'\n", "\nE\n", "$(no)", "\nno"),
]
BASH_WITH_ONE_COMMAND = """
    ok() { :; }
    command_not_found_handle() { echo "$script" >&7; }
    exec 7>&1 >/dev/null 2>&1
    PATH=/nonexistent
    for script; do (eval "$script"; wait); done
"""


def test_bash_runs_nothing_else_in_a_script_that_a_rule_allows(tmp_path):
    choose, p = random.Random(1), policy(allow=["sh(ok *)"])
    scripts = {"ok " + "".join(choose.choices(TOKENS, k=choose.randint(2, 7))) for _ in range(8000)}
    allowed = [script for script in sorted(scripts) if p.command(script, WORK).verdict == "allow"]
    assert len(allowed) > 300
    argv = ["bash", "-c", BASH_WITH_ONE_COMMAND, "bash", *allowed, "no control"]
    ran = subprocess.run(argv, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert ran.stdout == "no control\n"
    assert os.listdir(tmp_path) == []
