"""The manual's configs for other vendors, each with its host changed to the scripted provider."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from sessions.providers.catalog import find_target
from sessions.providers.router import Router
from sessions.settings.schema import Settings

PAGE = (Path(__file__).parents[3] / "docs/providers.md").read_text()
BLOCKS = [tomllib.loads(block) for block in re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)]
PROVIDERS = {name: table for block in BLOCKS for name, table in block.get("providers", {}).items()}


@pytest.mark.parametrize(
    ("name", "path", "header", "value"),
    [
        ("azure", "/openai/v1/responses", "authorization", "Bearer the-key"),
        ("foundry", "/anthropic/v1/messages", "authorization", "Bearer the-key"),
        ("bedrock", "/anthropic/v1/messages", "authorization", "Bearer the-key"),
        ("bedrock-gpt", "/openai/v1/responses", "authorization", "Bearer the-key"),
        ("work", "/v1/chat/completions", "x-gateway-key", "the-key"),
    ],
)
async def test_a_documented_config_reaches_a_known_model(harness, provider, tmp_path, name, path, header, value):
    table, model = PROVIDERS[name], f"{name}/{PROVIDERS[name]['models'][0]}"
    assert find_target(msgspec.convert({"providers": PROVIDERS}, Settings), model, {}).is_priced
    near = table | {"base_url": re.sub(r"https://[^/]+", f"http://127.0.0.1:{provider.port}", table["base_url"])}
    (tmp_path / "az").write_text("#!/bin/sh\necho the-key")
    (tmp_path / "az").chmod(0o755)
    environ = dict.fromkeys(("AZURE_OPENAI_API_KEY", "AWS_BEARER_TOKEN_BEDROCK", "GATEWAY_KEY"), "the-key")
    settings = msgspec.convert({"providers": {name: near}}, Settings)
    harness.router = Router(harness.transport, settings, environ | {"PATH": str(tmp_path)}, "/")
    await harness.ask(model=model)
    assert (harness.sent.path, harness.sent.headers[header], harness.sent.headers["x-api-key"]) == (path, value, None)
