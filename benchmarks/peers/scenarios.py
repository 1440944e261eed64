"""A scenario gets a peer with a fresh home, not yet started, and a dict to fill."""

import asyncio
import functools
import json
import operator

import aiohttp
from harness import (
    MOCK,
    Turn,
    brief,
    mock_log,
    ms,
    now,
    stats,
    until,
)


async def warmed(peer):
    await peer.start()
    session = await peer.new_session()
    await peer.run(session)
    return session


async def floor(peer, out):
    """The harness alone: this client reading the mock directly, with no peer between."""
    async with aiohttp.ClientSession() as http:

        async def once(count):
            began, body = now(), {"messages": [{"role": "user", "content": f"MOCK[n={count}]"}]}
            async with http.post(f"{MOCK}/v1/chat/completions", json=body) as r:
                async for line in r.content:
                    if line.startswith(b"data: {"):
                        json.loads(line[5:])
            return ms(began)

        out.update(turn=stats([await once(1) for _ in range(40)]), deltas_per_s=round(20000e3 / await once(20000)))


async def startup(peer, out):
    ready, first_turn = [], []
    for _ in range(6):
        began = now()
        ready.append(await peer.start())
        await peer.run(await peer.new_session())
        first_turn.append(ms(began))
        await peer.kill()
    out.update(empty_home_ready=ready[0], ready=stats(ready[1:]), spawn_to_first_turn_done=stats(first_turn[1:]))


async def latency(peer, out):
    session = await warmed(peer)
    for _ in range(4):
        await peer.run(session)
    turns = []
    for _ in range(40):
        await asyncio.sleep(0.05)
        turns.append(await peer.run(session))
    out.update(first_delta=stats(ms(t.start, t.first) for t in turns), turn=stats(ms(t.start, t.end) for t in turns))
    session, turns = await peer.new_session(), []
    await peer.run(session)
    for _ in range(31):
        await asyncio.sleep(0.05)
        turns.append(await peer.run(session, f"id=tool,tool={peer.tool}"))
    results = [r for e in await mock_log("tool") if e["t"] > turns[0].start for r in e["results"]]
    out.update(
        first_tool_turn=ms(turns[0].start, turns[0].end),
        tool_turn=stats(ms(t.start, t.end) for t in turns[1:]),
        tool_results_correct=sum("42000" in r for r in results),
        tool_result=results[-1],
    )
    created = []
    for _ in range(30):
        await asyncio.sleep(0.05)
        began = now()
        await peer.new_session()
        created.append(ms(began))
    out["new_session"] = stats(created)


async def stream(peer, out):
    await warmed(peer)
    turns = [await peer.run(await peer.new_session(), "n=20000") for _ in range(3)]
    out.update(deltas_per_s=[round(20000 / (t.end - t.start)) for t in turns], events=[len(t.deltas) for t in turns])


async def memory(peer, out):
    await peer.start()
    await asyncio.sleep(3)
    out["idle"], sessions = peer.memory(), []
    for target in (1, 20, 100):
        while len(sessions) < target:
            sessions.append(await peer.new_session())
            await peer.run(sessions[-1])
        await asyncio.sleep(3)
        out[f"sessions_{target}"] = peer.memory()
    if peer.tool.endswith("_js"):
        for session in sessions:
            await peer.run(session, f"tool={peer.tool}")
        await asyncio.sleep(3)
        out["sessions_100_after_js"] = peer.memory()


async def concurrent(peer, out):
    await warmed(peer)
    sessions = [await peer.new_session() for _ in range(20)]
    await asyncio.gather(*(peer.run(s) for s in sessions))

    async def five_turns(session):
        return [await peer.run(session) for _ in range(5)]

    began = now()
    turns = functools.reduce(operator.iadd, await asyncio.gather(*map(five_turns, sessions)), [])
    out.update(turns_per_s=round(len(turns) / (now() - began), 1), turn=stats(ms(t.start, t.end) for t in turns))


async def _spaced_turns(peer, session, spec, count, pause=0.05):
    turns = []
    for _ in range(count):
        await asyncio.sleep(pause)
        turns.append(await peer.run(session, spec))
    return turns


