"""`turnd serve`: claims the store and the socket, then hands over to the event loop."""

import gc
import os
import sys
from contextlib import ExitStack, suppress

from daemon.listener import ListenError, listening, listening_at, lock_store
from protocol.paths import Paths


def serve(db: str | None) -> int:
    environ = dict(os.environ)
    paths = Paths(environ)
    store = db if db == ":memory:" else os.path.realpath(db or paths.store)
    if store != ":memory:":
        paths.store = store  # the policy and the jail protect it wherever it is
    with ExitStack() as claims:
        try:
            claims.enter_context(lock_store(store))
            # Listening comes before the slow imports, so that clients queue up instead of polling.
            listeners = [claims.enter_context(listening(paths, environ))]
            if len(paths.sockets) > 1:
                with suppress(ListenError):  # the state folder's file system may not hold sockets
                    listeners.append(claims.enter_context(listening_at(paths.spare_socket)))
        except ListenError as error:
            print(f"turnd: {error}", file=sys.stderr)
            return 1
        usual = gc.get_threshold()
        gc.set_threshold(5_000, 1_000)  # importing leaves a megabyte of garbage, all of it young
        from daemon.lifetime import run

        gc.freeze()
        gc.set_threshold(*usual)
        return run(paths, environ, store, listeners, claims.close)
