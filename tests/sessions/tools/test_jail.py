import os
import socket
import tempfile

import pytest

from sessions.tools.function import ToolError
from sessions.tools.shell import jail
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.keepers import Keepers
from tests.support.tools import FakeContext, eventually, with_rules

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture
def work(tmp_path, monkeypatch):
    for name in ("work", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))
    return tmp_path / "work"


@pytest.fixture
def auto(work):
    return FakeContext(work, "auto")


async def test_a_jailed_command_runs_unasked_and_writes_only_in_the_workspace(shell, auto, work, tmp_path):
    result = await shell.sh(auto, f"echo in > file; echo out > {tmp_path}/file; test -w /usr || test -w /run")
    assert (work / "file").read_text() == "in\n"
    assert not (tmp_path / "file").exists()
    assert (result.code, auto.approvals) == (1, [])


async def test_the_temp_folder_is_the_sessions_own_and_goes_with_it(shell, auto, nursery, tmp_path):
    other = Shell(nursery, Keepers(nursery), Jail())
    await shell.sh(auto, "echo kept > $TMPDIR/note; mkdir -p /tmp/a/b; chmod 500 /tmp/a")
    assert (await shell.sh(auto, "cat /tmp/note")).stdout == "kept\n"
    assert (await other.sh(auto, "cat /tmp/note")).code == 1
    shell.kill()
    other.kill()
    await eventually(lambda: not os.listdir(tmp_path / "temp"))


async def test_there_is_no_network_unless_the_user_lets_a_command_out(shell, work):
    context = FakeContext(work, "auto", answers=["allow_once"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        connect = f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert (await shell.sh(context, connect)).code == 1
        assert (await shell.sh(context, connect, unjailed=True)).code == 0
    [(_, decision)] = context.approvals
    assert "outside the jail" in decision.reason


async def test_git_and_turnd_folders_are_read_only(shell, auto, work):
    for name in (".git", ".turnd"):
        (work / name).mkdir()
        (work / name / "config").write_text("mine")
        result = await shell.sh(auto, f"cat {name}/config; echo x > {name}/config || mv {name} moved || rm -r {name}")
        assert (result.code, result.stdout, (work / name / "config").read_text()) == (1, "mine", "mine")


async def test_missing_git_and_turnd_folders_cannot_be_made(shell, auto, work):
    attempt = "for d in .git .turnd; do rmdir $d; mkdir -p $d; echo x > $d/config && echo made; done"
    os.mkfifo(work / "go")
    job = (await shell.sh(auto, f"cat go; {attempt}", background=True)).job
    assert (await shell.sh(auto, attempt)).stdout == ""
    await shell.sh(auto, ": > go")
    assert (await shell.job(auto, job, wait_ms=60_000)).stdout == ""
    await eventually(lambda: os.listdir(work) == ["go"])


async def test_turnds_files_credentials_and_denied_paths_are_out_of_sight(shell, work):
    # All of them are in the workspace here, since the rest of /tmp is out of sight anyway.
    secrets = [
        "own/turnd.db",
        "run/bus",
        "config/gh/hosts.yml",
        "config/git/credentials",
        "me/.ssh/id",
        ".env",
        "keys/a",
    ]
    for name in [*secrets, "plain", "locked"]:
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text(name + "\n")
    places = {"TURND_HOME": "own", "XDG_RUNTIME_DIR": "run", "XDG_CONFIG_HOME": "config"}
    settings = with_rules(deny=["read(.env)", "read(keys/**)", "write(locked)"])
    context = FakeContext(work, "auto", settings, environ={name: str(work / path) for name, path in places.items()})
    context.environ["HOME"] = str(work / "me")
    result = await shell.sh(context, f"umount own; cat {' '.join(secrets)} plain; rm locked; ls -d /proc/{os.getpid()}")
    assert result.stdout == "plain\n"
    assert (work / "locked").exists()


async def test_a_config_folder_in_the_workspace_cannot_be_made_or_swapped(shell, work):
    context = FakeContext(work, "auto", environ={"XDG_CONFIG_HOME": str(work / "a/b")})
    await shell.sh(context, "mv a/b c; mv a d; mkdir -p a/b/turnd; touch a/b/turnd/config.toml a/b/other")
    assert os.listdir(work / "a/b/turnd") == []
    assert (work / "a/b/other").exists()


async def test_without_bubblewrap_commands_ask(shell, auto, monkeypatch):
    monkeypatch.setattr(jail, "system_program", lambda name: None)
    with pytest.raises(ToolError, match="denied"):
        await shell.sh(auto, "true")
    assert "not installed" in auto.approvals[0][1].reason


async def test_a_git_folder_that_is_a_symlink_cannot_be_protected_so_commands_ask(shell, auto, work):
    os.symlink("elsewhere", work / ".git")
    with pytest.raises(ToolError, match="denied"):
        await shell.sh(auto, "true")
    assert "symlink" in auto.approvals[0][1].reason
