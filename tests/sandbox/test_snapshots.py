import json
import os
import random
import signal

import pytest
import trio

from sandbox.types import SandboxUnavailable
from tests.sandbox.conftest import LIMITS, Session, limits

# Cells that make state, and what must hold of it before and after it is restored.
KEPT = [
    (
        r"const p = [1.5, -0, NaN, -Infinity, undefined, null, true, 2n ** 70n, '\ud83d\0é', [7], ['undefined']]",
        r"[1.5, -0, NaN, -Infinity, undefined, null, true, 2n ** 70n, '\ud83d\0é'].every((v, i) => Object.is(v, p[i]))"
        " && p[9][0] === 7 && p[10][0] === 'undefined'",
    ),
    ("const a = {}, b = {a, list: [a]}; a.b = b", "b.a === a && a.b === b && b.list[0] === a"),
    ("const m = new Map, s = new Set([m, 1]); m.set(s, m)", "m.get(s) === m && s.has(m) && s.has(1)"),
    (
        "const d = [new Date(5), new Date(NaN)], r = /a\\/./gis; r.lastIndex = 2",
        "+d[0] === 5 && isNaN(d[1]) && r + r.lastIndex === '/a\\\\/./gis2'",
    ),
    (
        "const u = Uint8Array.of(1, 2, 3, 4), w = new Uint16Array(u.buffer, 2), v = new DataView(u.buffer, 1)"
        "; u.tag = 1",
        "w.buffer === u.buffer && w.length === 1 && v.getUint8(0) === 2 && u.tag === 1",
    ),
    ("const h = [1, , 3], x = 'ab'.match(/b/), far = []; far[4e9] = 1", "!(1 in h) && x.index === 1 && far[4e9] === 1"),
    (
        "const f = Object.freeze({a: Object.freeze([1])}), n = Object.create(null)",
        "Object.isFrozen(f) && Object.isFrozen(f.a) && !Object.getPrototypeOf(n)",
    ),
    ("""const o = JSON.parse('{"__proto__": {"a": 1}}')""", "o.a === undefined && Object.hasOwn(o, '__proto__')"),
    (
        "const k = Symbol('k'), o = {[k]: Symbol.for('f'), i: Symbol.iterator}",
        "o[k] === Symbol.for('f') && o.i === Symbol.iterator",
    ),
    (
        "let n = 2; function f(x) { return x ? n * f(x - 1) : 1 } f.memo = {}; const g = async x => f(x)",
        "await g(3) === 8 && f.name === 'f' && !!f.memo",
    ),
    ("function f(x) { return x ? f(0) : 'old' } const old = f; f = () => 'new'", "old(1) === 'new'"),
    (
        "function* g() { yield 1 } const o = {async *h() { yield 2 }}",
        "[...g()][0] === 1 && (await o.h().next()).value === 2",
    ),
    (
        "const make = n => () => n, pure = (() => { const y = 1; return x => { const y = 2; return x + y } })()",
        "make(1)() === 1 && pure(1) === 3",
    ),
    (
        "const k = 'm', o = {v: 1, get x() { return this.v }, set x(v) { this.v = v }, [k]() { return 2 }}",
        "(o.x = 3, o.v === 3) && o.m() === 2",
    ),
    (
        "function F() { this.a = 1 } F.prototype.m = function () { return this.a }; const o = new F",
        "o.m() === 1 && o instanceof F",
    ),
    (
        "class A { x = 1"
        "; m() { return 1 } static s() { return A } get g() { return 5 } *[Symbol.iterator]() { yield 1 } }"
        "class B extends A { constructor() { super(); this.y = 2 } m() { return super.m() + 1 } }"
        "; const b = new B, m = b.m",
        "b instanceof A && b.m() === 2 && new B().x === 1 && B.s() === A && b.g === 5 && [...b][0] === 1"
        " && m === B.prototype.m",
    ),
    (
        "let o; class A { m() { return 1 } }; o = new A; A.prototype.m = () => 2; A.extra = o",
        "o.m() === 2 && A.extra === o",
    ),
    ("class P { #v = 1; get v() { return this.#v } }", "new P().v === 1"),
    (
        "class E extends Error { code = 7 }; const e = new E('m', {cause: 1}), st = e.stack",
        "e instanceof E && Error.isError(e) && e.message + e.code + e.cause === 'm71' && e.stack === st",
    ),
    (
        "class M extends Map { one() { return this.get(1) } }; class L extends Array {}"
        "; const m = new M([[1, 2]]), l = L.of(1)",
        "m.one() === 2 && l instanceof L && Array.isArray(l)",
    ),
    (
        "const log = console.log, {max} = Math, e = echo, t = [tools, deep]",
        "log === console.log && max(1, 2) === 2 && await e(1) === 1 && t[1] === deep",
    ),
    (
        "const ok = echo({a: 1}), no = fail('x'); await Promise.allSettled([ok, no])",
        "(await ok).a === 1 && await no.catch(e => e.message) === 'x'",
    ),
    (
        "const u = new URL('http://h/?a=1'), q = u.searchParams, d = new TextDecoder",
        "(q.set('a', 2), u.search === '?a=2') && d.decode(Uint8Array.of(65)) === 'A'",
    ),
    ("const URL = 'mine', echo = 2", "URL === 'mine' && echo === 2"),
    ("'use strict'; const f = function () { return this }", "f() === undefined"),
    ("let chain = null; for (let i = 0; i < 20000; i++) chain = {chain}", "!!chain.chain.chain"),
]


