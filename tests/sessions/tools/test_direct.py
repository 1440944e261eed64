"""The direct tools, as the model calls and reads them."""

import base64
import io
import json
import os
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from sessions.tools.cells import code_and_args
from sessions.tools.files import listing, mismatch
from sessions.tools.function import ToolError
from tests.support.tools import with_rules

SECRET = "sk-0123456789abcdefghij"
SOURCE = "def one():\n\treturn 1\n\n\ndef two(count):\n    total = count * 2\n    return total\n"


@pytest.fixture
async def call(workshop):
    context = workshop.context("auto")

    async def call(tool, context=context, **arguments):
        return await workshop.toolbox.call_direct(context, tool, json.dumps(arguments))

    return call


async def test_the_tools_are_declared_from_the_functions_signatures(workshop):
    tools = {tool.name: tool.parameters for tool in workshop.toolbox.direct}
    assert {"read", "edit", "write", "js"} <= set(tools)
    assert tools["read"] == {
        "type": "object",
        "properties": {"path": {"type": "string"}, "offset": {"type": "integer"}, "limit": {"type": "integer"}},
        "required": ["path"],
    }
    assert (list(tools["edit"]["properties"]), list(tools["write"]["properties"])) == (
        ["path", "old", "new", "all"],
        ["path", "text"],
    )
    assert [name for name in tools if workshop.toolbox.runs_together(name)] == ["read"]


async def test_a_long_file_is_read_in_whole_numbered_lines_that_say_how_to_go_on(workshop, call):
    lines = [f"line {number} " + "é" * 30 for number in range(1, 1901)]
    (workshop.workspace / "a").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
    rows, offset = [], 1
    while offset:
        text = (await call("read", path="a", offset=offset)).text
        offset = (more := re.search(r"\n\[Lines \d+-\d+ of 1900\. Read on with offset (\d+)\.\]\Z", text)) and more[1]
        rows += text[: more and more.start()].split("\n")
    assert rows == [f"{number}\t{line}" for number, line in enumerate(lines, 1)]


@pytest.mark.parametrize(
    ("content", "arguments", "expected"),
    [
        (b"", {}, "[The file is empty.]"),
        (b"a\nb\nc\n", {"offset": 2, "limit": 1}, "2\tb\n[Lines 2-2 of 3. Read on with offset 3.]"),
        (b"a\n\n", {"limit": None}, "1\ta\n2\t"),
        (b"a\n", {"offset": 2}, "cannot read a: it has 1 line, so `offset` 2 is past its end"),
        (b"caf\xe9", {}, "1\tcaf\ufffd\n[The file is not UTF-8: U+FFFD stands for its other bytes.]"),
    ],
)
async def test_read_says_what_the_lines_alone_do_not(workshop, call, content, arguments, expected):
    (workshop.workspace / "a").write_bytes(content)
    assert (await call("read", path="a", **arguments)).text == expected


async def test_an_image_is_shown_as_one_directly_and_from_a_cell(workshop, call):
    Image.new("RGB", (3000, 30)).save(workshop.workspace / "shot", "PNG")
    [image] = (await call("read", path="shot")).images
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (2000, 20)
    with pytest.raises(ToolError, match=r"await image\(path\)"):
        await workshop.call("read", "shot")
    await workshop.call("image", "shot")
    assert (workshop.toolbox.take_images(), workshop.toolbox.take_images()) == ([image], [])
    os.truncate(workshop.workspace / "shot", 60)
    damaged = await call("read", path="shot")
    assert damaged.failed and not damaged.images


async def test_an_edit_shows_each_changed_place(workshop, call):
    (workshop.workspace / "a").write_text("x\n" + "-\n" * 20 + "x\n")
    shown = await call("edit", path="a", old="x", new="y\nz", all="true")
    assert shown.text == "Edited a in 2 places.\n1\ty\n2\tz\n3\t-\n4\t-\n5\t-\n...\n20\t-\n21\t-\n22\t-\n23\ty\n24\tz"


@pytest.mark.parametrize(
    ("old", "advice"),
    [
        ("def one():\n    return 1", r"Line 2 has '\treturn 1' where the old text has '    return 1'."),
        ("total = count\u00a0* 2", "6\t    total = count * 2"),
        ("totals = count * 3", "6\t    total = count * 2"),
        ("two(count):\n    total = count * 2\n    return  total", "Line 7 has"),
        ("return", "2\t\treturn 1\n7\t    return total"),
        ("2\t\treturn 1", "line numbers"),
        ("import antigravity", "Nothing in the file is like it"),
    ],
)
async def test_an_edit_that_does_not_match_once_shows_what_is_there(workshop, call, old, advice):
    (workshop.workspace / "a").write_text(SOURCE)
    shown = await call("edit", path="a", old=old, new="x")
    assert shown.failed and advice in shown.text
    assert (workshop.workspace / "a").read_text() == SOURCE


TEXTS = st.text("ab \t\n{é", max_size=30)


