import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from sessions.settings.schema import ExtensionSettings, Settings
from sessions.tools.extensions import calling, loading
from sessions.tools.function import ToolError
from tests.support.tools import eventually, with_rules

ROOT = Path(__file__).parents[3]
WEDGES = {
    "sync": "def wedge() -> None:\n    probe.log.append('in'); probe.gate.wait()",
    "async that blocks": "async def wedge() -> None:\n    probe.log.append('in'); probe.gate.wait()",
    "async that shields": "async def wedge() -> None:\n    with trio.CancelScope(shield=True):\n"
    "        probe.log.append('in'); await trio.to_thread.run_sync(probe.gate.wait)",
}


@pytest.fixture
def probe(monkeypatch):
    """What `import probe` gives an extension."""
    probe = SimpleNamespace(log=[], gate=threading.Event())
    monkeypatch.setitem(sys.modules, "probe", probe)
    yield probe
    probe.gate.set()


async def load(workshop, source):
    workshop.install("tool.py", source)
    assert await workshop.prepare() == []


def modules():
    return {name for name in sys.modules if name.startswith("turnd_extension")}


async def test_public_annotated_functions_become_host_functions(workshop):
    builtins = set(workshop.toolbox.names)
    await load(
        workshop,
        '''
        from __future__ import annotations
        from dataclasses import dataclass
        from functools import cache
        from pathlib import Path
        from tomllib import loads
        import trio

        @dataclass
        class Point:
            x: int

        def shift(session: OnlyForTypeCheckers, point: Point, *, by: int = 1) -> Point:
            """Move a point.

            Only along x."""
            return Point(point.x + by)

        async def where(session, name: Path) -> list[Path]:
            await trio.sleep(0)
            return [session.id, session.workspace / name]

        @cache
        def total(*numbers: int) -> int:
            return sum(numbers)

        def helper(value): ...
        def _private(value: int) -> int: ...
        ''',
    )
    assert set(workshop.toolbox.names) - builtins == {"shift", "where", "total"}
    declared = "// Move a point.\nfunction shift(point: {x: number}, options?: {by?: number}): Promise<{x: number}>"
    assert declared in workshop.toolbox.declarations()
    assert "Only along x." in await workshop.call("help", "shift")
    assert await workshop.call("shift", {"x": 1}, {"by": 2}) == {"x": 3}
    assert await workshop.call("where", "a") == ["session-1", str(workshop.workspace / "a")]
    assert await workshop.call("total", 1, 2, 3) == 6
    with pytest.raises(ToolError, match=r"^shift: .*point\.x.*\nUsage: shift\("):
        await workshop.call("shift", {"x": "far"})


async def test_no_extension_code_runs_on_the_event_loop(workshop, probe):
    await load(
        workshop,
        """
        import dataclasses, probe, threading
        def _note():
            probe.log.append(threading.current_thread())
            return True
        _note()
        @dataclasses.dataclass
        class Argument:
            def __post_init__(self): _note()
        def active(session): return _note()
        async def run(argument: Argument) -> bool: return _note()
        """,
    )
    await workshop.call("run", {})
    assert len(probe.log) == 4 and threading.current_thread() not in probe.log


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("x = 1\ndef broken(:\n", ":2: SyntaxError"),
        ("\n\nimport no_such_module\n", ":3: ModuleNotFoundError"),
        ("import sys\nsys.exit(3)\n", ":2: SystemExit: 3"),
        ("import json\n\njson.loads('{')\n", ":3: JSONDecodeError"),
        ("def f(x: 'Missing') -> int: ...\n", ":1: f is left out: name 'Missing'"),
        ("import socket\ndef f(x: socket.socket) -> int: ...\n", ":2: f is left out: JSON cannot carry"),
        ("def tools() -> int: ...\n", ":1: tools is left out"),
        ("def f() -> int: ...\ndef active(session):\n    1 / 0\n", ":3: ZeroDivisionError"),
    ],
)
async def test_a_broken_file_is_reported_once_by_line_and_the_others_load(workshop, source, problem):
    (path := workshop.extensions / "broken.py").write_text(source)
    workshop.install("good.py", "def good() -> int: return 1")
    (notice,) = await workshop.prepare()
    assert f"{path}{problem}" in notice
    assert await workshop.prepare() == []
    assert await workshop.call("good") == 1 and "f" not in workshop.toolbox.names


async def test_a_file_with_a_bom_crlf_and_accents_loads(workshop):
    (workshop.extensions / "saved.py").write_bytes("\ufeffdef café() -> str:\r\n    return 'é'\r\n".encode())
    (workshop.extensions / ".#saved.py").symlink_to("an editor's lock")
    assert await workshop.prepare() == []
    assert await workshop.call("café") == "é"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('k')", r"tool\.py:2: KeyError: 'k'"),
        ("raise SystemExit(2)", r"tool\.py:2: SystemExit: 2"),
        ("raise KeyboardInterrupt", r"tool\.py:2: KeyboardInterrupt"),
        ("return object()", "JSON cannot carry"),
        ("return '\\ud800'", "surrogates"),
        ("return 'x' * (17 << 20)", "over 16 MiB"),
    ],
)
@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_failing_call_is_an_error_for_the_cell(workshop, kind, body, message):
    await load(workshop, f"{kind} fail() -> object:\n    {body}")
    with pytest.raises(ToolError, match=message):
        await workshop.call("fail")


