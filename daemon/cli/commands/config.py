"""The commands that change what the daemon is configured with."""

from argparse import Namespace

from daemon.cli.connection.follower import workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.output import say, write
from daemon.cli.parser import Option, command, group, one_of


@command("read the config and extensions again", "turnd reload")
def reload(args: Namespace, launcher: Launcher) -> None:
    say("\n".join([*launcher.call("_turnd/reload")["warnings"], "Reloaded."]))


@command("use this project's config, hooks, extensions and servers as they are now", "turnd trust")
@Option("--revoke", action="store_true", help="take the trust back")
def trust(args: Namespace, launcher: Launcher) -> None:
    files = launcher.call("_turnd/trust", {"cwd": workspace(), "revoke": args.revoke})["files"]
    if args.revoke:
        say("This project is no longer trusted.")
    else:
        write("".join(f"trusted {file}\n" for file in files))


@command(
    "add or replace a provider in the config and in live sessions",
    "turnd provider set local --base-url http://127.0.0.1:8080/v1 --model qwen",
)
@Option("id", metavar="ID", help="the name before the slash in PROVIDER/MODEL")
@Option("--base-url", required=True, metavar="URL")
@Option("--api", choices=("openai-chat", "openai-responses", "anthropic"), default="openai-chat")
@one_of(
    Option("--api-key-env", metavar="VARIABLE", help="the variable that holds the key"),
    Option("--api-key-command", metavar="COMMAND", help="a command that prints the key"),
)
@Option("--context-window", type=int, metavar="TOKENS")
@Option("--max-output-tokens", type=int, metavar="TOKENS")
@Option("--model", help="also make ID/MODEL the default model")
def set_provider(args: Namespace, launcher: Launcher) -> None:
    keys = ("api", "base_url", "api_key_env", "api_key_command", "context_window", "max_output_tokens")
    provider = {key: value for key in keys if (value := getattr(args, key)) is not None}
    done = launcher.call("_turnd/set_provider", {"id": args.id, "provider": provider, "model": args.model})
    say("\n".join([*done["warnings"], f"Saved provider {args.id} in {launcher.paths.config}."]))


provider = group("configure model providers", set_provider.example, {"set": set_provider})
