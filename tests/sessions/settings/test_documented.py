"""The manual's config examples load, and its reference agrees with the schema."""

import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.loader import Config
from sessions.settings.schema import Settings

ROOT = Path(__file__).parents[3]
REFERENCE = ROOT / "docs/configuration.md"


def examples(page):
    return re.findall(r"^ *```toml\n(.*?)^ *```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "example",
    [
        pytest.param(example, id=f"{page.name}-{number}")
        for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
        for number, example in enumerate(examples(page), 1)
    ],
)
def test_every_config_example_loads(paths, user_file, example):
    user_file.write_text(example, encoding="utf-8")
    assert Config(paths).settings.providers


def test_the_documented_defaults_and_ranges_are_the_schemas():
    [example] = [example for example in examples(REFERENCE) if "[cache]" in example]
    ranges = {key: (int(low), int(high)) for key, low, high in re.findall(r"(\w+) = \w+ +# (\w+) to (\w+)", example)}
    for name, table in tomllib.loads(example).items():
        defaults = getattr(Settings(), name)
        assert table == msgspec.structs.asdict(defaults)
        for field in msgspec.inspect.type_info(type(defaults)).fields:
            assert ranges[field.name] == (field.type.ge, field.type.le)


def test_every_key_and_built_in_provider_is_documented():
    _, structs = msgspec.json.schema_components([Settings])
    names = {key for struct in structs.values() for key in struct["properties"]} | set(BUILTIN_PROVIDERS)
    logging_in = (ROOT / "docs/setup.md").read_text(encoding="utf-8").partition("### Logging in")[2]
    assert names - set(re.findall(r"\w+", REFERENCE.read_text(encoding="utf-8") + logging_in)) == set()
