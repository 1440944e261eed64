"""Installs the systemd user units.

Once the socket unit's file exists, clients start the daemon only through systemd. So an install that systemd
does not accept must leave no file behind.
"""

import os
import sys
import sysconfig
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import daemon
from daemon.cli.connection.launcher import Launcher
from daemon.cli.connection.service import SERVICE_UNIT, SOCKET_UNIT, systemctl, unit_folder, unit_is, units_installed
from daemon.cli.connection.shutdown import shut_down, wait_for_exit
from daemon.cli.errors import CommandError
from daemon.cli.output import say
from sessions.settings.files import replace_file

PACKAGED_UNITS = os.path.join(daemon.__path__[0], "units")
PACKAGED_COMMAND = "/usr/bin/env turnd"
PLACES = ("XDG_CONFIG_HOME", "XDG_STATE_HOME")  # a shell profile may set these, and systemd reads no profile


def install(launcher: Launcher) -> None:
    paths, environ = launcher.paths, launcher.environ
    if environ.get("TURND_HOME"):
        raise CommandError("the units serve turnd's usual folders: unset TURND_HOME to install them")
    if paths.runtime_dir == paths.state_dir:
        raise CommandError("XDG_RUNTIME_DIR is not set: run this in a login session that has a systemd user manager")
    folder = unit_folder(environ)
    _enable(folder, render_units(environ), is_first=not units_installed(environ))
    was_running = _end_running_daemon(launcher)
    for unit in (SOCKET_UNIT, SERVICE_UNIT):
        if unit_is("failed", unit):  # or its start limit could refuse this start
            systemctl("reset-failed", unit)
    # A daemon that was running may have parked turns, which should not wait for the next client.
    systemctl("start", SOCKET_UNIT, *([SERVICE_UNIT] if was_running else []))
    say(f"Installed {SOCKET_UNIT} and {SERVICE_UNIT} in {folder}.")
    say("systemd now runs the daemon." if was_running else "systemd starts the daemon when a client connects.")


def render_units(environ: Mapping[str, str]) -> dict[str, bytes]:
    """Each unit's content for this installation, by its name."""
    units = {}
    for name in (SERVICE_UNIT, SOCKET_UNIT):
        with open(os.path.join(PACKAGED_UNITS, name), encoding="utf-8") as file:
            units[name] = file.read()
    places = [f"{name}={environ[name]}" for name in PLACES if os.path.isabs(environ.get(name, ""))]
    units[SERVICE_UNIT] = units[SERVICE_UNIT].replace(PACKAGED_COMMAND, _quoted(_executable())) + "".join(
        f"\nEnvironment={_quoted(place)}\n" for place in places
    )
    return {name: text.encode() for name, text in units.items()}


def units_are_current(environ: Mapping[str, str]) -> bool:
    return all(Path(unit_folder(environ), name).read_bytes() == text for name, text in render_units(environ).items())


def _executable() -> str:
    path = os.path.abspath(sys.argv[0])
    if os.path.basename(path) != "turnd":  # run as `python -m daemon.cli`
        path = os.path.join(sysconfig.get_path("scripts"), "turnd")
    if not os.access(path, os.X_OK):
        raise CommandError(f"there is no executable at {path}: install turnd first")
    return path


def _quoted(word: str) -> str:
    # systemd refuses these in an executable's path however they are escaped.
    if not word.isprintable() or any(character in word for character in "\"'\\"):
        raise CommandError(f"a unit cannot name {word!r}: use a path without quotes, backslashes or controls")
    return '"' + word.replace("%", "%%") + '"'


def _enable(folder: str, units: dict[str, bytes], *, is_first: bool) -> None:
    os.makedirs(folder, exist_ok=True)
    try:
        for name, content in units.items():
            replace_file(os.path.join(folder, name), content, new_mode=0o644)
        systemctl("daemon-reload")
        systemctl("enable", SOCKET_UNIT)
    except BaseException:
        for name in units if is_first else ():
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(folder, name))
        raise


def _end_running_daemon(launcher: Launcher) -> bool:
    """Have the daemon park its turns as for a restart, and wait until it has exited. False if none was running."""
    client = launcher.find_running()
    if client is None:
        return False
    pid = shut_down(client, restart=True)
    say(f"Taking over from the running daemon (pid {pid}) once its steps have finished.")
    wait_for_exit(pid)
    return True
