"""Applies what a command changed in its copy of a git folder. All of it blocks. Invariants:

1. Only refs, reflogs, the index, messages, upstreams, the ends of a shallow history and the state of a merge or rebase
   are published: never hooks or other config.
2. Objects are checked, and only ever added.
3. A commit that a ref or a reflog named before, and none names now, goes in the reflog of KEPT.
4. Every check comes before the first write. If one fails, what the command made goes in that reflog instead.
5. Publishing the same copy again finishes what a killed daemon began.
"""

import os
import re
from contextlib import suppress

from sessions.system.git import GitError
from sessions.tools.shell.jailing.git_objects import add_objects, are_whole, keep, parents_of
from sessions.tools.shell.jailing.git_writes import Writes
from sessions.tools.shell.jailing.gitcopy import KEPT, GitCopy, NotPublished, content_of
from sessions.tools.shell.jailing.upstreams import publish_upstreams

ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
NAMED_IDS = re.compile(rb"(?m)^(%b)(?: (%b) | (refs/.*)|$)" % (ID, ID))  # in a reflog, packed-refs or a ref
IS_REF = re.compile(r"(worktrees/[^/]+/)?(HEAD$|refs/)")
HOLDS_IDS = re.compile(
    rf"{IS_REF.pattern}|(worktrees/[^/]+/)?(logs/|MERGE_AUTOSTASH$|rebase-\w+/autostash$)|packed-refs$"
)
REF = re.compile(rb"(%b|ref: refs/\S+)\n?" % ID)
SHALLOW = re.compile(rb"(%b\n)*" % ID)
# What would make the user's `git rebase --continue` run a program: a step, or a merge strategy that is not git's own.
RUNS_A_PROGRAM = {
    "git-rebase-todo": re.compile(rb"(?m)^[ \t\r]*(exec|x)\s"),
    "todo": re.compile(rb"(?m)^[ \t\r]*(exec|x)\s"),
    "strategy": re.compile(rb"[^a-z\n]"),
    "opts": re.compile(rb"(?i)strategy\s*=(?! *[a-z]+\n)"),
}
TROUBLE = (NotPublished, GitError, OSError, RecursionError)
MOST_NAMED = 8


