import random

from pathspec import GitIgnoreSpec

from sessions.workspace.ignores import matcher

PIECES = ["a", "b", "ab", ".c", "é", "-", "*", "**", "?", "/", "/", "[ab]", "[!a]", "\\a", "\\*", " ", "!", "#"]
NAMES = ["a", "b", "ab", "aab", "a.c", ".c", "é", "a-b", "*", "a b", "!a", "#"]


def test_patterns_that_are_passed_over_would_not_have_fitted():
    dice, verdicts = random.Random(1), set()
    for _ in range(500):
        lines = ["!" * dice.randrange(2) + "".join(dice.choices(PIECES, k=dice.randint(1, 4))) for _ in range(4)]
        try:
            whole = GitIgnoreSpec.from_lines(lines, backend="simple")
        except ValueError:
            continue
        fits = matcher(lines)
        for _ in range(20):
            path = "/".join(dice.choices(NAMES, k=dice.randint(1, 3))) + "/" * dice.randrange(2)
            verdicts.add(verdict := whole.check_file(path).include)
            assert fits(path.encode()) == verdict, (lines, path)
    assert verdicts == {True, False, None}
