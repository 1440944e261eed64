"""Times the tools, the jail, undo, worktrees and the set-up, through the socket, `turnd acp` and the CLI.

    python -m benchmarks.features [SCENARIO...]

Times are medians in ms, of whole turns where a turn is named. `stall` is as in `benchmarks.scale`.
"""

import itertools
import socket
import sqlite3
import statistics
import subprocess
import threading
from contextlib import closing, suppress
from functools import partial

from benchmarks.rig import Rig, compare, median_ms, report, run_scenarios, run_tool, text, timed
from daemon.cli.terminal.file_index import Names

HOST = "127.0.0.2"  # a jail reaches it only through the proxy


class Clients:
    """A session for each way in."""

    def __init__(self, rig):
        self.rig, self.bridge = rig, rig.bridge()
        self.watched, self.edited = rig.session(), rig.session(self.bridge, attach=False)
        self.unwatched = rig.wire.call("_turnd/open", cwd=str(rig.workspace))["session"]["sessionId"]

    def socket(self, prompt):
        return self.rig.wire.turn(self.watched, prompt=text(prompt))

    def acp(self, prompt):
        self.bridge.call("session/prompt", sessionId=self.edited, prompt=text(prompt))

    def cli(self, prompt):
        self.rig.cli("ask", "-s", self.unwatched, prompt)

    def turns(self, label, times, prompt, **more):
        """`prompt` may be a function that gives a new one each time."""
        fresh = prompt if callable(prompt) else lambda: prompt
        ways = {way.__name__: lambda way=way: way(fresh()) for way in (self.socket, self.acp, self.cli)}
        compare(self.rig, label, times, **ways, **more)


def make_repository(rig, files):
    for number in range(files):
        folder = rig.workspace / f"pkg{number // 1000}/mod{number // 25}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"f{number}.py").write_text("".join(f"value_{number}_{line} = {line}\n" for line in range(60)))
    git = partial(subprocess.run, cwd=rig.workspace, env=rig.env, check=True)
    git(["git", "init", "-q"])
    git(["git", "add", "."])
    git(["git", "-c", "user.name=b", "-c", "user.email=b@example.com", "-c", "gc.auto=0", "commit", "-qm", "start"])


