"""Where a command that no rule denies runs, and whether it asks first."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

from protocol.content import Mode
from sessions.policy.decision import ALLOW, READS_ONLY, Access, Decision
from sessions.policy.git_files import any_tracked
from sessions.policy.rules import Rule

if TYPE_CHECKING:
    from sessions.policy.lines import Line

READONLY = Decision("allow", place="readonly")


class Surroundings(Access, Protocol):
    """The rest of the turn's policy."""

    mode: Mode
    temp: str

    @property
    def repository(self) -> str: ...
    def allowing(self, kind: str) -> list[Rule]: ...
    def denied_files(self, kind: str) -> list[str] | None: ...


def place(
    policy: Surroundings, command: str, line: Callable[[], "Line"], cwd: str, no_jail: str, unjailed: bool
) -> Decision:
    if policy.mode == "yolo":
        return ALLOW
    if policy.mode == "plan":
        if unjailed or not line().only_reads:
            return READS_ONLY
        obstacle = no_jail or _leaks_denied_file(policy, line())
        return Decision("deny", f"plan mode runs commands only in the jail; {obstacle}") if obstacle else READONLY
    kind = "unjailed" if policy.mode == "auto" and not no_jail else "sh"
    if kind == "unjailed" and not unjailed:
        if policy.allowing(kind) and _judge_outside(policy, kind, line(), cwd).verdict == "allow":
            return ALLOW
        effects = line().git_effects if "git" in command else set()
        if "pushes" not in effects:  # a push needs the user's credentials, and cannot be taken back
            return Decision("allow", place="git" if effects - {"reads"} == {"local"} else "jail")
        unjailed = True
    decision = _judge_outside(policy, kind, line(), cwd)
    if decision.verdict == "allow":
        return decision
    if unjailed:
        return Decision("ask", "it would run outside the jail", decision.rules)
    if policy.mode != "auto" and not line().only_reads:
        return decision
    obstacle = no_jail or _leaks_denied_file(policy, line()) or _needs_real_temp(policy, line())
    return Decision("ask", obstacle, decision.rules) if obstacle else READONLY


def _judge_outside(policy: Surroundings, kind: str, line: "Line", cwd: str) -> Decision:
    patterns = [rule.pattern for each in {kind, "unjailed"} for rule in policy.allowing(each)]
    if None in patterns:
        return ALLOW
    if not policy.may_enter(cwd):
        return Decision("ask", f"it would run in {cwd}, outside the workspace")
    return line.outside(kind, list(filter(None, patterns)), policy)


def _leaks_denied_file(policy: Surroundings, line: "Line") -> str:
    """Why the jail could not keep the files of `read` denials from this line, if it could not."""
    denied = policy.denied_files("read")
    if denied is None:
        return "the jail cannot hide every file that a read rule denies"
    if denied and line.shows_git_contents and any_tracked(policy.repository, denied):
        return "git could show a file that a read rule denies"
    return ""


def _needs_real_temp(policy: Surroundings, line: "Line") -> str:
    """An approved command runs outside the jail, so a log that it leaves in /tmp is not in the session's."""
    for path in line.files_named():
        is_outside = os.path.dirname(path) == "/tmp" and os.path.isfile(path)
        if is_outside and not (policy.temp and os.path.exists(os.path.join(policy.temp, os.path.basename(path)))):
            return f"{path} is outside the jail's /tmp"
    return ""
