"""The doctor's checks that try something, with the daemon's own code: a worker, the jail, ripgrep and the model."""

import re
from collections.abc import Mapping

import msgspec
import trio

from daemon.cli.doctor.checks import Finding
from protocol.events import ProviderRetry
from sandbox.forkserver import ForkServer
from sandbox.types import SandboxUnavailable
from sessions.providers.catalog import NO_PROVIDER, choose_model
from sessions.providers.messages import ProviderError, Request, UserMessage
from sessions.providers.router import Router
from sessions.providers.transport import Transport
from sessions.secrets import Secrets
from sessions.settings.schema import Settings
from sessions.tools.files.ripgrep import ripgrep
from sessions.tools.function import ToolError
from sessions.tools.shell.jail import Jail

ANSWER_SECONDS = 30
GREETING = Request("Answer in one word.", [UserMessage(("Say ok.",))])
LAYER_REMEDIES = {
    "landlock": "Landlock needs Linux 5.13 or newer, with `landlock` among its security modules",
    "seccomp": "install the system's libseccomp",
}


async def run_trials(settings: Settings | None, environ: Mapping[str, str], workspace: str) -> list[Finding]:
    async with trio.open_nursery() as nursery:
        findings = [
            await _sandbox(nursery),
            await try_jail(Jail(), workspace, needed=settings is not None and settings.mode == "auto"),
            await _ripgrep(),
            await try_provider(nursery, settings, environ, workspace),
        ]
        nursery.cancel_scope.cancel()
    return findings


async def _sandbox(nursery: trio.Nursery) -> Finding:
    forks = ForkServer(nursery)
    try:
        (await forks.spawn()).kill()
    except SandboxUnavailable as error:
        return Finding("sandbox", "fail", str(error), "reinstall turnd, and check the limits on processes and memory")
    layers = forks.confinement or {}
    detail = "a worker starts, with " + ", ".join(f"{layer} {'on' if on else 'OFF'}" for layer, on in layers.items())
    if remedies := [remedy for layer, remedy in LAYER_REMEDIES.items() if not layers.get(layer)]:
        return Finding("sandbox", "warn", detail, "; ".join(remedies))
    return Finding("sandbox", "ok", detail)


async def try_jail(jail: Jail, workspace: str, needed: bool) -> Finding:
    if obstacle := await jail.obstacle(workspace):
        cause, _, remedy = obstacle.partition(". ")
        if said := re.search(r" \(bwrap: .*\)\Z", remedy, re.DOTALL):  # so that the remedy can be pasted
            cause, remedy = cause + said[0], remedy[: said.start()]
        detail = f"{cause}. Every command asks, in `auto` mode too, and `plan` mode runs none"
        return Finding("bubblewrap", "fail" if needed else "warn", detail, remedy or "see docs/jail.md")
    return Finding("bubblewrap", "ok", "`auto` mode can jail commands")


async def _ripgrep() -> Finding:
    output = bytearray()
    try:
        await ripgrep(["--version"], "/", {}, output.extend)
    except ToolError as error:
        return Finding("ripgrep", "fail", str(error), "install your system's ripgrep package")
    return Finding("ripgrep", "ok", output.decode(errors="replace").partition("\n")[0])


class _FirstSign:
    """Ends the request at the first sign of how it goes, so that it costs few tokens and no retry."""

    waited = 0.0

    def __init__(self) -> None:
        self.scope = trio.move_on_after(ANSWER_SECONDS)
        self.problem: str | None = f"no answer within {ANSWER_SECONDS} s"

    def text(self, text: str) -> None:
        self.problem = None
        self.scope.cancel()

    thought = text

    def retry(self, event: ProviderRetry) -> None:
        if event.delay_ms:  # without a delay, the request was corrected or the key renewed, and may now succeed
            self.problem = event.reason
            self.scope.cancel()

    async def wait(self, on: str, seconds: float, reason: str) -> None:
        self.problem = reason
        self.scope.cancel()
        await trio.lowlevel.checkpoint()


async def try_provider(
    nursery: trio.Nursery, settings: Settings | None, environ: Mapping[str, str], workspace: str
) -> Finding:
    if settings is None:
        return Finding("provider", "skip", "needs a valid config")
    model = choose_model(settings, environ)
    if model is None:
        return Finding("provider", "warn", "only `turnd eval` can run", NO_PROVIDER.replace("\n", " "))
    provider_id = model.partition("/")[0]
    transport = Transport(nursery, Secrets(), count=lambda _metric: None)
    router = Router(transport, msgspec.structs.replace(settings, fallback_models=()), environ, workspace)
    try:
        await router.kickoff(provider_id)
    except ProviderError as error:
        remedy = f"export the key, or correct api_key_env or api_key_command under [providers.{provider_id}]"
        return Finding("provider", "fail", str(error), remedy)
    sign = _FirstSign()
    try:
        with sign.scope:
            await router.complete(model, GREETING, sign)
            sign.problem = None
    except ProviderError as error:
        sign.problem = str(error)
    if sign.problem:
        remedy = f"check that the server is up, the model's name, and the URL and key under [providers.{provider_id}]"
        return Finding("provider", "fail", sign.problem, remedy)
    return Finding("provider", "ok", f"{model} answers")