async def paced(peer, out, streams=50, deltas=400):
    """Many replies at 50 deltas a second, and short turns beside them."""
    beside = await warmed(peer)
    sessions = [await peer.new_session() for _ in range(streams)]
    await asyncio.gather(*map(peer.run, sessions))
    spent = peer.cpu_seconds()
    replies = asyncio.gather(*(peer.run(session, f"n={deltas},gap=20") for session in sessions))
    await asyncio.sleep(2)
    out["turn"] = stats(ms(t.start, t.end) for t in await _spaced_turns(peer, beside, "n=1", 10, pause=0.2))
    await replies
    out["cpu_us_per_delta"] = round(1e6 * (peer.cpu_seconds() - spent) / (streams * deltas))


async def long(peer, out):
    """Short turns once the session holds about 100,000 tokens."""
    session = await warmed(peer)
    await _spaced_turns(peer, session, "n=400", 200, pause=0)
    out["turn"] = stats(ms(t.start, t.end) for t in await _spaced_turns(peer, session, "n=1", 20))


async def command(peer, out):
    """Turns whose code runs one command, in turnd's jail or Codex's read-only sandbox."""
    config = peer.home / "turnd/config.toml"
    config.write_text('mode = "auto"\n' + config.read_text())
    first, *turns = await _spaced_turns(peer, await warmed(peer), f"id=sh,tool={peer.tool}_sh", 21)
    requests = [request for request in await mock_log("sh") if request["t"] > first.start]
    if sum("42000" in result for request in requests for result in request["results"]) != 21:
        raise RuntimeError(f"the command did not run: {requests[-1]['results']}")
    out.update(turn=stats(ms(t.start, t.end) for t in turns), first_request_bytes=requests[0]["bytes"])


async def cancel(peer, out):
    session, took, closed = await warmed(peer), [], []
    for i in range(15):
        turn = await peer.send(session, f"id=c{i},n=10,stall=mid")
        await until(lambda turn=turn: "w9" in "".join(turn.deltas))
        await asyncio.sleep(0.1)
        began = now()
        await peer.cancel(session)
        if not await turn.wait(15):
            out["cancel"] = "no end of turn within 15 s"
            return
        took.append(ms(began, turn.end))
        await asyncio.sleep(0.1)
        closed.append(all(e["closed"] for e in await mock_log(f"c{i}")))
    await peer.run(session, "id=aftercancel")
    out.update(
        cancel=stats(took),
        status=turn.status,
        upstream_closed=f"{sum(closed)}/15",
        model_sees_partial=(await mock_log("aftercancel"))[-1]["history_has_w7"],
        client_sees_partial="w7 " in json.dumps(await peer.reattach(session)),
    )


async def cli(peer, out):
    if not peer.cli():
        return
    await warmed(peer)
    for name, argv in peer.cli().items():
        took, failures = [], []
        for _ in range(15):
            began = now()
            proc = await asyncio.create_subprocess_exec(
                *argv,
                cwd=peer.cwd,
                env=peer.env,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.PIPE,
            )
            stdout, stderr = await asyncio.wait_for(proc.communicate(), 30)
            if proc.returncode or b"w0" not in stdout:
                failures.append(f"rc={proc.returncode} {stdout[-200:]} {stderr[-400:]}")
            took.append(ms(began))
        out[name] = dict(stats(took), without_answer=len(failures), example=failures[:1])


async def crash(peer, out):
    """kill -9 the process tree a second after partial output, then restart."""
    session = await warmed(peer)
    turn = await peer.send(session, "id=crashed,n=10,stall=mid")
    await until(lambda: turn.first)
    await asyncio.sleep(1)
    await peer.kill()
    await peer.start()
    out["history"] = await peer.reattach(session)
    await asyncio.sleep(2)
    out["auto_resumed"] = len(await mock_log("crashed")) > 1
    await peer.run(session, "id=aftercrash")
    seen = (await mock_log("aftercrash"))[-1]
    out.update(
        usable=True, model_sees_user_message="crashed" in seen["history_ids"], model_sees_partial=seen["history_has_w7"]
    )


