"""Runs `turnd` in a process forked from one that has done the daemon's imports, which are most of a test's time."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["daemon.cli.main", "daemon.serve", "daemon.lifetime", __name__])


def _run(argv, env, stderr):
    from daemon.cli.__main__ import start

    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(stderr, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = argv
    start()


class Forked:
    """The part of `subprocess.Popen` that tests use."""

    def __init__(self, argv, env, stderr):
        self._process = _CONTEXT.Process(target=_run, args=(argv, env, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("turnd", timeout)
        return self.poll()

    def send_signal(self, number):
        with suppress(ProcessLookupError):
            if self.poll() is None:
                os.kill(self.pid, number)
