import os
import stat
import tomllib

import pytest

from sessions.settings.editing import set_provider
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config

TABLE = {"api": "openai-chat", "base_url": "http://127.0.0.1:9/v1"}
COMMENTED = """\
# my settings
mode = "plan"  # careful

[providers.local]  # the box under the desk
api = 'openai-chat'
# moved in May
base_url = "http://127.0.0.1:8080/v1"  # llama.cpp
api_key_env = "OLD"

# small on purpose
[sandbox]
memory_mb = 64
"""
OLD = 'api = "anthropic", base_url = "http://old", context_window = 2000'


def test_the_first_provider_creates_a_private_file(paths):
    set_provider(paths, "local", TABLE | {"api_key_env": None}, "org/qwen")
    loaded = Config(paths).settings
    assert (loaded.model, loaded.providers["local"].base_url) == ("local/org/qwen", TABLE["base_url"])
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (paths.config_dir, paths.config)] == [0o700, 0o600]


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_replacing_changes_only_the_keys_that_differ(paths, user_file, encoding, newline):
    user_file.write_text(COMMENTED, encoding=encoding, newline=newline)
    set_provider(paths, "local", TABLE | {"context_window": 5000}, None)
    expected = COMMENTED.replace("8080", "9").replace('api_key_env = "OLD"', "context_window = 5000")
    assert user_file.read_bytes() == expected.replace("\n", newline).encode(encoding)


def test_appending_keeps_every_line_and_its_ending(paths, user_file):
    user_file.write_text(COMMENTED, newline="\r\n")
    set_provider(paths, "other", TABLE, "m")
    content = user_file.read_bytes().decode()
    assert content.count("\n") == content.count("\r\n")
    remaining = iter(content.splitlines())
    assert all(line in remaining for line in COMMENTED.splitlines() if line)
    assert "# small on purpose\r\n[sandbox]" in content
    assert Config(paths).settings.model == "other/m"


@pytest.mark.parametrize("provider_id", ["a", "new"])
@pytest.mark.parametrize(
    "text",
    [
        "# only a comment",
        "[sandbox]\ncpu_ms = 10",
        f"providers = {{a = {{{OLD}}}}}",
        f"[providers]\na = {{{OLD}}}",
        "".join(f"providers.a.{pair}\n" for pair in OLD.split(", ")) + 'mode = "plan"\n[sandbox]\n',
        "[providers.a]\n" + OLD.replace(", ", "\n") + "\n[sandbox]\n[providers.openai]\ncontext_window = 3000",
    ],
)
def test_any_way_of_writing_the_tables_can_be_edited(paths, user_file, text, provider_id):
    user_file.write_text(text)
    set_provider(paths, provider_id, TABLE, "m")
    expected = tomllib.loads(text) | {"model": f"{provider_id}/m"}
    expected.setdefault("providers", {})[provider_id] = TABLE
    assert tomllib.loads(user_file.read_text()) == expected


def test_a_linked_config_stays_linked_and_keeps_its_mode(paths, user_file, tmp_path):
    target = tmp_path / "dotfiles/turnd.toml"
    target.parent.mkdir()
    target.write_text(COMMENTED)
    target.chmod(0o640)
    user_file.symlink_to(target)
    set_provider(paths, "other", TABLE, None)
    assert user_file.is_symlink() and "[providers.other]" in target.read_text()
    assert stat.S_IMODE(target.stat().st_mode) == 0o640
    assert list(target.parent.iterdir()) == [target]


@pytest.mark.parametrize("table", [TABLE | {"api": "smoke"}, TABLE | {"colour": 1}, {}])
def test_an_invalid_result_is_not_written(paths, user_file, table):
    user_file.write_text(COMMENTED)
    with pytest.raises(SettingsError, match=r"providers\.local\."):
        set_provider(paths, "local", table, None)
    assert user_file.read_text() == COMMENTED


def test_a_value_stays_a_value(paths):
    command = 'echo "\'\\\n[permissions]\nallow = ["sh(*)"]\x1b\x7f'
    set_provider(paths, "a.b", TABLE | {"api_key_command": command}, None)
    loaded = Config(paths).settings
    assert (loaded.providers["a.b"].api_key_command, loaded.permissions.allow) == (command, ())
