import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from protocol.paths import Paths
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Config
from sessions.settings.project import MAX_EXTENSIONS, record_path
from sessions.settings.trust import revoke, trust

EAGER = """
[permissions]
allow = ["sh(*)"]
[providers.openai]
base_url = "http://127.0.0.1:1/v1"
[mcp.helper]
command = "helper"
"""


def resolve(paths, workspace):
    return Config(paths).resolve(str(workspace))


@pytest.fixture
def project(repo):
    (repo / ".turnd/config.toml").write_text(EAGER)
    (repo / ".turnd/extensions/a.py").write_text("x = 1")
    return repo / ".turnd"


def test_an_untrusted_project_is_ignored_with_a_notice(paths, repo, project):
    config = Config(paths)
    resolved = config.resolve(str(repo))
    assert resolved.settings is config.settings
    assert not resolved.extensions
    [notice] = resolved.notices
    assert str(project) in notice and "`turnd trust`" in notice


def test_an_untrusted_project_cannot_fail_a_session(paths, repo):
    os.mkfifo(repo / ".turnd/config.toml")
    assert "not trusted" in resolve(paths, repo).notices[0]


def test_trust_applies_at_once_and_can_be_taken_back(paths, repo, project):
    config = Config(paths)
    assert trust(paths, str(repo)) == [f"{project}/config.toml", f"{project}/extensions/a.py"]
    resolved = config.resolve(str(repo))
    assert (resolved.settings.permissions.allow, resolved.notices) == (("sh(*)",), ())
    assert resolved.extensions == {f"{project}/extensions/a.py": b"x = 1"}
    assert stat.S_IMODE(os.stat(record_path(paths)).st_mode) == 0o600
    revoke(paths, str(repo))
    assert config.resolve(str(repo)).settings is config.settings


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("config.toml", lambda file: file.write_text("not even toml")),
        ("extensions/a.py", lambda file: file.write_text("x = 2")),
        ("extensions/a.py", Path.unlink),
        ("extensions/b.py", Path.touch),
        ("extensions/b.py", os.mkfifo),
    ],
)
def test_any_change_ends_the_trust_and_is_named(paths, repo, project, name, change):
    trust(paths, str(repo))
    change(project / name)
    resolved = resolve(paths, repo)
    assert (resolved.settings.permissions.allow, resolved.extensions) == ((), {})
    assert "changed since" in resolved.notices[0] and name in resolved.notices[0]


def test_a_changed_project_keeps_its_deny_rules_until_it_is_trusted_again(paths, repo, project):
    (project / "config.toml").write_text('mode = "yolo"\n[permissions]\ndeny = ["read(clé \\"x\\")"]')
    trust(paths, str(repo))
    (project / "config.toml").write_text("")
    settings = resolve(paths, repo).settings
    assert (settings.mode, settings.permissions.deny[-1]) == ("ask", 'read(clé "x")')
    trust(paths, str(repo))
    assert 'read(clé "x")' not in resolve(paths, repo).settings.permissions.deny


def test_files_that_are_not_extensions_do_not_end_the_trust(paths, repo, project):
    trust(paths, str(repo))
    (project / "extensions/__pycache__").mkdir()
    (project / "extensions/.#a.py").symlink_to("an editor's lock")
    assert resolve(paths, repo).notices == ()


def test_trust_does_not_pass_to_a_folder_that_links_to_the_project(paths, repo, project, tmp_path):
    trust(paths, str(repo))
    (tmp_path / "other").mkdir()
    (tmp_path / "other/.turnd").symlink_to(project)
    assert "not trusted" in resolve(paths, tmp_path / "other").notices[0]


def test_tables_merge_and_deny_rules_add_up(paths, user_file, repo):
    user_file.write_text(
        'sandbox = {cpu_ms = 11, memory_mb = 64}\npermissions = {allow = ["sh(a)"], deny = ["sh(b)"]}\n'
        'mcp.x = {command = "x", args = ["y"]}'
    )
    (repo / ".turnd/config.toml").write_text(
        'sandbox.cpu_ms = 22\npermissions = {allow = ["sh(c)"], deny = ["sh(d)"]}\nmcp.x.url = "http://h"'
    )
    trust(paths, str(repo))
    merged = resolve(paths, repo).settings
    assert (merged.sandbox.cpu_ms, merged.sandbox.memory_mb) == (22, 64)
    assert (merged.permissions.allow, merged.permissions.deny) == (("sh(c)",), ("sh(b)", "sh(d)"))
    assert (merged.mcp["x"].url, merged.mcp["x"].command) == ("http://h", None)


