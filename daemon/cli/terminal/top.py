"""`turnd top`: a live table of the daemon's sessions. It only looks, and never starts a daemon that has gone."""

import os
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from daemon.cli.connection.launcher import Launcher
from daemon.cli.display.renderer import subject_of
from daemon.cli.errors import EXPECTED, CommandError, DaemonStopped
from daemon.cli.output import format_bytes, format_duration
from daemon.cli.terminal import widgets
from daemon.cli.terminal.painter import Painter
from protocol.client import Client, Json, readable

REFRESH_SECONDS = 1.0
ANSWER_SECONDS = 2.0
BAR_CELLS = 20
WIDE = 70  # columns from which the workspace is shown
_STATES = {"waiting": "bold yellow", "condemned": "red", "running": "green", "idle": "dim"}  # most urgent first


def top(launcher: Launcher) -> None:
    console = Painter().console
    with closing(_Sampler(launcher)) as sampler:
        if not (os.isatty(0) and sys.stdout.isatty()) or console.is_dumb_terminal:
            console.print(_view(sampler.sample(), console.width))
            return
        with (
            _single_keys(),
            Live(console=console, screen=True, auto_refresh=False) as live,
            suppress(KeyboardInterrupt),
        ):
            while True:
                try:
                    view = _view(sampler.sample(), console.width)
                except EXPECTED as error:
                    sampler.close()
                    view = widgets.plain(f"turnd: {error}. Press q to quit.", "red")
                live.update(view, refresh=True)
                if readable([0], time.monotonic() + REFRESH_SECONDS) and os.read(0, 1) in (b"q", b"\x04", b""):
                    break


class _Sampler:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._client: Client | None = None

    def sample(self) -> Json:
        """The daemon's status, where each waiting session also has its `requests`."""
        if self._client is None and os.path.exists(self._launcher.paths.stop_marker):
            raise DaemonStopped  # under systemd, connecting would start it
        self._client = client = self._client or self._launcher.find()
        if client is None:
            raise CommandError("the daemon is not running")
        status = client.call("_turnd/status", timeout=ANSWER_SECONDS)
        for session in status["environments"]:
            if session["state"] == "waiting":
                reference = {"sessionId": session["sessionId"]}
                session["requests"] = client.call("_turnd/attach", reference, ANSWER_SECONDS)["requests"]
                client.call("_turnd/detach", reference, ANSWER_SECONDS)
        client.drop_notifications()
        return status

    def close(self) -> None:
        if self._client:
            self._client.close()
            self._client = None


@contextmanager
def _single_keys() -> Iterator[None]:
    before = termios.tcgetattr(0)
    tty.setcbreak(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)


def _view(status: Json, width: int) -> RenderableType:
    sessions = sorted(status["environments"], key=lambda each: (list(_STATES).index(each["state"]), each["idleMs"]))
    facts = [f"pid {status['pid']}", f"up {format_duration(status['uptimeMs'] / 1000)}"]
    facts += [f"{len(sessions)} live", f"{status['queued']} queued", f"store {format_bytes(status['storeBytes'])}"]
    if status["outstanding"]:
        facts.append(f"{status['outstanding']} abandoned")
    waits = [
        Text.assemble((_name(session), "bold yellow"), " waits on you: ", widgets.row(subject_of(request)))
        for session in sessions
        for request in session.get("requests", [])[:1]
    ]
    for wait in waits:
        wait.no_wrap, wait.overflow = True, "ellipsis"
    return Group(
        Text.assemble(("turnd", "bold"), widgets.plain(f" {status['version']} · {' · '.join(facts)} · q quits", "dim")),
        _memory(status["memoryBytes"], status["memoryBudgetBytes"]),
        *waits,
        Text(),
        _table(sessions, width) if sessions else Text("No session is live.", "dim"),
    )


def _memory(used: int, budget: int) -> Text:
    if not budget:
        return Text(f"memory {format_bytes(used)}, with no budget")
    filled = min(BAR_CELLS, round(BAR_CELLS * used / budget))
    bar = ("█" * filled, "red" if used > budget else "green"), ("░" * (BAR_CELLS - filled), "dim")
    return Text.assemble("memory ", *bar, f" {format_bytes(used)} of {format_bytes(budget)}")


def _table(sessions: list[Json], width: int) -> Table:
    wide = width >= WIDE
    table = Table(box=None, pad_edge=False, expand=True, header_style="bold")
    table.add_column("SESSION", ratio=1, no_wrap=True)
    table.add_column("STATE", no_wrap=True)
    for heading in ("QUEUE", "IDLE", "WORKER", "JOBS")[: None if wide else -1]:
        table.add_column(heading, justify="right", no_wrap=True)
    if wide:
        table.add_column("WORKSPACE", ratio=1, no_wrap=True)
    for session in sessions:
        state = session["state"]
        cells: list[RenderableType] = [
            widgets.row(f"{_name(session)} {session['title'] or ''}"),
            Text(state, _STATES[state]),
            str(session["queued"] or "-"),
            format_duration(session["idleMs"] / 1000) if state == "idle" else "-",
            format_bytes(session["workerBytes"]) if session["workerPid"] else "-",
            str(len(session["jobs"]) or "-"),
            widgets.row(widgets.short_path(session["workspace"]), "dim"),
        ]
        table.add_row(*cells[: len(table.columns)])
    return table


def _name(session: Json) -> str:
    """What other commands accept for the session."""
    return widgets.row(session["name"] or session["sessionId"][:8]).plain