async def test_state_comes_back_also_from_a_restored_worker(js):
    for code, check in KEPT:
        await js.start()
        await js.output(code)
        for _ in range(2):
            assert await js.move() == [], code
            assert await js.output(check) == "true", code


LOST = [
    ("const n = 0, x = (n => () => n)(1)", "a closure over `n`"),
    ("let x; { let count = 0; x = {next() { return {count} }} }", "a closure over `count`"),
    ("let x; for (const i of [1]) x = () => i", "a closure over `i`"),
    ("function f() { if (1) { var v = 1 } return () => v } const x = f()", "a closure over `v`"),
    ("function f() { return () => arguments } const x = f()", "a closure over `arguments`"),
    ("class A { f = () => this }; const x = new A", "a closure over `this`"),
    ("const x = {m() { return super.toString }}", "a closure over `super`"),
    ("const x = (v => () => eval('v'))(1)", "a closure that calls eval"),
    ("const x = (v => eval('() => v'))(1)", "a function that was not written in a cell"),
    ("const x = (v => class { m() { return v } })(1)", "a closure over `v`"),
    ("class A { #p = 1 }; class B extends A {}; const x = [new B]", "an object with #private fields"),
    ("class x { static #p = 1 }", "a class with a static #private field"),
    ("const k = 'a'; class x { [k] = 1 }", "a class with a computed field"),
    ("const shared = {}, x = {shared, p: new Promise(() => {})}, also = shared", "a pending promise"),
    ("const x = (() => {}).bind(null)", "a bound or built-in function"),
    ("const x = new WeakMap", "a WeakMap"),
    ("const x = Object(1)", "a Number"),
    ("const x = [].values()", "an iterator"),
    ("const x = (function* () {})()", "an iterator"),
    ("const x = 'x'.repeat(33 << 20), after = 1", "over the snapshot's limit of 32 MiB"),
    ("const x = ['語'.repeat(12 << 20)]", "over the snapshot's limit of 32 MiB"),
    ("const x = Array.from({length: 1e6}, () => [])", "over the snapshot's limit of 1000000 objects"),
]


async def test_what_cannot_be_saved_is_named_and_left_undefined(js):
    for code, reason in LOST:
        await js.start()
        await js.output(code + "; const kept = {a: 1}")
        assert await js.move() == [f"x ({reason})"], code
        assert await js.output("x === undefined && kept.a") == "1", code


async def test_saving_runs_no_getter_or_proxy(js):
    await js.output("""
        let runs = 0
        const spy = new Proxy({}, new Proxy({}, {get() { runs++ }})), heir = Object.create(spy)
        const revocable = Proxy.revocable({}, {ownKeys() { runs++; return [] }}).proxy
        const o = {get a() { runs++ }, get toJSON() { runs++ }, get constructor() { runs++ }, get then() { runs++ }}
        class M extends Map { get size() { runs++ } forEach() { runs++ } get [Symbol.toStringTag]() { runs++ } }
        const m = new M, list = Object.defineProperty([], 0, {get() { runs++ }})
        void Object.defineProperty(globalThis, 'g', {get() { runs++ }})
    """)
    await js.sandbox.snapshot(LIMITS)
    assert await js.move() == ["spy (a proxy)", "heir (a proxy)", "revocable (a proxy)", "g (a getter)"]
    assert await js.output("runs") == "0"


