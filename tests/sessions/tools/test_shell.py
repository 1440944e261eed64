import os
import tracemalloc

import pytest
import trio
import trio.testing

from protocol.events import ActionOutput
from sessions.settings.schema import Permissions, ProviderSettings, Settings
from sessions.tools.function import ToolError
from sessions.tools.shell.functions import MOST_JOBS
from sessions.tools.shell.results import ShResult, plain, show
from tests.support.tools import FakeContext, eventually, is_running, pid_in

ENDLESS = "trap '' TERM; setsid sleep 600 & echo $! > escaped; echo $$ > shell; while :; do sleep 1; done"


@pytest.fixture
def yolo(tmp_path):
    return FakeContext(tmp_path, "yolo")


async def test_a_command_gives_its_code_and_output_and_shows_as_an_action(shell, yolo, tmp_path):
    (tmp_path / "sub").mkdir()
    command = r"pwd; printf 'é\xff' >&2; exit 3"
    assert await shell.sh(yolo, command, cwd="sub") == ShResult(3, f"{tmp_path}/sub\n", "é\ufffd")
    started, ended = yolo.events
    assert (started.action.kind, started.action.title) == ("execute", command)
    assert (ended.output, ended.failed) == (f"{tmp_path}/sub\né\ufffd", True)
    assert ended.exit_code == 3


async def test_a_command_starts_with_default_signals_and_no_stray_descriptors(shell, yolo):
    result = await shell.sh(yolo, "yes | head -1; ls /proc/$$/fd; kill -TERM $$")
    assert result == ShResult(143, "y\n0\n1\n2\n", "")


async def test_a_refused_command_does_not_run(shell, tmp_path):
    with pytest.raises(ToolError, match="denied"):
        await shell.sh(FakeContext(tmp_path), "touch ran")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("padding", [0, 20_000])
async def test_short_and_long_commands_are_judged_alike(shell, tmp_path, padding):
    context = FakeContext(tmp_path, "yolo", Settings(permissions=Permissions(deny=["sh(touch *)"])))
    start = "true" + " a" * padding
    assert (await shell.sh(context, f"{start}; echo ran")).stdout == "ran\n"
    with pytest.raises(ToolError, match="denied"):
        await shell.sh(context, f"{start}; touch ran")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize(
    ("command", "cwd", "cause"),
    [("a\0", ".", "NUL"), ("a" * 200_000, ".", "128 KiB"), ("ls", "none", "no such folder")],
    ids=["nul", "long", "cwd"],
)
async def test_a_command_that_cannot_start_names_the_cause(shell, yolo, command, cwd, cause):
    with pytest.raises(ToolError, match=cause):
        await shell.sh(yolo, command, cwd=cwd)


async def test_provider_keys_are_withheld_unless_passed(shell, tmp_path):
    providers = {name: ProviderSettings("anthropic", "http://unused", api_key_env=name) for name in ("KEPT", "PASSED")}
    settings = Settings(providers=providers, permissions=Permissions(pass_env=("PASSED",)))
    context = FakeContext(tmp_path, "yolo", settings, environ={"KEPT": "key-one", "PASSED": "key-two"})
    output = (await shell.sh(context, "env")).stdout
    assert "PASSED=key-two" in output
    assert "key-one" not in output


@pytest.mark.needs("git")
async def test_nothing_waits_for_a_pager_an_editor_or_input(shell, tmp_path):
    context = FakeContext(tmp_path, "yolo", environ=dict.fromkeys(("PAGER", "EDITOR", "GIT_EDITOR"), "sleep 600 #"))
    commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty"
    result = await shell.sh(context, f"git init -q; {commit} -m one; git -p log --format=%s; cat; {commit}")
    assert (result.code, result.stdout) == (1, "one\n")


async def test_it_returns_when_the_shell_exits_and_kill_ends_what_was_left(shell, yolo):
    left = int((await shell.sh(yolo, "setsid sleep 600 & echo $!")).stdout)
    assert is_running(left)
    shell.kill()
    await eventually(lambda: not is_running(left))


async def test_endless_output_takes_bounded_memory_and_the_cut_is_stated(shell, yolo):
    tracemalloc.start()
    try:
        result = await shell.sh(yolo, "echo head; head -c 100000000 /dev/zero; echo tail")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.stdout.startswith("head\n")
    assert result.stdout.endswith("tail\n")
    assert "98,951,434 bytes cut" in result.stdout
    assert peak < 10 << 20


async def test_cancel_kills_an_endless_loop_and_all_that_it_started(shell, yolo, tmp_path):
    async with trio.open_nursery() as turn:
        turn.start_soon(shell.sh, yolo, ENDLESS)
        pids = [await pid_in(tmp_path / name) for name in ("shell", "escaped")]
        turn.cancel_scope.cancel()
    await eventually(lambda: not any(map(is_running, pids)))
    assert yolo.events[-1].output == "cancelled"
    assert (await shell.sh(yolo, "echo next")).stdout == "next\n"


