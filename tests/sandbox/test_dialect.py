"""What a model writes by habit either works as in Node, or is told what to write instead."""

import pytest

from sandbox.budget import Budget
from sandbox.forkserver import ForkServer
from sandbox.output import MAX_OUTPUT
from sessions.tools.toolbox import GLUE
from tests.sandbox.conftest import LIMITS, Session

# A cell, what it prints, and what is true afterwards, also in a restored worker.
AS_IN_NODE = [
    ("const files = [1], count = 2\n{ files, count }", "{ files: [ 1 ], count: 2 }", "count === 2"),
    ("const a = [1]; a\n{a, n: a.length}; // done", "{ a: [ 1 ], n: 1 }", "a.length === 1"),
    ("const a = 1\n{a}", "{ a: 1 }", "a === 1"),
    ("const a = 1; { if (a) { 5 } }", "5", "a === 1"),
    ("var a; { a = 3 }", "3", "a === 3"),
    (
        "try { f(); function f(n) { return n ? f(n - 1) : g() } function g() { return 7 } } catch {} f(2)",
        "7",
        "f(3) === 7",
    ),
    ("if (false) { function f() {} }\ntypeof f", "undefined", "typeof f === 'undefined'"),
    ("try { const k = 4; function f() { return 1 } f() + k } finally {}", "5", "f() === 1"),
    ("const f = 1; { function f() {} } f", "1", "f === 1"),
    ("if (1) {function f() { return 2 }}const g = () => f()", "", "g() === 2"),
    ("const in_files = [1]\nin_files.push(2)\nlet in2\nin2 = 3\nin_files", "[ 1, 2 ]", "in2 === 3"),
    ("function f(in_a) { let b = 1\nin_a += b\nreturn in_a }\nf(1)", "2", "f(2) === 3"),
    ("let\n a = 1, // one\n b = 2\nlet // two\n {c} = {c: 3}\na + b + c", "6", "a + b + c === 6"),
    (
        "class A { static\n x = 1; static\n m() { return 2 }\n get\n y() { return 3 } }",
        "",
        "A.x + A.m() + new A().y === 6",
    ),
    ("class A { static\n get\n y() { return 3 } static get\n z() { return 1 } }", "", "A.y + A.z === 4"),
    ("const o = {get: 1, let: 2}, a = o.get\nconst b = o.let // let\nb", "2", "a === 1"),
]


async def test_cells_mean_what_they_do_in_node(js):
    for code, printed, check in AS_IN_NODE:
        await js.start()
        assert await js.output(code) == printed, code
        assert await js.output(check) == "true", code
        assert await js.move() == [], code
        assert await js.output(check) == "true", code


@pytest.fixture
async def tooled(nursery):
    session = Session(ForkServer(nursery, GLUE))
    await session.start()
    session.host.write = session.host.sh = session.host.echo
    session.sandbox.set_functions(["echo", "write", "sh"])
    return session


async def test_a_lost_backslash_is_never_unremarked(tooled):
    for text in (r"`\d+`", r"`a\.b`", r"`${1}\b`", r"'s/\(a\)/\1/'", r"`/a\/b/`", r"`\\\é`", r"String.raw`${`\w`}`"):
        error = (await tooled.run(f"\nawait write('a', {text})")).error
        assert error.kind == "syntax" and "line 2" in error.message and "String.raw" in error.message, text
        assert "loses the backslash" in await tooled.output(text), text
    assert tooled.host.calls == []
    fine = (r"String.raw`\d\.`", r"(s => s.raw[0])`\d`", r"`\\d\n\`\${a}$\{b}<\/p>\u00e9`", r"/\d/.source /* \d */")
    for text in fine:
        assert await tooled.output(f"await write('a', {text})") == "a"
    assert tooled.host.calls[0] == ("write", ["a", r"\d\."])


async def test_undefined_is_never_written(tooled):
    for text in ("args.text", "`${args.text}\\n`"):
        assert "nothing was written" in (await tooled.run(f"await write('a', {text})")).error.message
    assert tooled.host.calls == []


