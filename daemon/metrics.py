"""The daemon's state and counters in Prometheus text. Every label has a fixed set of values."""

from collections import Counter
from typing import get_args

from protocol import events
from protocol.methods import Status
from sessions.cache.reaper import Cause

STATES = ("idle", "running", "sleeping", "waiting", "failed", "condemned")


def exposition(status: Status, counts: Counter[str]) -> str:
    import prometheus_client as prometheus  # late: most daemons are never scraped

    registry = prometheus.CollectorRegistry()
    environments = prometheus.Gauge("turnd_environments", "Cached environments", ["state"], registry=registry)
    for state in STATES:
        environments.labels(state).set(sum(environment.state == state for environment in status.environments))
    for name, meaning, value in (
        ("workers", "Sandbox worker processes", sum(e.worker_pid is not None for e in status.environments)),
        ("memory_bytes", "PSS of the daemon, its workers and its MCP servers", status.memory_bytes),
        ("memory_budget_bytes", "cache.rss_budget_mb; 0 is no budget", status.memory_budget_bytes),
        ("queue_depth", "Turns that wait to start", status.queued),
        ("outstanding_tasks", "Tasks of condemned environments that have not come back", status.outstanding),
        ("store_bytes", "Size of the store on disk", status.store_bytes),
    ):
        prometheus.Gauge(f"turnd_{name}", meaning, registry=registry).set(value)
    for name, meaning in (
        ("condemned", "Environments given up because a host call ignored cancellation"),
        ("rescued", "Sandboxes rebuilt because they were dead or failed to start"),
        ("killed", "Workers killed because they ignored an interrupt"),
        ("provider_timeouts", "Model requests stopped by the watchdog"),
        ("provider_retries", "Model requests sent again"),
        ("unpriced_requests", "Model requests whose cost is unknown"),
    ):
        prometheus.Counter(f"turnd_{name}", meaning, registry=registry).inc(counts[name])
    cost = prometheus.Counter("turnd_cost_dollars", "What the priced model requests cost", registry=registry)
    cost.inc(counts["cost_nanodollars"] / 1e9)
    for name, meaning, label, values in (
        ("turns", "Turns that ended", "outcome", get_args(events.Status)),
        ("evictions", "Environments evicted", "cause", get_args(Cause)),
        ("tokens", "Tokens that providers reported", "kind", events.Tokens.__struct_fields__),
    ):
        counter = prometheus.Counter(f"turnd_{name}", meaning, [label], registry=registry)
        for variant in values:
            counter.labels(variant).inc(counts[f"{name}.{variant}"])
    # These counters are made anew for each scrape, so their creation times would mislead.
    lines = prometheus.generate_latest(registry).decode().splitlines(keepends=True)
    return "".join(line for line in lines if "_created" not in line)