async def test_calls_pass_the_policy(workshop, probe):
    await load(workshop, "import probe\ndef note(text: str) -> None: probe.log.append(text)")
    for mode in ("plan", "ask", "auto"):
        with pytest.raises(ToolError, match="denied"):
            await workshop.call("note", mode, context=workshop.context(mode))
    await workshop.call("note", "by rule", context=workshop.context("ask", settings=with_rules(allow=["note"])))
    await workshop.call("note", "by person", context=(context := workshop.context("ask", answers=["allow_once"])))
    assert probe.log == ["by rule", "by person"]
    assert context.approvals[0][0].title == 'note("by person")' and context.syncs == 1


async def test_project_replaces_user_replaces_built_in_and_only_trusted_bytes_run(workshop):
    (path := workshop.workspace / "project.py").write_text("def read() -> str: return 'changed since trust'")
    await load(workshop, "def read() -> str: return 'user'")
    assert await workshop.call("read") == "user"
    for word in ("project", "project, edited"):
        await workshop.prepare(project={str(path): f"def read() -> str: return {word!r}".encode()})
        assert await workshop.call("read") == word
    assert workshop.toolbox.declarations().count("function read(") == 1


async def test_active_decides_each_turn(workshop):
    await load(
        workshop,
        """
        import os
        async def active(session): return os.listdir(session.workspace)
        def seasonal() -> int: return 1
        """,
    )
    assert "seasonal" not in workshop.toolbox.names
    (workshop.workspace / "marker").touch()
    await workshop.prepare()
    assert "seasonal" in workshop.toolbox.names and "seasonal" in workshop.toolbox.declarations()
    (workshop.workspace / "marker").unlink()
    await workshop.prepare()
    with pytest.raises(ToolError, match="no function 'seasonal'"):
        await workshop.call("seasonal")


async def test_disabled_files_are_not_imported_and_disabled_functions_not_offered(workshop, probe):
    for name in ("a.py", "b.py"):
        workshop.install(name, "import probe; probe.log.append('imported')")
    workshop.install("c.py", "def one() -> int: ...\ndef two() -> int: ...")
    disabled = ("a", "b.py", "two")
    await workshop.services.reload(disabled)
    await workshop.prepare(Settings(extensions=ExtensionSettings(disabled)))
    assert probe.log == [] and {"one", "two"} & set(workshop.toolbox.names) == {"one"}


async def test_a_file_is_imported_once_until_a_reload_which_leaks_no_module(workshop, probe):
    before = modules()
    for version in range(3):
        workshop.install("v.py", f"import probe; probe.log.append({version})\ndef version() -> int: return {version}")
        assert await workshop.services.reload() == []
        await workshop.prepare()
        await workshop.new_toolbox().prepare(Settings(), {}, {})
        assert await workshop.call("version") == version
    assert probe.log == [0, 1, 2] and len(modules() - before) == 1


async def test_a_blocked_import_is_reported_and_used_once_it_finishes(workshop, probe, mock_clock):
    path = workshop.install("slow.py", "import probe\nprobe.log.append(1); probe.gate.wait()\ndef slow() -> int: ...")

    async def let_time_pass():
        await trio.to_thread.run_sync(lambda: trio.run(eventually, lambda: probe.log))
        mock_clock.jump(loading.IMPORT_SECONDS)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_time_pass)
        assert await workshop.services.reload() == [f"{path}:2: the import has not finished after 5 s"]
    assert len(await workshop.prepare()) == 1  # with the clock stopped: a turn does not wait again
    mock_clock.rate = 1
    probe.gate.set()
    while "slow" not in workshop.toolbox.names:
        await trio.sleep(0.01)
        assert await workshop.prepare() == []


async def test_a_blocked_active_costs_one_wait_and_one_thread(workshop, probe, monkeypatch):
    monkeypatch.setattr(calling, "ACTIVE_SECONDS", 0.05)
    workshop.install("a.py", "import probe\ndef active(s): probe.log.append(1); probe.gate.wait()\ndef f() -> int: ...")
    (notice,) = await workshop.prepare()
    assert "active() has not returned" in notice
    await eventually(lambda: probe.log)
    await workshop.prepare()
    assert probe.log == [1] and "f" not in workshop.toolbox.names


@pytest.mark.parametrize("source", ["def f(session) -> str: return", "async def f(session) -> str: return await"])
async def test_an_extension_can_ask(workshop, source):
    await load(workshop, f"{source} session.ask('Which?', choices=['a', 'b'])")
    context = workshop.context(answers=["b"])
    assert await workshop.call("f", context=context) == "b"
    assert context.questions == [("Which?", ["a", "b"])]


