"""Parts of the chat that need no terminal: how calls and waits read, the bell, and the search for files."""

import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.cli.terminal import feed as feed_module
from daemon.cli.terminal.feed import Feed
from daemon.cli.terminal.file_index import Names
from daemon.cli.terminal.painter import Painter
from daemon.cli.terminal.shell_line import command_of, shell_turn


@pytest.fixture
def feed():
    painter = Painter()
    painter.console.width = 60
    started = Feed(painter, in_chat=True)
    show(started, {"type": "turn.started"})
    return started


def show(feed, *events):
    for event in events:
        feed.show({"turnId": "t"} | event)
    return uncoloured(feed.take_final()).strip("\n")


def uncoloured(text):
    return re.sub("\x1b\\[[\\d;]*m", "", text)


def acted(action, **ended):
    return {"type": "action.started", "action": {"id": "a"} | action}, {"type": "action.ended", "actionId": "a"} | ended


def test_a_cell_is_shown_by_what_it_read_and_its_code_opens(feed):
    started = {"type": "call.started", "callId": "c", "code": "const secretly = 1"}
    reads = ["read a.py", "grep TODO", "read b.py", "read a.py"]
    shown = show(feed, started, {"type": "call.ended", "callId": "c", "output": "found", "reads": reads})
    assert shown == "● Read a.py, b.py\n● Search TODO"
    assert feed.calls.unfold()
    assert show(feed) == "js const secretly = 1\n  └ found"


def test_a_task_agents_edit_is_labelled_and_its_lines_are_numbered(feed):
    diff = {"oldText": "a\nb\nc\n", "newText": "a\nB\nB2\nc\n", "line": 9}
    shown = show(feed, *acted({"kind": "edit", "title": "edit x.py", "task": "tidy up", "diff": diff}))
    assert shown == "● [tidy up] Edit x.py +2 -1\n   9   a\n  10 - b\n  10 + B\n  11 + B2\n  12   c"


def test_a_long_line_of_output_takes_one_row_and_opens_whole(feed):
    assert len(show(feed, *acted({"kind": "execute", "title": "cat"}, output="x" * 300, exitCode=0)).split("\n")) == 2
    assert feed.calls.unfold()
    assert show(feed).count("x") == 300


def test_a_wait_says_until_when(feed):
    until = time.time() + 90
    show(feed, {"type": "turn.waiting", "on": "job", "job": 2, "until": until})
    live = uncoloured("\n".join(feed.live(10)))
    assert re.search(f"Waiting for job 2 until .*{time.strftime('%H:%M', time.localtime(until))}", live)


@pytest.mark.parametrize(
    ("event", "rings"),
    [
        ({"type": "turn.ended", "status": "completed"}, True),
        ({"type": "request.opened", "requestId": "r"}, True),
        ({"type": "turn.ended", "status": "cancelled"}, False),
    ],
)
@pytest.mark.parametrize("is_long", [False, True])
def test_the_bell_rings_when_a_long_turn_ends_or_asks(feed, monkeypatch, event, rings, is_long):
    monkeypatch.setattr(feed_module, "LONG_SECONDS", 0 if is_long else 3600)
    assert ("\a" in show(feed, event)) == (rings and is_long)


def test_files_are_ranked_by_how_well_their_name_fits():
    names = Names(["c/a/r/t.txt", "docs/shopping_cart.md", "cart/view.py", "src/deep/er/Cart.py", "other.py"])
    assert names.search("cart") == [
        "cart/",
        "src/deep/er/Cart.py",
        "docs/shopping_cart.md",
        "cart/view.py",
        "c/a/r/t.txt",
    ]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.text("aB.]^\\-İ ", min_size=1, max_size=6), unique=True), st.text("ab.]^\\-İ ", min_size=1, max_size=3)
)
def test_a_search_finds_just_the_names_that_hold_its_letters_in_order(files, query):
    def holds(name):
        rest = iter(name.lower())
        return all(letter in rest for letter in query.lower())

    assert sorted(Names(files).search(query)) == sorted(filter(holds, files))


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.text(min_size=1))
def test_a_typed_command_is_known_again_from_its_cell(command):
    assert command_of(shell_turn(command)) == command