async def test_the_timeout_starts_after_approval_and_keeps_the_output(shell, tmp_path, mock_clock):
    def approve_after_an_hour():
        mock_clock.jump(3600)
        nursery.start_soon(let_time_pass)
        return "allow_once"

    async def let_time_pass():
        await pid_in(tmp_path / "shell")
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(121)

    mock_clock.rate = 1
    async with trio.open_nursery() as nursery:
        context = FakeContext(tmp_path, answers=[approve_after_an_hour])
        result = await shell.sh(context, "echo so far; echo $$ > shell; sleep 600")
    assert (result.code, result.stdout, result.timed_out) == (124, "so far\n", True)
    assert "timeoutMs" in result.stderr


async def test_commands_run_concurrently_and_leave_no_descriptors(shell, yolo, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    await shell.sh(yolo, "true")
    descriptors = len(os.listdir("/proc/self/fd"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(shell.sh, yolo, "echo met > pipe")
        assert (await shell.sh(yolo, "cat pipe")).stdout == "met\n"
        for _ in range(40):
            nursery.start_soon(shell.sh, yolo, "true")
    await eventually(lambda: len(os.listdir("/proc/self/fd")) <= descriptors)


async def test_a_job_runs_on_and_each_read_gives_its_new_output(shell, yolo, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    command = "echo one; cat pipe; exit 5"
    job = (await shell.sh(yolo, command, background=True)).job
    assert [(status.id, status.command) for status in shell.jobs()] == [(job, command)]
    while not (early := await shell.job(yolo, job, wait_ms=10)).stdout:
        pass
    assert early == ShResult(None, "one\n", "", job=job)
    await shell.sh(yolo, "echo two > pipe")
    assert await shell.job(yolo, job, wait_ms=60_000) == ShResult(5, "two\n", "", job=job)
    await eventually(lambda: not shell.jobs())


async def test_jobs_are_limited_and_can_be_killed(shell, yolo):
    jobs = [(await shell.sh(yolo, "sleep 600", background=True)).job for _ in range(MOST_JOBS)]
    with pytest.raises(ToolError, match="running already"):
        await shell.sh(yolo, "sleep 600", background=True)
    assert (await shell.job(yolo, jobs[0], kill=True, wait_ms=60_000)).code == 143
    await eventually(lambda: [status.id for status in shell.jobs()] == jobs[1:])
    shell.kill()
    with pytest.raises(ToolError, match="no job"):
        await shell.job(yolo, jobs[1])


@pytest.mark.parametrize(
    ("raw", "text"),
    [
        ("\x1b[1;31mred\x1b[0m \x1b]8;;http://a\x07link\x1b]8;;\x1b\\", "red link"),
        ("".join(f"\r{done} of 5000" for done in range(5001)) + "\ndone\n", "5000 of 5000\ndone\n"),
        ("1%\r2%\r", "2%"),
        ("one\x1b[2K\x1b[1Gtwo\n", "two\n"),
        ("a\r\nb\r\n1\r2\n", "a\r\nb\r\n2\n"),
        ("data\0\r\x1b[0m", "data\0\r\x1b[0m"),
    ],
    ids=["codes", "progress", "trailing", "column", "crlf", "binary"],
)
def test_output_is_what_a_terminal_would_leave(raw, text):
    assert plain(raw) == text


async def test_a_reader_gets_plain_text_and_the_exit_code(shell, yolo):
    shown = show(await shell.sh(yolo, r"printf '1\r\033[32m2\033[0m'; echo bad >&2; exit 3"))
    assert (shown.text, shown.failed) == ("2\nbad\n[exit code 3]", True)


async def test_no_part_of_a_secret_shows_at_a_cut_or_between_two_reads(shell, yolo, tmp_path):
    yolo.secrets.add(secret := "sk-Zq81xYw72Vu63Ts54Rr")
    fill = f"head -c {(1 << 19) - 11} /dev/zero | tr '\\0' ."
    result = await shell.sh(yolo, f"{fill}; printf %s {secret}; {fill}; printf %s {secret}; {fill}")
    assert "bytes cut" in result.stdout
    assert secret[:6] not in result.stdout
    assert secret[-6:] not in result.stdout
    os.mkfifo(tmp_path / "go")
    job = (await shell.sh(yolo, f"printf 'a {secret[:11]}'; cat go; echo {secret[11:]}", background=True)).job
    while not (first := await shell.job(yolo, job, wait_ms=10)).stdout:
        pass
    await shell.sh(yolo, ": > go")
    assert (first.stdout, (await shell.job(yolo, job, wait_ms=60_000)).stdout) == ("a ", secret + "\n")


async def test_output_streams_in_bounded_events_and_is_kept_on_a_cancel(shell, yolo):
    def streamed():
        return [event.text for event in yolo.events if isinstance(event, ActionOutput)]

    async with trio.open_nursery() as turn:
        turn.start_soon(shell.sh, yolo, "seq 200000; echo last; sleep 600")
        await eventually(lambda: "last" in "".join(streamed()))
        turn.cancel_scope.cancel()
    assert streamed()[0].startswith("1\n2\n")
    assert max(map(len, streamed())) < 9000
    assert yolo.events[-1].output.endswith("200000\nlast\n[cancelled]")
