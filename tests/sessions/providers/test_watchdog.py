"""Timeouts, cancellation, retries and fallback models."""

import threading
import time

import pytest
import trio
import trio.testing

from tests.sessions.providers.harness import Heard, jump_soon, until, wait
from tests.support.provider import Fail, Raw, Say, Silent, chunk, sse

FIRST_EVENT, IDLE = 600, 300  # the default limits, in seconds
KEEPALIVES = {
    "openai-chat": b": keepalive\n\n" + sse(chunk(role="assistant", content="")),
    "anthropic": sse({"type": "ping"}),
    "openai-responses": sse({"type": "keepalive"}, {"type": "response.in_progress"}),
}


async def jump_when(mock_clock, condition, seconds):
    await until(condition)
    mock_clock.jump(seconds)


@pytest.mark.parametrize("silence", [Silent(), Raw(stall=True), Say(stall=True)], ids=["headers", "body", "content"])
async def test_silence_before_the_first_event_times_out_and_closes_the_connection(
    mock_clock, harness, provider, nursery, silence
):
    provider.respond = lambda request: silence
    nursery.start_soon(jump_when, mock_clock, lambda: len(provider.requests) == 1, FIRST_EVENT)
    nursery.start_soon(jump_when, mock_clock, lambda: len(provider.requests) == 2, FIRST_EVENT)
    error = await harness.failure()
    assert error.kind == "timeout" and "provider_timeouts.first_event_ms" in str(error)
    assert harness.counted == ["provider_timeouts", "provider_retries", "provider_timeouts"]
    for request in provider.requests:
        await wait(request.closed.wait, 30)


async def test_silence_mid_reply_times_out_keeps_the_text_and_is_not_replayed(
    mock_clock, harness, provider, nursery, api
):
    harness.use(api, fallback_models=("spare/other",))
    provider.script(Say("so far", stall=True))
    nursery.start_soon(jump_when, mock_clock, lambda: harness.text, IDLE)
    error = await harness.failure()
    assert error.kind == "timeout" and "provider_timeouts.idle_ms" in str(error)
    assert (harness.text, harness.heard.retries, len(provider.requests)) == ("so far", [], 1)
    await wait(harness.sent.closed.wait, 30)


async def test_keepalives_are_not_progress(mock_clock, harness, provider, nursery, api):
    harness.use(api)
    provider.script(Raw(*[KEEPALIVES[api]] * 100_000, gap=0.001))

    async def let_time_pass():
        await wait(provider.wait_for_requests, 1)
        for _ in range(10):
            await trio.to_thread.run_sync(time.sleep, 0.01)
            mock_clock.jump(FIRST_EVENT / 10)

    nursery.start_soon(let_time_pass)
    await harness.ask()
    assert ["first_event_ms" in retry.reason for retry in harness.heard.retries] == [True]


async def test_reasoning_is_progress_and_there_is_no_total_cap(mock_clock, harness, provider, api):
    class Slow(Heard):
        def thought(self, text):
            super().thought(text)
            jump_soon(IDLE / 3)

    harness.use(api)
    provider.script(Say("done", thought=["hm"] * 20, gap=0.01))
    await harness.ask(listener=Slow())
    assert (harness.thought, harness.text) == ("hm" * 20, "done")


async def test_a_stream_that_kept_coming_while_the_daemon_was_paused_is_not_timed_out(mock_clock, harness, provider):
    def pause():
        hold.set()
        assert harness.sent.closed.wait(30)  # the event loop stands still while the rest arrives
        mock_clock.jump(10 * IDLE)

    class Paused(Heard):
        def text(self, text):
            trio.lowlevel.current_trio_token().run_sync_soon(pause)

    for _ in range(10):
        hold = threading.Event()
        provider.script(Say("a", hold=hold))
        assert (await harness.ask(listener=Paused())).tokens


async def test_the_listeners_time_is_not_charged(mock_clock, harness, provider):
    hold = threading.Event()

    class Slow(Heard):
        def text(self, text):
            mock_clock.jump(10 * IDLE)
            hold.set()

    provider.script(Say("a", hold=hold))
    assert (await harness.ask(listener=Slow())).stop == "end_turn"


