"""Asks systemd about turnd's user units, and starts and stops them."""

import os
from collections.abc import Mapping

from daemon.cli.errors import CommandError
from protocol.paths import Paths

SOCKET_UNIT = "turnd.socket"
SERVICE_UNIT = "turnd.service"


def unit_folder(environ: Mapping[str, str]) -> str:
    return os.path.join(os.path.dirname(Paths(environ).config_dir), "systemd", "user")


def units_installed(environ: Mapping[str, str]) -> bool:
    """Whether systemd starts the daemon that this environment talks to."""
    return not environ.get("TURND_HOME") and os.path.exists(os.path.join(unit_folder(environ), SOCKET_UNIT))


def _runtime_folder(environ: Mapping[str, str]) -> str:
    return environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}"  # cron and `su` do not set it


def unit_socket(environ: Mapping[str, str]) -> str:
    return Paths({**environ, "XDG_RUNTIME_DIR": _runtime_folder(environ)}).socket


def has_manager(environ: Mapping[str, str]) -> bool:
    """Without a login or lingering there is no user manager, nor a runtime folder."""
    return os.path.isdir(_runtime_folder(environ))


def own_scope(environ: Mapping[str, str]) -> list[str]:
    """What starts a command outside this process's unit, which systemd may stop with all that is in it.

    A login's own scope is left as it is: unlike the user manager's units, it outlives the logout.
    """
    with open("/proc/self/cgroup") as groups:
        is_in_a_service = ".service" in groups.read()
    if not (is_in_a_service and os.path.exists(os.path.join(_runtime_folder(environ), "systemd", "private"))):
        return []
    import subprocess

    runtime = f"XDG_RUNTIME_DIR={_runtime_folder(environ)}"
    command = ["env", runtime, "systemd-run", "--user", "--scope", "--quiet", "--collect", "--description=turnd"]
    works = subprocess.run([*command, "true"], stdin=subprocess.DEVNULL, capture_output=True).returncode == 0
    return command if works else []


def systemctl(*args: str) -> None:
    """Run `systemctl --user ARGS`, or raise CommandError with what it said."""
    import subprocess

    command = ["systemctl", "--user", *args]
    try:
        environ = os.environ | {"XDG_RUNTIME_DIR": _runtime_folder(os.environ)}
        done = subprocess.run(
            command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        raise CommandError(f"cannot run systemctl: {error.strerror}") from None
    if done.returncode:
        raise CommandError(f"`{' '.join(command)}` failed: {done.stderr.strip() or f'exit code {done.returncode}'}")


def unit_is(state: str, unit: str) -> bool:
    """`state` is "active" or "failed"."""
    try:
        systemctl(f"is-{state}", "--quiet", unit)
    except CommandError:
        return False
    return True


def dormant(environ: Mapping[str, str]) -> bool:
    """Whether systemd holds the socket with no daemon behind it, so that merely connecting would start one."""
    return units_installed(environ) and unit_is("active", SOCKET_UNIT) and not unit_is("active", SERVICE_UNIT)
