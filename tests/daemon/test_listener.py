import os
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from daemon.listener import ListenError, listening, lock_store, peer_of
from protocol.paths import Paths


@pytest.fixture
def paths():
    with tempfile.TemporaryDirectory() as short:
        yield Paths({"TURND_HOME": f"{short}/home"})


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def leave_stale_socket(paths):
    os.makedirs(paths.runtime_dir, exist_ok=True)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(paths.socket)


def test_the_socket_is_private_and_removed_on_exit(paths):
    os.mkdir(paths.runtime_dir, 0o755)
    with listening(paths, {}) as server:
        assert (mode(paths.runtime_dir), mode(paths.socket)) == (0o700, 0o600)
        connect(paths.socket)
        with server.accept()[0] as connection:
            assert peer_of(connection) == (os.getpid(), os.getuid())
    assert not os.path.exists(paths.socket)


def test_a_live_socket_is_never_unlinked(paths):
    with listening(paths, {}) as first:
        first.listen(0)
        for _ in range(3):  # the later probes find its backlog full
            with pytest.raises(ListenError, match="another daemon is listening"), listening(paths, {}):
                pass
        first.accept()[0].close()
        connect(paths.socket)


def test_of_daemons_that_start_together_over_a_stale_socket_exactly_one_serves(paths):
    barrier = threading.Barrier(6)

    def start(stack):
        barrier.wait()
        try:
            return stack.enter_context(listening(paths, {}))
        except ListenError:
            return None

    with ThreadPoolExecutor(barrier.parties) as pool:
        for _ in range(30):
            leave_stale_socket(paths)
            with ExitStack() as stack:
                assert sum(server is not None for server in pool.map(start, [stack] * barrier.parties)) == 1
                connect(paths.socket)


def test_a_daemon_leaves_its_successors_socket_alone(paths):
    with ExitStack() as first:
        first.enter_context(listening(paths, {}))
        os.unlink(paths.socket)
        with listening(paths, {}):
            first.close()
            assert os.path.exists(paths.socket)


def test_a_socket_path_past_the_limit_names_it_and_the_remedy(paths):
    def of_length(size):
        return Paths({"TURND_HOME": paths.runtime_dir + "x" * (size - len(paths.socket))})

    with listening(of_length(107), {}):
        connect(of_length(107).socket)
    with pytest.raises(ListenError, match=r"limit is 107.*TURND_HOME"), listening(of_length(108), {}):
        pass


def test_one_daemon_has_a_store_whatever_name_it_goes_by(paths):
    with lock_store(paths.store):
        assert (mode(paths.state_dir), mode(paths.store + ".lock")) == (0o700, 0o600)
        os.symlink(paths.store, alias := f"{paths.state_dir}/alias.db")
        with pytest.raises(ListenError, match=rf"pid {os.getpid()}\)"), lock_store(alias):
            pass
    with lock_store(paths.store):
        pass


def test_a_store_that_cannot_be_locked_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ListenError, match=r"cannot lock .*file/turnd\.db"), lock_store(f"{tmp_path}/file/turnd.db"):
        pass


def activated(paths, sock):
    script = """
import os
from daemon.listener import listening
from protocol.paths import Paths
os.dup2(0, 3)
with listening(Paths(os.environ), {"LISTEN_PID": str(os.getpid()), "LISTEN_FDS": "1"}) as sock:
    print(sock.getsockname(), sock.get_inheritable())
"""
    environ = {"TURND_HOME": paths.runtime_dir}
    return subprocess.run([sys.executable, "-c", script], stdin=sock, env=environ, capture_output=True, text=True)


def test_systemds_socket_is_used_kept_from_children_and_left_in_place(paths):
    with listening(paths, {}) as held:
        assert activated(paths, held).stdout == f"{paths.socket} False\n"
        connect(paths.socket)


def test_a_passed_socket_that_does_not_listen_is_refused(paths):
    with socket.socket(socket.AF_UNIX) as idle:
        assert "exactly one listening Unix stream socket" in activated(paths, idle).stderr


def test_sockets_passed_to_another_process_are_ignored(paths):
    with listening(paths, {"LISTEN_PID": str(os.getppid()), "LISTEN_FDS": "1"}) as server:
        assert server.getsockname() == paths.socket


def test_listening_needs_no_heavy_import():
    script = "import sys, daemon.listener; print({'trio', 'structlog', 'msgspec', 'logging'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
