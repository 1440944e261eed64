"""Random commands, user edits, undos, redos and kills, by two sessions in one folder.

Every line that is written is unique, so it can be told whose bytes an undo has taken away.
"""

import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from collections import Counter
from contextlib import suppress

import pytest
import trio

from sessions.secrets import Secrets
from sessions.workspace import roll_call, tree, trees
from sessions.workspace.checkpoints import Checkpoints, Refusal
from sessions.workspace.path_locks import EVERYWHERE
from sessions.workspace.spans import Owner, Span
from sessions.workspace.undo_stack import UndoStack
from tests.support.trees import pack, picture, shell

NAMES = ["a", "b", "c", "d", "d/e", "d/f", "d/f/g", "h/i", os.fsdecode(b"caf\xe9 *\n")]
FILE_OPERATIONS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod"}


def serve(pipe, folder, root, watched):
    """The daemon's part, in a process that can be killed at its nth operation on a file."""
    trees.MANY_TREES, tree.FEWEST_FILES = 1 if watched else 0, 0
    roll_call.FEWEST_FILES = 0
    trees.IDLE_TREE_S = 0  # so it rests or is closed after each undo
    fuse, spans = [], {}
    sys.addaudithook(
        lambda event, _: event in FILE_OPERATIONS and fuse and fuse.pop() and os.kill(os.getpid(), signal.SIGKILL)
    )

    async def answer(checkpoints, verb, session, *arguments):
        if verb == "begin":
            seq, since_ns, path = arguments
            spans[session] = Span(Owner(session, seq), path or root, is_tree=not path, since_ns=since_ns)
            return await checkpoints.begin(spans[session])
        if verb == "end":
            return await checkpoints.end(spans.pop(session))
        if verb == "steps":
            return await checkpoints.work(EVERYWHERE, lambda ledger: ledger.steps(session))
        force, fuse_length = arguments

        def job(ledger):
            fuse[:] = [True] + [False] * fuse_length if fuse_length is not None else []
            try:
                return getattr(UndoStack(checkpoints, ledger, session), verb)(force)
            except Refusal as refusal:
                return refusal
            finally:
                fuse.clear()
                checkpoints.tidy(ledger)

        return await checkpoints.work(EVERYWHERE, job)

    async def main():
        async with trio.open_nursery() as nursery:
            checkpoints = Checkpoints(nursery, folder, (), Secrets())
            await checkpoints.work(EVERYWHERE, lambda ledger: None)
            pipe.send(None)
            while True:
                pipe.send(await answer(checkpoints, *pipe.recv()))

    trio.run(main)


