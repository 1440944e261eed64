import re
import sys

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import assert_no_checkpoints

from protocol.events import PlanEntry, PlanUpdated
from sandbox.budget import Budget
from sandbox.forkserver import ForkServer
from sandbox.types import HostError, Limits
from sessions.tools.function import ToolError
from sessions.tools.outputs import KEPT_CHARS, KEPT_OUTPUTS
from sessions.tools.toolbox import GLUE, USUAL_NAMES
from sessions.tools.typescript import typescript
from tests.sessions.tools.test_mcp import journal, scripted
from tests.support.tools import eventually, is_running, pid_in


async def test_importing_the_toolbox_loads_nothing_heavy():
    code = "import sys, sessions.tools.toolbox; print({'mcp', 'httpx2', 'tree_sitter', 'anyio'} & set(sys.modules))"
    assert (await trio.run_process([sys.executable, "-c", code], capture_stdout=True)).stdout == b"set()\n"


async def test_a_turn_without_extensions_or_servers_never_waits_to_prepare(workshop):
    declarations = workshop.toolbox.declarations()
    with assert_no_checkpoints():
        assert await workshop.prepare() == []
    assert workshop.toolbox.declarations() is declarations
    assert tuple(re.findall(r"^function (\w+)", declarations, re.MULTILINE)) == workshop.toolbox.names == USUAL_NAMES
    assert "function ask(question: string, options?: {choices?: string[]}): Promise<string>" in declarations


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        ([], "`question` is missing"),
        ([None], "Expected `str`, got `null`"),
        (["Why?", {"choices": [1]}], "options.choices[0]"),
        (["Why?", {"options": []}], "unknown field `options`"),
        (["Why?", {}, 3], "takes at most 2 arguments, got 3"),
    ],
)
async def test_wrong_arguments_are_answered_with_the_signature(workshop, args, problem):
    with pytest.raises(ToolError) as raised:
        await workshop.call("ask", *args)
    assert problem in str(raised.value) and "Usage: ask(question: string" in str(raised.value)


async def test_ask_plan_and_task_reach_the_turn_even_in_plan_mode(workshop):
    context = workshop.context("plan", answers=["a", "b"])
    assert await workshop.call("ask", "Which?", {"choices": ["a"]}, context=context) == "a"
    assert await workshop.call("ask", "Next?", None, None, context=context) == "b"
    await workshop.call("plan", ["read", {"content": "fix", "status": "in_progress"}], context=context)
    assert await workshop.call("task", "look", {"mode": "plan"}, context=context) == "report on: look"
    assert context.questions == [("Which?", ["a"]), ("Next?", [])] and context.tasks == [("look", "plan")]
    assert context.events == [PlanUpdated([PlanEntry("read", "pending"), PlanEntry("fix", "in_progress")])]


async def test_help_finds_by_name_and_by_words(workshop):
    assert await workshop.call("help") == workshop.toolbox.declarations()
    assert "jail" in await workshop.call("help", "tools.sh()")
    assert (await workshop.call("help", "regular expressions")).startswith("grep(")
    assert "Nothing matches" in await workshop.call("help", "zzz")


def output_id(shown):
    return re.search(r'output\("(\w+)"', shown)[1]


async def test_long_output_is_cut_and_can_be_read_back(workshop):
    assert workshop.toolbox.show("x" * 30_000) == "x" * 30_000
    text = "".join(f"line {number} 😀\n" for number in range(10_000))
    shown = workshop.toolbox.show(text)
    assert shown.startswith("line 0 ") and shown.endswith("line 9999 😀\n") and len(shown) < 30_200
    pages = [await workshop.call("output", output_id(shown), {"offset": at}) for at in range(0, len(text), 25_000)]
    assert "".join(pages) == text


@pytest.mark.parametrize(("size", "count"), [(40_000, KEPT_OUTPUTS + 1), (KEPT_CHARS + 1, 2)])
async def test_old_outputs_give_way(workshop, size, count):
    first, *_, last = [output_id(workshop.toolbox.show("x" * size)) for _ in range(count)]
    assert await workshop.call("output", last, {"limit": 3}) == "xxx"
    with pytest.raises(ToolError, match="not kept"):
        await workshop.call("output", first)