async def test_restoring_repeats_no_side_effect(js):
    await js.output("""
        let runs = 0
        const effect = value => (runs++, value)
        class Base { base() { return 'b' } }
        class C extends effect(Base) {
          static a = effect([1]); static { effect(); this.b = 2 }
          [effect('key')]() { return 'k' }
          set x(v) { effect() }
        }
        const c = Object.defineProperty(new C, 'x', {value: 3})
    """)
    assert await js.move() == []
    assert await js.output("[runs, C.a, C.b, c.key(), c.base(), c.x].join()") == "4,1,2,k,b,3"


async def test_a_variable_that_fails_to_restore_takes_no_other_with_it(js):
    await js.output("const bad = {list: [Math.max]}, worse = new Set([bad]), good = [[0], [1], [2], [3]]")
    snapshot = (await js.sandbox.snapshot(LIMITS)).replace(b"Math.max", b"Math.gone")
    await js.start()
    reason = "(failed to restore: this engine has no Math.gone)"
    assert await js.sandbox.restore(snapshot, LIMITS) == [f"bad {reason}", f"worse {reason}"]
    assert await js.output("[bad, good].join()") == ",0,1,2,3"


async def test_the_format_is_versioned_json(js):
    await js.output("const a = {}, b = {c: [1], a}")
    snapshot = json.loads(await js.sandbox.snapshot(LIMITS))
    heap = [{}, {"c": [1], "a": [-1]}, ["Array", [1]]]
    assert snapshot == {"version": 2, "heap": heap, "variables": {"a": [0], "b": [1]}, "lost": {}}


@pytest.mark.parametrize("snapshot", [b'{"version":3}', b'{"version":1,"he', b"\xff", b"null"])
async def test_an_unreadable_snapshot_is_named_and_the_worker_is_usable(js, snapshot):
    [missing] = await js.sandbox.restore(snapshot, LIMITS)
    assert missing.startswith("all variables (")
    assert await js.output("1") == "1"


async def test_a_snapshot_gives_way_to_a_cell(js):
    await js.output("const rows = Array.from({length: 20000}, (_, id) => ({id, tags: ['a']}))")
    for delay in (0.0001, 0.001, 0.01):
        with trio.move_on_after(delay):
            await js.sandbox.snapshot(LIMITS)
        assert await js.output("rows.push(1); rows[5].id") == "5"
    assert await js.move() == []
    assert await js.output("rows.length") == "20003"


async def test_a_frozen_worker_does_not_hang_a_snapshot(js):
    await js.output("const a = 1")
    os.kill(js.sandbox.pid, signal.SIGSTOP)
    assert await js.sandbox.snapshot(limits(grace_ms=10)) is None
    os.kill(js.sandbox.pid, signal.SIGCONT)
    assert await js.output("a") == "1"


async def test_restoring_into_a_dead_worker_fails(js):
    os.kill(js.sandbox.pid, signal.SIGKILL)
    with pytest.raises(SandboxUnavailable):
        await js.sandbox.restore(b"{}", LIMITS)


