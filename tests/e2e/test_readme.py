"""The README's commands, and the links of the whole manual."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support.provider import Call

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text()


def test_the_first_command_runs_a_real_turn_with_no_config(turnd):
    (turnd.home / "config.toml").unlink()
    [command] = re.findall(r"^scripts/setup && \.venv/bin/turnd (.*)", README, re.MULTILINE)
    done = turnd.cli(*shlex.split(command), cwd=ROOT)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout.removesuffix(" Python files\n")) >= len(list(ROOT.glob("sessions/**/*.py")))


@pytest.mark.needs("git")
def test_the_other_commands_lead_from_a_prompt_to_a_merge(turnd, provider):
    commands = [shlex.split(line, comments=True) for line in re.findall(r"^\$ turnd (\w.*)", README, re.MULTILINE)]
    ask, detached, inbox, merge = commands
    git = ["git", "-c", "user.name=n", "-c", "user.email=n@example.com"]
    for step in (["init", "-q"], ["commit", "-qm", "start", "--allow-empty"]):
        subprocess.run(git + step, cwd=turnd.workspace, env=turnd.env, check=True)
    assert turnd.cli(*ask).stdout == "ok\n"
    provider.script(Call("write", {"path": "fixed", "text": "yes"}))
    assert turnd.cli(*detached).returncode == turnd.cli("wait", "fix").returncode == 0
    assert "fix" in turnd.cli(*inbox).stdout
    assert turnd.cli(*merge).returncode == 0 and (turnd.workspace / "fixed").read_text() == "yes"


@pytest.mark.parametrize("page", [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
