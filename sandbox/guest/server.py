"""The fork server: a small single-threaded process that builds one worker and forks copies of it.

Its standard input is a socket on which each message carries a new worker's channel. It never sees a cell.
"""

import ctypes
import gc
import json
import os
import signal
import socket
import sys
import time
from contextlib import suppress
from typing import NoReturn

from sandbox.guest.confine import Confinement, die_with_parent
from sandbox.guest.rehearsal import rehearse
from sandbox.guest.worker import Worker
from sandbox.pidfd import open_process

_libc = ctypes.PyDLL(None)
# `os.fork` also resets the state of threads, which the server does not have, and unshares pages to do so.
_fork = _libc.fork
_FILLERS = 10_000  # 320 KiB, once: about half as much again as the holes that starting up leaves


def main() -> None:
    die_with_parent()  # if the daemon is gone already, the control socket is at its end
    gc.disable()
    control = socket.socket(fileno=0)
    confinement = Confinement()
    worker = Worker(glue=sys.argv[1])
    rehearse(worker, functions=sys.argv[2:])
    confinement.finish_loading()
    layers = json.dumps(confinement.layers).encode()
    time.tzset()  # reads the time zone's file while that is allowed
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps
    _fill_holes()
    gc.freeze()
    gc.enable()
    server = os.getpid()
    while True:
        message, channels, _, _ = socket.recv_fds(control, 1, 1)
        if not message:
            os._exit(0)
        [channel] = channels
        if (pid := _fork()) == 0:
            _become(worker, channel, confinement, server, layers)
        if pid < 0:
            _refuse(channel, "the system refused another process")
        os.close(channel)


def _fill_holes() -> None:
    """What a worker allocates then lies side by side in new pages. In the heap's holes it would unshare many more."""
    for _ in range(_FILLERS):
        _libc.malloc(16)


def _become(worker: Worker, channel: int, confinement: Confinement, server: int, layers: bytes) -> NoReturn:
    try:
        die_with_parent()
        if os.getppid() == server and _greet(channel, layers):
            confinement.apply(keep=channel)
            worker.connect(channel)
            while True:
                worker.serve_next()
    finally:
        os._exit(1)  # the daemon reports a crash


def _greet(channel: int, layers: bytes) -> bool:
    """Send this process's pidfd, which a confined worker could not do."""
    sock = socket.SocketType(fileno=channel)  # the C class: Python code that runs here unshares its pages
    try:
        pidfd = open_process(os.getpid()).to_bytes(4, sys.byteorder)
        sock.sendmsg([b"[%d,%b]" % (os.getpid(), layers)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, pidfd)])
    except OSError as error:  # an old kernel
        _refuse(channel, f"no pidfd: {error}")
        return False
    finally:
        sock.detach()
    return True


def _refuse(channel: int, reason: str) -> None:
    with suppress(ConnectionError):  # nobody waits for this worker any more
        os.write(channel, reason.encode())
