"""The real `turnd` executable in a home of its own."""

import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil

from tests.support.client import PATIENCE_S, Connection, until
from tests.support.forked import Forked

EXECUTABLE = str(Path(sys.executable).with_name("turnd"))


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Turnd:
    def __init__(self, provider, executable=EXECUTABLE, forks=False):
        """With `forks`, `start` spares the daemon its imports, unless the test has changed its environment."""
        self._executable = executable
        self.root = Path(tempfile.mkdtemp(prefix="turnd-")).resolve()  # short, for the sake of the socket's path
        self.home = self.root / "turnd"
        self.workspace = self.root / "work"
        self.socket = self.home / "turnd.sock"
        for folder in (self.home, self.workspace, self.root / "user"):
            folder.mkdir(0o700)
        self.provider = provider
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.root / "user"),
            "TURND_HOME": str(self.home),
            "LANG": "C.UTF-8",
            "OLLAMA_HOST": f"127.0.0.1:{provider.port}",  # or listing the models would ask a real one
        }
        self._forks_with = dict(self.env) if forks else None
        self.process = None
        self._connections, self._forked = [], []
        self.configure()

    def configure(self, tables="", top="", **provider):
        """Write the config: `top` has top-level keys, and `tables` follows the scripted provider's table."""
        (self.home / "config.toml").write_text(f"{top}\n{self.provider.config(**provider)}\n{tables}\n")

    def extension(self, name, source):
        (self.home / "extensions").mkdir(exist_ok=True)
        (self.home / "extensions" / f"{name}.py").write_text(source)

    def start(self, *args, env=None):
        argv, env = [self._executable, "serve", *map(str, args)], self.env | (env or {})
        with open(self.root / "stderr", "ab") as stderr:
            if env == self._forks_with:
                self.process = Forked(argv, env, stderr.name)
                self._forked.append(self.process)
            else:
                self.process = subprocess.Popen(argv, env=env, stdin=subprocess.DEVNULL, stderr=stderr)

        def answers():
            assert self.process.poll() is None, (self.root / "stderr").read_text()
            with suppress(OSError, EOFError), closing(Connection(self.socket, self.workspace)) as connection:
                return connection.call("initialize", protocolVersion=1)

        until(answers, "the daemon to answer")
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(PATIENCE_S)

    def kill(self):
        self.stop(signal.SIGKILL)

    def connect(self, env=None, capabilities=None):
        """An initialized connection. The daemon is started first if there is none."""
        if self.process is None and not self.socket.exists():
            self.start()
        connection = Connection(self.socket, self.workspace)
        self._connections.append(connection)
        meta = {} if env is None else {"_meta": {"turnd": {"env": env}}}
        connection.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {}, **meta)
        return connection

    def rejoin(self, session, after=0, **options):
        connection = self.connect(**options)
        connection.call("_turnd/attach", sessionId=session, after=after)
        return connection

    def cli(self, *args, input=None, env=None, cwd=None):
        feeding = {"stdin": subprocess.DEVNULL} if input is None else {"input": input}
        return subprocess.run(
            [self._executable, *args],
            env=self.env | (env or {}),
            cwd=cwd or self.workspace,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            **feeding,
        )

    def query(self, sql, *params):
        with closing(sqlite3.connect(f"file:{self.home}/turnd.db?mode=ro", uri=True)) as store:
            return store.execute(sql, params).fetchall()

    def wait_for_snapshot(self, session):
        sql = "SELECT exact FROM snapshot_versions JOIN sessions ON session = number WHERE id = ? ORDER BY seq DESC"
        until(lambda: self.query(sql, session)[:1] != [(0,)], "a snapshot")

    def stored_bytes(self):
        """All that the daemon has written down."""
        names = ("turnd.db", "turnd.db-wal", "turnd.log")
        return b"".join((self.home / name).read_bytes() for name in names if (self.home / name).exists())

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def close(self):
        """End all that was started with this home, whoever started it."""
        for connection in self._connections:
            connection.close()
        while ours := list(self._own_processes()):  # a client may start a daemon while they are being ended
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            until(lambda: not any(is_running(process.pid) for process in ours), "the processes to end")
        if self.process is not None:
            self.process.wait()
        shutil.rmtree(self.root, ignore_errors=True)

    def _own_processes(self):
        forked = {each.pid for each in self._forked if each.poll() is None}  # /proc has their parent's environment
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid in forked or process.environ().get("TURND_HOME") == str(self.home):
                    yield from (process, *process.children(recursive=True))
