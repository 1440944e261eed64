"""Overloads, outages and rate limits: what is waited out, for how long, and what fails at once."""

import email.utils
import socket
import time

import pytest
import trio
import trio.testing

from sessions.providers.backoff import Backoff
from sessions.providers.messages import Request
from sessions.settings.schema import ProviderTimeouts
from tests.sessions.providers.harness import Heard, until, user
from tests.support.provider import Fail, Raw, Say, chunk, sse
from tests.support.provider_replies import EVENTS

OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}


def delays(harness):
    return [retry.delay_ms / 1000 for retry in harness.heard.retries]


async def test_an_overload_is_waited_out_with_growing_pauses(mock_clock, harness, provider):
    provider.script(*[Fail(529, "Overloaded")] * 10)
    await harness.ask()
    pauses = delays(harness)
    assert harness.text == "ok" and len(pauses) == 10 and sum(pauses) > 120
    assert pauses[:7] == sorted(pauses[:7]) and pauses[0] <= 0.5 and max(pauses) <= 60
    assert {on for on, _ in harness.heard.waits} == {"outage"}


async def test_an_outage_that_lasts_fails_and_the_next_prompt_asks_at_once(mock_clock, harness, provider):
    provider.script(*[Fail(503, "down")] * 3)
    provider.respond = lambda request: Fail(503, "down")
    error = await harness.failure()
    assert "HTTP 503: down" in str(error) and "provider_timeouts.outage_ms" in str(error)
    assert 840 <= sum(delays(harness)) <= 900
    provider.respond = lambda request: Say("back")
    await harness.ask()
    assert (harness.text, harness.heard.retries) == ("back", [])


async def test_an_overload_after_reasoning_is_retried_but_not_after_text(mock_clock, harness, provider, api):
    harness.use(api, fallback_models=("spare/other",))
    thinking, speaking = (EVENTS[api](say, "mock") for say in (Say(thought="hm"), Say("so far")))
    provider.script(Raw(sse(*thinking[0], *thinking[1], OVERLOADED)))
    assert (await harness.ask()).model == "mock/mock"
    assert (harness.thought, harness.text) == ("hm", "ok")
    provider.script(Raw(sse(*speaking[0], *speaking[1], OVERLOADED)))
    assert "Overloaded" in str(await harness.failure())
    assert (harness.text, len(provider.requests)) == ("so far", 3)


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        (Fail(429, headers={"Retry-After": "7"}), 7),
        (Fail(429, headers={"Retry-After": "7200"}), 7200),
        (Fail(429, headers={"retry-after-ms": "2500", "Retry-After": "3"}), 2.5),
        (Fail(429, "Rate limit reached. Please try again in 11.5s. Visit"), 11.5),
        (Fail(429, "Please try again in 1m30.5s"), 90.5),
        (Fail(429, "Please retry after 20 seconds."), 20),
        (Fail(429, "You exceeded your current quota", details=[{"retryDelay": "42s"}]), 42),
        (Raw(sse({"error": {"code": "rate_limit_exceeded", "message": "try again in 1500ms"}})), 1.5),
    ],
)
async def test_a_rate_limit_is_waited_out_for_as_long_as_the_server_says(mock_clock, harness, provider, limit, seconds):
    provider.script(limit)
    await harness.ask()
    assert harness.heard.waits == [("rate_limit", pytest.approx(seconds))] and len(provider.requests) == 2


async def test_retry_after_may_be_a_date_or_nonsense(mock_clock, harness, provider):
    date = email.utils.formatdate(time.time() + 3600, usegmt=True)
    for value, least, most in [(date, 3500, 3600), ("nan", 0.25, 0.5), ("-1", 0.25, 0.5)]:
        provider.script(Fail(429, headers={"Retry-After": value}))
        await harness.ask()
        assert least <= sum(delays(harness)) <= most


async def test_a_rate_limit_is_waited_out_only_after_the_fallbacks(mock_clock, harness, provider):
    harness.use(fallback_models=("mock/other", "spare/gone"))
    provider.script(Fail(429, headers={"Retry-After": "600"}))
    assert ((await harness.ask()).model, harness.heard.waits) == ("mock/other", [])
    provider.script(Fail(429, headers={"Retry-After": "900"}), Fail(404))
    assert ((await harness.ask()).model, harness.heard.waits) == ("mock/mock", [("rate_limit", pytest.approx(600))])
    assert [request.body["model"] for request in provider.requests] == ["mock", "other", "other", "gone", "mock"]