def direct(lines):
    with Rig(mode="auto") as rig:
        body = "".join(f"def f{n}(x):\n    return x * {n}\n\n\n" for n in range(lines // 4))
        (rig.workspace / "app.py").write_text(f"{body}version = 0\n")
        clients, versions = Clients(rig), itertools.count()
        clients.turns("a turn without a call", 15, "SAY 1 0")
        clients.turns(f"{lines:,} lines: a turn that reads", 15, run_tool("read", path="app.py", limit=200))

        def edit():
            version = next(versions)
            return run_tool("edit", path="app.py", old=f"version = {version}\n", new=f"version = {version + 1}\n")

        clients.turns(f"{lines:,} lines: a turn that edits", 15, edit)
        assert (rig.workspace / "app.py").read_text().endswith(f"version = {next(versions)}\n")


def jail(files):
    with Rig(mode="auto") as rig:
        make_repository(rig, files)
        clients, true = Clients(rig), run_tool("sh", command="true")
        first = timed(lambda: clients.socket(true))
        later = median_ms(lambda: rig.wire.turn(rig.session(), prompt=text(true)), 5)
        report(f"{files:,} files: a first command", first_checkpoint=first, later_session=later)
        bare = partial(subprocess.run, ["bash", "-c", "true"])
        clients.turns(f"{files:,} files: a turn with `true`", 15, true, bare_bash=bare)


def proxy(megabytes):
    def serve(listener):
        with suppress(OSError):  # until it is closed
            while True:
                with listener.accept()[0] as client:
                    client.recv(1 << 16)
                    client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (megabytes * 10**6))
                    for _ in range(megabytes):
                        client.sendall(bytes(10**6))

    with Rig(f'[permissions]\nallow = ["net({HOST})"]', mode="auto") as rig, socket.create_server((HOST, 0)) as server:
        threading.Thread(target=serve, args=(server,), daemon=True).start()
        url = f"http://{HOST}:{server.getsockname()[1]}/"
        download, clients = (
            run_tool("sh", command=f"curl -fsS -o /dev/null -w '%{{size_download}}' {url}"),
            Clients(rig),
        )
        assert str(megabytes * 10**6) in clients.socket(download)
        clients.turns(f"a turn that downloads {megabytes:,} MB", 3, download)


def output(lines):
    with Rig(mode="auto") as rig:
        Clients(rig).turns(f"a turn that prints {lines:,} lines", 5, run_tool("sh", command=f"seq {lines}"))


def undo(files):
    with Rig(mode="auto") as rig:
        make_repository(rig, files)
        clients, call = Clients(rig), rig.wire.call
        for number, way in enumerate((clients.socket, clients.acp, clients.cli)):
            way(run_tool("sh", command=f"sed -i s/value/other/ pkg0/mod{number}/*.py"))
        watched, named = {"sessionId": clients.watched}, ("-s", clients.unwatched)
        compare(
            rig,
            f"{files:,} files, 25 changed: diff",
            5,
            socket=lambda: call("_turnd/diff", **watched),
            acp=lambda: clients.acp("/diff"),
            cli=lambda: rig.cli("diff", *named),
        )
        compare(
            rig,
            f"{files:,} files, 25 changed: undo and redo",
            5,
            socket=lambda: (call("_turnd/undo", **watched), call("_turnd/redo", **watched)),
            acp=lambda: (clients.acp("/undo"), clients.acp("/redo")),
            cli=lambda: (rig.cli("undo", *named), rig.cli("redo", *named)),
        )
        report(
            f"{files:,} files, 25 changed: rewind",
            socket=timed(lambda: call("_turnd/rewind", to=1, **watched)),
            acp=timed(lambda: clients.acp("/rewind 1")),
            cli=timed(lambda: rig.cli("rewind", "--to", "1", *named)),
        )


def worktrees(files):
    with Rig(mode="auto") as rig:
        make_repository(rig, files)
        made = []

        def create():
            made.append(rig.wire.call("_turnd/open", cwd=str(rig.workspace), worktree=True)["session"]["sessionId"])

        compare(rig, f"{files:,} files: a new worktree", 1, socket=create)
        for number, session in enumerate(made):
            rig.cli("ask", "-s", session, run_tool("sh", command=f"sed -i s/value/other/ pkg0/mod{number}/*.py"))
        report(
            f"{files:,} files, 25 changed: merge",
            socket=timed(lambda: rig.wire.call("_turnd/merge", sessionId=made[0])),
            cli=timed(lambda: rig.cli("merge", "-s", made[1])),
        )


def inbox(sessions):
    with Rig() as rig:
        for _ in range(sessions):
            session = rig.session(attach=False)
            rig.wire.call("_turnd/attach", sessionId=session, shows=False)
            rig.wire.turn(session, prompt=text("SAY 1 0"))
            rig.wire.call("_turnd/detach", sessionId=session)
        assert len(rig.wire.call("_turnd/inbox")["items"]) == sessions
        ways = {"socket": lambda: rig.wire.call("_turnd/inbox"), "cli": lambda: rig.cli("inbox")}
        compare(rig, f"{sessions:,} sessions in the inbox", 5, **ways)


def usage(rows):
    with Rig() as rig:
        rig.stop()
        spent = [(f"-{row % 365} days", f"model/{row // 365 % 7}", f"/project/{row // 2555}") for row in range(rows)]
        with closing(sqlite3.connect(rig.socket.with_name("turnd.db"))) as store, store:
            store.executemany("INSERT INTO spending VALUES (date('now', ?), ?, ?, 9, 0, 9000, 900, 90, 0.09)", spent)
        rig.start()
        compare(
            rig,
            f"{rows:,} rows of spending: a year's usage",
            5,
            socket=lambda: rig.wire.call("_turnd/usage", days=366),
            cli=lambda: rig.cli("usage", "--days", "366"),
        )


def skills(count):
    with Rig() as rig:
        for number in range(count):
            folder = rig.workspace / f".agents/skills/skill-{number}"
            folder.mkdir(parents=True)
            about = f"Handles chore number {number} of this project, when the user asks for it."
            (folder / "SKILL.md").write_text(f"---\nname: skill-{number}\ndescription: {about}\n---\n{about * 50}")
        Clients(rig).turns(f"{count:,} skills: a turn", 25, "SAY 1 0")


def hooks(count):
    with Rig("".join(f'[[hooks.PreToolUse]]\ncommand = "cat > /dev/null # {n}"\n' for n in range(count))) as rig:
        (rig.workspace / "small").write_text("a line\n")
        Clients(rig).turns(f"{count} hooks: a turn that reads", 15, run_tool("read", path="small"))


def mentions(files):
    """The chat searches for `@` in its own process, at each key."""
    names = Names([f"pkg{n // 1000}/mod{n // 25}/some_file_{n}.py" for n in range(files)])
    keys = [query[:length] for query in ("some_file_4321", "p4m17sf43", "missing") for length in range(len(query) + 1)]
    took = [median_ms(partial(names.search, typed), 3) for typed in keys]
    report(f"{files:,} files: a search for `@`", median=statistics.median(took), slowest=max(took))


SCENARIOS = {
    direct: (300, 3_000),
    jail: (5_000, 50_000),
    proxy: (100, 1_000),
    output: (100_000, 1_000_000),
    undo: (5_000, 50_000),
    worktrees: (5_000, 50_000),
    inbox: (100, 1_000),
    usage: (2_500, 25_000),
    skills: (0, 200, 2_000),
    hooks: (1, 10),
    mentions: (50_000, 300_000),
}

if __name__ == "__main__":
    run_scenarios(SCENARIOS, __doc__)
