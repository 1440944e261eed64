"""How `turnd top` shows the daemon and its sessions."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from daemon.cli.display.renderer import describe_wait, handle_of, subject_of
from daemon.cli.output import format_bytes, format_cost, format_duration, format_files
from daemon.cli.terminal import widgets
from protocol.client import Json

WIDE = 110  # columns from which the table has all of its own
MOST_FILES = 10
_STATES = {  # most urgent first
    "waiting": "bold yellow",
    "failed": "bold red",
    "done": "cyan",
    "condemned": "red",
    "running": "green",
    "sleeping": "blue",
    "idle": "dim",
}
_NOT_LIVE: Json = {"queued": 0, "idleMs": 0, "workerPid": None, "jobs": []}
_NOT_IN_INBOX: Json = {"requests": [], "question": None, "error": None, "waiting": None}


def merged(environments: list[Json], items: list[Json]) -> list[Json]:
    """One entry for each session that is live or in the inbox, with the fields of both."""
    sessions = {each["sessionId"]: _NOT_IN_INBOX | each for each in environments}
    for item in items:
        sessions[item["sessionId"]] = sessions.get(item["sessionId"], _NOT_LIVE) | item
    return sorted(sessions.values(), key=lambda each: (list(_STATES).index(each["state"]), handle_of(each)))


def heading(status: Json, sessions: list[Json]) -> RenderableType:
    facts = [f"pid {status['pid']}", f"up {format_duration(status['uptimeMs'] / 1000)}"]
    facts += [f"{len(status['environments'])} live", f"{status['queued']} queued"]
    facts += [f"store {format_bytes(status['storeBytes'])}"]
    facts += [f"{status['outstanding']} abandoned"] * bool(status["outstanding"])
    used, budget = status["memoryBytes"], status["memoryBudgetBytes"]
    if budget:
        memory = Text.assemble("memory ", widgets.bar(used, budget), f" {format_bytes(used)} of {format_bytes(budget)}")
    else:
        memory = Text(f"memory {format_bytes(used)}, with no budget")
    return Group(
        Text.assemble(("turnd", "bold"), widgets.plain(f" {status['version']} · {' · '.join(facts)}", "dim")),
        memory,
        Text() if sessions else Text("\nNo session is live, and none needs you.", "dim"),
    )


def table(sessions: list[Json], chosen: Json | None, width: int) -> RenderableType:
    numbers = ["FILES", "COST", *(["QUEUE", "IDLE", "WORKER", "JOBS"] if width >= WIDE else [])]
    table = Table(box=None, pad_edge=False, expand=True, header_style="bold", show_header=bool(sessions))
    table.add_column("  SESSION", no_wrap=True, max_width=max(12, width // 5))
    table.add_column("STATE", no_wrap=True)
    for column in numbers:
        table.add_column(column, justify="right", no_wrap=True)
    table.add_column("ABOUT", ratio=1, no_wrap=True)
    for session in sessions:
        name = widgets.row(handle_of(session), "bold" if session is chosen else "")
        figures = [
            format_files(session["files"]),
            format_cost(session["cost"]),
            str(session["queued"] or "-"),
            format_duration(session["idleMs"] / 1000) if session["state"] == "idle" else "-",
            format_bytes(session["workerBytes"]) if session["workerPid"] else "-",
            str(len(session["jobs"]) or "-"),
        ]
        table.add_row(
            Text.assemble((widgets.PROMPT_MARK if session is chosen else "  ", "bold cyan"), name),
            Text(session["state"], _STATES[session["state"]]),
            *figures[: len(numbers)],
            widgets.row(_about(session) or session["title"] or ""),
        )
    return table


def details(session: Json) -> RenderableType:
    place = " · ".join(filter(None, (session["title"], widgets.short_path(session["workspace"]))))
    parts: list[RenderableType] = [widgets.row(place, "dim")]
    if session["requests"]:
        return Group(*parts, widgets.request(session["requests"][0]))
    if about := _about(session):
        parts.append(widgets.plain(about, "red" if session["error"] else ""))
    for file in session["files"][:MOST_FILES]:
        parts.append(
            Text.assemble(widgets.row(file["path"]), (f" +{file['added']}", "green"), (f" -{file['removed']}", "red"))
        )
    if len(session["files"]) > MOST_FILES:
        parts.append(Text(f"… {len(session['files']) - MOST_FILES:,} more", "dim"))
    return Group(*parts, *(widgets.row(f"job {job['id']}: {job['command']}") for job in session["jobs"]))


def keys(session: Json) -> str:
    request: Json = next(iter(session["requests"]), {})
    offered = []
    if "action" in request:
        offered += ["y allow", *["a always", "p project"] * bool(request.get("rules")), "n deny"]
    elif request:
        offered += [*["1-9 answer"] * ("choices" in request), "n decline"]
    if session["state"] in ("waiting", "running", "sleeping"):
        offered.append("c cancel")
    elif "updatedAt" in session:  # it is in the inbox
        offered.append("x dismiss")
    return " · ".join([*offered, "d diff", "⏎ attach", "q quit"])


def _about(session: Json) -> str | None:
    if session["requests"]:
        return subject_of(session["requests"][0])
    return (
        session["question"] or session["error"] or (describe_wait(session["waiting"]) if session["waiting"] else None)
    )
