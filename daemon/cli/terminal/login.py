"""`turnd login`, and the first run of the chat: from no provider to one that has answered."""

import os
import shlex
from collections.abc import Callable, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter

from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CommandError
from daemon.cli.output import one_line, say
from daemon.cli.terminal.keyboard import screen_output
from protocol.client import Json
from sessions.settings.errors import SettingsError
from sessions.settings.files import MAX_CONFIG_BYTES, parse_toml, put_file, read_file
from sessions.settings.loader import over_builtins
from sessions.settings.schema import ProviderSettings, Settings
from sessions.settings.validation import validate

OTHER = "custom"
TRIAL_VARIABLE = "TURND_TRIAL_KEY"

Trial = Callable[[Settings, Mapping[str, str]], None]  # raises `CommandError` unless the default model answers


def walk_through(launcher: Launcher, trial: Trial) -> bool:
    """False if the user leaves it. Nothing is saved until it has worked."""
    path = launcher.paths.config
    try:
        config = parse_toml(path, read_file(path, MAX_CONFIG_BYTES) or b"")
        known = validate(path, over_builtins(config)).providers
    except SettingsError as error:
        raise CommandError(str(error)) from None
    while True:
        try:
            name = _choose(known)
            own = {} if name == OTHER else dict(config.get("providers", {}).get(name, {}))
            model = _set_up(launcher, trial, name, None if name == OTHER else known[name], own)
            say(f"{model} works, and is now the default model.")
            return True
        except (CommandError, SettingsError) as error:
            say(f"That did not work: {error}\n")
        except (EOFError, KeyboardInterrupt):
            return False


def _set_up(launcher: Launcher, trial: Trial, name: str, known: ProviderSettings | None, table: Json) -> str:
    """`table` is what the user's config says of the provider."""
    if known is None:
        table |= {"api": "openai-chat", "base_url": _read("Its address, such as http://127.0.0.1:8080/v1: ")}
    key = _read_key(known, launcher.environ)
    models = list(known.models) if known else []
    model = (
        (_read(f"Model (Enter for {models[0]}): ", models, optional=True) or models[0]) if models else _read("Model: ")
    )
    say(f"Trying {name}/{model}…")
    if key:
        table = {
            setting: value for setting, value in table.items() if setting not in ("api_key_env", "api_key_command")
        }
    tried = {"model": f"{name}/{model}", "providers": {name: table | ({"api_key_env": TRIAL_VARIABLE} if key else {})}}
    trial(validate("the answers", over_builtins(tried)), {**launcher.environ, TRIAL_VARIABLE: key})
    if key:
        table["api_key_command"] = f"cat {shlex.quote(_keep(launcher.paths.config_dir, name, key))}"
    launcher.call("_turnd/set_provider", {"id": name, "provider": table, "model": model})
    return f"{name}/{model}"


def _choose(known: Mapping[str, ProviderSettings]) -> str:
    places = {name: provider.base_url for name, provider in known.items() if name != OTHER}
    places[OTHER] = "any other server with OpenAI's Chat Completions API"
    names = {str(number): name for number, name in enumerate(places, 1)}
    say("Which provider should turnd use? Ctrl-C leaves this.")
    for number, name in names.items():
        say(f"  {number:>2}. {one_line(name):<11} {one_line(places[name])}")
    while (answer := _read("Provider: ")) not in names and answer not in places:
        say(f"Type a number from 1 to {len(names)}.")
    return names.get(answer, answer)


def _read_key(known: ProviderSettings | None, environ: Mapping[str, str]) -> str:
    """Empty if there is none to keep."""
    if known is None:
        return _read("API key (Enter for none): ", secret=True, optional=True)
    if known.api_key_command or environ.get(known.api_key_env or ""):
        return _read("API key (Enter keeps the one in use): ", secret=True, optional=True)
    if not known.api_key_env:
        return ""
    say(f"The key is kept in a file that only you can read. Or leave with Ctrl-C, and set {known.api_key_env}.")
    return _read("API key: ", secret=True)


def _read(cue: str, words: list[str] | None = None, *, secret: bool = False, optional: bool = False) -> str:
    completer = WordCompleter(words, sentence=True) if words else None
    session: PromptSession[str] = PromptSession(cue, is_password=secret, completer=completer, output=screen_output())
    while not (answer := session.prompt().strip()) and not optional:
        pass
    return answer


def _keep(config_dir: str, name: str, key: str) -> str:
    folder = os.path.join(config_dir, "keys")
    os.makedirs(folder, 0o700, exist_ok=True)
    put_file(path := os.path.join(folder, name), os.fsencode(key + "\n"), 0o600)
    return path
