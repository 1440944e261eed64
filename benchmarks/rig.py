"""A daemon in a scratch home, with the three ways in: the socket, `turnd acp` and the CLI."""

import itertools
import multiprocessing
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import msgspec
import psutil

TURND = os.environ.get("TURND") or str(Path(sys.executable).with_name("turnd"))


def timed(action):
    began = time.perf_counter()
    action()
    return (time.perf_counter() - began) * 1000


def median_ms(action, times):
    return statistics.median(timed(action) for _ in range(times))


def percentile(values, share):
    return sorted(values)[min(len(values) - 1, int(len(values) * share))]


def run_tool(name, **arguments):
    return f"RUN {msgspec.json.encode([name, arguments]).hex()}"


def run_js(code):
    return run_tool("js", code=code)


def text(prompt):
    return [{"type": "text", "text": prompt}]


class Wire:
    """One JSON-RPC connection, used by one thread."""

    def __init__(self, reader, send):
        self._reader, self._send, self._ids = reader, send, itertools.count(1)
        self.call("initialize", protocolVersion=1)

    @classmethod
    def dial(cls, path):
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(path))
        except OSError:
            connection.close()
            raise
        wire = cls(connection.makefile("rb", 1 << 20), connection.sendall)
        wire.socket = connection
        return wire

    def send(self, method, **params):
        request_id = next(self._ids)
        self._send(
            msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params}) + b"\n"
        )
        return request_id

    def read(self):
        message = msgspec.json.decode(self._reader.readline())
        if "error" in message:
            raise RuntimeError(message["error"])
        update = message.get("params", {})
        if update.get("status", update.get("update", {}).get("status")) == "failed" or "error" in update:
            raise RuntimeError(f"a measured turn failed: {str(update)[:500]}")
        return message

    def call(self, method, **params):
        request_id = self.send(method, **params)
        while (message := self.read()).get("id") != request_id:
            continue
        return message["result"]

    def turn(self, session, **params):
        """Run a turn in an attached session, and return its last cell's output."""
        self.send("_turnd/submit", sessionId=session, **params)
        output = None
        while (event := self.read().get("params", {})).get("type") != "turn.ended":
            output = event["output"] if event.get("type") == "call.ended" else output
        return output

    def replay(self, session):
        latest = self.call("_turnd/attach", sessionId=session, after=0)["seq"]
        while self.read().get("params", {}).get("seq") != latest:
            continue


def _probe(path, method, stop, results):
    wire, took = Wire.dial(path), []
    params = {"protocolVersion": 1} if method == "initialize" else {}
    results.send("ready")
    while not stop.wait(0.003) or not took:
        took.append(timed(lambda: wire.call(method, **params)))
    results.send(took)


class Rig(ExitStack):
    def __init__(self, settings="", mode="yolo"):
        super().__init__()
        self.root = Path(tempfile.mkdtemp(prefix="turnd-bench-"))
        self.callback(shutil.rmtree, self.root)
        self.workspace, self.socket = self.root / "work", self.root / "home/turnd.sock"
        self.workspace.mkdir()
        self.socket.parent.mkdir()
        self.env = {"PATH": os.environ["PATH"], "HOME": str(self.root), "TURND_HOME": str(self.socket.parent)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        provider = self.enter_context(
            subprocess.Popen([sys.executable, Path(__file__).with_name("provider.py")], **pipes)
        )
        (self.socket.parent / "config.toml").write_text(
            f'model = "mock/mock"\nmode = "{mode}"\n[providers.mock]\napi = "openai-chat"\ncontext_window = 10000000\n'
            f'base_url = "http://127.0.0.1:{int(provider.stdout.readline())}/v1"\n{settings}'
        )
        self.start()
        self.callback(self.stop)

    def start(self):
        self.daemon = subprocess.Popen([TURND, "serve"], env=self.env)
        while self.daemon.poll() is None:
            with suppress(FileNotFoundError, ConnectionRefusedError):
                self.wire = Wire.dial(self.socket)
                return
            time.sleep(0.002)
        raise RuntimeError("the daemon did not start")

    def stop(self):
        self.daemon.terminate()
        self.daemon.wait()

    def session(self, wire=None, attach=True):
        wire = wire or self.wire
        session = wire.call("session/new", cwd=str(self.workspace), mcpServers=[])["sessionId"]
        if attach:
            wire.call("_turnd/attach", sessionId=session)
        return session

    def bridge(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enter_context(subprocess.Popen([TURND, "acp"], env=self.env, **pipes))
        self.callback(process.kill)
        wire = Wire(process.stdout, lambda data: (process.stdin.write(data), process.stdin.flush()))
        wire.process = process
        return wire

    def cli(self, *args):
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True}
        return subprocess.run([TURND, *args], env=self.env, cwd=self.workspace, check=True, **quiet).stdout

    def memory_mib(self):
        return psutil.Process(self.daemon.pid).memory_full_info().pss / 2**20

    @contextmanager
    def probing(self, method="initialize"):
        """Another process keeps making a small request; the list gets how long each took, in ms."""
        took, stop, (ours, theirs) = [], multiprocessing.Event(), multiprocessing.Pipe()
        prober = multiprocessing.Process(target=_probe, args=(self.socket, method, stop, theirs))
        prober.start()
        ours.recv()
        try:
            yield took
        finally:
            stop.set()
            took += ours.recv()
            prober.join()


def report(label, **figures):
    shown = "  ".join(
        f"{name} {value:,.1f}" if isinstance(value, float) else f"{name} {value}" for name, value in figures.items()
    )
    print(f"{label:44}{shown}", flush=True)


def compare(rig, label, times, **actions):
    figures = {name: median_ms(action, times) for name, action in actions.items()}
    with rig.probing() as took:  # a pass of its own, since the prober competes for the cores
        for action in actions.values():
            action()
    report(label, **figures, stall=max(took))


def run_scenarios(sizes, usage):
    """Those named on the command line, or all, at each of their sizes."""
    by_name = {scenario.__name__: scenario for scenario in sizes}
    if not by_name.keys() >= set(sys.argv[1:]):
        sys.exit(f"{usage}\nScenarios: {' '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        for size in sizes[by_name[name]]:
            by_name[name](size)
