"""How often each mode asks, over lists of commands. `pytest -s` on this file prints the figures."""

from pathlib import Path

import pytest

from tests.sessions.policy.test_policy import policy

LISTS = Path(__file__).with_name("transcripts")
FIRST_USES = pytest.mark.xfail(strict=True, reason="in 30 commands, over a fifth use a program or subcommand anew")


def lines_of(name):
    if name != "all_in_one_session":
        return (LISTS / f"{name}.txt").read_text().splitlines()
    lines = lines_of("long_sessions") + lines_of("short_sessions")
    return ["## all", *(line for line in lines if not line.startswith("#"))]


def replay(lines, mode):
    """The number of commands, and those that ask when every answer is "always". No rule outlives its session."""
    count, asked = 0, []
    for line in lines:
        if line.startswith("## "):
            grants = []
            judge = policy(mode, workspace="/work/app", grants=grants)
            judge.temp = "/tmp" if mode == "auto" else ""
        elif not line.startswith("#"):
            command, unjailed = line.removeprefix("!").replace("⏎", "\n"), line.startswith("!") and mode == "auto"
            decision = judge.command(command, "/work/app", unjailed=unjailed)
            count += 1
            if decision.verdict != "allow":
                asked.append((command, decision.rules))
                grants += decision.rules
                assert judge.command(command, "/work/app", unjailed=unjailed).verdict == "allow"
    return count, asked


@pytest.mark.parametrize(
    ("name", "mode", "one_in"),
    [
        ("all_in_one_session", "ask", 5),
        ("long_sessions", "ask", 5),
        pytest.param("short_sessions", "ask", 5, marks=FIRST_USES),
        ("all_in_one_session", "auto", 40),
        ("long_sessions", "auto", 40),
        ("short_sessions", "auto", 40),
    ],
)
def test_few_commands_ask(name, mode, one_in):
    count, asked = replay(lines_of(name), mode)
    print(f"{name}, {mode}: {len(asked)} of {count}")
    assert len(asked) * one_in <= count