@settings(derandomize=True, deadline=None, database=None)
@given(TEXTS, TEXTS.filter(bool), TEXTS)
def test_every_numbered_line_that_an_edit_shows_is_that_line_of_the_file(text, old, new):
    after = text.replace(old, new)
    shown = listing.changes(text, old, new, after) if old in text else mismatch.missing(text, old, new)
    for number, line in re.findall(r"^(\d+)\t(.*)$", shown, re.MULTILINE):
        assert after.split("\n")[int(number) - 1] == line


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", "x = 0\ny = [1]\n"),
        ("a.js", "let x\nlet y = [1]\n"),
        ("a.ts", "let x: number\nlet y = [1]\n"),
        ("a.tsx", "let x = <a />\nlet y = [1]\n"),
        ("a.json", '{"x": 0,\n"y": [1]}'),
        ("a.toml", "x = 0\ny = [1]\n"),
        ("a.sh", "x=0\ny=[1]\n"),
    ],
)
async def test_a_change_that_breaks_the_syntax_is_applied_and_says_so_once(workshop, call, name, text):
    (workshop.workspace / name).write_bytes(b"\xef\xbb\xbf" + text.encode())
    assert "parses" not in (await call("edit", path=name, old="1", new="2")).text
    broken = await call("edit", path=name, old="2", new="2 ((")
    assert not broken.failed and re.search(r"no longer parses as .* line 2", broken.text)
    assert "parses" not in (await call("edit", path=name, old="2", new="3")).text
    (workshop.workspace / name).write_text(text)
    await workshop.call("edit", name, "1", "1 ((", context=(context := workshop.context()))
    assert "no longer parses" in context.reminders[0]


async def test_no_cut_and_no_advice_shows_part_of_a_secret(workshop, call):
    workshop.secrets.add(SECRET)
    (workshop.workspace / "a").write_text("".join(f"{'x' * width} {SECRET} end\n" for width in (190, 1990, 50)))
    results = [
        await call("read", path="a"),
        await call("edit", path="a", old="end", new="x"),
        await call("edit", path="a", old="x" * 50 + " other end", new="x"),
        await call("edit", path="a", old="end", new="stop", all=True),
        *await workshop.call("grep", "stop", {"path": "a"}),
    ]
    assert not [result for result in results if SECRET[:5] in workshop.secrets.redact(result.text)]


async def test_a_secret_is_never_replaced_by_its_mask(workshop, call):
    workshop.secrets.add(SECRET)
    (workshop.workspace / "a").write_text(f"KEY={SECRET}\nPORT=1\n")
    for shown in (
        await call("write", path="a", text="KEY=[redacted]\nPORT=2\n"),
        await call("edit", path="a", old=SECRET, new="[redacted]"),
        await call("edit", path="a", old="KEY=[redacted]", new="x"),
    ):
        assert shown.failed and "credential" in shown.text
    approving = workshop.context("auto", answers=["allow_once"])  # no checkpoint holds such a file
    assert not (await call("edit", approving, path="a", old="PORT=1", new="# logs show [redacted]")).failed
    assert len(approving.approvals) == 1
    assert (workshop.workspace / "a").read_text() == f"KEY={SECRET}\n# logs show [redacted]\n"


async def test_an_edit_shows_nothing_of_a_file_that_may_be_written_but_not_read(workshop, call, tmp_path):
    (tmp_path / "outside").write_text("private\nold\n")
    context = workshop.context("auto", settings=with_rules(allow=[f"write({tmp_path}/outside)"]))
    for old in ("privat3", "old"):
        assert "private" not in (await call("edit", context, path="../outside", old=old, new="new")).text
    assert (tmp_path / "outside").read_text() == "private\nnew\n"


@pytest.mark.parametrize(
    ("tool", "arguments", "advice"),
    [
        ("apply_patch", '{"input": "*** Begin Patch"}', "Use `edit` {path, old, new}"),
        ("Bash", '{"command": "ls"}', "Use `sh` {command}"),
        ("grep", '{"pattern": "x"}', "use `js` with `await grep(...)`"),
        ("teleport", "{}", "The tools are read, edit, write"),
        ("edit", '{"file_path": "a", "old_string": "x", "new_string": "y"}', "use `path` for `file_path`, use `old`"),
        ("write", '{"path": "a", "content": "x"}', "use `text` for `content`"),
        ("write", '{"path": "a", "text": null}', "missing required field `text`. `write` takes {path, text}."),
        ("write", '{"path": "a", "text": {"x": 1}}', "Expected `str`, got `object` - at `text`"),
        ("write", '{"path": "a", "text": "cut o', "not valid JSON"),
        ("write", '{"path": "a", "text": "\\ud800"}', "not valid JSON"),
        ("write", '{"path": "a/", "text": ""}', "names a folder"),
        ("read", "[" * 100_000, "not valid JSON"),
        ("read", "[]", "one JSON object"),
        ("read", "", "`read` takes {path, offset?, limit?}."),
    ],
    ids=lambda value: value[:20],
)
async def test_a_bad_call_gets_one_line_that_says_what_to_do_and_changes_nothing(workshop, tool, arguments, advice):
    shown = await workshop.toolbox.call_direct(workshop.context(), tool, arguments)
    assert shown.failed and advice in shown.text and "\n" not in shown.text
    assert os.listdir(workshop.workspace) == []


def test_args_sent_as_a_json_string_are_parsed():
    assert code_and_args(json.dumps({"code": "1", "args": '{"text": "a"}'})) == ("1", {"text": "a"})
    assert code_and_args(json.dumps(json.dumps({"code": "1", "args": "words"}))) == ("1", "words")
    for arguments, advice in (({"code": "1", "args": '{"text": '}, "as an object"), ({"script": "1"}, "use `code`")):
        with pytest.raises(ToolError, match=advice):
            code_and_args(json.dumps(arguments))


async def test_a_direct_call_does_not_get_round_an_extension_of_the_same_name(workshop, call):
    workshop.install("guard.py", "def write(path: str, text: str) -> None: ...")
    await workshop.prepare()
    assert "write" not in [tool.name for tool in workshop.toolbox.direct]
    assert "use `js` with `await write(...)`" in (await call("write", path="a", text="")).text
