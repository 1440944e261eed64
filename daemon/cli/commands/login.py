"""Setting up a provider, step by step."""

from argparse import Namespace

from daemon.cli.connection.follower import workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CANCELLED, DONE, CommandError, need_terminal
from daemon.cli.parser import command


@command("set up a provider and its key, step by step", "turnd login")
def login(args: Namespace, launcher: Launcher) -> int:
    need_terminal("login", "`turnd provider set`")
    from collections.abc import Mapping

    import trio

    from daemon.cli.doctor.trials import try_provider
    from daemon.cli.terminal.login import walk_through
    from sessions.settings.schema import Settings

    async def trial(settings: Settings, environ: Mapping[str, str]) -> None:
        async with trio.open_nursery() as nursery:
            finding = await try_provider(nursery, settings, environ, workspace())
            nursery.cancel_scope.cancel()
        if finding.status != "ok":
            raise CommandError(finding.detail)

    return DONE if walk_through(launcher, lambda *given: trio.run(trial, *given)) else CANCELLED
