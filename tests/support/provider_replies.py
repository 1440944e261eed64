"""The replies that a test can script, and their events on each wire API."""

import json
import uuid


class Say:
    """Streams `deltas`, `gap` seconds apart. Then waits for `hold`, or with `stall` until the client hangs up."""

    def __init__(
        self, *deltas, thought=None, gap=0.0, hold=None, stall=False, input_tokens=10, output_tokens=1, stop="end_turn"
    ):
        self.deltas = deltas
        self.thoughts = (thought,) if isinstance(thought, str) else tuple(thought or ())
        self.gap = gap
        self.hold = hold
        self.stall = stall
        self.input_tokens = input_tokens
        self.output_tokens = output_tokens
        self.stop = stop  # or "max_tokens" or "refusal"
        self.calls = []


class Js(Say):
    """One `js` call for each of `codes`. Takes Say's options too."""

    def __init__(self, *codes, args=None, text=None, **options):
        super().__init__(*([text] if text else []), **options)
        extra = {} if args is None else {"args": args}
        self.calls = [("js", json.dumps({"code": code, **extra})) for code in codes]


class Call(Say):
    """A call of any name. Its arguments are a dict, or text that need not be JSON."""

    def __init__(self, name, arguments, **options):
        super().__init__(**options)
        self.calls = [(name, arguments if isinstance(arguments, str) else json.dumps(arguments))]


class Calls(Say):
    """Several calls in one reply, each a pair of a tool's name and its arguments. Takes Say's options too."""

    def __init__(self, *calls, text=None, **options):
        super().__init__(*([text] if text else []), **options)
        self.calls = [(name, json.dumps(arguments)) for name, arguments in calls]


class Fail:
    """A 400 ends the turn at once. A 429 or a 5xx is tried again, for minutes."""

    def __init__(self, status, message="scripted failure", headers=None, **fields):
        self.status = status
        self.fields = fields  # of the error object
        self.message = message
        self.headers = headers or {}


class Silent:
    """Sends nothing, not even headers, until the client hangs up."""


class Raw:
    """A 200 whose body is `chunks`, each written alone. Then it ends, or stalls, or with `cut` the connection drops."""

    def __init__(self, *chunks, gap=0.0, stall=False, cut=False, content_type="text/event-stream"):
        self.chunks = chunks
        self.gap = gap
        self.stall = stall
        self.cut = cut
        self.content_type = content_type


def sse(*events):
    """Encode events, each a dict or the text of its data."""
    lines = []
    for event in events:
        if isinstance(event, dict) and "type" in event:
            lines.append(f"event: {event['type']}\n")
        lines.append(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
    return "".join(lines).encode()


def chunk(finish=None, **delta):
    """A Chat Completions event."""
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def signature(model, thinking):
    return uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([model, thinking])).hex


def _new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(say, model):
    body = [chunk(reasoning_content=thought) for thought in say.thoughts]
    body += [chunk(content=delta) for delta in say.deltas]
    for index, (name, arguments) in enumerate(say.calls):
        start = {"index": index, "id": _new_id("call"), "type": "function", "function": {"name": name, "arguments": ""}}
        body.append(chunk(tool_calls=[start]))
        body += [chunk(tool_calls=[{"index": index, "function": {"arguments": half}}]) for half in _halves(arguments)]
    finish = {"max_tokens": "length", "refusal": "content_filter"}.get(say.stop, "tool_calls" if say.calls else "stop")
    usage = {"choices": [], "usage": {"prompt_tokens": say.input_tokens, "completion_tokens": say.output_tokens}}
    return [chunk(role="assistant", content="")], body, [chunk(finish), usage, "[DONE]"]


def _anthropic(say, model):
    blocks = []
    if say.thoughts:
        deltas = [{"type": "thinking_delta", "thinking": thought} for thought in say.thoughts]
        deltas.append({"type": "signature_delta", "signature": signature(model, "".join(say.thoughts))})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    if say.deltas:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in say.deltas]))
    for name, arguments in say.calls:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(arguments)]
        blocks.append(({"type": "tool_use", "id": _new_id("toolu"), "name": name, "input": {}}, deltas))
    body = []
    for index, (start, deltas) in enumerate(blocks):
        body.append({"type": "content_block_start", "index": index, "content_block": start})
        body += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        body.append({"type": "content_block_stop", "index": index})
    stop = "tool_use" if say.calls and say.stop == "end_turn" else say.stop
    message = {"role": "assistant", "content": [], "usage": {"input_tokens": say.input_tokens, "output_tokens": 0}}
    tail = [{"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": say.output_tokens}}]
    return [{"type": "message_start", "message": message}, {"type": "ping"}], body, [*tail, {"type": "message_stop"}]


def _responses(say, model):
    outputs = []
    if say.thoughts:
        item = {"type": "reasoning", "id": _new_id("rs")}
        done = {"summary": [{"type": "summary_text", "text": "".join(say.thoughts)}]}
        done["encrypted_content"] = signature(model, item["id"])
        outputs.append((item, "reasoning_summary_text", say.thoughts, done))
    if say.deltas:
        item = {"type": "message", "id": _new_id("msg"), "role": "assistant"}
        done = {"content": [{"type": "output_text", "text": "".join(say.deltas)}]}
        outputs.append((item, "output_text", say.deltas, done))
    for name, arguments in say.calls:
        item = {"type": "function_call", "id": _new_id("fc"), "call_id": _new_id("call"), "name": name}
        outputs.append((item, "function_call_arguments", _halves(arguments), {"arguments": arguments}))
    body = []
    for index, (item, kind, deltas, done) in enumerate(outputs):
        body.append({"type": "response.output_item.added", "output_index": index, "item": item})
        body += [{"type": f"response.{kind}.delta", "output_index": index, "delta": delta} for delta in deltas]
        body.append({"type": "response.output_item.done", "output_index": index, "item": item | done})
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(say.stop)
    response = {"usage": {"input_tokens": say.input_tokens, "output_tokens": say.output_tokens}}
    response["incomplete_details"] = reason and {"reason": reason}
    last = {"type": "response.incomplete" if reason else "response.completed", "response": response}
    return [{"type": "response.created", "response": {"status": "in_progress"}}], body, [last]


# Each gives the events before the content, those of the content, and those after it.
EVENTS = {"openai-chat": _chat, "anthropic": _anthropic, "openai-responses": _responses}
