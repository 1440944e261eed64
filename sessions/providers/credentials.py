"""Finding a provider's API key, in the client's environment or by running the user's command."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping

import trio

from sessions.providers.endpoint import key_variable
from sessions.providers.messages import ProviderError
from sessions.settings.schema import ProviderSettings
from sessions.system.folders import is_within

COMMAND_SECONDS = 60  # long enough to unlock a password manager
DRAIN_SECONDS = 0.1  # an agent that the command started may hold its pipes open for good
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
    deadline = trio.current_time() + COMMAND_SECONDS
    # It runs outside the jail, so it must pick up no program or module that a model wrote.
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if os.path.isabs(folder)]
    if not is_within(environ.get("HOME", "/"), workspace):
        folders = [folder for folder in folders if not is_within(os.path.realpath(folder), workspace)]
    environ = {**environ, "PATH": ":".join(folders), "PYTHONSAFEPATH": "1"}
    try:
        process = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=workspace,
            env=environ,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ProviderError(f"{source} could not start: {error}", "config") from error
    assert process.stdout and process.stderr
    stdout, stderr = bytearray(), bytearray()
    try:
        async with process.stdout, process.stderr, trio.open_nursery() as readers:
            readers.cancel_scope.deadline = deadline
            readers.start_soon(_collect, process.stdout, stdout, readers.cancel_scope)
            readers.start_soon(_collect, process.stderr, stderr, readers.cancel_scope)
            await process.wait()
            readers.cancel_scope.deadline = trio.current_time() + DRAIN_SECONDS
    finally:
        status = process.returncode
        if status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            with trio.move_on_after(1, shield=True):
                await process.wait()
    if max(len(stdout), len(stderr)) > MAX_OUTPUT_BYTES:
        raise ProviderError(f"{source} printed more than {MAX_OUTPUT_BYTES} bytes.", "config")
    if status is None:
        raise ProviderError(f"{source} did not finish in {COMMAND_SECONDS} s.", "config")
    if status:
        said = stderr.decode(errors="replace").strip()
        raise ProviderError(f"{source} exited with status {status}" + (f": {said}" if said else "."), "config")
    return stdout.decode(errors="replace")


async def _collect(pipe: trio.abc.ReceiveStream, output: bytearray, scope: trio.CancelScope) -> None:
    async for data in pipe:
        output += data
        if len(output) > MAX_OUTPUT_BYTES:
            scope.cancel()