async def test_results_print_as_text_and_keep_their_shapes(tooled):
    await tooled.output("""
        const ran = await sh({code: 1, stdout: 'a\\nb\\n', stderr: 'c'})
        const found = await echo([{path: 'p', line: 1, text: 'x', context: true}, {path: 'p', line: 2, text: 'y'}])
    """)
    assert await tooled.output("console.log(ran); found") == "a\nb\nc\n[exit code 1]\np-1-x\np:2:y"
    assert await tooled.output("({...ran, code: null, job: 2})") == "a\nb\nc\n[still running as job 2]"
    assert await tooled.output("({...found[1], more: 1})") == '{ path: "p", line: 2, text: "y", more: 1 }'
    assert await tooled.output("found.filter(() => false)") == "[]"


async def test_other_dialects_are_told_what_to_use(tooled):
    for code, use in {
        "require('fs')": "read(path)",
        "import fs from 'fs'": "read, write",
        "await import('node:fs')": "read(path)",
        "process.cwd()": "sh(command)",
        "await fs.readFile('a')": "read(path)",
        "await tools.exec_command({cmd: 'ls'})": "sh(command)",
        "await tools.apply_patch('')": "edit(path",
        "apply_patch('')": "edit(path",
        "*** Begin Patch\n*** End Patch": "edit(path",
    }.items():
        assert use in (await tooled.run(code)).error.message.splitlines()[-1], code


@pytest.mark.parametrize(
    "change",
    [
        "JSON.stringify = JSON.parse = () => 'no'",
        "Object.prototype.toJSON = () => 'no'",
        "Object.defineProperty(Array.prototype, 'toJSON', {value() { throw 1 }})",
        "String.prototype.toJSON = Function.prototype.toJSON = RegExp.prototype.toJSON = () => 'no'",
    ],
)
async def test_changes_to_json_reach_neither_the_host_nor_later_cells(js, change):
    await js.output(f"const kept = [1]; {change}")
    assert (
        await js.output("await echo({a: [1, 'b', /c/], own: {toJSON: () => 2}, at: new Date(0)}); args.n", {"n": 3})
        == "3"
    )
    assert js.host.calls == [("echo", [{"a": [1, "b", "c"], "own": 2, "at": "1970-01-01T00:00:00.000Z"}])]
    assert (await js.run("null.x")).error.kind == "runtime"
    assert await js.sandbox.variables(LIMITS) == ["kept"]
    assert await js.move() == []
    assert await js.output("kept") == "[ 1 ]"


async def test_no_cut_splits_a_secret(js):
    half = MAX_OUTPUT // 2
    for code in (
        f"'x'.repeat({half - 9}) + args.s + 'x'.repeat(99) + args.s + 'x'.repeat({half - 9})",
        "throw Error(args.s.repeat(9000))",
        "Promise.reject(Error('x' + args.s.repeat(9000))); await echo()",
    ):

        def redact(text):
            return text.replace("SECRET-SECOND-HALF", "*" * 18)

        result = await js.sandbox.execute(code, {"s": "SECRET-SECOND-HALF"}, js.host, Budget(LIMITS), redact)
        shown = redact(result.output + (result.error.message if result.error else ""))
        assert "cut" in shown and "SE" not in shown and "LF" not in shown, code


async def test_a_killed_cell_keeps_all_that_it_logged(js):
    code = "for (let i = 1; i <= 500; i++) console.log(i); Array(2 ** 32 - 1).join('')"
    result = await js.run(code, timeout_ms=500, grace_ms=10)
    assert result.error.kind == "timeout" and result.output.endswith("\n500")


async def test_what_fitted_the_heap_is_usable_after_a_restore(js):
    assert (await js.run("const words = 'a b c d '.repeat(1e5).split(' '); 0", memory_mb=64)).error is None
    snapshot = await js.sandbox.snapshot(LIMITS)
    await js.start()
    small = type(LIMITS)(LIMITS.timeout_ms, LIMITS.cpu_ms, 8, LIMITS.grace_ms)
    assert await js.sandbox.restore(snapshot, small) == []
    assert (await js.run("words.slice(0, 1000).length + words.length", memory_mb=8)).output == "401001"
