"""What measuring any agent daemon takes: its process, one client, and that client's view of a turn."""

import asyncio
import contextlib
import itertools
import json
import math
import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import aiohttp

HERE = Path(__file__).resolve().parent
ROOT = Path(os.environ["PEERS_DIR"])
TURND = os.environ.get("TURND")
CODEX = ROOT / "pkgs/node_modules/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex"
OPENCODE = ROOT / "pkgs/node_modules/opencode-linux-x64/bin/opencode"
MOCK = os.environ.get("MOCK_URL")
now = time.monotonic


def ms(start, end=None):
    return round(((end or now()) - start) * 1000, 1)


def stats(values):
    v = sorted(values)
    return {
        "n": len(v),
        "p50": v[math.ceil(len(v) * 0.5) - 1],
        "p95": v[math.ceil(len(v) * 0.95) - 1],
        "min": v[0],
        "max": v[-1],
    }


def brief(value, limit=400):
    return (value if isinstance(value, str) else json.dumps(value, separators=(",", ":")))[:limit]


async def until(condition, timeout=60):
    end = now() + timeout
    while not condition():
        if now() > end:
            raise TimeoutError("condition not met")
        await asyncio.sleep(0.002)


async def mock_log(label):
    async with aiohttp.ClientSession() as http, http.get(f"{MOCK}/log", params={"id": label}) as r:
        return await r.json()


def process_tree(root):
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rsplit(")", 1)[1].split()[1])
    tree = [root]
    for pid in tree:
        tree += [child for child, parent in parents.items() if parent == pid]
    return tree


class Turn:
    """What the client saw of one turn."""

    def __init__(self):
        self.start, self.first, self.end, self.status, self.id = now(), None, None, None, None
        self.deltas, self.notes, self.done = [], [], asyncio.Event()

    def delta(self, text):
        self.first = self.first or now()
        self.deltas.append(text)

    def note(self, value):
        self.notes.append((round(now() - self.start, 1), brief(value)))

    def finish(self, status):
        if not self.end:
            self.end, self.status = now(), status
            self.done.set()

    async def wait(self, timeout):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.done.wait(), timeout)
        return bool(self.end)


class Peer:
    """One daemon and one client. Subclasses give argv, connect, new_session, submit, cancel, reattach."""

    tool = None  # key in mock.TOOLS
    id_field = None  # the parameter that carries a client-chosen message id
    stdio = False  # the daemon lives and dies with its client's pipe

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(dir=os.environ["HOME"]))
        shutil.copytree(Path(os.environ["HOME"]) / "template", self.home, dirs_exist_ok=True)
        self.cwd = self.home / "work"
        self.cwd.mkdir()
        self.env = dict(os.environ, HOME=str(self.home), PWD=str(self.cwd))
        self.proc = self.http = self.reader = None
        self.turns, self.pending, self.ids = {}, {}, itertools.count(1)
        self.trace = open(self.home / "trace.log", "a", buffering=1) if os.environ.get("PEERS_TRACE") else None  # noqa: SIM115

    async def start(self):
        began = now()
        with open(self.home / "daemon.log", "ab") as log:
            self.proc = await asyncio.create_subprocess_exec(
                *self.argv(),
                cwd=self.cwd,
                env=self.env,
                stderr=log,
                limit=1 << 26,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE if self.stdio else log,
            )
        await asyncio.wait_for(self.connect(), 60)
        return ms(began)

    async def disconnect(self):
        if self.reader:
            self.reader.cancel()
            await asyncio.gather(self.reader, return_exceptions=True)
        if self.http:
            await self.http.close()

    async def kill(self):
        if self.proc and self.proc.returncode is None:
            for pid in process_tree(self.proc.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            await self.proc.wait()
        await self.disconnect()

    def memory(self):
        total = {"pss": 0, "anon": 0, "procs": 0}
        for pid in process_tree(self.proc.pid):
            with contextlib.suppress(OSError, KeyError):
                kb = {
                    line.split(":")[0]: int(line.split()[1])
                    for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
                }
                total = {
                    "pss": total["pss"] + kb["Pss"] / 1024,
                    "anon": total["anon"] + kb["Pss_Anon"] / 1024,
                    "procs": total["procs"] + 1,
                }
        return {k: round(v) for k, v in total.items()}

    def cpu_seconds(self):
        """Of all its processes, those that have ended included."""
        ticks = 0
        for pid in process_tree(self.proc.pid):
            with contextlib.suppress(OSError):
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def parse(self, raw):
        if self.trace:
            print(f"{now():.3f} {raw[:1500]!r}", file=self.trace)
        return json.loads(raw)

    async def send(self, session, spec, **extra):
        turn = self.turns[session] = Turn()
        await self.submit(session, f"MOCK[{spec}]", turn, **extra)
        return turn

    async def run(self, session, spec="n=1", timeout=90):
        """Run a turn; only one that delivered exactly the mock's text counts."""
        turn = await self.send(session, spec)
        await turn.wait(timeout)
        count = int(dict(kv.split("=") for kv in spec.split(",")).get("n", 1))
        if not turn.end or "".join(turn.deltas).split() != [f"w{i}" for i in range(count)]:
            raise RuntimeError(f"bad turn {spec}: status={turn.status} deltas={len(turn.deltas)} {turn.notes[:3]}")
        return turn

    def cli(self):
        return {}


class JsonRpcPeer(Peer):
    async def request(self, method, params):
        rid = next(self.ids)
        self.pending[rid] = future = asyncio.get_running_loop().create_future()
        await self.write({"jsonrpc": "2.0", "id": rid, "method": method, "params": params})
        return future

    async def call(self, method, params):
        reply = await asyncio.wait_for(await self.request(method, params), 60)
        if "error" in reply:
            raise RuntimeError(f"{method}: {reply['error']}")
        return reply["result"]

    def receive(self, raw):
        message = self.parse(raw)
        if "method" in message:
            self.notification(message["method"], message.get("params") or {})
        elif (future := self.pending.pop(message["id"], None)) and not future.done():
            future.set_result(message)
