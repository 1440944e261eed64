"""The environment of these runs has no real provider's key, so the doctor only ever asks the scripted one."""

import json
import socket

import pytest

from daemon.cli.doctor.trials import try_jail
from sessions.tools.shell import jail
from tests.support.provider import Fail, Say

KEY = "sk-doctor-0123456789"


def examine(turnd, **options):
    done = turnd.cli("doctor", "--json", **options)
    report = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if report["ok"] else 1, "")
    assert all(check["remedy"] for check in report["checks"] if check["status"] == "fail")
    return {check["name"]: check for check in report["checks"]}


def failures(checks):
    return [name for name, check in checks.items() if check["status"] == "fail"]


def test_a_healthy_installation_passes_and_nothing_is_started_or_written(turnd, provider):
    provider.script(Say("ok", stall=True))
    checks = examine(turnd)
    assert failures(checks) == []
    assert checks["provider"]["detail"] == "mock/mock answers"
    assert "seccomp" in checks["sandbox"]["detail"] and "not running" in checks["daemon"]["detail"]
    assert [file.name for file in turnd.home.iterdir()] == ["config.toml"]


def test_a_running_daemon_and_its_own_store_are_examined(turnd):
    turnd.start("--db", str(turnd.root / "other.db"))
    checks = examine(turnd)
    assert f"pid {turnd.process.pid}," in checks["daemon"]["detail"]
    assert "other.db is intact" in checks["store"]["detail"]


def test_each_value_is_shown_under_its_source_as_plain_text(turnd):
    turnd.configure(f'[mcp.x]\ncommand = "a\\u009b2J"\nenv.TOKEN = "{KEY}"', top='mode = "plan"')
    (turnd.workspace / ".turnd").mkdir()
    (turnd.workspace / ".turnd/config.toml").write_text('mode = "yolo"')
    shown = turnd.cli("doctor").stdout
    defaults, own, used, unused, findings = shown.split("\n\n")
    assert f"server       x ({turnd.home}/config.toml)" in used and "not trusted" in unused
    assert "  sandbox.memory_mb = 256" in defaults.splitlines()
    assert own.startswith(f"Settings from {turnd.home}/config.toml") and '  mode = "plan"' in own.splitlines()
    assert "warn  project" in findings and "`turnd trust`" in findings
    assert KEY not in shown and "\x9b" not in shown


def test_a_bad_config_and_a_damaged_store_are_both_reported_and_left_alone(turnd, provider):
    turnd.configure("[sandbox]\nmemory_mb = 1")
    (turnd.home / "turnd.db").write_bytes(b"not a database" * 100)
    checks = examine(turnd)
    assert failures(checks) == ["config", "store"]
    assert "sandbox.memory_mb" in checks["config"]["detail"]
    assert (checks["provider"]["status"], provider.requests) == ("skip", [])
    assert (turnd.home / "turnd.db").read_bytes() == b"not a database" * 100


@pytest.mark.parametrize("status", [401, 503])
def test_a_refusing_provider_is_asked_once_and_its_words_are_shown_without_the_key(turnd, provider, status):
    turnd.configure('api_key_env = "MOCK_KEY"', top='fallback_models = ["mock/spare"]')
    provider.script(Fail(status, f"go away, {KEY}"))
    checks = examine(turnd, env={"MOCK_KEY": KEY})
    assert failures(checks) == ["provider"]
    assert "go away, [redacted]" in checks["provider"]["detail"]
    assert len(provider.requests) == 1


async def test_without_a_jail_it_names_the_cause_and_a_remedy_to_paste(tmp_path, monkeypatch):
    (bwrap := tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    bwrap.chmod(0o700)
    (tmp_path / "kernel").mkdir()
    (tmp_path / "kernel/apparmor_restrict_unprivileged_userns").write_text("1\n")
    monkeypatch.setattr(jail, "system_program", lambda _: str(bwrap))
    finding = await try_jail(jail.Jail(str(tmp_path)), str(tmp_path), needed=True)
    assert finding.status == "fail" and "AppArmor" in finding.detail and "uid map" in finding.detail
    assert finding.remedy.endswith("sudo apparmor_parser -r /etc/apparmor.d/bwrap")
    monkeypatch.setattr(jail, "system_program", lambda _: None)
    finding = await try_jail(jail.Jail(), str(tmp_path), needed=False)
    assert (finding.status, finding.remedy) == ("warn", "Install the package `bubblewrap`")


def test_a_missing_key_is_named(turnd):
    turnd.configure('api_key_env = "MOCK_KEY"')
    assert "MOCK_KEY is not set" in examine(turnd)["provider"]["detail"]


def test_a_provider_that_is_down_fails(turnd, provider):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        config = provider.config().replace(f":{provider.port}/", f":{unheard.getsockname()[1]}/")
        (turnd.home / "config.toml").write_text(config)
        assert failures(examine(turnd)) == ["provider"]


def test_without_a_model_it_says_how_to_set_one(turnd):
    (turnd.home / "config.toml").unlink()
    check = examine(turnd)["provider"]
    assert check["status"] == "warn" and "turnd provider set" in check["remedy"]


def test_a_socket_path_past_the_limit_fails(turnd):
    deep = turnd.root / ("x" * 100)
    deep.symlink_to(turnd.home)
    check = examine(turnd, env={"TURND_HOME": str(deep)})["socket"]
    assert check["status"] == "fail" and "107" in check["detail"] and "shorter" in check["remedy"]
