"""The commands that run, trim and stop the daemon."""

import os
from argparse import Namespace

from daemon.cli.connection.launcher import Launcher
from daemon.cli.connection.service import SERVICE_UNIT, SOCKET_UNIT, has_manager, systemctl, units_installed
from daemon.cli.connection.shutdown import shut_down, wait_for_exit
from daemon.cli.errors import CommandError
from daemon.cli.output import say, write_result
from daemon.cli.parser import Option, as_json, command, group


@command("run the daemon in the foreground", "turnd serve --db :memory:")
@Option("--db", metavar="PATH", help="another store, or :memory: for one that is not kept")
def serve(args: Namespace, launcher: Launcher) -> int:
    from daemon.serve import serve

    return serve(args.db)


@command("restart the daemon; running turns carry on", "turnd restart")
def restart(args: Namespace, launcher: Launcher) -> None:
    if client := launcher.find_running():
        with client:
            _check_config(launcher)
            wait_for_exit(shut_down(client, restart=True))
    report = launcher.call("_turnd/status")
    say(f"turnd {report['version']} is running, pid {report['pid']}.")
    for item in launcher.call("_turnd/inbox")["items"]:
        if item["needsClient"]:
            say(f"A turn needs its client again: run `turnd attach {item['sessionId']}` from the shell that sent it.")
    if units_installed(launcher.environ):
        from daemon.cli.connection.installer import units_are_current

        if not units_are_current(launcher.environ):
            say("The systemd units are another version's, and may not carry jobs on: run `turnd service install`.")


def _check_config(launcher: Launcher) -> None:
    """A successor that cannot start would cost the running jobs."""
    from sessions.settings.errors import SettingsError
    from sessions.settings.loader import Config

    try:
        Config(launcher.paths)
    except SettingsError as error:
        raise CommandError(f"the daemon was left running, since a new one would not start: {error}") from None


@command("stop the daemon once running steps have finished", "turnd stop")
def stop(args: Namespace, launcher: Launcher) -> None:
    client = launcher.find_running()
    pid = shut_down(client, restart=False) if client else None
    if units_installed(launcher.environ) and has_manager(launcher.environ):
        systemctl("stop", SOCKET_UNIT, SERVICE_UNIT)
    if pid:
        wait_for_exit(pid)
    else:
        from daemon.handover.pickup import pick_up

        for descriptor in pick_up(os.path.realpath(launcher.paths.store)).values():  # what a crash or a restart left
            os.close(descriptor)
    say("Stopped." if pid else "The daemon is not running.")


@command("evict idle sessions that are past the cache's limits", "turnd reap")
@as_json
def reap(args: Namespace, launcher: Launcher) -> None:
    reaped = launcher.call("_turnd/reap")
    write_result(args.json, reaped, f"Evicted {reaped['evicted']} session(s).\n")


@command("install and start the systemd user units", "turnd service install")
def install_service(args: Namespace, launcher: Launcher) -> None:
    from daemon.cli.connection.installer import install

    install(launcher)


service = group("run the daemon under systemd", install_service.example, {"install": install_service})
