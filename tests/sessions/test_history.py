import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import mark

from protocol import events
from protocol.content import TextBlock
from sessions.agent.compaction import tail_length
from sessions.agent.goals import parse_verdict
from sessions.agent.history import History, tokens_of
from sessions.providers.messages import AssistantMessage, ToolResult
from sessions.store.store import Store
from tests.sessions.test_store import new_log

STEPS = st.lists(st.integers(0, 3), max_size=4)  # how many calls each reply makes
ASIDES = [
    events.Reminder("mind this"),
    events.TurnSteered([TextBlock("also this")]),
    events.Notice("for the user"),
]


def whole_turn(name, steps):
    yield events.TurnStarted("ask")
    for step, count in enumerate(steps):
        calls = [events.ToolCall(f"{name}-{step}-{index}", "js", "{}") for index in range(count)]
        yield from (events.SteeringTaken(), events.Text("words"), events.ReplyEnded("mock/mock", calls))
        for call in calls:
            yield from (events.CallStarted(call.id, ""), events.CallEnded(call.id, "x" * 400))


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(STEPS, min_size=1, max_size=4), st.randoms(use_true_random=False))
def test_every_call_has_one_result_wherever_turns_are_cut(turns, random):
    async def check():
        store = Store(":memory:")
        log = new_log(store)
        incremental = History(log)
        for number, steps in enumerate(turns):
            name = f"turn{number}"
            log.append(name, events.TurnQueued([TextBlock(name)]))
            script = list(whole_turn(name, steps))
            for index, event in enumerate(script[: random.randint(0, len(script))]):
                log.append(name, event)
                if random.random() < 0.3:
                    log.append(name, random.choice(ASIDES))
                if random.random() < 0.1:
                    log.append(
                        f"{name}-{index}", events.TurnQueued([TextBlock("never")]), events.TurnEnded("cancelled")
                    )
                if random.random() < 0.1:  # an earlier release began a parked command again without `resumed`
                    log.append(name, events.TurnParked())
                    log.append(name, events.TurnStarted("ask", resumed=random.random() < 0.8))
                if random.random() < 0.1 and isinstance(event, events.SteeringTaken):
                    await incremental.catch_up()
                    kept = tail_length(incremental.messages, random.choice([500, 2_000, 20_000]))
                    tail = incremental.messages[len(incremental.messages) - kept :]
                    log.append(name, events.Compacted("summary", 0, incremental.seq_of_last(kept)))
                    await incremental.catch_up()
                    assert incremental.messages[len(incremental.messages) - kept :] == tail
                if random.random() < 0.3:
                    await incremental.catch_up()
            log.append(name, events.TurnEnded("interrupted"))
        rebuilt = History(log)
        await rebuilt.catch_up()
        await incremental.catch_up()
        store.database.close()
        assert repr(rebuilt.messages) == repr(incremental.messages)
        return rebuilt.messages

    messages, owed = trio.run(check), []
    for message in messages:
        if isinstance(message, ToolResult):
            assert message.call_id == owed.pop(0)
        else:
            assert owed == []
            owed = [call.id for call in message.calls] if isinstance(message, AssistantMessage) else []
    assert owed == []
    assert "never" not in repr(messages)
    if kept := tail_length(messages, 2_000):
        assert kept < len(messages) and not isinstance(messages[-kept], ToolResult)


@mark.parametrize(
    ("answer", "verdict"),
    [
        ("MET: the tests pass", "met"),
        ("**Met**. Fine", "met"),
        ("Verdict: NOT YET - two fail", "not_yet"),
        ('{"verdict": "not_yet", "reason": "x"}', "not_yet"),
        ("IMPOSSIBLE there is no such file", "impossible"),
        ("The goal is not met", "not_yet"),
        ("Metrics are still missing", "not_yet"),
        ("", "not_yet"),
    ],
)
def test_a_goal_is_only_met_by_a_clear_verdict(answer, verdict):
    assert parse_verdict(answer).verdict == verdict


def test_chinese_text_counts_at_least_a_token_for_each_character():
    assert tokens_of(ToolResult("call", "这个函数返回文件的内容" * 100)) >= 1_100