async def test_closing_kills_jobs_and_is_final(workshop):
    await workshop.call("sh", "echo $$ > pid; exec sleep 600", {"background": True})
    pid = await pid_in(workshop.workspace / "pid")
    assert len(workshop.toolbox.jobs()) == 1
    workshop.toolbox.close()
    workshop.toolbox.close()
    await eventually(lambda: not is_running(pid))
    await workshop.prepare(servers={"s": scripted()})
    assert workshop.toolbox.names == () and workshop.toolbox.jobs() == []


@pytest.mark.parametrize(
    ("schema", "expected"),
    [
        ({"type": ["string", "null"]}, "string | null"),
        ({"type": "array", "items": {"enum": ["a", 1]}}, '("a" | 1)[]'),
        ({"type": "object", "properties": {"a-b": True}, "required": ["a-b"]}, '{"a-b": any}'),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, "Record<string, number>"),
        ({"$ref": "#/$defs/n", "$defs": {"n": {"type": "array", "items": {"$ref": "#/$defs/n"}}}}, "any[]"),
    ],
)
def test_schemas_read_as_typescript(schema, expected):
    assert typescript(schema) == expected


def test_references_that_fan_out_render_in_bounded_space():
    def level(number):
        return {"type": "object", "properties": {f"p{n}": {"$ref": f"#/$defs/{number + 1}"} for n in range(50)}}

    assert len(typescript({"$ref": "#/$defs/0", "$defs": {str(n): level(n) for n in range(20)}})) < 20_000


KEYS = st.sampled_from(["type", "properties", "items", "prefixItems", "anyOf", "enum", "$ref", "required", "const"])
LEAVES = st.sampled_from(["object", "array", "string", "#", "#/items", None, 1, True])
SCHEMAS = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=20)


@settings(derandomize=True, deadline=None, database=None)
@given(SCHEMAS)
def test_any_json_renders_as_a_type(schema):
    assert typescript(schema, comments=True)


@pytest.fixture
async def run(workshop, nursery):
    """Runs a cell in a real worker that has the glue."""
    limits = Limits(timeout_ms=60_000, cpu_ms=60_000, memory_mb=256, grace_ms=20_000)
    sandbox = await ForkServer(nursery, GLUE, USUAL_NAMES).spawn()

    class Host:
        async def call(self, name, args):
            try:
                return await workshop.call(name, *args)
            except ToolError as error:
                raise HostError(str(error)) from None

    async def run(code, args=None):
        sandbox.set_functions(workshop.toolbox.names)
        result = await sandbox.execute(code, args, Host(), Budget(limits))
        assert result.error is None
        return result.output.strip()

    yield run
    sandbox.kill()


async def test_a_cell_gets_a_response_like_object(run, new_site):
    site = new_site()
    site.routes["/"] = (200, {"Content-Type": "text/x"}, b'{"n": 1234}')
    code = """
        const r = await fetch(new URL(args.url), {headers: [["x-id", "7"]]});
        [r.ok, r.status, r.headers.get("CONTENT-type"), String(r.headers.get("no")), (await r.json()).n].join()
    """
    assert await run(code, {"url": site.url}) == "true,200,text/x,null,1234"
    assert await run("await r.text()") == '{"n": 1234}'
    assert "status: 200" in await run("r") and site.requests[0][2]["x-id"] == "7"


async def test_a_replaced_fetch_keeps_its_own_result(run, workshop):
    workshop.install("f.py", "def fetch(key: str) -> str: return key.upper()")
    await workshop.prepare()
    assert await run("await fetch('abc')") == "ABC"


async def test_looking_at_mcp_calls_nothing(run, workshop):
    await workshop.prepare(servers={"s": scripted()})
    await run("const s = await mcp.s; console.log(mcp, s, JSON.stringify(s), `${s}`)")
    assert journal(workshop) == []
    assert (await run("await s.pid()")).isdigit()


async def test_nothing_runs_once_the_toolbox_has_closed(workshop):
    await workshop.prepare(servers={"s": scripted()})
    await workshop.call("sh", "echo $$ > job; exec sleep 600", {"background": True})
    pids = [int(await workshop.call("mcp", "s", "pid")), await pid_in(workshop.workspace / "job")]
    workshop.toolbox.close()
    await workshop.toolbox.wait_closed()
    assert not any(map(is_running, pids))
