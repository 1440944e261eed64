"""Whether a turn may read, write, run, fetch or call something.

Every decision goes the same way: `deny` rules, plan mode, protected paths, `allow` rules, the mode. Paths are judged
with their symlinks resolved. A policy is built for each turn, so it works out nothing before it is asked.
"""

import copy
import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

from protocol.content import Mode
from protocol.paths import Paths
from sessions.policy import globs, hosts, rules
from sessions.policy.decision import ALLOW, READS_ONLY, Decision
from sessions.policy.matching_files import matching_files
from sessions.policy.placement import place
from sessions.policy.rules import Permissions, Rule
from sessions.policy.urls import Url
from sessions.policy.words import unquote
from sessions.system.folders import is_within
from sessions.workspace.repository import folders_from_root

if TYPE_CHECKING:
    from sessions.policy.lines import Line

PROTECTED_NAMES = (".git", ".turnd")


class Policy:
    def __init__(
        self,
        permissions: Permissions,
        mode: Mode,
        workspace: str,
        paths: Paths,
        grants: Iterable[str],
        folders: Sequence[str] = (),
    ) -> None:
        """`grants` are rules that people gave; they may change while the policy is in use, and so may `mode`.

        `folders` are the session's own additions to `permissions.writable`.
        """
        self.mode = mode
        self.temp = ""  # the folder behind the jail's /tmp, once there is one
        self.readable: Sequence[str] = ()  # resolved folders that are free to read, such as those of skills
        self.guarded: Sequence[str] = ()  # resolved files that are protected, since they act outside the jail
        self._folders = folders
        self.paths = paths
        self._permissions = permissions
        self._workspace = workspace
        self._grants = grants
        self._parsed: dict[str, Rule] = {}
        self._expressions: dict[tuple[str, bool], re.Pattern[str]] = {}

    def for_thread(self) -> "Policy":
        """A copy with the grants as they are now: they may lie in the store, which only the event loop reads."""
        twin = copy.copy(self)
        twin._grants = tuple(self._grants)
        return twin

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

    def write(self, resolved_path: str, named: str = "", holds_secret: bool = False) -> Decision:
        if settled := self._path_denial("write", resolved_path, named) or self._settled_by_mode():
            return settled
        if self._is_temp(resolved_path):
            return ALLOW
        if self._is_own(resolved_path) or _has_protected_name(resolved_path) or _has_protected_name(named):
            return Decision("ask", f"{resolved_path} is protected: it belongs to git or turnd")
        if any(is_within(resolved_path, guarded) for guarded in self.guarded):
            return Decision("ask", f"{resolved_path} is protected: it holds rules, or a hook runs it")
        # Only a rule that names such a file allows what cannot be undone: "always" gives `write(**)`.
        allowing = [rule for rule in self.allowing("write") if not (holds_secret and _takes_any_name(rule))]
        if self._path_rule(allowing, resolved_path):
            return ALLOW
        obstacle = self._outside(resolved_path)
        if holds_secret and not obstacle:
            return Decision("ask", f"{resolved_path} holds a credential, so no copy is kept and this cannot be undone")
        if self.mode == "auto" and not obstacle:
            return ALLOW
        return Decision("ask", obstacle or "no rule allows this write", (self._wide_write(resolved_path),))

    def command(self, command: str, resolved_cwd: str, no_jail: str = "", unjailed: bool = False) -> Decision:
        """`no_jail` says why there is no jail, if there is none; `unjailed` is the caller's wish to run outside it.

        With `hides_files` this may walk the repository, so call it in a thread, on `for_thread()`.
        """
        line = cache(partial(_line, command, resolved_cwd))
        if denial := self._command_denial("sh", line) or self._redirection_denial(line, resolved_cwd):
            return denial
        decision = place(self, command, line, resolved_cwd, no_jail or self._outside(self._workspace), unjailed)
        return decision if decision.jailed else self._command_denial("unjailed", line) or decision

    def connect(self, host: str, port: int, private: Sequence[str] = ()) -> Decision:
        """A connection from the jail. `private` are those of the host's addresses that are not on the internet."""
        if rule := hosts.denying(self._denying("net"), [host, *private], port):
            return _denied_by(rule)
        return self._settled_by_mode() or hosts.judge(self.allowing("net"), host, port, private)

    def local_ports(self) -> list[int]:
        """The ports of this machine's loopback that rules bring into the jail."""
        return hosts.local_ports(self.allowing("net"), self._denying("net"))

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

    def denied_files(self, kind: str) -> list[str] | None:
        """All that `deny` rules of this kind match now, or None if that is too much to find or to hide. Blocks."""
        denying = self._denying(kind)
        if not denying:
            return []
        expression = re.compile("|".join(self._expression(rule, denying=True).pattern for rule in denying))
        roots = {self.repository, *self.writable}
        anchored = (self._anchor(rule.pattern or "/**") for rule in denying)
        roots |= {os.path.realpath(base) for base, _ in anchored}
        return matching_files([root for root in roots if not _is_below(root, roots)], expression)

    @property
    def hides_files(self) -> bool:
        return self.denies("read")

    def denies(self, kind: str) -> bool:
        return bool(self._denying(kind))

    def may_enter(self, resolved_folder: str) -> bool:
        """Whether `sh` rules hold in this folder."""
        return any(is_within(resolved_folder, folder) for folder in (self._workspace, *self.writable))

    @cached_property
    def writable(self) -> list[str]:
        """The folders beside the workspace that count as part of it, resolved."""
        named = (self._expand_home(folder) for folder in (*self._permissions.writable, *self._folders))
        return list(dict.fromkeys(os.path.realpath(os.path.join(self._workspace, folder)) for folder in named))

    @cached_property
    def repository(self) -> str:
        """The root of the repository around the workspace, unless that holds the home folder; else the workspace."""
        root = next(iter(folders_from_root(self._workspace)), self._workspace)
        return self._workspace if is_within(self._home, root) else root

    def _judge(self, kind: str, fits: Callable[[str], bool], subject: str, offered: str | None) -> Decision:
        for rule in self._denying(kind):
            if rule.pattern is None or fits(rule.pattern):
                return _denied_by(rule)
        if settled := self._settled_by_mode():
            return settled
        if any(rule.pattern is None or fits(rule.pattern) for rule in self.allowing(kind)):
            return ALLOW
        return Decision("ask", f"no rule allows {subject}", (offered,) if offered else ())

    def _judge_read(self, path: str, whole_folder: bool) -> Decision:
        if self.mode == "yolo" or self._is_temp(path) or any(is_within(path, each) for each in self.readable):
            return ALLOW
        if self._is_own(path):
            return Decision("ask", f"{path} is protected: it belongs to turnd")
        obstacle = self._outside(path)
        if not obstacle or (is_within(path, self.repository) and self.repository != self._workspace):
            return ALLOW
        allowing = self.allowing("read")
        if whole_folder:
            allowing = [rule for rule in allowing if rule.pattern is None or rule.pattern.split("/")[-1] == "**"]
        if self._path_rule(allowing, path):
            return ALLOW
        return Decision("ask", obstacle, (self._exact("read", path, whole_folder),))

    def _settled_by_mode(self) -> Decision | None:
        return {"plan": READS_ONLY, "yolo": ALLOW}.get(self.mode)

    def _command_denial(self, kind: str, line: Callable[[], "Line"]) -> Decision | None:
        denying = self._denying(kind)
        spellings = {line().command.strip(), *line().script.spellings()} if denying else ()
        for rule in denying:
            if rule.pattern is None or any(rules.fits_command(rule.pattern, text) for text in spellings):
                return _denied_by(rule)
        return None

    def _redirection_denial(self, line: Callable[[], "Line"], cwd: str) -> Decision | None:
        for file in line().script.files_written if self._denying("write") else ():
            named = os.path.join(cwd, self._expand_home(unquote(file)))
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
                    places.add((self.repository, "**/" + pattern))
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

    def _wide_write(self, path: str) -> str:
        if self._outside(path):
            return self._exact("write", path)
        if is_within(path, self._workspace):
            return "write(**)"
        return self._exact("write", next(each for each in self.writable if is_within(path, each)), whole_folder=True)

    def _outside(self, path: str) -> str:
        """Why the mode alone gives no access to this path, if it gives none."""
        if is_within(self._home, self._workspace):
            return f"the workspace, {self._workspace}, holds the whole home folder"
        return "" if self.may_enter(path) else f"{path} is outside the workspace"

    def _is_own(self, path: str) -> bool:
        """A session's worktree may lie in turnd's state folder, and is the user's all the same."""
        owners = [own for own in self.own_paths if is_within(path, own)]
        if owners and owners == [os.path.realpath(self.paths.state_dir)]:
            return not (is_within(path, self.repository) and _is_below(self.repository, owners))
        return bool(owners)

    def _is_temp(self, path: str) -> bool:
        return bool(self.temp) and is_within(path, self.temp)

    @cached_property
    def _home(self) -> str:
        return os.path.realpath(self.paths.home)

    def allowing(self, kind: str) -> list[Rule]:
        return self._rules((*self._permissions.allow, *self._grants), kind)

    def _denying(self, kind: str) -> list[Rule]:
        return self._rules(self._permissions.deny, kind)

    def _rules(self, texts: Sequence[str], kind: str) -> list[Rule]:
        for text in texts:
            if text not in self._parsed:
                self._parsed[text] = rules.parse_rule(text)
        return [self._parsed[text] for text in texts if self._parsed[text].kind == kind]


def _is_below(path: str, folders: Iterable[str]) -> bool:
    return any(path != folder and is_within(path, folder) for folder in folders)


def _denied_by(rule: Rule) -> Decision:
    return Decision("deny", f"the rule {rule.text} forbids it")


def _takes_any_name(rule: Rule) -> bool:
    return not os.path.basename(rule.pattern or "").strip("*")


def _has_protected_name(path: str) -> bool:
    return any(name in PROTECTED_NAMES for name in path.lower().split("/"))


def _line(command: str, cwd: str) -> "Line":
    from sessions.policy.lines import Line  # tree-sitter takes 8 ms, and most turns run no command

    return Line(command, cwd)
