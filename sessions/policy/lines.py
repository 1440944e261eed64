"""Judging a whole command line: what rules leave open in it, and which rules would close that."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from sessions.policy import git, programs, rules
from sessions.policy.commands import Script
from sessions.policy.decision import Access, Decision
from sessions.policy.widening import widen
from sessions.policy.words import Part, is_literal, unquote

MOST_FOLDERS = 16


class Line:
    def __init__(self, command: str, cwd: str) -> None:
        self.command = command
        self.script = Script(command)
        self._cwd = cwd

    @property
    def only_reads(self) -> bool:
        script = self.script
        return script.is_whole and not script.files_written and set(map(programs.reads, script.parts)) == {True}

    @property
    def git_effects(self) -> set[git.Effect]:
        parts = (part.unwrapped for part in self.script.parts)
        return {git.effect_of(part) for part in parts if programs.program_of(part) == "git"}

    @property
    def shows_git_contents(self) -> bool:
        parts = (part.unwrapped for part in self.script.parts)
        return any(
            git.shows_contents(part) if programs.program_of(part) == "git" else "git" in part.words for part in parts
        )

    def files_named(self) -> Iterator[str]:
        """Every argument that could be an absolute path."""
        return (path for part in self.script.parts for word in part.words if (path := unquote(word)).startswith("/"))

    def outside(self, kind: str, patterns: list[str], access: Access) -> Decision:
        """Whether it may run outside the jail. The rules on offer are of this `kind`."""
        if any(rules.pieces(pattern) == [self.command] for pattern in patterns):
            return Decision("allow")
        whole = (f"{kind}({rules.escape(self.command)})",)
        if self.script.doubt:
            return Decision("ask", self.script.doubt if patterns else "no rule allows this command", whole)
        open_parts = [part for part in self.script.parts if not _is_allowed(part, patterns)]
        needed = [part for part in open_parts if not self._comes_along(part, access)]
        if not needed and len(open_parts) == len(self.script.parts) and not self.script.files_written:
            # Nobody has allowed anything in it. Its programs are as harmless with other arguments in the project.
            wide = (f"{kind}({' '.join(_program_words(part))} *)" for part in open_parts if part.words[0] != "cd")
            return Decision("ask", "no rule allows this command", tuple(dict.fromkeys(wide)) or whole)
        gaps = [self._gap(kind, part) for part in needed]
        gaps += [gap for gap in self._redirections(access) if gap.verdict != "allow"]
        if not gaps:
            return Decision("allow")
        offered = tuple(dict.fromkeys(rule for gap in gaps for rule in gap.rules))
        return Decision("ask", gaps[0].reason, offered if all(gap.rules for gap in gaps) else whole)

    def _gap(self, kind: str, part: Part) -> Decision:
        pattern = widen(part.unwrapped)
        # Its words do not say what it does if it is fed a script, or if they change with a variable or a folder.
        is_fixed = all(is_literal(word, globs=True) for word in part.assignments + part.words) and part.words[:1] != [
            "cd"
        ]
        if not pattern and is_fixed and (not part.fed or programs.reads(part)):
            pattern = rules.escape(part.text)
        return Decision("ask", f"no rule allows {part.text[:200]!r}", (f"{kind}({pattern})",) if pattern else ())

    def _redirections(self, access: Access) -> Iterator[Decision]:
        for word in self.script.files_written:
            if not is_literal(word) or not self._folders:
                yield Decision("ask", f"it redirects to {word[:200]}")
                continue
            for path in self._resolved(unquote(word)):
                decision = access.write(path)
                yield Decision(decision.verdict, f"it redirects to {path}", decision.rules)

    def _comes_along(self, part: Part, access: Access) -> bool:
        """Whether it needs no rule: it shows nothing that `read` would not, or it moves within the workspace."""
        program, arguments = programs.program_of(part), [unquote(word) for word in part.words[1:]]
        if program == "cd":
            return bool(self._folders) and all(map(access.may_enter, self._folders))
        if not programs.is_inert(part):
            return False
        if program in programs.PRINTERS or program == "printf":
            return True
        if access.hides_files and (git.shows_contents(part) if program == "git" else _searches(program, arguments)):
            return False
        # Any argument that names a file counts as one, also where it is joined to its option.
        names = {*arguments, *(re.sub(r"^(--[^=]*=|-\w)", "", argument) for argument in arguments)}
        if not self._folders or any(re.match(r"-\w\w+[./]", argument) for argument in arguments):
            return False
        paths = (path for name in names if len(name) < 4096 for path in self._resolved(name))
        return all(_may_show(access, path) for path in paths if os.path.exists(path))

    def _resolved(self, name: str) -> set[str]:
        return {os.path.realpath(os.path.join(folder, name)) for folder in self._folders}

    @cached_property
    def _folders(self) -> set[str]:
        """Every folder that the shell may be in, since each `cd` may or may not take effect. Empty if unknown."""
        folders = {self._cwd}
        for part in self.script.parts:
            if programs.program_of(part) in ("cd", "pushd"):
                if len(part.words) != 2 or part.assignments or not is_literal(part.words[1]):
                    return set()
                if (target := unquote(part.words[1])).startswith("-") or len(folders) > MOST_FOLDERS:
                    return set()
                # Bash takes `..` before it follows symlinks.
                folders |= {os.path.realpath(os.path.normpath(os.path.join(folder, target))) for folder in folders}
        return folders


def _is_allowed(part: Part, patterns: list[str]) -> bool:
    # `ls*` must not match `ls=1 rm x`: only a rule that starts with an assignment allows one.
    return any(
        rules.fits_command(pattern, spelling.text)
        for spelling in (part, part.unwrapped if part.words else part)
        for pattern in patterns
        if not spelling.assignments or re.match(r"\w+=", pattern)
    )


def _may_show(access: Access, path: str) -> bool:
    if not os.path.isdir(path):
        return access.read(path).verdict == "allow"
    return access.search(path).verdict == "allow" and (access.hides_files or not access.hidden(path))


def _program_words(part: Part) -> list[str]:
    """Enough of an inert command's words to keep its kind inert."""
    if part.words[0] not in ("git", "sed"):
        return part.words[:1]
    is_plain = part.words[1] in {"-n", *git.NAMES_ONLY, *git.SHOW_CONTENTS}
    return part.words[:2] if is_plain else list(map(rules.escape, part.words))


def _searches(program: str, arguments: list[str]) -> bool:
    return program == "rg" or (
        program.endswith("grep") and any(re.match(r"-\w*[rd]|--(rec|dir)", a) for a in arguments)
    )
