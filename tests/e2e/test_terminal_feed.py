"""What the feed makes of a streamed reply, however it is cut into pieces."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daemon.cli.terminal.feed import Feed
from daemon.cli.terminal.markdown import TAIL_CHARACTERS, MarkdownStream
from daemon.cli.terminal.painter import Painter

BLOCKS = [
    "# Heading",
    "Some *words* in a\nparagraph with List<String>.",
    "1. one\n\n2. two\n   - inner",
    "```python\nx = 1\n\n# not a heading\n```",
    "> quoted\n> twice",
    "| a | b |\n|---|---|\n| 1 | 2 |",
    "Setext\n======",
    "[1]: https://example.com",
]
LONG = {
    "paragraphs": "w{}\n\n",
    "one line": "w{} ",
    "one paragraph": "w{}\n",
    "list": "- w{}\n",
    "nested list": "- top\n|  - w{}\n",
    "code": "```python\n|w{} = 1\n",
    "one line of code": "```json\n|w{}, ",
    "quote": "> w{}\n",
    "table": "a!b\n--!--\n|w{}!x\n",
    "blank lines": "|w{}" + "\n" * 50,
}


def shown(pieces):
    painter = Painter()
    painter.console.width = 80
    feed, text = Feed(painter, in_chat=False), ""
    for piece in pieces:
        feed.show({"type": "text", "text": piece})
        text += feed.take_final()
    return re.sub("\x1b\\[[\\d;]*m", "", text + feed.take_final(closing=True))


def cut(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)]


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(BLOCKS), max_size=5), st.integers(1, 30), st.sampled_from(["\n", "\r\n"]))
def test_pieces_and_line_endings_make_no_difference(blocks, size, ending):
    reply = "\n\n".join(blocks)
    assert shown(cut(reply.replace("\n", ending), size)) == shown([reply])


@pytest.mark.parametrize("shape", LONG)
def test_a_long_block_keeps_every_word_and_the_tail_stays_short(shape):
    opening, _, repeated = LONG[shape].rpartition("|")
    reply = (opening + "".join(map(repeated.format, range(1200)))).replace("!", "|")
    stream = MarkdownStream()
    for piece in cut(reply, 500):
        stream.feed(piece)
        list(stream.settle())
        tail = stream.tail()
        assert not tail or sum(len(token.content) for token in tail.parsed) <= 2 * TAIL_CHARACTERS
    assert re.findall(r"w(\d+)", shown([reply])) == [str(number) for number in range(1200)]


def test_nothing_that_the_model_wrote_is_hidden():
    text = shown(["A List<String>, [words](https://example.com/x) and &#x202e;\n\n<div>\n\n[1]: https://example.com/y"])
    for part in ("List<String>", "https://example.com/x", "\\u202e", "<div>", "[1]: https://example.com/y"):
        assert part in text


@pytest.mark.parametrize("line", ["{indent}- w{level}", "{quotes} w{level}", "![w](w{level})"])
def test_deep_nesting_and_images_lose_no_words(line):
    reply = "\n".join(line.format(indent="  " * level, quotes=">" * level, level=level) for level in range(30))
    assert re.findall(r"w(\d+)", shown([reply])) == [str(level) for level in range(30)]
