"""What a release stored opens whole, and means what it meant to that release."""

import json

import pytest

from tests.stores.reading import FOLDER, observe, restore


@pytest.mark.parametrize("number", [1])
def test_a_released_store_opens_whole(turnd, number):
    record = json.loads((FOLDER / f"format-{number}.json").read_text())
    restore(turnd, (FOLDER / f"format-{number}.sql").read_text(), record["files"])
    seen = observe(turnd, record["lengths"])
    for aspect, as_released in record["observed"].items():
        assert seen[aspect] == as_released, aspect

    # The same in plain words, so that a recording of a failure cannot pass.
    assert seen["endings"] == ["completed", "completed"] and len(seen["carried on"]) == 2
    assert seen["events"]["busy"][-1]["type"] == "turn.parked"
    for name, summary, kept in (("fork", "first", "Half a rep"), ("compacted", "second", "Then add one.")):
        sent = json.dumps(seen["next request"][name])
        assert f"The {summary} summary." in sent and kept in sent and "An early answer." not in sent
    assert seen["variables"] == {"compacted": "2 café true 42", "fork": "1 café true 42"}
    assert seen["files after undo"] == {"notes.txt": "before\n"}
