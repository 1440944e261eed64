"""The model of the chaos run. It acts on the newest prompt, "KIND KEY"."""

import re

from tests.support.provider import Call, Calls, Fail, Js, Say

KINDS = ["talk", "talk", "effect", "effect", "compute", "stall", "sleep", "limit", "approve", "job", "edit", "edit"]
PROMPT = re.compile(rf"({'|'.join(KINDS)}) (s\d+-\d+)")
JOB_OUTPUT = "".join(f"line {number}\n" for number in range(1, 9))


class Model:
    """Like a real one, it repeats a call whose result it cannot see."""

    def __init__(self, effects):
        self._effects = effects
        self._limited = set()

    def __call__(self, request):
        *_, prompt = PROMPT.finditer(request.raw.decode())
        kind, key = prompt.groups()
        steps = prompt.string.count("tool_call_id", prompt.end())
        effect = f"echo {key} >> {self._effects}"
        match kind, steps:
            case "stall", _:
                return Say("stalling", stall=True)
            case "effect", 0:
                return Js(f"await sh('{effect}; sleep 0.03'); 'done {key}'")
            case "compute", 0:
                return Js("var total = 0; for (let i = 0; i < 2e5; i++) total += i")
            case "sleep", 0:
                return Call("wait", {"ms": 400})
            case "limit", 0 if key not in self._limited:
                self._limited.add(key)
                return Fail(429, headers={"Retry-After": "1"})
            case ("sleep", 1) | ("limit" | "approve", 0):
                return Call("sh", {"command": f"{effect}; echo done {key}"})
            case "job", 0:
                build = f"{effect}; for n in $(seq 8); do echo line $n; sleep 0.06; done; echo done {key}"
                return Call("sh", {"command": build, "background": True})
            case "job", 1 if started := re.search(r"job (\d+)", request.tool_results[-1]):
                return Call("wait", {"job": int(started[1])})
            case "edit", 0:
                command = f"echo {key} >> notes; mv new-{key} moved-{key}; sleep 0.03"
                return Calls(("write", {"path": f"new-{key}", "text": key}), ("sh", {"command": command}))
        return Say(*"abcdefgh", gap=0.005)
