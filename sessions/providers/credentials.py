"""Finding a provider's API key, in the client's environment or by running the user's command."""

import os
from collections.abc import Mapping

from sessions.providers.endpoint import key_variable
from sessions.providers.messages import ProviderError
from sessions.settings.schema import ProviderSettings
from sessions.system.capture import CannotStart, run_captured
from sessions.system.folders import is_within

COMMAND_SECONDS = 60  # long enough to unlock a password manager
MAX_OUTPUT_BYTES = 16 * 1024


async def resolve_key(
    provider_id: str, provider: ProviderSettings, environ: Mapping[str, str], workspace: str
) -> str | None:
    """The key, or None for a provider that takes none. A command wins, as a built-in entry always names a variable."""
    if provider.api_key_command:
        source = f"providers.{provider_id}.api_key_command"
        key = await _run(provider.api_key_command, environ, workspace, source)
        missing = f"{source} printed no key."
    elif variable := key_variable(provider, environ):
        source = variable
        key = environ.get(source, "")
        missing = f"The provider {provider_id} needs a key, but {source} is not set."
    else:
        return None
    key = key.removeprefix("\ufeff").strip()
    if not key:
        raise ProviderError(missing, "config")
    if not (key.isascii() and key.isprintable()):
        raise ProviderError(f"The key from {source} must be one line of printable ASCII.", "config")
    return key


async def _run(command: str, environ: Mapping[str, str], workspace: str, source: str) -> str:
    # It runs outside the jail, so it must pick up no program or module that a model wrote.
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if os.path.isabs(folder)]
    if not is_within(environ.get("HOME", "/"), workspace):
        folders = [folder for folder in folders if not is_within(os.path.realpath(folder), workspace)]
    environ = {**environ, "PATH": ":".join(folders), "PYTHONSAFEPATH": "1"}
    try:
        ran = await run_captured(
            ["/bin/sh", "-c", command],
            workspace,
            environ,
            seconds=COMMAND_SECONDS,
            most_bytes=MAX_OUTPUT_BYTES + 1,
            ends_when_full=True,
        )
    except CannotStart as error:
        raise ProviderError(f"{source} could not start: {error}", "config") from error
    if max(len(ran.stdout), len(ran.stderr)) > MAX_OUTPUT_BYTES:
        raise ProviderError(f"{source} printed more than {MAX_OUTPUT_BYTES} bytes.", "config")
    if ran.code is None:
        raise ProviderError(f"{source} did not finish in {COMMAND_SECONDS} s.", "config")
    if ran.code:
        said = ran.stderr.decode(errors="replace").strip()
        raise ProviderError(f"{source} exited with status {ran.code}" + (f": {said}" if said else "."), "config")
    return ran.stdout.decode(errors="replace")