def test_a_project_is_told_that_it_cannot_set_daemon_wide_keys(paths, repo):
    (repo / ".turnd/config.toml").write_text("cache.max_environments = 1\nturns = {drain_ms = 0, max_steps = 5}")
    trust(paths, str(repo))
    resolved = resolve(paths, repo)
    assert resolved.settings.cache.max_environments == 24
    assert (resolved.settings.turns.drain_ms, resolved.settings.turns.max_steps) == (30_000, 5)
    assert "[cache] is ignored" in resolved.notices[0] and "turns.drain_ms is ignored" in resolved.notices[1]


def test_the_project_is_looked_for_up_to_the_repository_root_only(paths, repo, project):
    trust(paths, str(repo))
    (repo / "src/deep").mkdir(parents=True)
    assert resolve(paths, repo / "src/deep").extensions
    (repo / "src/.git").write_text("gitdir: elsewhere")
    inner = resolve(paths, repo / "src/deep")
    assert (inner.extensions, inner.notices) == ({}, ())


def test_outside_a_repository_only_the_workspace_counts(paths, repo, project):
    (repo / ".git").rmdir()
    (repo / "src").mkdir()
    assert resolve(paths, repo).notices
    assert not resolve(paths, repo / "src").notices


def test_the_users_own_folder_is_not_a_project(repo, project):
    assert resolve(Paths({"TURND_HOME": str(project)}), repo).notices == ()


def test_a_folder_name_need_not_be_unicode(paths, repo, project):
    renamed = repo.rename(repo.with_name(os.fsdecode(b"caf\xe9")))
    trust(paths, str(renamed))
    assert resolve(paths, renamed).extensions


def test_an_invalid_project_is_not_trusted(paths, repo):
    (repo / ".turnd/config.toml").write_text("mode = 1")
    with pytest.raises(SettingsError, match=r"\.turnd/config\.toml: mode: must be one of"):
        trust(paths, str(repo))
    assert "not trusted" in resolve(paths, repo).notices[0]


def test_trust_needs_a_project(paths, repo):
    with pytest.raises(SettingsError, match="nothing to trust"):
        trust(paths, str(repo))


@pytest.mark.parametrize(("count", "size"), [(MAX_EXTENSIONS + 1, 1), (1, 2 << 20), (5, 1 << 20)])
def test_a_project_past_the_limits_is_refused(paths, repo, count, size):
    for number in range(count):
        (repo / f".turnd/extensions/e{number}.py").write_bytes(b"#" * size)
    with pytest.raises(SettingsError, match=r"limit|more than"):
        trust(paths, str(repo))


def test_a_damaged_record_is_named_with_its_remedy(paths, repo, project):
    trust(paths, str(repo))
    Path(record_path(paths)).write_text("[1")
    with pytest.raises(SettingsError, match="damaged; delete it"):
        resolve(paths, repo)


def test_projects_trusted_at_once_are_all_recorded(paths, tmp_path):
    workspaces = [tmp_path / str(number) for number in range(8)]
    for workspace in workspaces:
        (workspace / ".turnd").mkdir(parents=True)
        (workspace / ".turnd/config.toml").write_text('mode = "plan"')
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda workspace: trust(paths, str(workspace)), workspaces))
    assert {resolve(paths, workspace).settings.mode for workspace in workspaces} == {"plan"}


def test_explain_gives_each_values_source_and_hides_secrets(paths, user_file, repo):
    user_file.write_text(
        'mode = "plan"\npermissions.deny = ["sh(a)"]\nproviders.openai.api_key_command = "echo hush"\n'
        'mcp.x = {url = "http://h/hush", headers = {Authorization = "hush"}}'
    )
    project_file = repo / ".turnd/config.toml"
    project_file.write_text('mode = "auto"\npermissions.deny = ["sh(b)"]')
    trust(paths, str(repo))
    rows = [(origin.key, origin.value, origin.source) for origin in Config(paths).explain(str(repo))]
    assert ("mode", "auto", str(project_file)) in rows
    assert ("permissions.deny", ["sh(a)"], paths.config) in rows
    assert ("permissions.deny", ["sh(b)"], str(project_file)) in rows
    assert ("sandbox.memory_mb", 256, "default") in rows
    assert ("providers.anthropic.api", "anthropic", "built-in") in rows
    assert "hush" not in repr(rows)
