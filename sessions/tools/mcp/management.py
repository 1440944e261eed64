"""What `turnd mcp` does, in the command's own process: it has the user's terminal and browser, and the daemon has not.

These functions raise ToolError.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio
from mcp.client.oauth import OAuthError

from sessions.tools.function import ToolError
from sessions.tools.mcp import oauth
from sessions.tools.mcp.launch import Launch
from sessions.tools.mcp.server import LiveServer
from sessions.tools.mcp.tool import Offer


class Finding:
    """Either `problem`, or what the server offers."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self.offer = Offer()


async def check(launches: list[Launch]) -> list[Finding]:
    """Start each server, see what it offers, and stop it."""

    async def visit(launch: Launch, finding: Finding) -> None:
        server = LiveServer(launch, finding.offer)
        nursery.start_soon(server.run, set())
        try:
            await server.request(lambda _: trio.lowlevel.checkpoint())
        except ToolError:
            finding.problem = launch.secrets.redact(server.cause + launch.last_printed())
        finally:
            server.stop()

    findings = [Finding() for _ in launches]
    async with trio.open_nursery() as nursery:
        for launch, finding in zip(launches, findings, strict=True):
            nursery.start_soon(visit, launch, finding)
    return findings


async def log_in(launch: Launch) -> None:
    async with _account(launch) as account:
        await account.log_in()


async def log_out(launch: Launch) -> str:
    """Returns what became of the tokens."""
    async with _account(launch) as account:
        had_tokens = await account.auth.get_tokens() is not None
        if await account.auth.delete_tokens():
            return "its tokens are deleted and revoked"
        return "its tokens are deleted, but the server did not revoke them" if had_tokens else "it had no tokens"


@asynccontextmanager
async def _account(launch: Launch) -> AsyncIterator[oauth.Account]:
    if not oauth.applies_to(launch.config):
        why = "has credentials in its config; remove them to use OAuth" if launch.config.url else "is a local program"
        raise ToolError(f"{launch.name} takes no login: it {why}")
    try:
        yield await trio.to_thread.run_sync(oauth.Account, launch)
    except OAuthError as error:
        raise ToolError(f"{launch.name}: {launch.secrets.redact(oauth.explain(error, launch.name))}") from None
