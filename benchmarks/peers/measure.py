"""Measure an agent daemon against mock.py. Start it through run.sh.

usage: measure.py PEER [SCENARIO...]      (default: every scenario but `silent`, which takes 6 minutes)
       measure.py compare [SCENARIO...]   (turnd beside the peers, as ratios against the targets)
Times are client-side milliseconds, memory is MiB.
PEERS_TRACE=1 writes every received message to trace.log in the scenario's home.
"""

import asyncio
import contextlib
import json
import os
import socket
import sys

import aiohttp
from clients import PEERS
from harness import (
    TURND,
    brief,
    mock_log,
    now,
)
from scenarios import SCENARIOS

# (figure, scenario, how to read it, the peers that lead on it, target for turnd / best peer, more is better)
TARGETS = [
    ("warm turn p50, ms", "latency", lambda r: r["turn"]["p50"], ("codex", "opencode"), 0.125, False),
    ("turn with a JS call p50, ms", "latency", lambda r: r["tool_turn"]["p50"], ("codex", "opencode"), 0.125, False),
    ("first turn with a JS call, ms", "latency", lambda r: r["first_tool_turn"], ("codex", "opencode"), 0.25, False),
    ("turn with a confined command, ms", "command", lambda r: r["turn"]["p50"], ("codex",), 0.125, False),
    ("a session's first request, bytes", "command", lambda r: r["first_request_bytes"], ("codex",), 0.2, False),
    ("turn after 100k tokens p50, ms", "long", lambda r: r["turn"]["p50"], ("codex", "opencode"), 0.1, False),
    ("CPU per paced delta, us", "paced", lambda r: r["cpu_us_per_delta"], ("codex", "opencode"), 0.25, False),
    ("turn beside 50 streams p50, ms", "paced", lambda r: r["turn"]["p50"], ("codex", "opencode"), 0.1, False),
    ("deltas per second", "stream", lambda r: sorted(r["deltas_per_s"])[1], ("codex", "opencode"), 4, True),
    ("turns per second, 20 sessions", "concurrent", lambda r: r["turns_per_s"], ("codex", "opencode"), 10, True),
    ("cancel p50, ms", "cancel", lambda r: r["cancel"]["p50"], ("codex", "opencode"), 0.33, False),
    ("CLI turn p50, ms", "cli", lambda r: r["attached"]["p50"], ("codex",), 0.5, False),
    ("idle PSS, MiB", "memory", lambda r: r["idle"]["pss"], ("codex", "deepagents"), 0.5, False),
    (
        "PSS, 100 sessions after JS, MiB",
        "memory",
        lambda r: r["sessions_100_after_js"]["pss"],
        ("codex", "deepagents"),
        0.5,
        False,
    ),
    (
        "spawn to first turn done p50, ms",
        "startup",
        lambda r: r["spawn_to_first_turn_done"]["p50"],
        ("codex",),
        3,
        False,
    ),
]


async def measure(name, key):
    peer, out, began = PEERS[name](), {}, now()
    try:
        await asyncio.wait_for(SCENARIOS[key](peer, out), 420)
    except Exception as error:
        out["error"] = repr(error)
    finally:
        await peer.kill()
    return out and dict(out, wall_s=round(now() - began), load=round(os.getloadavg()[0], 1))


async def compare(wanted):
    """Run each scenario on turnd and its rivals back to back; each side keeps its best round."""
    rounds, short = int(os.environ.get("PEERS_ROUNDS") or 3), []
    for key in wanted or dict.fromkeys(row[1] for row in TARGETS):
        rows = [row for row in TARGETS if row[1] == key]
        runs = {name: [] for name in ("turnd", *(name for row in rows for name in row[3]))}
        for _ in range(1 if key == "memory" else rounds):
            for name in runs:
                result = await measure(name, key)
                wrong = result.get("attached", {}).get("without_answer") or result.get("tool_results_correct", 31) != 31
                if "error" in result or wrong or isinstance(result.get("cancel"), str):
                    print(f"{name} {key} not counted: {brief(result)}", flush=True)
                else:
                    runs[name].append(result)
        for figure, _, read, rivals, target, more in rows:
            pick = max if more else min
            best = {name: pick(map(read, results)) for name, results in runs.items() if results}
            rival = pick((name for name in rivals if name in best), key=best.get, default=None)
            if "turnd" not in best or not rival:
                short.append(f"{figure}: not measured")
                continue
            ratio = best["turnd"] / best[rival]
            met = ratio >= target if more else ratio <= target
            print(
                f"{figure:34} turnd {best['turnd']:>8}  {rival:>10} {best[rival]:>8}  ratio {ratio:6.2f}  "
                f"target {'>=' if more else '<='} {target:<5} {'met' if met else 'SHORT'}",
                flush=True,
            )
            if not met:
                short.append(f"{figure}: {ratio:.2f} for {target}")
    print("; ".join(short) or "every target met")
    return bool(short)


async def main(name, *wanted):
    if [n for _, n in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run outside a loopback-only network namespace: use run.sh")
    if name in ("compare", "turnd", "turnd-acp") and not TURND:
        sys.exit("put turnd on PATH, or set TURND to its full path")
    for _ in range(100):
        with contextlib.suppress(aiohttp.ClientError):
            await mock_log("")
            break
        await asyncio.sleep(0.1)
    if name == "compare":
        return await compare(wanted)
    for key in wanted or [s for s in SCENARIOS if s != "silent"]:
        if out := await measure(name, key):
            print(name, key, json.dumps(out), flush=True)
    return None


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in (*PEERS, "compare") or set(sys.argv[2:]) - set(SCENARIOS):
        sys.exit(f"{__doc__}\npeers: {' '.join(PEERS)}\nscenarios: {' '.join(SCENARIOS)}")
    sys.exit(asyncio.run(main(*sys.argv[1:])))
