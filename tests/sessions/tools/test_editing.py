import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sessions.tools.files import editing
from sessions.tools.function import ToolError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=300)


def texts(*pieces, **sizes):
    return st.lists(st.sampled_from(pieces), **sizes).map("".join)


@seeded
@given(texts("a", "é", "\n", "\r\n", "\r", "\ufeff", "\0", "\ufffd"))
def test_text_that_is_read_and_written_back_leaves_the_file_as_it_was(text):
    content = text.encode()
    assert editing.encode(editing.decode(content), content) == content


@seeded
@given(texts("a", "b", "\n", "\r\n"), texts("a", "b", "\n", min_size=1, max_size=2), texts("a", "x", "\n", max_size=4))
def test_a_replacement_is_the_same_whatever_the_line_endings(text, old, new):
    plain = text.replace("\r\n", "\n")
    assume(old in plain and old != new)
    after = editing.replace(text.encode(), old, new, everywhere=True).decode()
    assert after.replace("\r\n", "\n") == plain.replace(old, new)
    untouched = re.split(old.replace("\n", "\r?\n"), text)
    assert after.startswith(untouched[0])
    assert after.endswith(untouched[-1])


@seeded
@given(texts("a", "b", "\n"), texts("a", "b", "\n"), texts("a", "\n"), texts("b", "\n"))
def test_an_excerpt_holds_the_whole_change(head, tail, old, new):
    before, after = head + old + tail, head + new + tail
    diff = editing.excerpt(before.encode(), after.encode(), 10_000, str)
    rest = editing.lines(before, diff.line, None)
    assert rest.startswith(diff.old_text)
    assert before[: len(before) - len(rest)] + diff.new_text + rest[len(diff.old_text) :] == after


def test_overlapping_matches_are_ambiguous():
    with pytest.raises(editing.Mismatch, match="occurs 2 times"):
        editing.replace(b"aaa", "aa", "b", everywhere=False)


def test_a_replacement_that_would_explode_is_refused():
    with pytest.raises(ToolError, match="limit"):
        editing.replace(b"a" * 100_000, "a", "b" * 100_000, everywhere=True)
