"""The commands that describe turnd to other programs."""

from argparse import Namespace

from daemon.cli.connection.launcher import Launcher
from daemon.cli.output import write, write_json
from daemon.cli.parser import Option, build_parser, command


@command("print the JSON Schema of the socket's methods and events", "turnd schema > turnd.schema.json")
def schema(args: Namespace, launcher: Launcher) -> None:
    from daemon.cli.schema import protocol_schema

    write_json(protocol_schema(), indent=2)


@command(
    "print a shell's completion script", "turnd completion bash > ~/.local/share/bash-completion/completions/turnd"
)
@Option("shell", choices=("bash", "zsh", "fish", "tcsh"))
def completion(args: Namespace, launcher: Launcher) -> None:
    import shtab

    write(shtab.complete(build_parser(), args.shell))