class Publication:
    """No process may be left that can write to the copy."""

    def __init__(self, copy: GitCopy) -> None:
        self.changed: list[str] = []
        self.left_config = False  # changes to it were not applied
        self.needs_copy = False  # it holds work that the repository could not take
        self._copy = copy
        self._old: dict[str, bytes] = {}
        self._new: dict[str, bytes] = {}
        self._strays: list[str] = []
        self._index, self._head = copy.of_checkout("index"), copy.of_checkout("HEAD")

    def run(self) -> None:
        """Raises NotPublished, which says why, and where to find what the command made."""
        try:
            self._publish()
        except TROUBLE as error:
            raise NotPublished(". ".join([str(error), *self._rescue()])) from None
        self.left_config = True
        with suppress(*TROUBLE):
            self.left_config = not publish_upstreams(self._copy)

    def _publish(self) -> None:
        copy = self._copy
        old, new = self._old, self._new = self._read(copy.before), self._read(copy.after)
        self.changed = sorted(name for name in old.keys() | new.keys() if old.get(name) != new.get(name))
        self._strays = copy.strays(new)
        add_objects(copy)
        if self._strays:
            raise NotPublished(f"it made {self._strays[0]}, which the jail does not let through")
        if not self.changed:
            return
        self._check()
        dropped = self._only_in(old, new) | self._cut_off()
        deleted = old.keys() - new.keys()
        with Writes(copy) as writes:
            writes.lock(self.changed, deleted)
            due = list(filter(self._is_due, self.changed))
            self._check_packed_refs()
            keep(copy, dropped, "dropped by a command")
            writes.apply(sorted(due, key=self._turn_of), deleted)

    def _read(self, root: str) -> dict[str, bytes]:
        return {name: content_of(root, name) or b"" for name in self._copy.names(root)}

    def _turn_of(self, name: str) -> tuple[bool, ...]:
        """A file comes before those that depend on it."""
        return name != "shallow", name == self._head, name.endswith("tables.list")

    def _check(self) -> None:
        def has(files: dict[str, bytes], ref: str) -> bool:
            return ref in files or os.fsencode(f" {ref}\n") in files.get("packed-refs", b"")

        old, new, head = self._old, self._new, self._head
        branch = os.fsdecode(new.get(head, b"")).removeprefix("ref: ").strip()
        if head not in new or (has(old, branch) and not has(new, branch)):
            raise NotPublished("it deleted the current branch")
        for name in filter(new.__contains__, self.changed):
            form = REF if IS_REF.match(name) else SHALLOW if name == "shallow" else None
            if form and not form.fullmatch(new[name]):
                raise NotPublished(f"it damaged {name}")
            danger = RUNS_A_PROGRAM.get(os.path.basename(name))
            if danger and not name.startswith(("refs/", "logs/")) and danger.search(new[name]):
                raise NotPublished(f"it left {name} set to run a program")
        shallow = os.path.join(self._copy.after if "shallow" in new else self._copy.folder, "shallow")
        tips = _ids(new, [name for name in self.changed if IS_REF.match(name) or name == "packed-refs"])
        deepened = set(old.get("shallow", b"").split()).difference(new.get("shallow", b"").split())
        if not (are_whole(self._copy, tips, shallow) and are_whole(self._copy, deepened, shallow, trusting_refs=False)):
            raise NotPublished("it would leave the history with objects missing")

    def _cut_off(self) -> dict[bytes, str]:
        """The commits that a shallower history no longer reaches."""
        ends = set(self._new.get("shallow", b"").split()).difference(self._old.get("shallow", b"").split())
        return dict.fromkeys(parents_of(self._copy, ends), "shallow") if ends else {}

    def _is_due(self, name: str) -> bool:
        """Whether it is still to be written. Raises NotPublished if that would undo someone else's change."""
        copy = self._copy
        current = content_of(copy.repository.common, name)
        if current in (self._old.get(name), self._new.get(name)):
            return current != self._new.get(name)
        # An editor's `git status` rewrites the index all the time, without changing what is staged.
        if name == self._index and (staged := self._staged(copy.before)) is not None:
            if staged == self._staged(copy.after):
                return False
            if staged == self._staged(copy.repository.common):
                return True
        raise NotPublished(f"someone else changed {name} meanwhile")

    def _check_packed_refs(self) -> None:
        """A ref that someone has made and packed meanwhile has no file of its own to show it."""
        current = content_of(self._copy.repository.common, "packed-refs")
        if current not in (self._old.get("packed-refs"), self._new.get("packed-refs")):
            for line in set((current or b"").splitlines()) ^ set(self._old.get("packed-refs", b"").splitlines()):
                ref = os.fsdecode(line.partition(b" ")[2]) + "/"
                if any(ref.startswith(name + "/") or name.startswith(ref) for name in self.changed):
                    raise NotPublished(f"someone else changed {ref[:-1]} meanwhile")

    def _staged(self, root: str) -> bytes | None:
        return self._copy.git("ls-files", "--stage", GIT_INDEX_FILE=os.path.join(root, self._index))

    def _only_in(self, files: dict[str, bytes], others: dict[str, bytes]) -> dict[bytes, str]:
        elsewhere = _ids(others, self.changed)
        return {each: name for each, name in _ids(files, self.changed).items() if each not in elsewhere}

    def _rescue(self) -> list[str]:
        """Give a name to all that the command made, and say what it is."""
        copy, made, said = self._copy, self._only_in(self._new, self._old), []
        kept: list[bytes] = []
        try:
            if kept := keep(copy, made, "made by a command, and not applied"):
                said.append(f"`git reflog {KEPT}` keeps what it made: {_listed(kept, made)}")
            aside = f"{KEPT}.{copy.folder.rpartition('.')[2]}"
            with Writes(copy) as writes:
                for name in self._strays:
                    writes.install(writes.draft(copy.after, name), f"{aside}/{name}")
            if self._strays:
                said.append(f"Such files are kept in {copy.real(aside)}")
        except TROUBLE as error:
            self.needs_copy = True
            said.append(f"Not all that it made could be put in the repository: {error}")
        unkept = list(made.keys() - kept)
        self.needs_copy |= bool(unkept) or not self._new
        if self.needs_copy:
            said.append(f"Its git folder stays in {copy.after}" + f", with {_listed(unkept, made)}" * bool(unkept))
        return said


def _ids(files: dict[str, bytes], names: list[str]) -> dict[bytes, str]:
    """Each with a ref that names it. Those of reflogs come first, oldest first."""
    found: dict[bytes, str] = {}
    holders = sorted(filter(HOLDS_IDS.match, names), key=lambda name: ("logs/" not in name, "refs/" in name))
    for name in holders:
        for *ids, packed in NAMED_IDS.findall(files.get(name, b"")):
            for each in filter(lambda each: each.strip(b"0"), ids):
                found.pop(each, None)
                found[each] = os.fsdecode(packed) or name.replace("logs/", "", 1)
    return found


def _listed(ids: list[bytes], names: dict[bytes, str]) -> str:
    rest = f" and {len(ids) - MOST_NAMED} more" if len(ids) > MOST_NAMED else ""
    return ", ".join(f"{each[:12].decode()} ({names[each]})" for each in ids[::-1][:MOST_NAMED]) + rest
