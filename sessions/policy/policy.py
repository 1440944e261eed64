"""Whether a turn may read, write, run, fetch or call something.

Every decision goes the same way: `deny` rules, plan mode, protected paths, `allow` rules, the mode. Paths are judged
with their symlinks resolved. A policy is built for each turn, so it works out nothing before it is asked.
"""

import os
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from protocol.content import Mode
from protocol.paths import Paths
from sessions.policy import globs, rules
from sessions.policy.decision import Decision
from sessions.policy.rules import Permissions, Rule
from sessions.policy.urls import Url

if TYPE_CHECKING:
    from sessions.policy.commands import Script

PROTECTED_NAMES = (".git", ".turnd")
ALLOW = Decision("allow")
READS_ONLY = Decision("deny", "plan mode allows only reading")


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


class Policy:
    def __init__(
        self, permissions: Permissions, mode: Mode, workspace: str, paths: Paths, grants: Sequence[str]
    ) -> None:
        """`grants` are the session's `allow_always` rules. The list may grow while the policy is in use."""
        self.mode = mode
        self.paths = paths
        self._permissions = permissions
        self._workspace = workspace
        self._grants = grants
        self._parsed: dict[str, Rule] = {}
        self._expressions: dict[tuple[str, bool], re.Pattern[str]] = {}

    def read(self, resolved_path: str, named: str = "") -> Decision:
        """`named` is the absolute path as the caller wrote it: a denial of either spelling holds."""
        return self._path_denial("read", resolved_path, named) or self._judge_read(resolved_path, whole_folder=False)

    def search(self, resolved_folder: str, named: str = "") -> Decision:
        """Reading everything in a folder, less what `hidden` matches."""
        return self._path_denial("read", resolved_folder, named) or self._judge_read(resolved_folder, whole_folder=True)

    def hidden(self, resolved_folder: str) -> re.Pattern[str] | None:
        """Matches in full the absolute paths that a search of this folder must leave out, if there can be any."""
        expressions = [self._expression(rule, denying=True).pattern for rule in self._denying("read")]
        if self.mode != "yolo" and not self._is_own(resolved_folder):
            inside = [own for own in self.own_paths if is_within(own, resolved_folder)]
            expressions += [re.escape(own) + globs.translate("**") for own in inside]
        return re.compile("|".join(expressions)) if expressions else None

    def write(self, resolved_path: str, named: str = "") -> Decision:
        if settled := self._path_denial("write", resolved_path, named) or self._settled_by_mode():
            return settled
        if self._is_own(resolved_path) or _has_protected_name(resolved_path) or _has_protected_name(named):
            return Decision("ask", f"{resolved_path} is protected: it belongs to git or turnd")
        if self._path_rule(self._allowing("write"), resolved_path):
            return ALLOW
        obstacle = self._outside(resolved_path)
        if self.mode == "auto" and not obstacle:
            return ALLOW
        return Decision("ask", obstacle or "no rule allows this write", (self._exact("write", resolved_path),))

    def command(self, command: str, resolved_cwd: str, no_jail: str = "") -> Decision:
        """`no_jail` says why the command would not run in the jail, if it would not."""
        if settled := self._command_denial(command, resolved_cwd) or self._settled_by_mode():
            return settled
        patterns = [rule.pattern for rule in self._allowing("sh")]
        if None in patterns:
            return ALLOW
        offered: tuple[str, ...] = ()
        if is_within(resolved_cwd, self._workspace):
            obstacle = _not_allowed(command, list(filter(None, patterns)))
            offered = (f"sh({rules.escape(command)})",)
        else:
            obstacle = f"it would run in {resolved_cwd}, outside the workspace"
        if not obstacle:
            return ALLOW
        if self.mode != "auto":
            return Decision("ask", obstacle, offered)
        no_jail = no_jail or self._outside(self._workspace)
        return Decision("ask", no_jail, offered) if no_jail else Decision("allow", jailed=True)

    def fetch(self, url: str) -> Decision:
        try:
            parsed = Url.parse(url)
        except ValueError as error:
            return Decision("deny", f"cannot fetch {url[:200]!r}: {error}")
        return self._judge("fetch", parsed.matches, parsed.origin, f"fetch({rules.escape(parsed.origin)}/*)")

    def call(self, name: str) -> Decision:
        """`name` is an extension function's, or `mcp.SERVER.TOOL`."""
        offered = rules.escape(name) if re.fullmatch(r"[^\s()]+", name) and name not in rules.RESERVED else None
        return self._judge("call", lambda pattern: rules.matches(pattern, name), name, offered)

    @cached_property
    def own_paths(self) -> list[str]:
        """turnd's folders, and the files that a symlink or an option may have put elsewhere."""
        paths = self.paths
        folders = {paths.config_dir, paths.state_dir, paths.runtime_dir, paths.extensions}
        files = {paths.config, paths.socket, paths.store, paths.store + "-wal", paths.store + "-shm"}
        return sorted({os.path.realpath(path) for path in folders | files if os.path.isabs(path)})

    def denied_paths(self, kind: str) -> list[str]:
        """The files and folders that `deny` rules of this kind name outright, resolved."""
        anchored = (self._anchor(rule.pattern) for rule in self._denying(kind) if rule.pattern)
        return [os.path.realpath(base) for base, rest in anchored if rest in ("", "**")]

    def _judge(self, kind: str, fits: Callable[[str], bool], subject: str, offered: str | None) -> Decision:
        for rule in self._denying(kind):
            if rule.pattern is None or fits(rule.pattern):
                return _denied_by(rule)
        if settled := self._settled_by_mode():
            return settled
        if any(rule.pattern is None or fits(rule.pattern) for rule in self._allowing(kind)):
            return ALLOW
        return Decision("ask", f"no rule allows {subject}", (offered,) if offered else ())

    def _judge_read(self, path: str, whole_folder: bool) -> Decision:
        if self.mode == "yolo":
            return ALLOW
        if self._is_own(path):
            return Decision("ask", f"{path} is protected: it belongs to turnd")
        obstacle = self._outside(path)
        if not obstacle:
            return ALLOW
        allowing = self._allowing("read")
        if whole_folder:
            allowing = [rule for rule in allowing if rule.pattern is None or rule.pattern.split("/")[-1] == "**"]
        if self._path_rule(allowing, path):
            return ALLOW
        return Decision("ask", obstacle, (self._exact("read", path, whole_folder),))

    def _settled_by_mode(self) -> Decision | None:
        return {"plan": READS_ONLY, "yolo": ALLOW}.get(self.mode)

    def _command_denial(self, command: str, cwd: str) -> Decision | None:
        denying = self._denying("sh")
        if not denying and not self._denying("write"):
            return None
        script = _parse(command)
        spellings = {command.strip(), *script.spellings()}
        for rule in denying:
            if rule.pattern is None or any(_command_fits(rule.pattern, text) for text in spellings):
                return _denied_by(rule)
        for file in script.files_written:
            named = os.path.join(cwd, self._expand_home(file))
            if denial := self._path_denial("write", os.path.realpath(named), os.path.normpath(named)):
                return denial
        return None

    def _path_denial(self, kind: str, resolved: str, named: str) -> Decision | None:
        for rule in self._denying(kind):
            expression = self._expression(rule, denying=True)
            if expression.fullmatch(resolved) or (named and expression.fullmatch(named)):
                return _denied_by(rule)
        return None

    def _path_rule(self, allowing: list[Rule], path: str) -> bool:
        return any(self._expression(rule, denying=False).fullmatch(path) for rule in allowing)

    def _expression(self, rule: Rule, denying: bool) -> re.Pattern[str]:
        """A denial reaches further than an allowance: into folders, through symlinks, and a bare name to any depth."""
        if (rule.text, denying) not in self._expressions:
            pattern = rule.pattern or "/**"
            base, rest = self._anchor(pattern)
            places = {(base, rest)}
            if denying:
                places.add((os.path.realpath(base), rest))
                if "/" not in pattern.rstrip("/"):
                    places.add((self._workspace, "**/" + pattern))
            either = "|".join(re.escape(base.rstrip("/")) + globs.translate(rest) for base, rest in places)
            self._expressions[rule.text, denying] = re.compile(f"(?:{either})" + ("(?s:/.*)?" if denying else ""))
        return self._expressions[rule.text, denying]

    def _anchor(self, pattern: str) -> tuple[str, str]:
        """The absolute path that a pattern starts with, and its wildcard rest."""
        literal, rest = globs.split_literal(pattern)
        return os.path.normpath(os.path.join(self._workspace, self._expand_home(literal))), rest

    def _expand_home(self, path: str) -> str:
        return self._home + path[1:] if path.partition("/")[0] == "~" else path

    def _exact(self, kind: str, path: str, whole_folder: bool = False) -> str:
        """The rule that allows this path and no other."""
        relative = os.path.relpath(path, self._workspace)
        shown = relative if is_within(path, self._workspace) and not relative.startswith("~") else path
        pattern = os.path.join(globs.escape(shown), "**") if whole_folder else globs.escape(shown)
        return f"{kind}({rules.keep_spaces(pattern)})"

    def _outside(self, path: str) -> str:
        """Why the mode alone gives no access to this path, if it gives none."""
        if is_within(self._home, self._workspace):
            return f"the workspace, {self._workspace}, holds the whole home folder"
        return "" if is_within(path, self._workspace) else f"{path} is outside the workspace"

    def _is_own(self, path: str) -> bool:
        return any(is_within(path, own) for own in self.own_paths)

    @cached_property
    def _home(self) -> str:
        return os.path.realpath(self.paths.home)

    def _allowing(self, kind: str) -> list[Rule]:
        return self._rules((*self._permissions.allow, *self._grants), kind)

    def _denying(self, kind: str) -> list[Rule]:
        return self._rules(self._permissions.deny, kind)

    def _rules(self, texts: Sequence[str], kind: str) -> list[Rule]:
        for text in texts:
            if text not in self._parsed:
                self._parsed[text] = rules.parse_rule(text)
        return [self._parsed[text] for text in texts if self._parsed[text].kind == kind]


