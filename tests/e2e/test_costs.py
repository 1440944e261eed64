"""What turns cost, where that shows, and the caps on it."""

import json

import pytest

from tests.support.client import Refused
from tests.support.commands import as_json, succeed
from tests.support.provider import Js, Raw, Say, chunk, sse

PRICES = """
[models."mock/mock"]
input_price = 1.0
output_price = 0.0
[models."mock/dear"]
input_price = 10.0
output_price = 0.0
"""
DOLLAR = {"input_tokens": 1_000_000}
ROOMY = {"context_window": 100_000_000}


def test_cost_is_shown_everywhere_and_an_unknown_price_is_never_zero(turnd, provider):
    turnd.configure(PRICES, **ROOMY)
    client = turnd.connect()
    priced, unpriced, cut = (client.session() for _ in range(3))
    provider.script(Js("1", **DOLLAR), Say("done", input_tokens=500_000), Raw(sse(chunk("stop", content="no usage"))))
    turn = client.ask(priced, "go")
    assert ([usage["cost"] for usage in turn.of("usage")], turn.ended["usage"]["cost"]) == ([1, 0.5], 1.5)
    turn = client.ask(unpriced, "go", model="mock/other")
    assert [usage["cost"] for usage in turn.of("usage")] == [turn.ended["usage"]["cost"]] == [None]
    provider.script(Say("so far", stall=True))
    running = client.submit(cut, "go", model="mock/other")
    client.event("text", turnId=running)
    assert client.cancel(cut, running).ended["usage"]["cost"] is None

    costs = {session["sessionId"]: session["cost"] for session in client.call("_turnd/sessions")["sessions"]}
    assert costs == {priced: 1.5, unpriced: None, cut: None}
    assert (client.metric("turnd_cost_dollars_total"), client.metric("turnd_unpriced_requests_total")) == (1.5, 2)
    report = as_json(turnd, "usage")
    assert [(model["name"], model["cost"]) for model in report["models"]] == [("mock/mock", 1.5), ("mock/other", None)]
    assert [project["name"] for project in report["projects"]] == [str(turnd.workspace)] and len(report["days"]) == 1
    assert "4 requests, $1.50 + 2 unpriced" in succeed(turnd, "usage")


def test_a_turns_cap_counts_its_task_agents_and_the_next_prompt_carries_on(turnd, provider):
    turnd.configure(PRICES, **ROOMY)
    provider.script(Js("await task('look', {model: 'mock/dear'})", **DOLLAR), Js("'found'", **DOLLAR))
    done = turnd.cli("ask", "--json", "--max-cost", "5", "go")
    ended = json.loads(done.stdout.splitlines()[-1])
    assert (done.returncode, ended["error"]["kind"], ended["usage"]["cost"]) == (1, "cost", 11)
    assert [request.body["model"] for request in provider.requests] == ["mock", "dear"]
    assert succeed(turnd, "ask", "-c", "carry on").strip() == "ok"
    assert "cost limit is $5.00" in provider.requests[-1].tool_results[0]
    assert as_json(turnd, "usage")["total"]["cost"] == pytest.approx(11, abs=0.001)


def test_the_daily_cap_outlives_a_restart_and_a_deleted_session(turnd, provider):
    turnd.configure(f"{PRICES}[limits]\ndaily_cost = 2.0", **ROOMY)
    client = turnd.connect()
    provider.script(Say("a", **DOLLAR), Js("1", **DOLLAR))
    first = client.session()
    assert client.ask(first, "go").status == "completed"
    client.call("session/delete", sessionId=first)
    turnd.kill()
    client = turnd.start().connect()
    turn = client.ask(session := client.session(), "go")
    assert turn.error["kind"] == "cost" and "limits.daily_cost is $2.00" in turn.error["message"]
    assert client.ask(client.session(), "go").error["kind"] == "cost" and len(provider.requests) == 2
    assert client.eval(session, "6 * 7").output == "42"

    turnd.configure(f"{PRICES}[limits]\ndaily_cost = 3.0", **ROOMY)
    client.call("_turnd/reload")
    assert client.ask(session, "carry on").text == "ok" and provider.requests[-1].tool_results == ["1"]


def test_a_cap_is_refused_for_a_model_without_a_price_however_it_is_reached(turnd, provider):
    turnd.configure(PRICES, top='fallback_models = ["mock/other", "mock/dear"]', **ROOMY)
    client = turnd.connect()
    session = client.session()
    with pytest.raises(Refused, match=r'input_price and output_price.*\[models."mock/other"\]'):
        client.submit(session, "go", model="mock/other", maxCost=1)
    provider.script(Raw(sse({"error": {"message": "no"}})))
    assert client.ask(session, "go", maxCost=1).status == "completed"
    assert [request.body["model"] for request in provider.requests] == ["mock", "dear"]


def test_models_lists_the_facts_of_hosted_and_local_models(turnd, provider):
    turnd.configure(PRICES, context_window=None)
    provider.pages = {"/v1/models": {"data": [{"id": "served", "max_model_len": 9000}]}}
    key = {"ANTHROPIC_API_KEY": "sk-not-sent-anywhere"}
    models = {model["id"]: model for model in as_json(turnd, "models", env=key)["models"]}
    assert (models["mock/served"]["contextWindow"], models["mock/served"]["inputPrice"]) == (9000, None)
    assert (models["mock/dear"]["inputPrice"], models["anthropic/claude-opus-5-6"]["contextWindow"]) == (10, 1_000_000)
    assert not any(name.startswith("openai/") for name in models)
    assert "anthropic/claude-haiku-4-5 " in succeed(turnd, "models", "--all", "haiku", env=key)
