"""What every tool owes its turn: it redacts before it clips, and does nothing once the turn has ended."""

import os

import pytest

from sessions.tools.extensions.calling import PROBLEM_CHARS
from sessions.tools.files.editing import MOST_CONTEXT_BYTES
from sessions.tools.files.functions import DIFF_BYTES
from sessions.tools.function import ToolError
from sessions.tools.mcp.server import SHOWN_CHARS
from sessions.tools.shell.functions import SHOWN_CHARACTERS
from sessions.tools.signature import TITLE_CHARS
from tests.sessions.tools.test_mcp import scripted
from tests.support.tools import TurnOver

SECRET = "QZ" * 200
EXTENSION = """
    def touch(session, text: str = "") -> None:
        open(session.workspace + "/touched", "w").close()

    def complain(text: str) -> None:
        raise ValueError(text)
"""


def cut_at(position):
    """Text in which the secret lies across `position`."""
    return "." * (position - len(SECRET) // 2) + SECRET + "." * 2 * position


@pytest.fixture
async def shop(workshop):
    workshop.secrets.add(SECRET)
    workshop.install("sample.py", EXTENSION)
    await workshop.prepare(servers={"s": scripted(TEXT=cut_at(SHOWN_CHARS // 2))})
    context = "." * (MOST_CONTEXT_BYTES - len(SECRET) // 2)
    (workshop.workspace / "file").write_text(f"{SECRET}{context}old{context}{SECRET}")
    return workshop


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("sh", ["echo " + cut_at(SHOWN_CHARACTERS // 2)]),
        ("write", ["new", cut_at(DIFF_BYTES)]),
        ("write", ["file", cut_at(DIFF_BYTES)]),
        ("edit", ["file", "old", "new"]),
        ("grep", [cut_at(200), {"path": ".."}]),
        ("touch", [cut_at(TITLE_CHARS // 2)]),
        ("complain", [cut_at(PROBLEM_CHARS // 2)]),
        ("mcp", ["s", "pid", {"id": cut_at(TITLE_CHARS // 2)}]),
        ("mcp", ["s", "fail"]),
    ],
)
async def test_a_secret_is_redacted_before_it_is_clipped(shop, name, args):
    context = shop.context("ask" if name == "grep" else "yolo")
    said = []
    try:
        await shop.call(name, *args, context=context)
    except ToolError as error:
        said.append(error)
    shown = context.redact(repr([said, context.events, context.approvals]))
    assert ("[redacted]" in shown or "." * 1000 in shown) and "QZQZ" not in shown


async def test_a_secret_in_an_extension_that_fails_to_load_is_redacted_before_it_is_clipped(shop):
    shop.install("broken.py", f"raise ValueError({SECRET * 250!r} + '.' * 30_001 + {SECRET * 250!r})")
    for problems in (await shop.services.reload(), await shop.prepare()):
        assert len(problems) == 1 and len(problems[0]) < PROBLEM_CHARS + 100 and "QZQZ" not in problems[0]


@pytest.mark.parametrize("ends", ["before the call", "during its approval"])
async def test_no_tool_has_an_effect_after_its_turn_has_ended(shop, new_site, ends):
    site = new_site()
    calls = {
        "write": ["folder/new", "text"],
        "edit": ["file", "old", "new"],
        "sh": ["touch touched"],
        "fetch": [site.url],
        "touch": [],
        "complain": ["text"],
        "mcp": ["s", "pid"],
        "help": ["mcp.s"],
    }
    job = (await shop.call("sh", "sleep 600", {"background": True})).job
    never_ask = {"ask": ["Why?"], "merge": ["x"], "plan": [["step"]], "task": ["Work"], "job": [job, {"kill": True}]}
    assert {*calls, *never_ask, "read", "image", "glob", "grep", "output"} == set(shop.toolbox.names)
    before = (shop.workspace / "file").read_text()
    for name, args in (calls | never_ask if ends == "before the call" else calls).items():
        context = shop.context("ask")
        context.answers.append(lambda context=context: context.end() or "allow_once")
        if ends == "before the call":
            context.end()
        with pytest.RaisesGroup(TurnOver, allow_unwrapped=True):
            await shop.call(name, *args, context=context)
        assert context.tasks == context.questions == []
    assert os.listdir(shop.workspace) == ["file"] and (shop.workspace / "file").read_text() == before
    assert not site.requests and not shop.services.servers and len(shop.toolbox.jobs()) == 1