async def test_a_rate_limit_is_waited_for_no_longer_than_allowed(mock_clock, harness, provider):
    provider.respond = lambda request: Fail(429, headers={"Retry-After": "5000"})
    assert "provider_timeouts.rate_limit_ms" in str(await harness.failure())
    assert harness.heard.waited == pytest.approx(20_000)
    (resumed := Heard()).waited = 20_000  # as after the turn was parked
    await harness.failure(listener=resumed)
    assert resumed.waits == []
    harness.use(settings={"provider_timeouts": ProviderTimeouts(rate_limit_ms=0)})
    await harness.failure()
    assert harness.heard.waits == []


@pytest.mark.parametrize(
    ("failure", "remedy"),
    [
        (Fail(429, "You exceeded your current quota", code="insufficient_quota"), "add credit"),
        (Raw(sse({"error": {"type": "insufficient_quota", "message": "no"}})), "add credit"),
        (Fail(400, "Your credit balance is too low to access the Anthropic API."), "add credit"),
        (Fail(402, "Insufficient credits"), "add credit"),
        (Fail(401, "bad key"), "check KEY"),
    ],
)
async def test_an_empty_balance_and_a_bad_key_fail_at_once(harness, provider, failure, remedy):
    harness.use(environ={"KEY": "k"}, api_key_env="KEY")
    provider.script(failure)
    assert remedy in str(await harness.failure()) and len(provider.requests) == 1


async def test_a_local_server_that_is_not_running_fails_at_once(harness):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        harness.use(base_url=f"http://127.0.0.1:{unheard.getsockname()[1]}/v1", context_window=None)
        message = str(await harness.failure())
    assert "Connection refused" in message and "start the server" in message and harness.heard.retries == []


async def test_a_local_servers_own_error_is_not_an_outage(mock_clock, harness, provider):
    provider.respond = lambda request: Fail(500, "the template failed")
    assert str(await harness.failure()) == "mock/mock: HTTP 500: the template failed"
    assert (len(provider.requests), harness.heard.waits) == (4, [])


async def test_sessions_share_a_backoff_and_send_one_scout(mock_clock, harness, provider):
    class Patient(Heard):
        def retry(self, event):
            self.retries.append(event)

    provider.respond = lambda request: Fail(429, headers={"Retry-After": "30"})
    listeners = [Patient() for _ in range(10)]

    async def all_wait(times):
        await until(lambda: all(len(listener.waits) == times for listener in listeners))
        await trio.testing.wait_all_tasks_blocked()

    async with trio.open_nursery() as sessions:
        for listener in listeners:
            harness.use()
            sessions.start_soon(harness.router.complete, "mock/mock", Request("", [user("hi")]), listener)
            await until(lambda: listener.waits)  # noqa: B023
        for times in (1, 2, 3):
            await all_wait(times)
            assert len(provider.requests) == times
            if times == 3:
                harness.use(environ={"KEY": "another"}, api_key_env="KEY")
                provider.respond = lambda request: Say("ok")
                await harness.ask()
                assert harness.heard.retries == []
            mock_clock.jump(30)
    assert [listener.texts for listener in listeners] == [["ok"]] * 10


async def test_failures_together_count_once_and_an_older_success_does_not_undo_them(mock_clock):
    backoff = Backoff()
    with backoff.attempt():
        for _ in range(10):
            backoff.fail(0, "rate_limit", "limited", 3600)
    assert (backoff.failures, backoff.remaining()) == (1, 3600)
    mock_clock.jump(60)
    assert (backoff.remaining(has_waited=False), backoff.remaining()) == (0, 3540)


async def test_a_finish_reason_that_names_an_outage_is_retried(mock_clock, harness, provider):
    provider.script(Raw(sse(chunk("insufficient_system_resource"), "[DONE]")))
    await harness.ask()
    assert harness.text == "ok"
