"""Loads the JavaScript in `js/` into an engine.

Each file is one arrow function. It takes `lib`, which holds what Python and the files before it provide, and
returns what it adds. The built-in names are bound for it beforehand, so a user's `const Map = …` breaks nothing.
`JSON` and `Reflect` are bound to copies, and `toJson` is for whatever goes to the daemon.
"""

import binascii
import codecs
import json
import os
from collections.abc import Callable
from typing import Any

from sandbox import wire
from sandbox.guest.quickjs import QuickJS
from sandbox.output import CUT_MARGIN, GUEST_CUT

_GLOBALS = ("reflect", "inspect", "console", "timers", "clone", "encoding", "url", "random")
_COPIES = b"""
    const copy = (namespace) => Object.create(null, Object.getOwnPropertyDescriptors(namespace));
    const names = {__proto__: globalThis, JSON: copy(JSON), Reflect: copy(Reflect)};
"""
_RUNTIME = ("json", "calls", "scope", "errors", "cell", "builtins", "reuse", "save", "restore")


def load(js: QuickJS, glue: str, natives: dict[str, Callable[..., object]]) -> Callable[[str], Any]:
    """Returns a function that looks up an entry of `lib`."""
    context = js.context
    lib = context.eval("({})")
    put, get = context.eval("(lib, name, value) => { lib[name] = value }"), context.eval("(lib, name) => lib[name]")
    extend = context.eval("(lib, file) => { Object.assign(lib, file(lib)) }")
    utf8: dict[str, Callable[..., object]] = {"encodeUtf8": _encode, "decodeUtf8": _decode, "utf8Length": _length}
    for name, function in {**natives, **utf8, "openPromise": js.open_promise}.items():
        put(lib, name, js.export(function))
    put(lib, "slots", js.slots)
    for name in ("MAX_PAYLOAD", "MAX_SNAPSHOT", "MAX_CALLS", "MAX_CALLS_IN_FLIGHT"):
        put(lib, name, getattr(wire, name))
    put(lib, "CUT_MARGIN", CUT_MARGIN)
    put(lib, "GUEST_CUT", context.eval(f"({{text: {json.dumps(GUEST_CUT)}}})"))  # the binding ends a bare string at NUL

    def run(sources: list[bytes]) -> None:
        names = context.eval("Object.getOwnPropertyNames(globalThis).filter(n => /^(?!eval$|undefined$)/.test(n))+''")
        files = b",".join(b"(%b\n)" % source.rstrip().removesuffix(b";") for source in sources)
        script = b'"use strict"; {%b (({%b}) => [%b])(names) }' % (_COPIES, names.encode(), files)
        functions = js.evaluate(script, "prelude")
        for index in range(len(sources)):
            extend(lib, get(functions, index))

    run([_read(name) for name in _GLOBALS])
    run([b"() => ({glue: (%b\n)})" % glue.encode(), *map(_read, _RUNTIME)])
    return lambda name: get(lib, name)


def _read(name: str) -> bytes:
    with open(os.path.join(os.path.dirname(__file__), "js", name + ".js"), "rb") as file:
        return file.read()


def _length(text: str) -> int:
    return len(text.encode())


def _encode(text: str) -> str:
    """From JSON to base64."""
    return binascii.b2a_base64(json.loads(text).encode(), newline=False).decode()


def _decode(data: str, fatal: bool, final: bool) -> str | None:
    """From base64 to JSON [text, bytes used], or None for bytes that are invalid."""
    try:
        return json.dumps(codecs.utf_8_decode(binascii.a2b_base64(data), "strict" if fatal else "replace", final))
    except UnicodeDecodeError:
        return None
