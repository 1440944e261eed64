"""The doctor's checks that only look: at versions, the config, the socket, the units, the daemon and the store."""

import os
import platform
import shlex
import shutil
import sqlite3
import stat
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Literal

import msgspec

from daemon.cli.connection import service
from daemon.cli.connection.installer import render_units
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import EXPECTED
from daemon.cli.output import format_bytes
from daemon.listener import ListenError, check_socket_path
from protocol import VERSION
from protocol.paths import Paths
from protocol.setup import SetupItem
from sessions.agent.guidance import Guidance
from sessions.agent.inventory import NOT_IMPORTED, take_inventory
from sessions.policy import credentials
from sessions.secrets import Secrets
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config, Origin
from sessions.settings.schema import Settings
from sessions.store.database import IN_MEMORY, check_integrity

STATUS_SECONDS = 10
LOW_DISK_BYTES = 64 << 20


class Finding(msgspec.Struct, frozen=True):
    name: str
    status: Literal["ok", "warn", "fail", "skip"]  # with `warn`, turns run but something is missing
    detail: str
    remedy: str | None = None


def versions() -> Finding:
    parts = {
        "turnd": VERSION,
        "Python": platform.python_version(),
        "quickjs-ng": metadata.version("quickjs-ng"),
        "SQLite": sqlite3.sqlite_version,
        platform.system(): platform.release(),
    }
    return Finding("versions", "ok", ", ".join(f"{name} {version}" for name, version in parts.items()))


def config(paths: Paths, workspace: str) -> tuple[list[Finding], Settings | None, list[Origin]]:
    """The findings and, unless a file is refused, the workspace's settings and their origins."""
    try:
        loaded = Config(paths)
        resolved, origins = loaded.resolve(workspace), loaded.explain(workspace)
    except SettingsError as error:
        return [Finding("config", "fail", str(error), "correct the file, then run `turnd reload`")], None, []
    detail = paths.config if os.path.exists(paths.config) else f"there is no {paths.config}; the defaults apply"
    findings = [Finding("config", "ok", detail), *(Finding("project", "warn", text) for text in resolved.notices)]
    return findings, resolved.settings, origins


def setup(paths: Paths, workspace: str, environ: Mapping[str, str]) -> tuple[list[Finding], list[SetupItem]]:
    """For a workspace whose config is valid."""
    guidance = Guidance(paths, workspace)
    items = take_inventory(paths, Config(paths), guidance, workspace, environ).items
    secrets = Secrets()
    secrets.learn(credentials.in_variables(environ))
    for item in items:
        item.name = secrets.redact(item.name)
    findings = [Finding("set-up", "warn", problem, "correct the file") for problem in guidance.problems]
    if foreign := sorted({item.source for item in items if item.unused == NOT_IMPORTED}):
        findings.append(Finding("set-up", "warn", f"not in use: {', '.join(foreign)}", "run `turnd import`"))
    detail = f"it adds about {sum(item.tokens for item in items):,} tokens to each request"
    return findings or [Finding("set-up", "ok", detail)], items


def socket(paths: Paths) -> Finding:
    try:
        check_socket_path(paths.socket)
        status = os.stat(paths.socket)
    except ListenError as error:
        return _failure("socket", str(error), "; ")
    except FileNotFoundError:
        return Finding("socket", "ok", f"{paths.socket} is made when the daemon starts")
    except OSError as error:
        return Finding("socket", "fail", str(error), f"make {paths.runtime_dir} a folder of your own")
    if status.st_uid != os.geteuid():
        return Finding("socket", "fail", f"{paths.socket} belongs to another user", "set TURND_HOME to your own folder")
    if status.st_mode & 0o077:
        detail = f"{paths.socket} has mode {stat.S_IMODE(status.st_mode):04o}, which lets other users connect"
        return Finding("socket", "warn", detail, f"chmod 600 {shlex.quote(paths.socket)}")
    return Finding("socket", "ok", paths.socket)


def units(environ: Mapping[str, str]) -> Finding:
    if not service.units_installed(environ):
        return Finding("systemd", "skip", "the units are not in use; clients start the daemon themselves")
    folder, reinstall = service.unit_folder(environ), "run `turnd service install`"
    if failed := [unit for unit in (service.SOCKET_UNIT, service.SERVICE_UNIT) if service.unit_is("failed", unit)]:
        remedy = "see why with `journalctl --user -u turnd`, then run `systemctl --user reset-failed 'turnd.*'`"
        return Finding("systemd", "fail", f"{' and '.join(failed)} failed", remedy)
    try:
        service.systemctl("is-enabled", service.SOCKET_UNIT)
        current = all(Path(folder, name).read_bytes() == text for name, text in render_units(environ).items())
    except EXPECTED as error:
        return Finding("systemd", "fail", str(error), f"{reinstall}, or delete the turnd units from {folder}")
    if not current:
        return Finding("systemd", "warn", f"the units in {folder} are not this installation's", reinstall)
    return Finding("systemd", "ok", f"the units in {folder} are enabled")


def daemon(launcher: Launcher) -> tuple[Finding, str | None]:
    """The finding and the running daemon's store, which `--db` may have moved."""
    paths = launcher.paths
    try:
        client = launcher.find_running()
        if client is None:
            return Finding("daemon", "ok", "not running; the next command that needs it starts it"), None
        with client:
            if mismatch := launcher.version_mismatch():
                return _failure("daemon", mismatch, ": "), None
            status = client.call("_turnd/status", timeout=STATUS_SECONDS)
    except EXPECTED as error:
        remedy = f"see {paths.log} or the journal; if the daemon is frozen, kill it and the next one recovers"
        return Finding("daemon", "fail", f"no answer on {paths.socket}: {error}", remedy), None
    detail = f"turnd {status['version']}, pid {status['pid']}, {len(status['environments'])} live session(s)"
    if status["outstanding"]:
        detail += f", {status['outstanding']} abandoned task(s) that never returned"
        return Finding("daemon", "warn", detail, "`turnd restart` frees them"), status["store"]
    return Finding("daemon", "ok", detail), status["store"]


def store(path: str) -> Finding:
    if path == IN_MEMORY:
        detail = "the daemon keeps sessions in memory, and loses them when it stops"
        return Finding("store", "warn", detail, "start it without `--db :memory:`")
    if not os.path.exists(path):
        return Finding("store", "ok", f"{path} is made when the daemon starts")
    if problem := check_integrity(path):
        return _failure("store", problem, ". ")
    if not (os.access(path, os.W_OK) and os.access(os.path.dirname(path), os.W_OK)):
        return Finding("store", "fail", f"{path} cannot be written", "make it and its folder writable")
    free = shutil.disk_usage(path).free
    detail = f"{path} is intact ({format_bytes(os.path.getsize(path))}, with {format_bytes(free)} free on its disk)"
    if free < LOW_DISK_BYTES:
        remedy = "free some space; `turnd sessions prune --older-than 30d` removes old sessions"
        return Finding("store", "warn" if free else "fail", detail, remedy)
    return Finding("store", "ok", detail)


def _failure(name: str, message: str, separator: str) -> Finding:
    """For a message whose last part is its remedy."""
    detail, _, remedy = message.rpartition(separator)
    return Finding(name, "fail", detail, remedy) if detail else Finding(name, "fail", message)
