"""Logging in to an MCP server. The SDK runs the protocol; this gives it the user's settings and a place for tokens.

Only `turnd mcp login` opens a browser. The daemon shares its store, uses and refreshes what it finds there, and
leaves a server's challenge for the next login, which then asks for the scopes that were missing.
"""

import os
import secrets
import shlex
import time
from collections.abc import Sequence
from functools import partial
from urllib.parse import urlsplit

import trio
from mcp.client import oauth as sdk

from sessions.settings.errors import SettingsError
from sessions.settings.files import editing, read_file, replace_file
from sessions.settings.schema import McpOauth, McpServer
from sessions.tools.function import ToolError
from sessions.tools.mcp.http import http_client
from sessions.tools.mcp.launch import Launch

USER = "local"
CHALLENGE_SECONDS = 7 * 86_400
ASSERTION_SECONDS = 300


def applies_to(config: McpServer) -> bool:
    """Not where the config has credentials of its own, which OAuth's header would replace."""
    has_header = any(name.lower() == "authorization" for name in config.headers)
    return config.url is not None and not has_header and not urlsplit(config.url).username


class Account:
    """The user's standing with one server. Tokens go by its URL, so all projects and names for it share them."""

    def __init__(self, launch: Launch) -> None:
        """Blocks. Raises ToolError."""
        assert launch.config.url
        self._launch = launch
        self._oauth = oauth = launch.config.oauth or McpOauth()
        context = sdk.AuthContext(server_url=launch.config.url, user_id=USER)
        self._challenge = sdk.StoreKey(kind="challenge", context=context)
        try:
            self._store = _Store(launch)
            app = sdk.OAuthApp(
                "turnd",
                store=self._store,
                authorization_handler=self._leave_challenge,
                client_metadata_url=oauth.client_metadata_url,
                server_settings={context.server_url: self._settings()},
                steps=_Steps(oauth.client_id),
                http_client_factory=partial(http_client, launch.environ),
            )
        except (ValueError, SettingsError) as error:
            raise ToolError(f"its OAuth settings cannot be used: {error}") from None
        self.auth = app.auth(context.server_url, user_id=USER)

    async def log_in(self) -> None:
        """Raises OAuthError."""
        if self._oauth.grant != "authorization_code":
            await self.auth.refresh()
            return
        left = await self._store.get(self._challenge)
        if left:  # taken first, so that a challenge which cannot be met does not block every later login
            await self._store.compare_and_set(self._challenge, left, None, None)
        await sdk.authorize_in_browser(self.auth, sdk.Challenge.model_validate_json(left) if left else None)

    async def _leave_challenge(self, auth: sdk.UserAuth, challenge: sdk.Challenge | None) -> None:
        if challenge:
            left = await self._store.get(self._challenge)
            await self._store.compare_and_set(self._challenge, left, challenge.model_dump_json(), CHALLENGE_SECONDS)
        if challenge and challenge.insufficient_scope:
            raise sdk.AuthorizationRequiredError("it needs more access than it was given (HTTP 403)")
        raise sdk.AuthorizationRequiredError("it needs a login (HTTP 401)" if challenge else "its login has expired")

    def _settings(self) -> sdk.ServerSettings:
        oauth, client = self._oauth, None
        if oauth.client_id and oauth.issuer:
            client = sdk.RegisteredClient(
                issuer=oauth.issuer,
                client_id=oauth.client_id,
                client_secret=self._client_secret(),
                assertion_provider=self._sign_assertion if oauth.private_key_file else None,
            )
        grants = {"client_credentials": sdk.client_credentials, "jwt_bearer": sdk.jwt_bearer(self._read_assertion)}
        grant = grants.get(oauth.grant)
        # A client that someone registered has the address that they gave. Claude Code's is this one.
        is_registered = bool(oauth.client_id or oauth.client_metadata_url or oauth.callback_port)
        return sdk.ServerSettings(
            client=client,
            issuer=oauth.issuer,
            grant=grant,
            scopes=(oauth.scopes or ()) if grant else oauth.scopes,
            redirect_uri=f"http://localhost:{oauth.callback_port or 0}/callback" if is_registered else None,
            allow_fixed_redirect_uri=is_registered,
        )

    def _client_secret(self) -> str | None:
        if not (variable := self._oauth.client_secret_env):
            return None
        if not (secret := self._launch.environ.get(variable, "").strip()):
            raise ToolError(f"its OAuth client needs a secret, but {variable} is not set")
        self._launch.secrets.add(secret)
        return secret

    async def _read_assertion(self, _: sdk.GrantContext) -> str:
        assertion = (await self._read(self._oauth.assertion_file)).strip()
        self._launch.secrets.add(assertion)
        return assertion

    async def _sign_assertion(self, audience: str) -> str:
        import jwt  # few users have a key

        key, client, now = await self._read(self._oauth.private_key_file), self._oauth.client_id, int(time.time())
        claims = {"iss": client, "sub": client, "aud": audience, "iat": now, "exp": now + ASSERTION_SECONDS}
        for algorithm in ("ES256", "RS256"):
            try:
                return jwt.encode(claims | {"jti": secrets.token_hex(16)}, key, algorithm)
            except (jwt.InvalidKeyError, ValueError, TypeError):
                continue
        raise sdk.OAuthError(f"{self._oauth.private_key_file} is not an unencrypted P-256 or RSA key in PEM")

    async def _read(self, name: str | None) -> str:
        path = os.path.join(self._launch.cwd, os.path.expanduser(name or ""))
        try:
            content = await trio.to_thread.run_sync(read_file, path)
        except SettingsError as error:
            raise sdk.OAuthError(str(error)) from None
        if content is None:
            raise sdk.OAuthError(f"{path} does not exist")
        return content.decode("utf-8-sig", "replace")