ROWS = "Array.from({length: 600}, (_, id) => ({id}))"
# What is there beside `rows`, and a cell that changes `rows` without naming it.
INDIRECT = [
    ("const first = rows[0]", "first.id = 'changed'"),
    ("const box = new Map([[1, {inner: rows}]])", "box.get(1).inner[0].id = 'changed'"),
    ("function set() { rows[0].id = 'changed' } const call = {go: () => set()}", "call.go()"),
    ("function once() { rows[0].id = 'changed' }", "once(); once = null"),
    ("class A { field = rows[0].id = 'changed' } class B extends A {}", "new B"),
    ("const closure = (row => () => { row.id = 'changed' })(rows[0])", "closure()"),
    ("const key = {}, weak = new WeakMap([[key, rows[0]]])", "weak.get(key).id = 'changed'"),
    ("const proxy = new Proxy(rows[0], {})", "proxy.id = 'changed'"),
    ("const iterator = rows.values()", "iterator.next().value.id = 'changed'"),
    ("Math.stash = rows[0]", "Math.stash.id = 'changed'; delete Math.stash"),
    ("echo.stash = rows[0]", "echo.stash.id = 'changed'"),
    ("String.prototype.go = () => { rows[0].id = 'changed' }", "''.go()"),
    ("Object.setPrototypeOf(Math, {row: rows[0]})", "Math.row.id = 'changed'"),
    ("Object.getPrototypeOf(globalThis).row = rows[0]", "row.id = 'changed'"),
    ("Object.getPrototypeOf([].values()).row = rows[0]", "[].values().row.id = 'changed'"),
    ("Error.prepareStackTrace = () => rows[0].id = 'changed'", "new Error().stack"),
    ("function* make() {} make.prototype.row = rows[0]", "make().row.id = 'changed'"),
    ("const view = new Uint8Array(70_000); view.row = rows[0]", "view.row.id = 'changed'"),
    ("{ function set() { rows[0].id = 'changed' } function run() { set() } }; globalThis.set = 0", "run()"),
    ("", "String.prototype.match = () => null; rows[0].id = 'changed'"),
    ("const world = globalThis", "world['ro' + 'ws'][0].id = 'changed'"),
    ("const run = eval", "run('ro' + 'ws')[0].id = 'changed'"),
    ("function world() { return this }", "world()['ro' + 'ws'][0].id = 'changed'"),
    ("", "(() => {}).constructor('return ro' + 'ws')()[0].id = 'changed'"),
    ("", r"r\u006fws[0].id = 'changed'"),
    ("const größe = rows", "größe\u00a0[0].id = 'changed'"),
    ("const args = rows", "args[0].id = 'changed'"),
]


@pytest.mark.parametrize(("beside", "change"), INDIRECT)
async def test_a_large_variable_is_saved_again_however_it_was_reached(js, beside, change):
    await js.output(f"const rows = {ROWS}; {beside}")
    await js.sandbox.snapshot(LIMITS)
    await js.output(change)
    await js.move()
    assert await js.output("rows[0].id") == "changed"


async def test_a_broken_builtin_does_not_end_the_worker_at_a_save(js):
    await js.output("const kept = 1; Array.prototype.reduce = () => { throw 1 }; 0")
    assert await js.move() == [] and await js.output("kept") == "1"


async def test_a_large_variable_that_no_cell_could_reach_is_not_read_again(js):
    await js.output(f"const small = [new Date(0)], rows = [new Date(0), {ROWS}], later = {ROWS}")
    await js.sandbox.snapshot(LIMITS)
    await js.output("small.push(1); later.pop()")
    # What is used again comes first in the heap.
    assert json.loads(await js.sandbox.snapshot(LIMITS))["variables"]["rows"] == [0]


@pytest.mark.parametrize("seed", range(5))
async def test_saves_that_use_earlier_text_give_what_reading_everything_gives(js, server, seed):
    dice, twin = random.Random(seed), Session(server)
    picture = "{const ids = new Map; JSON.stringify([a, b, c, d, e], (_, v) => typeof v !== 'object' ? v :"
    picture += " ids.get(v) ?? (ids.set(v, '#' + ids.size), v))}"
    moves = [
        f"X = {ROWS}",
        "X = [{}, {}]",
        "X = Y",
        "X = [Y[0]]",
        "X.push(Y)",
        "X.push(Y[0])",
        "X[0].n = N",
        "X.length = 1",
        "act = () => { X[0].n = N }",
        "act()",
        "count = N",
    ]
    await js.output(f"var a = {ROWS}, b = [{{}}], count = 0, c = {ROWS}, d = [{{}}], e = {ROWS}, act = () => 0")
    for number in range(40):
        names = dict(zip("XYN", [*dice.sample("abcde", 2), str(number)], strict=True))
        await js.output(dice.choice(moves).translate(str.maketrans(names)) + "; 0")
        snapshot = await js.sandbox.snapshot(LIMITS) if dice.random() < 0.8 or number % 20 == 19 else None
        if number % 20 == 19:
            await twin.start()
            assert await twin.sandbox.restore(snapshot, LIMITS) == []
            assert await twin.output(picture) == await js.output(picture) != ""
            twin.sandbox.kill()
