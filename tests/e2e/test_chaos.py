import pytest

from benchmarks import chaos, sabotage

SEED = 17  # the first turn has a side effect
VIOLATIONS = {
    "refuse-requests": {"turn failed"},
    "leak-a-process": {"process left"},
    "change-text": {"event changed"},
    "drop-an-end": {"event lost", "end lost"},
    "repeat-an-end": {"end repeated"},
    "invent-a-turn": {"wrong turns"},
    "forget-keys": {"key admitted twice"},
    "repeat-effects": {"effect repeated"},
    "drop-effects": {"effect lost"},
}


def test_a_short_chaos_run_finds_nothing_lost_repeated_or_left():
    violations, tally = chaos.run(sessions=5, turns=100, kills=4, restarts=4, worker_kills=4)
    assert violations == []
    assert tally["completed"] + tally["cancelled"] + tally["interrupted"] == 100
    assert tally["interrupted"] and tally["effects"]


@pytest.mark.parametrize("name", sabotage.NAMES)
def test_the_audit_names_each_sabotage_and_nothing_else(name):
    impatience = {"linger_s": 0.2} if name == "leak-a-process" else {}
    calm = {"kills": 0, "restarts": 0, "worker_kills": 0}
    violations, _ = chaos.run(sessions=1, turns=2, seed=SEED, sabotage=name, **calm, **impatience)
    assert {violation.kind for violation in violations} == VIOLATIONS[name]
