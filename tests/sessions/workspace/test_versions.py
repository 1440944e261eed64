from functools import cache
from io import BytesIO

from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.workspace.versions import count_lines

pieces = st.text("ab\n\n\r", max_size=12).map(str.encode)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(pieces, pieces, pieces, pieces)
def test_the_counted_lines_are_those_of_the_shortest_diff(head, removed, added, tail):
    before, after = head + removed + tail, head + added + tail
    old, new = list(BytesIO(before)), list(BytesIO(after))

    @cache
    def common(i, j):
        if i == len(old) or j == len(new):
            return 0
        return 1 + common(i + 1, j + 1) if old[i] == new[j] else max(common(i + 1, j), common(i, j + 1))

    assert count_lines(before, after) == (len(new) - common(0, 0), len(old) - common(0, 0))


def test_a_moved_line_counts_in_a_file_of_any_length():
    padding = b"".join(b"%d\n" % number for number in range(50_000))
    assert count_lines(padding + b"a\nb\n" + padding, padding + b"b\na\n" + padding) == (1, 1)
