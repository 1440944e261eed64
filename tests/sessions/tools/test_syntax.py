import random

import pytest

from sessions.tools.files import syntax

PYTHON = b'''import os

LIMIT = (1, 2)


class A:
    """Text."""

    def one(self):
        return [
            1,

            2,
        ]

    @property
    def two(self):
        if self:
            return f(1)

    size = 1

    def three(self):
        pass


def four():
    try:
        pass
    finally:
        pass


last = four()
'''
SCRIPT = b"""import x from "x";
export function one(a) {
  return { a, b: [1, 2] };
}

const two = (a) =>
  a + 1;

class Three {
  go() {}
}
"""
PIECES = [b"", b"\n", b" ", b"    ", b"(", b"]", b"}", b",", b":", b'"', b"\nx = 1\n", b"\ndef f():\n", b"\n    else:"]


@pytest.mark.parametrize(("suffix", "before"), [(".py", PYTHON), (".js", SCRIPT)], ids=["python", "javascript"])
def test_parsing_the_changed_definitions_alone_finds_what_parsing_the_whole_file_finds(suffix, before):
    chance = random.Random(1)
    for _ in range(1500):
        start = chance.randrange(len(before))
        after = before[:start] + chance.choice(PIECES) + before[start + chance.choice([0, 1, 4, 20]) :]
        is_broken = bool(syntax._problem(syntax.LANGUAGES[suffix].check, after))
        assert bool(syntax.breakage("a" + suffix, before, after)) == is_broken, after.decode()