@pytest.mark.parametrize(("kind", "wait"), [("def", ""), ("async def", "await")])
async def test_cancel_withdraws_an_open_question(workshop, probe, kind, wait):
    await load(
        workshop,
        f"""
        import probe
        {kind} nag(session) -> None:
            try:
                while True:
                    try: {wait} session.ask("Well?")
                    except Exception: pass
            finally:
                probe.log.append("unwound")
        """,
    )
    context = workshop.context(answers=[trio.sleep_forever])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(workshop.toolbox.call, context, "nag", [])
        await eventually(lambda: context.questions)
        nursery.cancel_scope.cancel()
    assert probe.log == ["unwound"] and len(context.questions) == 1


async def test_cancel_reaches_an_async_extension(workshop, probe):
    await load(
        workshop,
        """
        import probe, trio
        async def nap() -> None:
            try:
                probe.log.append("in")
                await trio.sleep_forever()
            finally:
                probe.log.append("out")
        """,
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(workshop.call, "nap")
        await eventually(lambda: probe.log)
        nursery.cancel_scope.cancel()
    assert probe.log == ["in", "out"]


async def wedge(workshop, probe, nursery):
    """Start a call and cancel it. Returns an event that is set when the call is over."""
    over, scope, entered = trio.Event(), trio.CancelScope(), len(probe.log)

    async def call():
        with scope:
            await workshop.call("wedge")
        over.set()

    nursery.start_soon(call)
    await eventually(lambda: len(probe.log) > entered)
    scope.cancel()
    await wait_all_tasks_blocked()
    return over


@pytest.mark.parametrize("kind", WEDGES)
@pytest.mark.parametrize("ending", ["the thread returns", "the daemon stops"])
async def test_a_cancelled_call_lasts_until_its_thread_returns(workshop, probe, nursery, kind, ending):
    await load(workshop, f"import probe, trio\n{WEDGES[kind]}\ndef fine() -> int: return 1")
    over = await wedge(workshop, probe, nursery)
    assert await workshop.call("fine") == 1
    assert not over.is_set()
    probe.gate.set() if ending == "the thread returns" else workshop.services.abandon()
    await over.wait()


async def test_wedged_threads_hold_no_slot_and_their_number_is_bounded(workshop, probe, nursery, monkeypatch):
    monkeypatch.setattr(calling, "MOST_STUCK_PER_FUNCTION", 3)
    workshop.services.threads.limiter.total_tokens = 1
    await load(workshop, f"import probe\n{WEDGES['sync']}\ndef fine() -> int: return 1")
    calls = [await wedge(workshop, probe, nursery) for _ in range(3)]
    assert await workshop.call("fine") == 1
    with pytest.raises(ToolError, match="3 cancelled calls never returned"):
        await workshop.call("wedge")
    probe.gate.set()
    for over in calls:
        await over.wait()
    assert await workshop.call("wedge") is None


DAEMON = """
import sys, trio
from pathlib import Path
from tests.sessions.tools.conftest import Workshop
from tests.support.tools import eventually

async def main():
    async with trio.open_nursery() as nursery:
        shop = Workshop(nursery, Path(sys.argv[1]))
        shop.install("w.py", "import sys, time\\nasync def wedge() -> None: sys.argv.clear(); time.sleep(600)")
        await shop.prepare()
        nursery.start_soon(shop.call, "wedge")
        await eventually(lambda: not sys.argv)
        shop.services.abandon()
        nursery.cancel_scope.cancel()

trio.run(main)
"""


async def test_a_wedged_thread_does_not_hold_up_the_exit(tmp_path):
    result = await trio.run_process([sys.executable, "-c", DAEMON, str(tmp_path)], cwd=ROOT, capture_stderr=True)
    assert result.stderr == b""


async def test_the_example_reads_freely_and_asks_before_writing(workshop):
    shutil.copy(ROOT / "examples/extensions/sqlite.py", workshop.extensions)
    assert await workshop.prepare() == [] and "sql" not in workshop.toolbox.names
    with closing(sqlite3.connect(workshop.workspace / "app.db")) as connection:
        connection.execute("create table notes (text)")
    await workshop.prepare()
    insert = ("sql", "app.db", "insert into notes values (?)")
    context = workshop.context(answers=["no", "yes"])
    with pytest.raises(ToolError, match="readonly"):
        await workshop.call(*insert, {"params": ["a"]})
    with pytest.raises(ToolError, match="declined"):
        await workshop.call(*insert, {"params": ["b"], "write": True}, context=context)
    await workshop.call(*insert, {"params": ["c"], "write": True}, context=context)
    assert await workshop.call("sql", "app.db", "select * from notes") == [{"text": "c"}]
    with pytest.raises(ToolError, match="outside the workspace"):
        await workshop.call("sql", "../other.db", "select 1")
    with pytest.raises(ToolError, match="too many attached"):
        await workshop.call("sql", "app.db", f"vacuum into '{workshop.workspace}/copy.db'")
