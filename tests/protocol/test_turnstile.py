from collections import Counter

import trio

from protocol.turnstile import Turnstile


async def test_a_crowd_passes_a_few_in_each_round_and_a_cancelled_one_holds_nobody_up():
    turnstile, passed, rounds, leaving = Turnstile(3), Counter(), 0, trio.CancelScope()

    async def go(scope):
        with scope:
            await turnstile.wait()
            passed[rounds] += 1

    for _ in range(3):
        await turnstile.wait()
    async with trio.open_nursery() as nursery:
        for scope in (leaving, *(trio.CancelScope() for _ in range(60))):
            nursery.start_soon(go, scope)
        leaving.cancel()
        while nursery.child_tasks:
            rounds += 1
            await trio.lowlevel.checkpoint()
    # Tasks of one round run in any order, so the count of rounds may take two together.
    assert passed.total() == 60 and max(passed.values()) <= 6
