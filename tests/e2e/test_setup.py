"""Instructions, skills and commands in the turns of a real daemon."""

import json
import subprocess

import pytest

from tests.support.provider import Call, Calls, Say


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_a_subfolders_instructions_come_once_before_the_first_change_and_again_after_compaction(turnd, provider):
    put(turnd.workspace, {"shop/AGENTS.md": "Prices are cents.", "docs/CLAUDE.md": "No jargon."})
    cart, client = turnd.workspace / "shop/cart.py", turnd.connect()
    session, write = client.session(), ("write", {"path": "shop/cart.py", "text": "x"})
    provider.script(Calls(write, ("sh", {"command": "touch docs/a"})), Say("seen"))
    client.ask(session, "go", mode="yolo")
    assert not cart.exists() and not (turnd.workspace / "docs/a").exists() and b"No jargon" in provider.requests[-1].raw
    provider.script(Calls(write), Call("read", {"path": "shop/cart.py"}), Say("done"), Say("summary"))
    client.ask(session, "go on", mode="yolo")
    assert cart.exists() and provider.requests[-1].raw.count(b"Prices are cents.") == 1
    assert client.ask(session, "/compact").of("compacted")
    provider.script(Call("read", {"path": "shop/cart.py"}), Say("done"))
    assert "Prices are cents." in client.ask(session, "more").of("reminder")[0]["text"]


@pytest.mark.needs("bwrap")
def test_a_skill_is_read_unasked_and_its_script_runs_in_the_jail_and_commands_expand(turnd, provider):
    skill = turnd.root / "user/.claude/skills/greet"
    put(skill, {"SKILL.md": "---\nname: greet\ndescription: Greets\n---\nRun hi.sh", "hi.sh": "echo hello"})
    put(turnd.root / "user", {".claude/.credentials.json": "{}"})
    put(turnd.workspace, {".claude/commands/fix.md": "Fix issue $ARGUMENTS.", ".claude/commands/bad.md": "---\n"})
    client = turnd.connect()
    session, command = client.session(), f"sh {skill}/hi.sh; ls -A ~/.claude; touch {skill}/x"
    provider.script(Calls(("read", {"path": f"{skill}/SKILL.md"}), ("sh", {"command": command})), Say("done"))
    first = client.ask(session, "/fix 12", mode="auto")
    request = provider.requests[-1]
    assert request.system.endswith(f"In {skill.parent}/NAME/SKILL.md:\n- greet: Greets")
    assert request.user_texts[0].startswith("Fix issue 12.") and "bad.md" in first.notices
    assert "Run hi.sh" in request.tool_results[0] and "hello\nskills\n" in request.tool_results[1]
    assert not first.of("request.opened") and not (skill / "x").exists()

    put(turnd.workspace, {".claude/commands/fix.md": "Mend $0."})
    client.ask(session, "/fix 13")
    assert provider.requests[-1].user_texts[-1].startswith("Mend 13.")
    assert not client.ask(session, "/greet Ann").notices
    assert "Run hi.sh\n\nARGUMENTS: Ann" in provider.requests[-1].user_texts[-1]
    client.ask(session, "/tmp is full")
    assert provider.requests[-1].user_texts[-1] == "/tmp is full"
    setup = client.call("_turnd/setup", sessionId=session)
    assert {each["name"] for each in setup["commands"]} == {"review", "init", "fix", "greet"}
    assert [item["name"] for item in setup["items"] if item["tokens"]] == ["greet"]


@pytest.mark.needs("bwrap")
def test_review_is_a_fresh_task_agent_that_can_only_read(turnd, provider):
    put(turnd.workspace, {"new.py": ""})
    subprocess.run(["git", "init", "-q"], cwd=turnd.workspace, env=turnd.env, check=True)
    client = turnd.connect()
    session = client.session()
    client.ask(session, "earlier talk")
    calls = Calls(("sh", {"command": "git status --short"}), ("write", {"path": "a", "text": ""}))
    provider.script(calls, Say("No faults."))
    reviewed = client.ask(session, "/review", mode="yolo")
    assert (reviewed.status, reviewed.text, len(provider.requests)) == ("completed", "No faults.", 3)
    status, write = provider.requests[-1].tool_results
    assert "new.py" in status and "denied" in write and b"earlier talk" not in provider.requests[-1].raw
    client.ask(session, "fix them")
    assert provider.requests[-1].assistant_texts[-1] == "No faults."


def test_import_shows_first_and_writes_only_when_told(turnd):
    server = {"command": "db", "env": {"KEY": "hush"}}
    put(turnd.root / "user", {".claude.json": json.dumps({"mcpServers": {"db": server}})})
    rules = {"permissions": {"allow": ["Bash(make \x1b[2J)", "WebSearch"]}}
    put(turnd.workspace, {".claude/settings.json": json.dumps(rules)})
    shown = turnd.cli("import")
    assert "server db" in shown.stdout and "allow WebSearch: turnd has no rule" in shown.stdout
    assert "hush" not in shown.stdout and "\x1b" not in shown.stdout and not (turnd.workspace / ".turnd").exists()
    assert turnd.cli("import", "--yes").stderr.count("Wrote ") == 2
    assert "hush" in (turnd.home / "config.toml").read_text()