async def test_a_whole_reply_does_not_wait_for_a_server_that_keeps_the_stream_open(
    mock_clock, harness, provider, nursery
):
    provider.script(Raw(sse(chunk("stop", content="a")), stall=True), Raw(sse("[DONE]"), stall=True))
    nursery.start_soon(jump_when, mock_clock, lambda: harness.text, 2)
    assert (await harness.ask()).stop == "end_turn"
    assert (await harness.ask()).stop == "end_turn"
    mock_clock.jump(2)
    for request in provider.requests:
        await wait(request.closed.wait, 30)


@pytest.mark.parametrize("reply", [Silent(), Say(*"abc" * 10_000, gap=0.001)], ids=["waiting", "streaming"])
async def test_a_cancel_aborts_the_request_and_is_no_timeout_or_retry(harness, provider, reply):
    provider.script(reply)
    async with trio.open_nursery() as turn:
        turn.start_soon(harness.ask)
        await until(lambda: provider.requests and (harness.text or isinstance(reply, Silent)))
        heard = harness.text
        turn.cancel_scope.cancel()
    await wait(harness.sent.closed.wait, 30)
    assert (harness.text, harness.counted, len(provider.requests)) == (heard, [], 1)


@pytest.mark.parametrize("scheme", ["http", "https"], ids=["sending", "handshake"])
async def test_a_cancel_waits_for_nothing_from_a_server_that_does_not_read(mock_clock, harness, scheme):
    (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
    harness.use(base_url=f"{scheme}://127.0.0.1:{listener.socket.getsockname()[1]}/v1")
    async with listener, trio.open_nursery() as turn:
        turn.start_soon(harness.ask, "x" * 10_000_000)
        server = await listener.accept()
        await trio.lowlevel.wait_readable(server.socket)
        turn.cancel_scope.cancel()
    async with server:
        assert 0 < sum([len(data) async for data in server]) < 10_000_000


async def test_a_listeners_exception_aborts_the_request_and_passes_through(harness, provider):
    class Broken(Heard):
        def text(self, text):
            raise OSError("the disk is full")

    provider.script(Say("a", stall=True))
    with pytest.raises(OSError, match="disk is full"):
        await harness.ask(listener=Broken())
    await wait(harness.sent.closed.wait, 30)


@pytest.mark.parametrize(
    "failure",
    [
        *(Fail(status) for status in (408, 429, 500, 529)),
        Fail(429, "Rate limit reached; reduce the context length"),
        Raw(cut=True),
        Raw(),
        Raw(sse(chunk(role="assistant"), {"error": {"type": "overloaded_error", "message": "busy"}})),
    ],
)
async def test_a_passing_failure_before_the_first_event_is_retried_and_announced(
    mock_clock, harness, provider, failure
):
    provider.script(failure)
    await harness.ask()
    assert (harness.text, [(retry.attempt, retry.model) for retry in harness.heard.retries]) == (
        "ok",
        [(1, "mock/mock")],
    )


@pytest.mark.parametrize(
    "failure",
    [
        Fail(400, "This model's maximum context length is 8192 tokens."),
        Fail(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        Fail(400, "The input token count (9) exceeds the maximum number of tokens allowed (8)."),
        Fail(500, "the request exceeds the available context size"),
        Fail(400, "Input length 131393 exceeds the maximum allowed input length of 131040 tokens."),
        Fail(400, "InternalError.Algo.InvalidParameter: Range of input length should be [1, 129024]"),
        Fail(429, "Request too large for gpt-4.1 on tokens per min (TPM): Limit 30000, Requested 45000."),
        Fail(413, "too large"),
        Raw(sse({"error": {"code": "context_length_exceeded", "message": "no"}})),
    ],
)
async def test_an_overflow_is_told_apart_and_goes_to_no_other_attempt(harness, provider, failure):
    harness.use(fallback_models=("spare/other",))
    provider.script(failure)
    assert ((await harness.failure()).kind, len(provider.requests)) == ("overflow", 1)


async def test_a_fallback_model_takes_over_before_the_first_event(harness, provider):
    harness.use(fallback_models=("mock/mock", "gone/model", "spare/other"))
    provider.script(Fail(404, "no such model"))
    assert (await harness.ask()).model == "spare/other"
    assert [retry.model for retry in harness.heard.retries] == ["gone/model", "spare/other"]
    assert [request.body["model"] for request in provider.requests] == ["mock", "other"]


async def test_when_every_model_fails_each_cause_is_named(harness, provider):
    harness.use(fallback_models=("spare/other",))
    provider.script(Fail(403, "first"), Fail(404, "second"))
    assert str(await harness.failure()) == "mock/mock: HTTP 403: first\nspare/other: HTTP 404: second"
