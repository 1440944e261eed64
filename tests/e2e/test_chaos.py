import pytest

from benchmarks import chaos, sabotage
from benchmarks.chaos_audit import audit_waits

pytestmark = pytest.mark.needs("git")

VIOLATIONS = {
    "refuse-requests": {"turn failed"},
    "leak-a-process": {"process left"},
    "block-checkpoints": {"undo failed"},
    "change-text": {"event changed"},
    "drop-an-end": {"event lost", "end lost"},
    "repeat-an-end": {"end repeated"},
    "invent-a-turn": {"wrong turns"},
    "forget-keys": {"key admitted twice"},
    "repeat-effects": {"effect repeated"},
    "drop-effects": {"effect lost"},
}
NEED_A_LONG_RUN = {"end-jobs", "forget-waits"}  # in which a restart meets a wait


def test_a_short_chaos_run_finds_nothing_lost_repeated_or_left():
    violations, tally = chaos.run(sessions=9, turns=90, kills=3, restarts=3, worker_kills=3)
    assert violations == []
    assert tally["completed"] + tally["cancelled"] + tally["interrupted"] == 90
    assert all(tally[what] for what in ("effects", "undos", "merges", "waits on job", "waits on person"))


@pytest.mark.parametrize("name", sorted(set(sabotage.NAMES) - NEED_A_LONG_RUN))
def test_the_audit_names_each_sabotage_and_nothing_else(name):
    impatience = {"linger_s": 0.2} if name == "leak-a-process" else {}
    calm = {"kills": 0, "restarts": 0, "worker_kills": 0, "kinds": ["edit" if "checkpoints" in name else "effect"]}
    violations, _ = chaos.run(sessions=1, turns=2, sabotage=name, **calm, **impatience)
    assert {violation.kind for violation in violations} == VIOLATIONS[name]


def test_the_audit_names_a_lost_wait_and_a_lost_job_unless_a_kill_explains_the_job():
    events = [
        {"type": "call.started", "callId": "a", "tool": "wait", "args": {"job": 1}},
        {"type": "turn.waiting"},
        {"type": "call.ended", "callId": "a", "output": "line 1\nline 3\n"},
        {"type": "turn.ended", "turnId": "t", "status": "interrupted"},
    ]
    assert [violation.kind for violation in audit_waits(events, was_killed=False)] == ["job lost", "wait lost"]
    assert [violation.kind for violation in audit_waits(events, was_killed=True)] == ["wait lost"]


def test_the_audit_lets_a_new_prompt_end_a_wait_for_a_job_but_not_one_from_before_the_wait():
    call = {"type": "call.started", "callId": "a", "tool": "wait", "args": {"job": 1}}
    waiting, prompt = {"type": "turn.waiting"}, {"type": "turn.queued"}
    ended = {"type": "call.ended", "callId": "a", "output": "line 1\n"}
    assert not list(audit_waits([call, waiting, prompt, ended], was_killed=False))
    assert [violation.kind for violation in audit_waits([call, prompt, waiting, ended], False)] == ["job lost"]