async def ack(peer, out):
    """kill -9 shortly after the daemon acknowledges a turn: is the message still there?"""
    if peer.stdio:  # ACP has no acknowledgement
        return
    session = await warmed(peer)
    for delay in (0, 10, 30, 100):
        kept = 0
        for i in range(5):
            await peer.send(session, f"id=ack{delay}x{i},n=10,gap=100")
            await asyncio.sleep(delay / 1000)
            await peer.kill()
            await peer.start()
            kept += f"ack{delay}x{i}" in json.dumps(await peer.reattach(session))
            await peer.run(session)
        out[f"kept_after_{delay}ms"] = f"{kept}/5"
        if kept == 5:
            break


async def reconnect(peer, out):
    """Drop the client for a second of a 4-second, 40-delta reply."""
    if peer.stdio:
        return
    session = await warmed(peer)
    before = await peer.send(session, "id=away,n=40,gap=100")
    await until(lambda: len(before.deltas) >= 5)
    await peer.disconnect()
    await asyncio.sleep(1)
    after = peer.turns[session] = Turn()
    await peer.connect()
    out["snapshot_on_reconnect"] = await peer.reattach(session)
    await after.wait(15)
    out.update(
        status=after.status,
        deltas_lost=40 - len("".join(before.deltas + after.deltas).split()),
        full_text_in_history="".join(f"w{i} " for i in range(39)) in json.dumps(await peer.reattach(session)),
    )


async def overlap(peer, out):
    """Send a second message while a turn streams."""
    session = await warmed(peer)
    first = await peer.send(session, "id=first,n=20,gap=100")
    await until(lambda: len(first.deltas) >= 5)
    second = await peer.send(session, "id=second")
    await asyncio.sleep(5)
    a, b = (await mock_log("first"))[0], await mock_log("second")
    out.update(
        first_stream_lasted_ms=ms(a["t"], a["closed"]),
        second_sent_at_ms=ms(a["t"], second.start),
        second_reached_model_at_ms=b and ms(a["t"], b[0]["t"]),
        ids=[first.id, second.id],
        history=brief(await peer.reattach(session), 1200),
    )


async def resend(peer, out):
    """Send the same message id twice, as a client does when it has lost the reply."""
    if not peer.id_field:
        return
    session = await warmed(peer)
    for _ in range(2):
        await (await peer.send(session, "id=twice", **{peer.id_field: "msg_twice"})).wait(3)
    out["model_calls"] = len(await mock_log("twice"))


async def js(peer, out):
    """Does JS state last across turns and a restart, and what ends an endless loop?"""
    if not peer.tool.endswith("_js"):
        return
    session = await warmed(peer)

    async def step(label, suffix):
        turn = await peer.run(session, f"id={label},tool={peer.tool}_{suffix}", 45)
        out[label] = [ms(turn.start, turn.end), (await mock_log(label))[-1]["results"]]

    await step("set", "set")
    await step("next_turn", "get")
    await asyncio.sleep(1)
    await peer.kill()
    await peer.start()
    await peer.reattach(session)
    await step("after_restart", "get")
    await step("endless_loop", "spin")
    await asyncio.sleep(3)
    before = peer.cpu_seconds()
    await asyncio.sleep(2)
    out["cpu_percent_after_turn"] = round(100 * (peer.cpu_seconds() - before) / 2)


async def silent(peer, out):
    """Default timeouts, watched for 330 s, with the provider hanging at three points."""
    await warmed(peer)
    turns = {
        mode: await peer.send(await peer.new_session(), f"id={mode},n=3,stall={mode}")
        for mode in ("silent", "headers", "mid")
    }
    await asyncio.gather(*(t.wait(330) for t in turns.values()))
    for mode, t in turns.items():
        out[mode] = {
            "status": t.status or "still running",
            "ended_s": t.end and round(t.end - t.start),
            "notes": t.notes,
            "deltas": t.deltas,
            "requests_at_s": [round(e["t"] - t.start) for e in await mock_log(mode)],
        }


SCENARIOS = {
    scenario.__name__: scenario
    for scenario in (
        floor,
        startup,
        latency,
        stream,
        memory,
        concurrent,
        paced,
        long,
        command,
        cancel,
        cli,
        crash,
        ack,
        reconnect,
        overlap,
        resend,
        js,
        silent,
    )
}