def _denied_by(rule: Rule) -> Decision:
    return Decision("deny", f"the rule {rule.text} forbids it")


def _has_protected_name(path: str) -> bool:
    return any(name in PROTECTED_NAMES for name in path.lower().split("/"))


def _parse(command: str) -> "Script":
    from sessions.policy.commands import Script  # tree-sitter takes 8 ms, and only rules need it

    return Script(command)


def _command_fits(pattern: str, text: str) -> bool:
    """`git *` also matches a bare `git`."""
    return rules.matches(pattern, text) or (pattern.endswith(" *") and rules.matches(pattern[:-2], text))


def _not_allowed(command: str, patterns: list[str]) -> str:
    """Why these patterns do not allow the command, if they do not."""
    if not patterns:
        return "no rule allows this command"
    if any(rules.pieces(pattern) == [command] for pattern in patterns):
        return ""
    script = _parse(command)
    if script.doubt:
        return script.doubt
    for part in script.parts:
        # `ls*` must not match `ls=1 rm x`: only a rule that starts with an assignment allows one.
        usable = [pattern for pattern in patterns if not part.assignments or re.match(r"\w+=", pattern)]
        if not any(_command_fits(pattern, part.text) for pattern in usable):
            return f"no rule allows {part.text[:200]!r}"
    return ""
