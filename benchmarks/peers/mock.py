"""Mock LLM on loopback: OpenAI chat-completions and Responses, streamed as SSE.

The newest user message steers it with a directive such as  MOCK[id=t1,n=20]:
  id=X      label, recorded with each request (GET /log?id=X)
  n=N       N text deltas "w0 ", "w1 ", ... (default 1)
  gap=MS    pause between deltas
  stall=S   mid: send the deltas, then hang | headers: send headers, then hang | silent: send nothing
  tool=T    first answer with the call TOOLS[T]; answer with text once its result is in
"""

import asyncio
import json
import re
import sys
import time
import uuid

from aiohttp import web

MAX_STALL_S = 900
TOOLS = {  # key: (tool name, JSON arguments or raw source for a freeform tool)
    "turnd_js": ("js", {"code": "6*7000"}),
    "turnd_js_set": ("js", {"code": "globalThis.g = 1; 'set'"}),
    "turnd_js_get": ("js", {"code": "JSON.stringify({global: typeof globalThis.g})"}),
    "turnd_js_spin": ("js", {"code": "while (true) {}"}),
    "turnd_js_sh": ("js", {"code": "(await sh('echo $((6*7000))')).stdout"}),
    "codex_js_sh": ("exec", "text((await tools.exec_command({cmd: 'echo $((6*7000))', login: false})).output)"),
    "codex_js": ("exec", "text(6*7000)"),
    "codex_js_set": ("exec", "globalThis.g = 1; store('s', 2); text('set')"),
    "codex_js_get": ("exec", "text(JSON.stringify({global: typeof globalThis.g, stored: load('s') ?? null}))"),
    "codex_js_spin": ("exec", "while (true) {}"),
    "opencode_sh": ("bash", {"command": "echo $((6*7000))", "description": "multiply"}),
    "da_js": ("eval", {"code": "6*7000"}),
    "da_js_set": ("eval", {"code": "globalThis.g = 1; 'set'"}),
    "da_js_get": ("eval", {"code": "JSON.stringify({global: typeof globalThis.g})"}),
    "da_js_spin": ("eval", {"code": "while (true) {}"}),
}
LOG = []


def directive(items):
    """Return (options, tool results that came after the directive)."""
    for i in reversed(range(len(items))):
        found = items[i].get("role") == "user" and re.findall(r"MOCK\[([^\]]*)\]", json.dumps(items[i]))
        if found:
            results = [x for x in items[i + 1 :] if x.get("role") == "tool" or x.get("type", "").endswith("_output")]
            return dict(kv.split("=") for kv in found[-1].split(",") if kv), results
    return {}, []


def chat_events(words, call):
    def chunk(delta, finish=None, **extra):
        return dict(
            id="c",
            object="chat.completion.chunk",
            created=1,
            model="mock",
            choices=[{"index": 0, "delta": delta, "finish_reason": finish}],
            **extra,
        )

    head, body = [chunk({"role": "assistant", "content": ""})], (chunk({"content": w}) for w in words)
    if call:
        body = [
            chunk(
                {
                    "tool_calls": [
                        {
                            "index": 0,
                            "id": "call_" + uuid.uuid4().hex[:12],
                            "type": "function",
                            "function": {"name": call[0], "arguments": json.dumps(call[1])},
                        }
                    ]
                }
            )
        ]
    usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
    return head, body, [chunk({}, "tool_calls" if call else "stop", usage=usage), "[DONE]"]


def responses_events(words, call):
    uid = uuid.uuid4().hex[:12]
    head, body = [{"type": "response.created", "response": {"id": "resp_" + uid}}], []
    if call:
        item = {"type": "custom_tool_call", "call_id": "call_" + uid, "name": call[0], "input": call[1]}
    else:
        item = {"type": "message", "role": "assistant", "id": "msg_" + uid, "content": []}
        head.append({"type": "response.output_item.added", "output_index": 0, "item": item})
        body = ({"type": "response.output_text.delta", "item_id": "msg_" + uid, "delta": w} for w in words)
        item = dict(item, content=[{"type": "output_text", "text": "".join(words)}])
    usage = {"input_tokens": 10, "output_tokens": 1, "total_tokens": 11}
    return (
        head,
        body,
        [
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": {"id": "resp_" + uid, "usage": usage}},
        ],
    )


def sse(events):
    return "".join(f"data: {e if isinstance(e, str) else json.dumps(e)}\n\n" for e in events).encode()


async def complete(request):
    raw = await request.read()
    req = json.loads(raw)
    items = req.get("messages") or req.get("input") or []
    opts, results = directive(items)
    text = json.dumps(items)
    entry = {
        "id": opts.get("id"),
        "t": time.monotonic(),
        "bytes": len(raw),
        "closed": None,
        "tools": [t.get("name") or t.get("function", {}).get("name") for t in req.get("tools", [])],
        "results": [json.dumps(r.get("output", r.get("content")))[:400] for r in results],
        "history_ids": re.findall(r"MOCK\[id=(\w+)", text)[-5:],
        "history_has_w7": "w7 " in text,
    }
    LOG.append(entry)
    call = TOOLS[opts["tool"]] if "tool" in opts and not results else None
    words = [f"w{i} " for i in range(int(opts.get("n", 1)))]
    head, body, tail = (chat_events if "messages" in req else responses_events)(words, call)
    stall, gap = opts.get("stall"), float(opts.get("gap", 0)) / 1000
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    try:
        if stall != "silent":
            await response.prepare(request)
        if stall in (None, "mid"):
            await response.write(sse(head))
            for batch in ([e] for e in body) if gap else [body]:
                await response.write(sse(batch))
                await asyncio.sleep(gap)
        if stall:
            await asyncio.sleep(MAX_STALL_S)
        else:
            await response.write_eof(sse(tail))
    except ConnectionError:
        pass
    finally:
        entry["closed"] = time.monotonic()
    return response


async def log(request):
    return web.json_response([e for e in LOG if request.query.get("id") in (None, e["id"])])


if __name__ == "__main__":
    app = web.Application(client_max_size=1 << 26)
    app.add_routes(
        [web.post("/v1/chat/completions", complete), web.post("/v1/responses", complete), web.get("/log", log)]
    )
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        print=None,
        access_log=None,
        handler_cancellation=True,
        shutdown_timeout=0.1,
    )
