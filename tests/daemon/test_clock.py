import math
import time

import pytest

from daemon.clock import CATCH_UP_S, PausableClock


@pytest.mark.parametrize(
    ("limit", "asleep", "counted"),
    [(2, 1, 1), (2, 2.01, 2.01), (math.inf, 900, 900), (2, 4, 2 - CATCH_UP_S), (0.1, 4, 0), (None, 4, 0)],
)
def test_only_time_past_the_moment_at_which_the_loop_was_due_counts_as_a_pause(monkeypatch, limit, asleep, counted):
    now = 100.0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    clock = PausableClock()
    began = clock.current_time()
    if limit is not None:  # otherwise it is paused in the middle of a task
        assert clock.deadline_to_sleep_time(began + limit) == pytest.approx(limit)
    now += asleep
    assert clock.current_time() - began == pytest.approx(counted)
    now += 0.1
    assert clock.current_time() - began == pytest.approx(counted + 0.1)
