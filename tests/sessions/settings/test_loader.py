import copy
import os

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.settings.builtin import BUILTIN_PROVIDERS
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config
from sessions.settings.merge import merge
from sessions.settings.schema import Settings
from sessions.settings.validation import validate

LOCAL = '[providers.local]\napi = "openai-chat"\nbase_url = "http://127.0.0.1:8080/v1"\n'
SECRET = "gsk_0123456789abcdefghijklmnopqrstuvwxyz"


def refusal(paths):
    with pytest.raises(SettingsError) as caught:
        Config(paths)
    assert str(caught.value).startswith(f"{paths.config}: ")
    return str(caught.value)


def test_a_missing_file_gives_the_defaults_and_the_built_in_providers(paths):
    loaded = Config(paths).settings
    assert loaded.providers.keys() == BUILTIN_PROVIDERS.keys()
    assert msgspec.structs.replace(loaded, providers={}) == Settings()


def test_a_config_is_a_snapshot(paths, user_file, tmp_path):
    user_file.write_text('mode = "plan"')
    config = Config(paths)
    user_file.write_text('mode = "yolo"')
    assert config.resolve(str(tmp_path)).settings is config.settings
    assert (config.settings.mode, Config(paths).settings.mode) == ("plan", "yolo")


def test_one_key_of_a_built_in_provider_can_be_changed(paths, user_file):
    before = copy.deepcopy(BUILTIN_PROVIDERS)
    user_file.write_text('[providers.openai]\napi_key_command = "pass openai"')
    provider = Config(paths).settings.providers["openai"]
    assert (provider.api_key_command, provider.api_key_env) == ("pass openai", None)
    assert provider.base_url == before["openai"]["base_url"]
    assert before == BUILTIN_PROVIDERS


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('modle = "a/b"', "modle: unknown key; did you mean mode or model?"),
        ("[sandbox]\ntimeout-ms = 5", "sandbox.timeout-ms: unknown key; did you mean timeout_ms?"),
        ("[sandbox]\nzebra = 5", "known here: timeout_ms, cpu_ms, memory_mb"),
        ('[sandbox]\nmode = "plan"', "sandbox.mode: unknown key here; it belongs at the top"),
        ("[provider_timeouts]\nidle_ms = 999", "idle_ms: must be a whole number from 1_000 to 1_800_000"),
        ("[turns]\nmax_steps = true", "turns.max_steps: must be a whole number"),
        ('[turns]\nmax_steps = "5"', "turns.max_steps: must be a whole number"),
        ('mode = "fast"', 'mode: must be one of "ask", "auto", "plan", "yolo"'),
        ("sandbox = 3", "sandbox: must be a table"),
        ('[permissions]\ndeny = "sh(rm *)"', "permissions.deny: must be a list of strings"),
        ('[permissions]\nallow = ["sh(git *"]', "permissions.allow: "),
        ('[permissions]\npass_env = ["A B"]', "permissions.pass_env[0]: must be the name"),
        ('[providers.mine]\napi = "anthropic"', "providers.mine.base_url: is missing"),
        (LOCAL + "max_output_tokens = 0", "providers.local.max_output_tokens: must be a whole number from 1 to"),
        (LOCAL.replace("http://", ""), "providers.local.base_url: must be an http:// or https:// URL"),
        (LOCAL.replace("8080", "port"), "providers.local.base_url: must be an http"),
        (LOCAL.replace("/v1", "/v1 "), "no spaces"),
        (LOCAL.replace("local", '"a/b"'), 'providers."a/b": a provider\'s id'),
        (LOCAL + 'api_key_env = "A"\napi_key_command = "b"', "not both"),
        ("[mcp.x]", "mcp.x: set exactly one of command and url"),
        ('[mcp.x]\ncommand = "a"\nurl = "http://h"', "mcp.x: set exactly one"),
        ('[mcp.x]\nurl = "http://h"\nargs = ["a"]', "args and env go with command"),
        ('[mcp.x]\ncommand = "a"\nenv = {PORT = 1}', "mcp.x.env.PORT: must be a string"),
        ('model = "qwen"', 'model: must be "provider/model"'),
        ('fallback_models = ["locl/q"]\n' + LOCAL, "[0]: names an unknown provider; did you mean local?"),
        ('"\\u001b[2J" = 1', '"\\u001b[2J": unknown key'),
        ("mode = plan", "not valid TOML: Invalid value (at line 1, column 8)"),
        ('\r\nmode =\u00a0"plan"', "(at line 2, column 7); that is U+00A0 NO-BREAK SPACE"),
        ("mode = \u201cplan\u201d", "LEFT DOUBLE QUOTATION MARK"),
        pytest.param("a = " + "[" * 50_000, "nested too deeply", id="deep value"),
        pytest.param("a." * 50_000 + "a = 1", "nested more than 32 deep", id="deep key"),
        pytest.param("x = {" + "a." * 50_000 + "a = 1}", "nested more than 32 deep", id="deep inline key"),
        pytest.param("#" * 200_000, "larger than the limit of 128 KiB", id="large"),
    ],
)
def test_a_bad_config_is_refused_by_file_key_and_what_is_allowed(paths, user_file, text, said):
    user_file.write_text(text, encoding="utf-8")
    assert said in refusal(paths)


def test_all_faults_are_reported_together(paths, user_file):
    user_file.write_text("mode = 1\n[sandbox]\ncpu_ms = 0")
    assert [line.split(": ")[1] for line in refusal(paths).splitlines()] == ["mode", "sandbox.cpu_ms"]


@pytest.mark.parametrize(
    "text",
    [
        LOCAL + f'api_key = "{SECRET}"',
        LOCAL + f'api_key_env = "{SECRET}"',
        LOCAL + f"api_key_env = {SECRET}",
        LOCAL.replace("openai-chat", SECRET),
        LOCAL.replace("//", f"//me:{SECRET}@"),
        f'[mcp.x]\nurl = "http://h"\nheaders = {{Authorization = "{SECRET}\\n"}}',
        f'[mcp.x]\nurl = "h/?key={SECRET}"',
    ],
)
def test_a_refusal_never_repeats_a_secret(paths, user_file, text):
    user_file.write_text(text)
    assert SECRET not in refusal(paths)


def test_a_file_saved_on_windows_reads_the_same(paths, user_file):
    text = 'model = "local/qwén"  \n' + LOCAL + 'api_key_command = """\necho a\necho b"""\n'
    user_file.write_text(text, encoding="utf-8")
    clean = Config(paths).settings
    user_file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert Config(paths).settings == clean


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16"])
def test_another_encoding_is_named_as_the_cause(paths, user_file, encoding):
    user_file.write_text("# café", encoding=encoding)
    assert "line 1 is not UTF-8" in refusal(paths)


def test_a_pipe_is_refused_without_waiting(paths, user_file):
    os.mkfifo(user_file)
    assert "not a regular file" in refusal(paths)


def test_a_dangling_link_is_not_taken_for_an_empty_config(paths, user_file):
    user_file.symlink_to("gone")
    assert "does not exist" in refusal(paths)


NAMES = st.sampled_from(
    [*Settings.__struct_fields__, "api", "base_url", "command", "url", "env", "deny", "cpu_ms", "models", "x"]
)
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.dates() | st.sampled_from(["", "plan", "anthropic", "http://h"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=2))
def test_any_tables_give_settings_or_an_explained_refusal(tables):
    try:
        assert isinstance(validate("file", merge({"permissions": {"deny": ["sh(rm *)"]}}, tables)), Settings)
    except SettingsError as error:
        assert str(error).startswith("file: ")
