"""Validates messages against the official ACP v1 schema."""

import json
from functools import cache
from pathlib import Path

import jsonschema

NODE_MODULES = Path(__file__).parents[1] / "node/node_modules"


@cache
def _definitions():
    return json.loads((NODE_MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json").read_text())["$defs"]


@cache
def _validator(name):
    return jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": _definitions()})


@cache
def _definition_for(method, is_response):
    # The schema's root accepts nearly anything, so each message is held to the definition of its own method.
    [name] = [
        name
        for name, definition in _definitions().items()
        if definition.get("x-method") == method and name.endswith("Response") == is_response
    ]
    return name


def validate(message, answers=None):
    """Check one message from the agent. For a response, `answers` is the method of its request."""
    assert message["jsonrpc"] == "2.0"
    method = message.get("method", answers)
    if not NODE_MODULES.exists():  # a test that needs the schema then reports the gap
        return
    if "error" in message:
        _validator("Error").validate(message["error"])
    elif not method.startswith("_turnd/"):
        is_response = "result" in message
        _validator(_definition_for(method, is_response)).validate(message["result" if is_response else "params"])


def tool_calls(client):
    """The tool calls as an editor has them by now, each with the `statuses` that it has been through."""
    calls = {}
    for message in client.messages:
        update = message["params"]["update"] if message.get("method") == "session/update" else {}
        if "toolCallId" in update:
            assert update["sessionUpdate"] == "tool_call" or update["toolCallId"] in calls, "an update to nothing"
            call = calls.setdefault(update["toolCallId"], {"statuses": []})
            call.update(update)
            call["statuses"].append(update["status"])
    return list(calls.values())


def choose(client, request, option):
    client.write({"id": request["id"], "result": {"outcome": {"outcome": "selected", "optionId": option}}})


def said(client, kind="agent_message_chunk"):
    return "".join(update["content"].get("text", "") for update in client.updates(kind))
