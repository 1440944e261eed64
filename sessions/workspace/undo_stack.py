"""What a session has changed, and taking it back. All of it blocks."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise

from msgspec import Struct
from msgspec.structs import replace

from protocol.events import FileStat
from sessions.system.folders import is_within
from sessions.workspace.checkpoints import Checkpoints, Refusal
from sessions.workspace.ledger import EXPIRED, Ledger, UndoStep, decode_changes, encode
from sessions.workspace.repository import folders_from_root
from sessions.workspace.restoring import Plan, carry_out, merge_text, notes_on
from sessions.workspace.versions import WHY_NO_COPY, Change, Version, digest_of, named, shown

MOST_LISTED = 1_000
WITH_FORCE = "; redo, then undo with --force, takes it back too"
COMMITS_STAY = "What the turn committed or staged stays so, and git shows the reversal as unstaged changes."


class Restored(Struct):
    paths: list[str]
    notes: list[str]
    seq: int | None = None  # of the turn that `undo` took back


class UndoStack:
    """One session's steps. What changes files must be run as a job that works everywhere."""

    def __init__(self, checkpoints: Checkpoints, ledger: Ledger, session: str) -> None:
        self._checkpoints, self._ledger, self._session = checkpoints, ledger, session

    def undo(self, force: bool) -> Restored:
        if finished := self.finished_by_recovery("undo"):
            return finished
        for step in reversed(self._ledger.steps(self._session)):
            if not step.undone and (step.gap or any(map(_matters, self._ledger.changes(step.number)))):
                return replace(self._flip([step], "undo", force), seq=step.seq if step.kind == "turn" else None)
        raise Refusal("nothing to undo: no turn has changed a file, or all that did are undone")

    def rewind(self, seq: int, force: bool) -> Restored:
        """Undo the turn with this seq and all after it."""
        steps = [step for step in self._turns() if step.seq >= seq]
        return self.finished_by_recovery(f"rewind {seq}") or self._flip(steps[::-1], f"rewind {seq}", force)

    def redo(self, force: bool) -> Restored:
        if finished := self.finished_by_recovery("redo"):
            return finished
        steps = self._ledger.steps(self._session)
        if not (newest := max((step.undone for step in steps), default=0)):
            raise Refusal("nothing to redo: no turn is undone")
        return self._flip([step for step in steps if step.undone == newest], "redo", force)

    def finished_by_recovery(self, verb: str) -> Restored | None:
        """Whoever repeats a command that a crash cut short wants that one completed, not a second one."""
        rows = self._ledger.run("SELECT verb, changes FROM pending WHERE session = ?", self._session)
        self._ledger.run("DELETE FROM pending WHERE session = ?", self._session)
        for cut_short, changes in rows:
            if cut_short == verb:
                note = f"This completed the {verb.split()[0]} that was cut short."
                return Restored(files_of(decode_changes(changes)), [note])
        return None

    def land(self, verb: str, changes: Sequence[Change], bookkeeping: Callable[[], None]) -> dict[bytes, str]:
        """Commit the bookkeeping and make the changes: if the daemon is killed, the next one makes the rest."""
        ledger = self._ledger
        with self._checkpoints.changing(ledger, changes):
            with ledger.transaction():
                bookkeeping()
                ledger.run("INSERT INTO pending VALUES (?, ?, ?, 0)", self._session, verb, encode(changes))
            ledger.sync()
            left = carry_out(ledger, changes, self._checkpoints.holds_secret)
            ledger.run("DELETE FROM pending WHERE session = ?", self._session)
        return left

    def _flip(self, steps: Sequence[UndoStep], verb: str, force: bool) -> Restored:
        if any(step.gap == EXPIRED for step in steps):
            raise Refusal(f"nothing was changed: {EXPIRED}")
        plan, flipped = Plan(self._ledger, self._checkpoints.holds_secret, "overwrite" if force else "refuse"), []
        left: dict[bytes, str] = {}
        notes = [COMMITS_STAY] * (verb != "redo" and any(step.commits for step in steps))
        for step in steps:
            due, skipped = [], []
            for change in (change.reversed() for change in reversed(self._ledger.changes(step.number))):
                if why := _why_left(change, plan, force):
                    skipped.append(change)
                    if verb != "redo" and (change.gap == "git" or _matters(change.reversed())):
                        left[change.path] = why
                    continue
                due.append(change)
                if gap := plan.gap_under(change):
                    notes.append(f"Redo cannot bring back what {shown(change.path)} was: {WHY_NO_COPY[gap]}.")
            flipped.append((step, skipped + plan.add(due)))
        if plan.conflicts:
            remedy = "" if force else "; --force overwrites them, and can be taken back too"
            conflicts = named(sorted(set(plan.conflicts)))
            raise Refusal(f"nothing was changed, because later changes conflict in: {conflicts}{remedy}")
        undone = 0 if verb == "redo" else 1 + max((s.undone for s in self._ledger.steps(self._session)), default=0)

        def bookkeeping() -> None:
            for step, changes in flipped:
                self._ledger.flip(step, changes, undone)

        if linked := [change.path for change in plan.changes if change.after and _has_other_names(change.path)]:
            notes.append(f"Other hard links keep the text that was replaced in: {named(linked)}.")
        failed = self.land(verb, plan.changes, bookkeeping)
        if failed:  # they stay with their steps, for another try with force
            with self._ledger.transaction():
                for step, changes in flipped:
                    doubted = [replace(change, sure=change.sure and change.path not in failed) for change in changes]
                    self._ledger.flip(step, doubted, undone)
        gaps = dict.fromkeys(step.gap for step in steps if step.gap and verb != "redo")
        done = (change for change in plan.changes if change.path not in failed)
        return Restored(files_of(done), [*notes_on(left | failed), *gaps, *notes])

    def _turns(self, seq: int | None = None) -> list[UndoStep]:
        """The one with this seq, or all that are not undone."""
        turns = (step for step in self._ledger.steps(self._session) if step.kind == "turn")
        return [step for step in turns if (not step.undone if seq is None else step.seq == seq)]

    def gaps(self, seq: int | None) -> list[str]:
        return list(dict.fromkeys(step.gap for step in self._turns(seq) if step.gap))

    def _chains(self, seq: int | None) -> list[list[tuple[Change, int, int]]]:
        """For each file, in the order of their paths: its changes, with their added and removed lines."""
        chains, by_step = defaultdict(list), self._ledger.counted_changes(self._session, seq)
        for step in self._turns(seq):
            counted = by_step.get(step.number, [])
            if step.undone:
                counted = [(change.reversed(), removed, added) for change, added, removed in reversed(counted)]
            for each in counted:
                if each[0].sure and each[0].is_to_file:
                    chains[each[0].path].append(each)
        return [chain for _, chain in sorted(chains.items()) if chain[0][0].before != chain[-1][0].after]

    def net_changes(self, seq: int | None = None) -> list[Change]:
        """One for each file, without what others changed between the session's changes, where that comes apart."""
        return [self._joined([change for change, _, _ in chain]) for chain in self._chains(seq)]

    def stats(self, workspace: bytes, seq: int | None = None, most: int | None = MOST_LISTED) -> list[FileStat]:
        stats = []
        for chain in self._chains(seq)[:most]:
            changes = [change for change, _, _ in chain]
            if len(chain) > 1 and all(first.after == then.before for first, then in pairwise(changes)):
                added, removed = self._ledger.count_lines(self._joined(changes))
            else:
                added, removed = sum(each[1] for each in chain), sum(each[2] for each in chain)
            stats.append(FileStat(relative(changes[0].path, workspace), added, removed))
        return stats

    def _joined(self, changes: Sequence[Change]) -> Change:
        before, after = changes[0].before, changes[0].after
        for change in changes[1:]:
            if change.before != after and before and after and change.before and not change.gap:
                base, ours, theirs = map(self._ledger.content, (after, change.before, before))
                if not (before.gap or after.gap) and (merged := merge_text(base, ours, theirs)) is not None:
                    self._ledger.keep(before := Version(before.mode, digest_of(merged)), merged)
            after = change.after
        return Change(changes[0].path, before, after)


