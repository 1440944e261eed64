import unicodedata

import pytest

from daemon.cli.display.renderer import describe_request
from daemon.cli.display.transcript import markdown
from daemon.cli.output import sanitize


def test_no_control_but_tab_and_newline_survives():
    everything = "".join(map(chr, range(0x3000)))
    assert {each for each in sanitize(everything) if unicodedata.category(each) == "Cc"} == {"\t", "\n"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("\x1b]0;title\x07", "␛]0;title␇"),
        ("rm -rf build\recho safe", "rm -rf build␍echo safe"),
        ("a\r\nb", "a\nb"),
        ("\x9b2J", "\\x9b2J"),
        ("a\u202eb", "a\\u202eb"),
        ("naïve 👩‍💻 עברית", "naïve 👩‍💻 עברית"),
    ],
)
def test_controls_are_shown_and_nothing_is_hidden(text, shown):
    assert sanitize(text) == shown


def transcript(*events, brief=False):
    session = {"sessionId": "s", "name": None, "title": "T", "workspace": "/w", "createdAt": 0}
    return "".join(markdown({"session": session, "model": None, "mode": "ask"}, events, brief=brief))


def queued(turn, text):
    return {"type": "turn.queued", "turnId": turn, "prompt": [{"type": "text", "text": text}]}


def test_a_prompt_queued_during_a_reply_is_placed_after_it():
    document = transcript(
        queued("a", "first"),
        {"type": "turn.started", "turnId": "a"},
        {"type": "text", "turnId": "a", "text": "one "},
        queued("b", "second"),
        queued("c", "third"),
        {"type": "text", "turnId": "a", "text": "two"},
        {"type": "turn.ended", "turnId": "a", "status": "completed"},
        {"type": "turn.ended", "turnId": "b", "status": "cancelled"},
    )
    assert document.endswith(
        "## User\n\nfirst\n\n## Assistant\n\none two\n\n"
        "## User\n\nsecond\n\n> The turn ended as cancelled.\n\n## User\n\nthird\n\n*Queued.*\n\n"
    )


def test_output_cannot_close_its_own_fence_and_only_show_shortens_it():
    ended = {"type": "call.ended", "turnId": "a", "output": "```\n" * 20}
    assert "````text\n" + "```\n" * 20 + "````\n" in transcript(ended)
    assert "… 8 more line(s)" in transcript(ended, brief=True)


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [("a\n", "a\r\n", "-a\n+a\\r"), ("a\n", "a", "-a\n+a  (no newline at the end)"), ("", "a\u2028b\n", "+a\\u2028b")],
)
def test_an_approval_shows_changes_that_have_no_shape(old, new, shown):
    action = {"title": "edit", "diff": {"oldText": old, "newText": new}}
    assert describe_request({"action": action}) == f"edit\n{shown}"
