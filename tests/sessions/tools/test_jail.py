import json
import os
import socket
import stat
import sys

import pytest
import trio

from sessions.settings.schema import Permissions, Settings
from sessions.tools.function import ToolError
from sessions.tools.shell import jail
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.jailing import plan
from sessions.tools.shell.jailing.toolchains import toolchains
from sessions.tools.shell.keepers import Keepers
from sessions.tools.shell.temp import session_temp
from tests.support.tools import FakeContext, eventually, is_running, with_rules

pytestmark = pytest.mark.needs("bwrap")
PYTHON = os.path.realpath(sys.executable) + " -IS"
SERVE = """
import socket
server = socket.create_server(("127.0.0.1", {port}))
print("up", flush=True)
while True:
    with server.accept()[0] as client:
        client.sendall(b"from the jail")
"""


@pytest.fixture
def work(tmp_path):
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    return tmp_path / "work"


@pytest.fixture
def auto(work):
    return FakeContext(work, "auto")


def put(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


async def serve(shell, context, port):
    job = (await shell.sh(context, f"{PYTHON} -c '{SERVE.format(port=port)}'", background=True)).job
    while not (result := await shell.job(context, job, wait_ms=20)).stdout:
        assert result.code is None, result
    return job


async def greeting(port):
    with trio.fail_after(20):
        while True:
            try:
                async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
                    return await stream.receive_some()
            except OSError:
                await trio.sleep(0.01)


async def test_it_writes_only_in_the_workspace_and_added_folders_and_says_so(shell, work, tmp_path):
    (tmp_path / "added").mkdir()
    context = FakeContext(work, "auto", Settings(permissions=Permissions(writable=(str(tmp_path / "added"),))))
    context.umask = 0o077
    result = await shell.sh(context, "echo in > file; touch ../added/file ../file; touch /usr/file")
    assert stat.S_IMODE((work / "file").stat().st_mode) == 0o600
    assert (tmp_path / "added/file").exists()
    assert not (tmp_path / "file").exists()
    assert (result.code, context.approvals) == (1, [])
    assert "the jail refused a write" in result.stderr
    assert "unjailed" in result.stderr


async def test_the_home_is_private_with_toolchains_and_settings_but_no_credentials(shell, work, tmp_path, nursery):
    home = tmp_path / "home"
    for name in ("Documents/x", ".bash_history", ".local/share/notes", "code/other/notes"):
        put(home / name, "s3cr3t")
    put(home / ".pyenv/shims/snake", "#!/bin/sh\ncat ~/.pyenv/version\n", 0o755)
    put(home / ".pyenv/version", "3.12\n")
    put(home / ".local/share/tool/bin/tool", "#!/bin/sh\ncat ~/.local/share/tool/lib/text\n", 0o755)
    put(home / ".local/share/tool/lib/text", "tool\n")
    put(home / "code/other/bin/other", "#!/bin/sh\necho other\n", 0o755)
    (home / ".local/bin").mkdir()
    (home / ".local/bin/tool").symlink_to("../share/tool/bin/tool")
    put(home / ".npmrc", "registry=https://me:s3cr3t@mirror.test/\n//mirror.test/:_authToken=s3cr3t\n")
    put(home / ".gitconfig", '[user]\nname = "Zoë \\"Z\\""\n[http]\nextraHeader =s3cr3t\n[github]\ntoken =s3cr3t\n')
    folders = [f"{home}/{name}" for name in (".pyenv/shims", ".local/bin", "code/other/bin", "")]
    environ = {"PATH": ":".join([*folders, os.defpath]), "GITHUB_TOKEN": "s3cr3t", "DB": "pg://a:s3cr3t@b/c"}
    context = FakeContext(work, "auto", environ=environ)
    line = "snake; tool; other; git config user.name; head -1 ~/.npmrc; (env; grep -r . ~) | grep s3cr3t"
    assert (await shell.sh(context, line)).stdout == '3.12\ntool\nother\nZoë "Z"\nregistry=https://mirror.test/\n'
    assert "the jail does not show" in (await shell.sh(context, "cat ~/Documents/x")).stderr
    assert (await shell.sh(context, "mkdir ~/.cache; echo kept > ~/.cache/x; touch ~/.pyenv/x")).code == 1
    assert not (home / ".cache").exists()
    later = Shell(nursery, Keepers(nursery), Jail())
    assert (await later.sh(context, "cat ~/.cache/x")).stdout == "kept\n"


async def test_a_missing_socket_is_blamed_on_the_jail_only_if_the_command_fails(shell, auto, tmp_path):
    put(bus := tmp_path / "home/run/bus", "")
    complain = f"echo 'Failed to connect to the bus: {bus}: No such file or directory'"
    assert (await shell.sh(auto, complain)).stderr == ""
    assert "reaches no Unix socket" in (await shell.sh(auto, f"{complain}; false")).stderr


async def test_a_link_left_in_the_private_home_leads_nothing_outside(shell, auto, tmp_path, nursery):
    put(tmp_path / "home/.config/pip/pip.conf", "[global]\n")
    (tmp_path / "outside").mkdir()
    await shell.sh(auto, f"rm -r ~/.config; ln -s {tmp_path}/outside ~/.config")
    later = Shell(nursery, Keepers(nursery), Jail())
    assert (await later.sh(auto, "cat ~/.config/pip/pip.conf")).stdout == "[global]\n"
    assert os.listdir(tmp_path / "outside") == []


async def test_commands_share_tmp_and_processes_which_end_with_the_jail(shell, auto):
    auto.policy.temp = temp = session_temp(auto.policy.paths, auto.session_id)
    pid = (await shell.sh(auto, "echo kept > $TMPDIR/note; sleep 600 & echo $!")).stdout.strip()
    assert (await shell.sh(auto, f"cat note /proc/{pid}/comm", cwd="/tmp")).stdout == "kept\nsleep\n"
    assert "note" in os.listdir(temp)
    [first] = shell.pids()
    assert is_running(first)
    shell.kill()
    await shell.wait_closed()
    assert not is_running(first)


async def test_a_job_answers_the_next_command_the_daemon_and_the_browser(shell, auto, work):
    port = free_port()
    job = await serve(shell, auto, port)
    (work / ".turnd").mkdir()  # the mounts change, and the loopback stays
    assert (await shell.sh(auto, f"cat < /dev/tcp/127.0.0.1/{port}")).stdout == "from the jail"
    with await shell.loopback(port) as inside:
        assert await inside.recv(99) == b"from the jail"
    assert await greeting(port) == b"from the jail"
    await shell.job(auto, job, kill=True)
    assert await shell.loopback(port) is None


async def test_the_users_port_is_reached_only_by_a_rule(shell, auto, new_site):
    site = new_site()
    site.routes["/"] = (200, {}, b"mine")
    line = f"""{PYTHON} -c 'import urllib.request as r; print(r.urlopen("{site.url}").read().decode())'"""
    assert "net(localhost:PORT)" in (await shell.sh(auto, line)).stderr
    auto.grants.append(f"net(localhost:{site.server_port})")
    assert (await shell.sh(auto, line)).stdout == "mine\n"
    auto.grants.clear()
    assert (await shell.sh(auto, line)).code == 1


async def test_a_host_is_reached_through_the_proxy_and_the_persons_time_is_free(shell, work):
    async def slowly():
        await trio.sleep(0.7)
        return "allow_once"

    context = FakeContext(work, "auto", answers=[slowly])
    await shell.sh(context, "true")
    with socket.create_server(("127.0.0.2", 0)) as listener:
        place = f"127.0.0.2:{listener.getsockname()[1]}"
        connect = (
            rf"exec 3<>/dev/tcp/127.0.0.1/${{HTTPS_PROXY##*:}}; printf 'CONNECT {place} HTTP/1.1\r\nHost: a\r\n\r\n'"
        )
        result = await shell.sh(context, f"{connect} >&3; head -1 <&3", timeout_ms=600)
        assert result.stdout.startswith("HTTP/1.1 200")
        assert (await shell.sh(context, f": > /dev/tcp/{place.replace(':', '/')}")).code == 1


@pytest.mark.parametrize("by_kernel", [True, False])
async def test_no_outside_socket_is_reached_but_its_own_are(shell, auto, work, monkeypatch, by_kernel):
    if not by_kernel:
        monkeypatch.setattr(plan, "guards_sockets", lambda: False)
    await shell.sh(auto, "true")
    monkeypatch.chdir(work)
    start = f'{PYTHON} -c \'from socket import *; own = socket(AF_UNIX); own.bind("/tmp/%s"); own.listen(); '
    with socket.socket(socket.AF_UNIX) as outside:
        outside.bind("service")
        outside.listen()
        assert (await shell.sh(auto, start % "a" + 'socket(AF_UNIX).connect("/tmp/a")\'')).code == 0
        assert (await shell.sh(auto, start % "b" + 'socket(AF_UNIX).connect("service")\'')).code == 1
        if not by_kernel:
            assert (await shell.sh(auto, "test -S service")).code == 1


@pytest.mark.parametrize("mode", ["ask", "plan"])
async def test_reading_commands_can_write_nothing_and_denials_hold(shell, work, mode):
    for name in ("a.pem", "deep/er/b.pem", "plain"):
        put(work / name, name + "\n")
    context = FakeContext(work, mode, with_rules(deny=["read(*.pem)"]))
    assert (await shell.sh(context, "grep -rh . .")).stdout == "plain\n"
    put(work / "new.pem", "new\n")
    assert (await shell.sh(context, "grep -rh . .")).stdout == "plain\n"
    mounts = (await shell.sh(context, "cat /proc/self/mounts")).stdout.splitlines()
    assert {line.split()[1] for line in mounts if line.split()[3].startswith("rw")} <= {
        line.split()[1] for line in mounts if line.split()[1].startswith(("/dev", "/proc"))
    }
    assert context.approvals == []


async def test_turnds_files_credentials_and_denied_paths_are_out_of_sight(shell, work):
    secrets = ["own/turnd.db", "run/bus", "config/gh/hosts.yml", "config/git/credentials", ".env", "keys/a"]
    for name in [*secrets, "plain", "locked", "holds-secret"]:
        put(work / name, name + "\n")
    places = {"TURND_HOME": "own", "XDG_RUNTIME_DIR": "run", "XDG_CONFIG_HOME": "config"}
    settings = with_rules(deny=["read(.env)", "read(keys/**)", "write(locked)"])
    context = FakeContext(work, "auto", settings, environ={name: str(work / path) for name, path in places.items()})
    context.unkept_files = [str(work / "holds-secret")]
    line = f"umount own; cat {' '.join(secrets)} plain; rm locked holds-secret; ls -d /proc/{os.getpid()}"
    assert (await shell.sh(context, line)).stdout == "plain\n"
    assert (work / "locked").exists()
    assert (work / "holds-secret").exists()


@pytest.mark.parametrize("mode", ["ask", "auto"])
async def test_nothing_shows_through_a_denied_folder(shell, work, tmp_path, mode):
    for path in (work / "closed/.env", work / "closed/nested/.git/config", tmp_path / "tools/bin/notes"):
        put(path, "MARK=1\nAPI_SECRET=dotenv-0123456789\n")
    rules = with_rules(deny=["read(closed)", f"read({tmp_path}/tools)"])
    context = FakeContext(work, mode, rules, environ={"PATH": f"{tmp_path}/tools/bin:{os.defpath}"})
    context.unkept_files = [str(work / "closed/.env")]
    result = await shell.sh(context, f"grep -rl MARK . {tmp_path}/tools/bin; ls")
    assert result.stdout == "closed\n"


async def test_variables_lose_their_credentials_unless_they_are_passed(shell, work):
    environ = {
        "PIP_INDEX_URL": "https://me:s3cr3t@mirror.test/simple",
        "DSN": "https://s3cr3t0123456789abcdef@errors.test/1?token=s3cr3t",
        "GH": "ghp_s3cr3t0123456789abcdef",
        "NPM_TOKEN": "passed",
    }
    context = FakeContext(work, "auto", Settings(permissions=Permissions(pass_env=("NPM_TOKEN",))), environ=environ)
    result = await shell.sh(context, "echo $PIP_INDEX_URL $NPM_TOKEN; env | grep s3cr3t")
    assert result.stdout == "https://mirror.test/simple passed\n"


async def test_the_spare_socket_is_hidden_with_the_state_folder(shell, work, monkeypatch):
    monkeypatch.setattr(plan, "guards_sockets", lambda: False)
    monkeypatch.chdir(work)  # a socket's path has to be short
    context = FakeContext(work, "auto", environ={"XDG_STATE_HOME": str(work), "XDG_RUNTIME_DIR": str(work / "run")})
    (work / "turnd").mkdir()
    with socket.socket(socket.AF_UNIX) as spare:
        spare.bind(os.path.relpath(context.policy.paths.spare_socket))
        assert (await shell.sh(context, "ls -A turnd; test -S turnd/turnd.sock")).code == 1


async def test_a_keeper_carries_nothing_from_one_command_to_the_next(shell, auto):
    auto.umask = 0o077
    keepers = {(await shell.sh(auto, "echo $PPID; kill -USR1 $$")).stdout for _ in range(8)}
    assert len(keepers) < 8
    await shell.sh(auto, "kill -KILL -1")
    auto.umask = None
    for _ in range(4):
        assert (await shell.sh(auto, "umask; ls /proc/self/fd")).stdout.split() == ["0022", "0", "1", "2", "3"]


async def test_a_program_that_the_systems_folders_link_to_is_shown(tmp_path):
    put(tmp_path / "tool/bin/tool")
    (tmp_path / "usr/local/bin").mkdir(parents=True)
    (tmp_path / "usr/local/bin/tool").symlink_to(tmp_path / "tool/bin/tool")
    environ = {"PATH": f"{tmp_path}/usr/local/bin"}
    assert toolchains(environ, f"{tmp_path}/home", [f"{tmp_path}/usr"], []) == [f"{tmp_path}/tool/bin"]


async def test_a_config_folder_in_the_workspace_cannot_be_made_or_swapped(shell, work):
    context = FakeContext(work, "auto", environ={"XDG_CONFIG_HOME": str(work / "a/b")})
    await shell.sh(context, "mv a/b c; mv a d; mkdir -p a/b/turnd .turnd; touch a/b/turnd/config.toml a/b/other")
    assert os.listdir(work / "a/b/turnd") == []
    assert (work / "a/b/other").exists()
    assert not (work / ".turnd").exists()


async def test_jobs_pass_to_the_next_daemon_with_their_jail_output_and_code(shell, auto, work, nursery):
    port, yolo = free_port(), FakeContext(work, "yolo")
    await serve(shell, auto, port)
    line = "echo before; until test -e go; do sleep 0.01; done; seq 50000; exit 7"  # more than a pipe holds
    jobs = [(await shell.sh(context, line, background=True)).job for context in (auto, yolo)]
    state, descriptors = await shell.hand_over()
    shell.kill()
    put(work / "go")
    successor = Shell(nursery, Keepers(nursery), Jail())
    successor.take_over(json.loads(json.dumps(state)), descriptors, auto.policy)
    for job in jobs:
        await successor.job_ended(job)
    assert ["exit code 7" in line for line in successor.news()] == [True, True]
    assert successor.news() == []
    for job in jobs:
        result = await successor.job(auto, job)
        assert (result.code, result.stdout.split()) == (7, ["before", *map(str, range(1, 50001))])
    assert await greeting(port) == b"from the jail"
    assert (await successor.sh(auto, f"cat < /dev/tcp/127.0.0.1/{port}")).stdout == "from the jail"
    pids = successor.pids()
    for descriptor in (await successor.hand_over())[1]:  # and nobody takes them over
        os.close(descriptor)
    await eventually(lambda: not any(map(is_running, pids)))


async def test_without_namespaces_commands_ask_until_the_remedy_is_applied(work, tmp_path, nursery, monkeypatch):
    real = jail.system_program("bwrap")
    put(tmp_path / "bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1", 0o755)
    put(tmp_path / "kernel/apparmor_restrict_unprivileged_userns", "1\n")
    monkeypatch.setattr(jail, "RETRY_SECONDS", 0)
    shell, context = Shell(nursery, Keepers(nursery), Jail(str(tmp_path))), FakeContext(work, "auto")
    for program, cause in ((None, "not installed"), (str(tmp_path / "bwrap"), "apparmor_parser")):
        monkeypatch.setattr(jail, "system_program", lambda name, program=program: program)
        with pytest.raises(ToolError, match="denied"):
            await shell.sh(context, "touch made")
        assert cause in context.approvals[-1][1].reason
    monkeypatch.setattr(jail, "system_program", lambda name: real)
    assert (await shell.sh(context, "touch made")).code == 0


async def test_a_git_folder_that_is_a_symlink_cannot_be_protected_so_commands_ask(shell, auto, work):
    os.symlink("elsewhere", work / ".git")
    with pytest.raises(ToolError, match="denied"):
        await shell.sh(auto, "true")
    assert "symlink" in auto.approvals[0][1].reason