def relative(path: bytes, workspace: bytes) -> str:
    """A path outside both the workspace and its repository stays absolute."""
    if is_within(path, workspace):
        return shown(path.removeprefix(os.path.join(workspace, b"")))
    repository = folders_from_root(os.fsdecode(workspace))[:1]
    return shown(
        os.path.relpath(path, workspace) if repository and is_within(path, os.fsencode(repository[0])) else path
    )


def _why_left(change: Change, plan: Plan, force: bool) -> str | None:
    base, wanted = change.before, change.after
    if wanted and wanted.lasting_gap:
        return WHY_NO_COPY[wanted.lasting_gap]
    now = plan.gap_under(change)
    if not (gap := now or (base.lasting_gap if base else None)):
        return None if change.sure or force else f"someone else may have changed it{WITH_FORCE}"
    is_kept_for_redo = not now and gap == "ignored" and base is not None and not base.is_folder
    if is_kept_for_redo or (wanted and not wanted.is_folder):
        return None if force else WHY_NO_COPY[gap] + WITH_FORCE
    return WHY_NO_COPY[gap]


def _has_other_names(path: bytes) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1


def _matters(change: Change) -> bool:
    """All but a new ignored folder, which running almost any program makes."""
    return change.is_to_file or not (change.after and change.after.gap)


def files_of(changes: Iterable[Change]) -> list[str]:
    changes = list(changes)
    return [shown(change.path) for change in [change for change in changes if change.is_to_file] or changes]
