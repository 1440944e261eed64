"""Runs the hooks of one event together, and reads what they answer."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import msgspec
import trio

from sessions.settings.schema import Hook
from sessions.system.capture import CannotStart, run_captured
from sessions.system.memory_file import file_with

OUTPUT_BYTES = 4 << 20  # enough for an `updatedInput` with a file in it
CANNOT_START = (126, 127)  # the shell's codes for a program that is not executable, or not there

Permission = Literal["allow", "ask", "deny"]


class Specific(msgspec.Struct, rename="camel"):
    permission_decision: Permission | Literal["defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: dict[str, Any] | None = None
    additional_context: str | None = None


class Printed(msgspec.Struct, rename="camel"):
    carry_on: bool = msgspec.field(name="continue", default=True)
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block"] | None = None
    reason: str | None = None
    hook_specific_output: Specific = msgspec.field(default_factory=Specific)


class Answer(msgspec.Struct):
    """Of all the hooks that ran. The strictest decision stands."""

    objections: list[str] = []
    context: list[str] = []  # for the model
    notices: list[str] = []  # for the user
    asks: str | None = None  # why a person must approve the call
    allows: bool = False
    updated_input: dict[str, Any] | None = None
    halt: str | None = None  # why the turn ends here


class Exit(msgspec.Struct):
    code: int | None = None
    stdout: bytearray = msgspec.field(default_factory=bytearray)
    stderr: bytearray = msgspec.field(default_factory=bytearray)
    failure: str = ""  # why there is no code


def matching(hooks: Sequence[Hook], names: Sequence[str]) -> list[Hook]:
    """Each command once. An event with no `names` ignores matchers."""
    fitting = (hook for hook in hooks if not names or any(_fits(hook.matcher, name) for name in names))
    return list({hook.command: hook for hook in fitting}.values())


def _fits(matcher: str, name: str) -> bool:
    if matcher.strip() and re.fullmatch(r"[\w ,|-]+", matcher):
        return name in re.split(r"[ ,|]+", matcher)
    return re.search(matcher.strip().removeprefix("*"), name) is not None


async def run_hooks(hooks: Sequence[Hook], payload: dict[str, Any], cwd: str, environ: Mapping[str, str]) -> Answer:
    exits, answer, stdin = [Exit() for _ in hooks], Answer(), msgspec.json.encode(payload) + b"\n"
    async with trio.open_nursery() as nursery:
        for hook, result in zip(hooks, exits, strict=True):
            nursery.start_soon(_run, hook, stdin, cwd, environ, result)
    for hook, result in zip(hooks, exits, strict=True):
        _read(payload["hook_event_name"], hook, result, answer)
    return answer


async def _run(hook: Hook, stdin: bytes, cwd: str, environ: Mapping[str, str], result: Exit) -> None:
    shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
    try:
        with file_with("hook", stdin) as file:  # unlike a pipe, it waits for nobody to read it
            argv = [shell, "-c", hook.command]
            ran = await run_captured(
                argv, cwd, environ, seconds=hook.timeout, most_bytes=OUTPUT_BYTES, stdin=file.fileno()
            )
    except (OSError, CannotStart) as error:
        result.failure = f"could not start: {error}"
        return
    result.code, result.stdout, result.stderr = ran.code, ran.stdout, ran.stderr
    if ran.code is None:
        result.failure = f"timed out after {hook.timeout:g} s"


def _read(event: str, hook: Hook, result: Exit, answer: Answer) -> None:
    stdout, stderr = (output.decode(errors="replace").strip() for output in (result.stdout, result.stderr))
    who = f"The {event} hook `{hook.command}`"
    failure = f"could not start: {stderr}" if result.code in CANNOT_START else result.failure
    printed, is_sound = None, not failure and (result.code or 0) >= 0 and len(result.stdout) < OUTPUT_BYTES
    if is_sound and stdout.startswith("{"):
        try:
            printed = msgspec.convert(msgspec.json.decode(stdout), Printed)
        except msgspec.ValidationError as error:
            answer.notices.append(f"{who} printed JSON that does not fit: {error}")
            stdout = ""
        except (msgspec.DecodeError, RecursionError):
            printed = None  # text that happens to start with a brace
    if not is_sound:
        failure = failure or ("printed too much" if not result.code else f"was killed by signal {-result.code}")
        answer.notices.append(f"{who} {failure}")
        if event == "PreToolUse":  # a guard that did not get to answer has not said yes
            answer.objections.append(f"{who} {failure}")
    elif printed is not None:
        _take(who, printed, stderr if result.code == 2 else None, answer)
    elif result.code == 2:
        answer.objections.append(stderr or f"{who} gave no reason")
    elif result.code:
        answer.notices.append(f"{who} failed with exit code {result.code}: {stderr or 'it printed no error'}")
    elif stdout and event in ("UserPromptSubmit", "SessionStart"):
        answer.context.append(stdout)


def _take(who: str, printed: Printed, blocked_with: str | None, answer: Answer) -> None:
    specific = printed.hook_specific_output
    decision = specific.permission_decision or printed.decision
    reason = specific.permission_decision_reason or printed.reason
    if decision in ("deny", "block"):
        answer.objections.append(reason or blocked_with or f"{who} gave no reason")
    elif blocked_with is not None:
        answer.objections.append(blocked_with or f"{who} gave no reason")
    elif decision in ("ask", "defer"):
        answer.asks = reason or f"{who} asks"
    elif decision:
        answer.allows = True
    if specific.updated_input is not None:
        answer.updated_input = specific.updated_input
    if not printed.carry_on:
        answer.halt = f"{who} stopped the turn" + (f": {printed.stop_reason}" if printed.stop_reason else ".")
    answer.context += filter(None, [specific.additional_context])
    answer.notices += filter(None, [printed.system_message])
