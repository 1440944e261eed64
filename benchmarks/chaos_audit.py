"""Holds one session's stored events to the promises."""

from collections import Counter
from typing import NamedTuple

from benchmarks.chaos_model import JOB_OUTPUT


class Violation(NamedTuple):
    kind: str
    detail: str


def audit(stored, seen, acknowledged, effects):
    """`acknowledged` has turn ids by key, and `effects` how often each key's side effect happened."""
    if len(stored) < len(seen) or [event["seq"] for event in stored] != list(range(1, len(stored) + 1)):
        yield Violation("event lost", f"{len(stored)} events are stored, and {len(seen)} were seen")
    elif stored[: len(seen)] != seen:
        yield Violation("event changed", "what was seen is not what is stored")
    if [event["turnId"] for event in stored if event["type"] == "turn.queued"] != list(acknowledged.values()):
        yield Violation("wrong turns", "the acknowledged ones are not stored, in order")
    ends = Counter(event["turnId"] for event in stored if event["type"] == "turn.ended")
    lines = {line for event in stored if event["type"] == "call.ended" for line in event["output"].splitlines()}
    for key, turn in acknowledged.items():
        if ends[turn] != 1:
            yield Violation("end repeated" if ends[turn] else "end lost", key)
        if effects[key] > 1:
            yield Violation("effect repeated", f"{key} ran {effects[key]} times")
        if f"done {key}" in lines and not effects[key]:
            yield Violation("effect lost", key)
    for event in stored:
        if event["type"] == "turn.ended" and event["status"] == "failed":
            yield Violation("turn failed", str(event["error"]))


def audit_waits(events, was_killed):
    """Of one turn, and the prompts queued behind it. A wait outlives every daemon; a job, every one not killed."""
    waiting, job_call = False, None
    for event in events:
        match event["type"]:
            case "turn.queued" if waiting:  # a new prompt ends the wait before the job does
                job_call = None
            case "turn.waiting" | "turn.started":
                waiting = event["type"] == "turn.waiting"
            case "turn.ended" if waiting and event["status"] == "interrupted":
                yield Violation("wait lost", event["turnId"])
            case "call.started" if event.get("tool") == "wait" and "job" in event["args"]:
                job_call = event["callId"]
            case "call.ended" if event["callId"] == job_call and JOB_OUTPUT not in event["output"] and not was_killed:
                yield Violation("job lost", str(event))
    if sum(event["type"] == "request.opened" for event in events) > 1:
        yield Violation("asked twice", next(it["turnId"] for it in events if it["type"] == "request.opened"))
