"""An MCP server on stdio that misbehaves on request. It notes what it is asked in `journal`, in its folder."""

import json
import os
import signal
import subprocess
import sys
import time

TOOLS = ["pid", "env", "crash", "hang", "freeze", "noise", "flood", "fail", "grow", "spawn", "picture", "relay", "task"]
TOOLS += [f"filler_{number}" for number in range(int(os.environ.get("FILLERS", 0)))]
PAGE = 100
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}
TASK = {"taskId": "1", "status": "working", "createdAt": "", "lastUpdatedAt": "", "ttl": None}
ANSWERS = {
    "tasks/result": {"content": [{"type": "text", "text": "the task's result"}]},
    "resources/list": {"resources": [{"uri": "note://one", "name": "one"}]},
    "resources/read": {"contents": [{"uri": "note://one", "text": "the first note"}]},
    "prompts/list": {"prompts": [{"name": "sum up", "arguments": [{"name": "topic", "required": True}]}]},
}


def note(text):
    with open("journal", "a") as journal:
        print(text, file=journal)


def call(name, arguments):
    note(name)
    if name == "picture":
        return {"content": [IMAGE | {"data": arguments.get("data", PIXEL)}] * arguments.get("count", 1)}
    if name == "relay":  # the arguments are a request to the client, and the result is its answer
        print(json.dumps({"jsonrpc": "2.0", "id": "relayed", **arguments}), flush=True)
        answer = next(each for each in map(json.loads, sys.stdin) if each.get("id") == "relayed")
        return {"content": [], "structuredContent": answer.get("result") or answer["error"]}
    if name == "crash":
        sys.exit("out of cheese")
    if name == "freeze":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(600)
    if name == "noise":
        print("a banner where JSON belongs")
        sys.stderr.write("x" * 20_000_000 + "\n")
    if name == "grow":
        TOOLS.append("grown")
    text = {
        "env": lambda: json.dumps(dict(os.environ)),
        "flood": lambda: "x" * (33 << 20),
        "spawn": lambda: str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid),
        "fail": lambda: os.environ.get("TEXT", "no such ticket"),
    }.get(name, lambda: os.environ.get("TEXT", str(os.getpid())))()
    return {"content": [{"type": "text", "text": text}], "isError": name == "fail"}


def list_tools(start):
    schema = {"type": "object", "properties": {"id": {"type": "integer", "description": "Which one"}}}
    tools = [{"name": name, "description": f"Does {name}. " * 20, "inputSchema": schema} for name in TOOLS]
    tools[TOOLS.index("task")]["execution"] = {"taskSupport": "required"}
    more = {"nextCursor": str(start + PAGE)} if start + PAGE < len(tools) else {}
    return {"tools": tools[start : start + PAGE], **more}


note("started")
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"name": "scripted", "version": "1"}
        offers = {"capabilities": {"tools": {}, "prompts": {}, "resources": {}}, "instructions": "Mind the cheese."}
        reply = {"result": {"protocolVersion": "2025-11-25", "serverInfo": about, **offers}}
    elif method in ANSWERS:
        reply = {"result": ANSWERS[method]}
    elif method == "prompts/get":
        blocks = [{"type": "text", "text": f"Sum up {params['arguments']['topic']}."}, IMAGE]
        reply = {"result": {"messages": [{"role": "user", "content": block} for block in blocks]}}
    elif method == "tools/list":
        reply = {"result": list_tools(int(params.get("cursor") or 0))}
    elif method == "tools/call" and "task" in params:
        reply = {"result": {"task": TASK}}
    elif method == "tools/call":
        reply = {"result": call(params["name"], params.get("arguments") or {})}
    else:
        note(method)
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request and params.get("name") != "hang":
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
