"""Runs a worker through a few requests before it is forked.

This tests the engine. It also does in the fork server whatever happens only the first time, so that the pages
which that writes to are shared by all workers.
"""

import json
import socket

from sandbox import wire
from sandbox.guest.worker import Worker

_REHEARSALS = 10  # Python specialises a function's bytecode, in place, after eight calls
_CELL = b"const a = await echo({b: [1]}); console.log(a); delete globalThis.a; 'done'"


def rehearse(worker: Worker, functions: list[str]) -> None:
    """Serve a few requests that leave nothing behind but these host functions."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        worker.connect(theirs.fileno())
        for call in range(1, _REHEARSALS + 1):
            ours.sendall(
                wire.pack(wire.MEMORY, 64)
                + wire.pack(wire.FUNCTIONS, 0, b'["echo"]')
                + wire.pack(wire.EXECUTE, 1, _CELL)
                + wire.pack(wire.RESOLVE, call, b'{"b":[1]}')
                + wire.pack(wire.FUNCTIONS, 0, json.dumps(functions).encode())
                + wire.pack(wire.SNAPSHOT, 1)
            )
            for _ in range(5):
                worker.serve_next()
            if wire.pack(wire.DONE, 1, b"null") not in (answers := ours.recv(1 << 16)):
                raise RuntimeError(f"the engine fails its self-test: {answers!r}")