class Run:
    def __init__(self, tmp_path, seed):
        self.random, self.watched = random.Random(seed), seed % 2
        self.root, self.folder = tmp_path / "work", str(tmp_path / "checkpoints")
        self.root.mkdir()
        self.numbers = itertools.count(1)
        self.own = {}  # by turn: the lines that it added or, while it is undone, that the undo did
        if seed // 2 % 2:  # its first contents are then in git's packs alone
            for name in ("a", "b", "c", "d/e", "d/f/g", "h/i"):
                self.edit(self.root / name)
            shell(self.root, "git init -q; git add -A; git commit -qm start")
            pack(self.root)
        self.start()

    def start(self):
        context = multiprocessing.get_context("fork")
        self.pipe, other = context.Pipe()
        self.process = context.Process(target=serve, args=(other, self.folder, bytes(self.root), self.watched))
        self.process.start()
        other.close()
        self.pipe.recv()

    def kill(self):
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def call(self, *request):
        self.pipe.send(request)
        try:
            return self.pipe.recv()
        except EOFError:
            self.kill()
            self.start()
            return self.call(*request[:-1], None)

    def lines(self):
        contents = (content for _, content in picture(self.root).values() if isinstance(content, bytes))
        return Counter(line for content in contents for line in content.splitlines())

    def edit(self, path):
        lines = (
            path.read_bytes().splitlines(True) if path.exists() else [b"%d\r\n" % next(self.numbers) for _ in range(12)]
        )
        at = self.random.randrange(len(lines) + 1)
        lines[at : at + self.random.randrange(2)] = [b"%d\n" % next(self.numbers)]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"".join(lines))

    def edit_unseen(self):
        """Through a hard link outside, of which inotify says nothing."""
        path, other = self.root / self.random.choice(NAMES), self.root.with_name("other")
        if path.is_file():
            other.hardlink_to(path)
            self.edit(other)
            other.unlink()

    def change_something(self):
        path, other = (self.root / name for name in self.random.sample(NAMES, 2))
        with suppress(OSError):  # a file where a folder is needed, and the like
            match self.random.choice(["edit"] * 6 + ["remove", "move", "chmod", "link", "folder"]):
                case "edit":
                    self.edit(path)
                case "remove":
                    shutil.rmtree(path) if path.is_dir() else path.unlink()
                case "move":
                    path.rename(other)
                case "chmod":
                    path.chmod(self.random.choice([0o700, 0o755]))
                case "link":
                    path.symlink_to(f"/nowhere/{next(self.numbers)}/x")
                case "folder":
                    path.mkdir(parents=True)

    def turn(self, session):
        seq, before, added, disturbed = next(self.numbers), picture(self.root), set(), False
        since_ns = time.time_ns()
        for _ in range(self.random.randint(1, 3)):
            had = self.lines()
            path = self.root / self.random.choice(NAMES[:3])
            if self.random.random() < 0.3 and not (path.is_dir() or path.is_symlink()):
                self.call("begin", session, seq, since_ns, bytes(path))
                self.edit(path)
            else:
                self.call("begin", session, seq, since_ns, None)
                for _ in range(self.random.randint(1, 3)):
                    self.change_something()
            added |= set(self.lines() - had)
            if self.random.random() < 0.08:
                os.utime(f"{self.folder}/heartbeat")  # the beat that a real command's length gives
                self.kill()
                self.start()
            else:
                self.call("end", session)
            if self.random.random() < 0.2:
                self.change_something()
                disturbed = True
        self.own[seq] = added
        if not disturbed and picture(self.root) != before and self.random.random() < 0.3:
            assert self.reverse(session, "undo") and picture(self.root) == before

    def reverse(self, session, verb, force=False):
        """Returns whether it was carried out."""
        before, had, steps = picture(self.root), self.lines(), self.call("steps", session)
        result = self.call(verb, session, force, self.random.randrange(6) if self.random.random() < 0.25 else None)
        flipped = {step.seq for step in set(steps) ^ set(self.call("steps", session))}
        assert not any(".turnd-" in name for name in picture(self.root))
        if isinstance(result, Refusal):
            assert picture(self.root) == before and not flipped
            return False
        [seq] = flipped
        assert all("cut short" in note for note in result.notes)
        assert force or had.keys() - self.lines().keys() <= self.own[seq]
        self.own[seq] = set(self.lines() - had)  # counted, since undoing a move can bring a line back a second time
        return True

    def step(self):
        session, before = self.random.choice("AB"), picture(self.root)
        match self.random.choice(["turn", "turn", "user", "unseen", "undo", "undo", "redo", "there and back"]):
            case "turn":
                self.turn(session)
            case "user":
                self.change_something()
            case "unseen":
                self.edit_unseen()
            case "undo" | "redo" as verb:
                self.reverse(session, verb)
            case "there and back" if self.reverse(session, "undo", force=True):
                assert self.reverse(session, "redo") and picture(self.root) == before


@pytest.mark.needs("git")
@pytest.mark.parametrize("seed", range(int(os.environ.get("TURND_UNDO_SEEDS", "4"))))
def test_an_undo_takes_away_only_its_own_turns_bytes_and_can_be_taken_back(tmp_path, seed):
    run = Run(tmp_path, seed)
    try:
        for _ in range(60):
            run.step()
    finally:
        run.kill()