def explain(error: sdk.OAuthError, server: str) -> str:
    """The SDK's advice is for programmers, so the common cases are worded again."""
    if isinstance(error, sdk.AuthorizationRequiredError):
        return f"{error}; {login_advice(server)}"
    if isinstance(error, sdk.PreRegistrationRequiredError):
        return (
            f"{error.issuer} does not let turnd register itself. Register a client there with the redirect URI "
            f"http://localhost:PORT/callback, then set client_id and callback_port in [mcp.{server}.oauth]"
        )
    reworded = {
        "insecure_server_url": "a login needs an https:// URL",
        "resource_mismatch": "its OAuth metadata describes another server, so it gets no token",
        "issuer_not_listed": f"it does not list the issuer that [mcp.{server}.oauth] names",
    }
    return reworded.get(error.reason) or str(error) + (f" ({error.description[:300]})" if error.description else "")


def login_advice(server: str) -> str:
    return f"run `turnd mcp login {shlex.quote(server)}`"


class _Steps(sdk.OAuthSteps):
    """A client without a secret needs no `issuer` in the settings, as in .mcp.json."""

    def __init__(self, client_id: str | None) -> None:
        self._client_id = client_id

    async def get_client(
        self, ctx: sdk.StepContext, discovery: sdk.Discovery, scopes: Sequence[str], /
    ) -> sdk.RegisteredClient:
        if self._client_id and not ctx.settings.client:
            return sdk.RegisteredClient(issuer=discovery.authorization_server.issuer, client_id=self._client_id)
        return await super().get_client(ctx, discovery, scopes)


class _Store:
    """Each token becomes a known secret as it passes.

    The key lies beside the file, so it guards against one thing: a command outside the jail that prints the file
    before the daemon has met what is in it.
    """

    def __init__(self, launch: Launch) -> None:
        self._secrets = launch.secrets
        folder = os.path.join(launch.paths.state_dir, "mcp")
        with editing(path := os.path.join(folder, "oauth.key")):
            if not (key := read_file(path)):
                replace_file(path, key := secrets.token_hex(32).encode())
        self._file = sdk.FileOAuthStore(folder, encryption_key=key)

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return self._learnt(key, await self._file.get(key))

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self._file.compare_and_set(key, expected, self._learnt(key, value), ttl)

    def _learnt(self, key: sdk.StoreKey, value: str | None) -> str | None:
        if value and key.kind.endswith("tokens") and (tokens := sdk.StoredTokens.model_validate_json(value).tokens):
            client_secret = tokens.client.client_secret if tokens.client else None
            for secret in (tokens.access_token, tokens.refresh_token, client_secret, tokens.extra.get("id_token")):
                self._secrets.add(secret if isinstance(secret, str) else None)
        return value
