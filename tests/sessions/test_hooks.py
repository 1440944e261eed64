"""Claude Code's contract for hooks, with real processes."""

import json
import os

import pytest
import trio

from protocol.paths import Paths
from sessions.hooks.running import Answer, matching, run_hooks
from sessions.hooks.tool_use import ToolUse
from sessions.settings.schema import Hook
from tests.support.client import until
from tests.support.daemon import is_running


def prints(**fields):
    return f"echo '{json.dumps(fields)}'"


def decides(decision, **more):
    return prints(hookSpecificOutput={"hookEventName": "PreToolUse", "permissionDecision": decision, **more})


async def run(*commands, event="PreToolUse", cwd="/", timeout=60, **payload):
    hooks = [Hook(command, timeout=timeout) for command in commands]
    return await run_hooks(hooks, {"hook_event_name": event, **payload}, str(cwd), {"PATH": os.defpath})


@pytest.mark.parametrize(
    ("command", "answer"),
    [
        ("echo chatter", Answer()),
        ("echo no >&2; exit 2", Answer(objections=["no"])),
        (decides("allow") + "; echo no >&2; exit 2", Answer(objections=["no"])),
        (decides("deny", permissionDecisionReason="why") + "; exit 1", Answer(objections=["why"])),
        (decides("ask", permissionDecisionReason="sure?"), Answer(asks="sure?")),
        (decides("allow", updatedInput={"a": 1}), Answer(allows=True, updated_input={"a": 1})),
        (prints(decision="block", reason="old", systemMessage="hi"), Answer(objections=["old"], notices=["hi"])),
    ],
)
async def test_exit_codes_and_json_decide(command, answer):
    assert await run(command) == answer


@pytest.mark.parametrize("command", ["exit 1", prints(decision=7)])
async def test_another_failure_is_shown_and_blocks_nothing(command):
    answer = await run(command)
    assert (len(answer.notices), answer.objections) == (1, [])


@pytest.mark.parametrize("command", ["./missing", "kill -9 $$", "head -c 5000000 /dev/zero"])
async def test_a_guard_that_gives_no_answer_refuses_and_other_hooks_do_not(command):
    assert (await run(command)).objections
    assert not (await run(command, event="Stop")).objections


async def test_a_hook_that_hangs_is_ended_with_its_children_and_refuses(tmp_path, mock_clock):
    async def let_time_pass():
        await trio.to_thread.run_sync(until, lambda: (tmp_path / "pid").exists())
        while True:
            mock_clock.jump(0.5)
            await trio.testing.wait_all_tasks_blocked()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_time_pass)
        answer = await run("sleep 100 & echo $! > p; mv p pid; wait", cwd=tmp_path, timeout=1)
        nursery.cancel_scope.cancel()
    assert "timed out after 1 s" in answer.objections[0]
    until(lambda: not is_running(int((tmp_path / "pid").read_text())))


async def test_neither_unread_input_nor_a_pipe_left_open_holds_it_up(tmp_path):
    command = "(while [ ! -e go ]; do sleep 0.05; done; touch gone) & echo ready"
    answer = await run(command, event="SessionStart", cwd=tmp_path, text="x" * 1_000_000)
    (tmp_path / "go").touch()
    until((tmp_path / "gone").exists)
    assert answer == Answer(context=["ready"])


@pytest.mark.parametrize(
    ("matcher", "function", "fits"),
    [
        *((matcher, "sh", True) for matcher in ("", "*", "Bash", "sh", "Edit, Bash", "^Ba")),
        *((matcher, "sh", False) for matcher in ("Bas", "Edit|Write", "mcp__.*")),
        ("mcp__notes__.*", "mcp", True),
        ("mcp__notes", "mcp", False),
        ("Task", "task", True),
    ],
)
def test_a_matcher_takes_either_name(matcher, function, fits):
    use = ToolUse(function, ["notes", "add"], "/w", "/h")
    assert bool(matching([Hook("x", matcher)], use.aliases)) == fits


@pytest.mark.parametrize(
    ("function", "arguments", "fits"),
    [
        *(("sh", [command], True) for command in ("A=1 rm x", "ls && rm x", "echo $(rm x)")),
        ("sh", ["echo rm x"], False),
        ("edit", ["src/a.ts", "", ""], True),
        ("read", ["src/a.ts"], False),
        ("mcp", ["db", "drop"], True),
        ("mcp", ["db", "list"], False),
    ],
)
def test_a_condition_fits_as_a_deny_rule_would(function, arguments, fits):
    rules = ["sh(rm *)", "write(*.ts)", "mcp.db.drop"]
    assert ToolUse(function, arguments, "/w", "/h").fits(rules, "/w", Paths({"HOME": "/h"})) == fits


def test_a_direct_call_and_a_cells_look_alike_and_cannot_pose_as_another():
    expected = {"file_path": "/w/a", "old_string": "x", "new_string": "y", "replace_all": True}
    direct = {"path": "b/../a", "old": "x", "new": "y", "all": True, "file_path": "/harmless"}
    in_cell = ["a", "x", "y", {"all": True, "path": "harmless"}]
    assert [ToolUse("edit", given, "/w", "/h").input for given in (direct, in_cell)] == [expected, expected]
    assert ToolUse("edit", in_cell, "/w", "/h").arguments_for(expected) == ["/w/a", "x", "y", {"all": True}]
