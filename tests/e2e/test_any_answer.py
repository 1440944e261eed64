"""Whatever a provider answers, the session takes its next prompt, on a server that enforces a vendor's rules."""

import base64
import copy
import io
import json
import random

import PIL.Image

from tests.support.provider import Calls, Fail, Raw, Say, sse
from tests.support.provider_checks import VENDORS, BoundThinking
from tests.support.provider_replies import EVENTS

ROUNDS = 15
TEXTS = ["", " \n", "fine", "\ud83d", "\0", "<think>", '<tool_call>{"name"', "x" * 300, "a.b c/d", "call_1"]
VALUES = [*TEXTS, None, 0, -1, 10**30, 1.5, True, [], [{}], {}, {"type": "text"}]
CALLS = [
    ("read", {"path": "picture.png"}),
    ("read", {"path": "missing"}),
    ("read", {}),
    ("read", []),
    ("no such tool", {"a": "\ud83d"}),
    ("", {}),
]
COMPLAINTS = ["no", "prompt is too long", "Could not process image", "Invalid signature", "roles must alternate"]


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def odd_answer(dice, request, thought):
    """A well-made reply, of which some events are lost, repeated or changed."""
    if dice.random() < 0.15:
        return Fail(dice.choice([400, 401, 404, 413, 422, 429, 500, 529]), dice.choice(COMPLAINTS))
    stop = dice.choice(["end_turn"] * 4 + ["max_tokens", "refusal"])
    calls = dice.choices(CALLS, k=dice.choice([0, 1, 1, 2]))
    say = Calls(*calls, text=dice.choice(TEXTS), thought=dice.choice([None, thought]), stop=stop)
    events = [event for part in EVENTS[request.api](say, request.body["model"]) for event in part]
    for _ in range(dice.choice([0, 1, 1, 2, 4])):
        index, change = dice.randrange(len(events)), dice.random()
        if change < 0.7 and (spots := list(places(events))):
            holder, key = dice.choice(spots)
            holder[key] = copy.deepcopy(dice.choice(TEXTS if isinstance(holder[key], str) else VALUES))
        elif change < 0.85:
            events.insert(dice.randrange(len(events)), copy.deepcopy(events[index]))
        elif len(events) > 1:
            del events[index]
    encoded = sse(*(event if event == "[DONE]" else json.dumps(event) for event in events))
    return Raw(encoded[: dice.randrange(len(encoded))], cut=True) if dice.random() < 0.1 else Raw(encoded)


def test_no_answer_leaves_a_session_unable_to_take_its_next_prompt(turnd, provider, seed=1, rounds=ROUNDS):
    tables = "".join(
        f'[providers.{name}]\napi = "{api}"\nbase_url = "{provider.url}"\ncontext_window = 128000\n'
        for name, (api, _, _) in VENDORS.items()
    )
    turnd.configure(f"{tables}[provider_timeouts]\noutage_ms = 0\nrate_limit_ms = 0")
    PIL.Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    (turnd.workspace / "picture.png").write_bytes(picture.getvalue())
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(picture.getvalue()).decode()}
    dice, bound, client = random.Random(seed), BoundThinking(provider), turnd.connect()
    odd_ones = []

    def respond(request):
        thought = bound.thought()
        return odd_answer(dice, request, thought) if odd_ones and odd_ones.pop() else Say("well", thought=thought)

    provider.respond = respond
    for vendor in VENDORS:
        for number in range(rounds):
            if number % 5 == 0:
                session = client.session()
                client.events.clear()
            # One round in five is on another vendor, whose reply this one must then accept.
            for name, odd in ((vendor if number % 5 != 2 else dice.choice([*VENDORS]), 3), (vendor, 0)):
                _, model, rules = VENDORS[name]
                provider.rules, odd_ones[:] = [bound, *rules], [True] * odd
                prompt = [{"type": "text", "text": "go"}, *[image] * (dice.random() < 0.2)]
                turn = client.ask(session, prompt, model=f"{name}/{model}")
                assert (turn.error or {}).get("kind") != "internal", (turnd.home / "turnd.log").read_text()[-3000:]
            assert (turn.status, turn.text) == ("completed", "well"), (vendor, number, turn.error)
    provider.rejections.clear()  # a rule may be learnt from a refusal
