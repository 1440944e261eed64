import pytest
import trio

from protocol.events import Reminder
from sandbox.budget import Budget
from tests.sandbox.conftest import limits
from tests.sessions.test_lifecycle import evaluate, running_engine


async def lifetime(*steps, timeout=10, cpu=4):
    """When the budget runs out, given (seconds, parked, waits) steps of which the last lasts for ever."""
    budget = Budget(limits(timeout_ms=timeout * 1000, cpu_ms=cpu * 1000))
    start = trio.current_time()
    waits = []
    with trio.move_on_after(10_000), budget.enforced():
        for seconds, parked, count in steps:
            budget.set_parked(parked)
            while len(waits) < count:
                waits.append(budget.waiting())
                waits[-1].__enter__()
            while len(waits) > count:
                waits.pop().__exit__(None, None, None)
            await trio.sleep(seconds)
        await trio.sleep_forever()
    return round(trio.current_time() - start), budget.overrun()


CASES = {
    "computing is bounded by cpu_ms": ([(0, False, 0)], 4, "cpu_ms"),
    "running time is summed": ([(3, False, 0), (2, True, 0), (0, False, 0)], 6, "cpu_ms"),
    "waits on machines count": ([(1, False, 0), (0, True, 0)], 10, "timeout_ms"),
    "a wait that begins midway extends the deadline": ([(9, True, 0), (600, True, 1), (0, True, 0)], 610, "timeout_ms"),
    "overlapping waits count once": ([(50, True, 1), (50, True, 2), (50, True, 1), (0, True, 0)], 160, "timeout_ms"),
    "computing during a wait is stopped on time": ([(0, False, 1)], 4, "cpu_ms"),
    "computing during a wait uses wall time": ([(9, True, 0), (0, False, 1)], 10, "timeout_ms"),
}


@pytest.mark.parametrize("case", CASES)
async def test_budget(case, autojump_clock):
    steps, seconds, setting = CASES[case]
    lived, overrun = await lifetime(*steps)
    assert lived == seconds
    assert setting in overrun


async def test_a_person_may_take_any_time(autojump_clock):
    assert (await lifetime((0, True, 1)))[0] == 10_000


async def test_a_call_with_a_limit_of_its_own_extends_the_wall_time(autojump_clock):
    budget = Budget(limits(timeout_ms=10_000))
    with budget.enforced():
        budget.set_parked(True)
        await trio.sleep(9)
        budget.extend(60_000)
        await trio.sleep_forever()
    assert trio.current_time() == 70
    assert "70000 ms" in budget.overrun()


async def test_a_command_gets_its_own_time_and_any_limit_keeps_its_output(tmp_path):
    async with running_engine(tmp_path, 'mode = "yolo"\nsandbox = {timeout_ms = 1000}') as engine:
        session = engine.create(str(tmp_path), "test")
        assert "late" in await evaluate(engine, session, "await sh('sleep 1.1; echo late', {timeoutMs: 20000})")
        assert (await evaluate(engine, session, "await sh('echo $((6 * 7)); sleep 600')")).kind == "timeout"
        assert any("42" in entry.event.text for entry in session.log.read(0) if isinstance(entry.event, Reminder))
