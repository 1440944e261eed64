"""The `sh` and `job` host functions, and the commands that a session has running."""

import math
import os
import shutil
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated

import trio
from msgspec import Meta, Struct

from protocol.events import Action
from protocol.methods import JobStatus
from sessions.settings.schema import DAY_MS
from sessions.tools.clipping import clip
from sessions.tools.files.disk import locate, worded
from sessions.tools.function import HostFunction, ToolContext, ToolError, new_action_id, performing
from sessions.tools.shell.command import OUTPUT_BYTES, Command
from sessions.tools.shell.environ import command_environ
from sessions.tools.shell.jail import Jail, system_program
from sessions.tools.shell.keepers import Keepers

TIMEOUT_MS = 120_000
SHORT_COMMAND = 4 << 10  # judging a longer one could hold up the event loop
LONGEST_COMMAND = 128 * 1024 - 1  # Linux's limit for one argument
MOST_AT_ONCE = 32  # further commands wait for a place
MOST_JOBS = 16  # running; as many finished ones are remembered
SHOWN_CHARACTERS = 16_000

SH_DOC = f"""\
Run a bash command in the workspace, with no input or terminal. A failure is a non-zero `code`, not an exception. \
`timeoutMs` defaults to {TIMEOUT_MS}. For a server or a long build set `background`, and follow it with `job`.

Each call is a new shell: `cd` and variables do not carry over. Of each stream the first and last \
{OUTPUT_BYTES >> 11} KiB are kept. The call returns when the shell exits, and output from anything that it left \
running is not read. A background job has no timeout unless you give one, and outlives the turn.

In auto mode a command runs in a jail: no network (each command has a loopback of its own), writes only in the \
workspace and /tmp, and .git read-only. If it needs more, set `unjailed`, which asks the user."""
JOB_DOC = f"""\
Get a background job's new output, and its `code` once it has ended. `waitMs` waits for the end; `kill` ends it.

A session can run {MOST_JOBS} jobs. They end when the daemon stops."""

Timeout = Annotated[int, Meta(ge=1, le=DAY_MS)]
Wait = Annotated[int, Meta(ge=0, le=DAY_MS)]


class ShResult(Struct, rename="camel", omit_defaults=True):
    code: int | None  # None while a job runs
    stdout: str
    stderr: str
    timed_out: bool = False
    job: int | None = None


class Shell:
    """One for each cached session. `nursery` owns its commands: cancelling it kills them."""

    def __init__(self, nursery: trio.Nursery, keepers: Keepers, jail: Jail) -> None:
        self._nursery = nursery
        self._keepers = keepers
        self._jail = jail
        self.commands: set[Command] = set()  # with a process left
        self._jobs: dict[int, Command] = {}
        self._last_job = 0
        self._places = trio.Semaphore(MOST_AT_ONCE)
        self._temp: tuple[str, trio.Event] | None = None
        self.functions = (HostFunction("sh", self.sh, SH_DOC), HostFunction("job", self.job, JOB_DOC))

    def jobs(self) -> list[JobStatus]:
        return [JobStatus(id, job.text) for id, job in self._jobs.items() if not job.gone.is_set()]

    def kill(self) -> None:
        """Kill every command and job, and remove the jail's temp folder. Both finish shortly after this returns."""
        for command in self.commands:
            command.kill()
        self._jobs.clear()
        if self._temp:
            self._temp[1].set()
            self._temp = None

    async def sh(
        self,
        context: ToolContext,
        command: str,
        *,
        timeout_ms: Timeout | None = None,
        cwd: str = ".",
        background: bool = False,
        unjailed: bool = False,
    ) -> ShResult:
        if "\0" in command or not command.strip():
            raise ToolError("the command is empty or holds a NUL character")
        if len(command.encode()) > LONGEST_COMMAND:
            raise ToolError("the command is over 128 KiB; write it to a script and run that")
        cwd = locate(context, cwd).resolved
        no_jail = "it would run outside the jail"
        if context.policy.mode == "auto" and not unjailed:
            no_jail = await self._jail.obstacle(context.workspace)
        judge = partial(context.policy.command, command, cwd, no_jail)
        is_short = len(command) <= SHORT_COMMAND
        decision = judge() if is_short else await trio.to_thread.run_sync(judge, abandon_on_cancel=True)
        action = Action(new_action_id(), "execute", command, None if cwd == context.workspace else cwd)
        seconds = (timeout_ms or (math.inf if background else TIMEOUT_MS)) / 1000
        running = Command(command)
        async with performing(context, action, decision) as report, self._places:
            if not os.path.isdir(cwd):
                raise ToolError(f"cannot run in {cwd}: no such folder")
            job = self._add_job(running) if background else None
            try:
                with worded("cannot start the command"):
                    await self._nursery.start(self._run, running, context, cwd, decision.jailed, seconds)
                if not job:
                    await running.exited.wait()
                    if decision.jailed:
                        await running.stop()  # a jail ends with its shell; the next call must not see it half gone
            except BaseException:
                await running.stop()
                raise
            result = ShResult(None, "", "", job=job) if job else _result(running, None)
            report.output = f"started as job {job}" if job else _summary(context, result)
            report.failed = not job and result.code != 0
        return result

    async def job(self, context: ToolContext, id: int, *, kill: bool = False, wait_ms: Wait = 0) -> ShResult:
        job = self._jobs.get(id)
        if not job:
            raise ToolError(f"there is no job {id}; this session has: {', '.join(map(str, self._jobs)) or 'none'}")
        if kill:
            await context.before_side_effect()
            await job.stop()
        with trio.move_on_after(wait_ms / 1000):
            await job.exited.wait()
        return _result(job, id)

    def _add_job(self, command: Command) -> int:
        finished = [id for id, job in self._jobs.items() if job.gone.is_set()]
        if len(self._jobs) - len(finished) >= MOST_JOBS:
            raise ToolError(f"{MOST_JOBS} jobs are running already; end one with job(id, {{kill: true}})")
        for id in finished[:-MOST_JOBS]:
            del self._jobs[id]
        self._last_job += 1
        self._jobs[self._last_job] = command
        return self._last_job

    async def _run(
        self,
        command: Command,
        context: ToolContext,
        cwd: str,
        jailed: bool,
        seconds: float,
        task_status: trio.TaskStatus[None],
    ) -> None:
        argv = [system_program("bash") or "/bin/sh", "-c", command.text]
        with ExitStack() as cleanup:
            self.commands.add(command)
            cleanup.callback(self.commands.remove, command)
            cleanup.callback(command.gone.set)
            if jailed:
                argv = cleanup.enter_context(self._jail.around(context, cwd, self._temp_folder())) + argv
            child = await self._keepers.spawn(argv, cwd, command_environ(context) | {"PWD": cwd})
            del context  # a job must not keep its turn in memory
            task_status.started()
            await command.watch(child, seconds)

    def _temp_folder(self) -> str:
        if not self._temp or not os.path.isdir(self._temp[0]):  # the system cleans /tmp under long sessions
            unwanted = self._temp[1] if self._temp else trio.Event()
            self._temp = tempfile.mkdtemp(prefix="turnd-"), unwanted
            self._nursery.start_soon(self._remove_when_unwanted, *self._temp)
        return self._temp[0]

    async def _remove_when_unwanted(self, folder: str, unwanted: trio.Event) -> None:
        try:
            await unwanted.wait()
            for command in list(self.commands):
                await command.gone.wait()
        finally:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(_remove_tree, folder)


def _remove_tree(folder: str) -> None:
    """Best effort, since the system cleans /tmp too. Build tools leave folders that are read-only."""
    with suppress(OSError, RecursionError):
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    os.chmod(path, 0o700)
        shutil.rmtree(folder)


def _result(command: Command, job: int | None) -> ShResult:
    ended = command.exited.is_set()
    stdout, stderr = command.stdout.take(not ended), command.stderr.take(not ended)
    if ended and command.timed_out:
        stderr += "\n[timed out and killed; pass a larger timeoutMs, or background: true]"
    elif ended and command.code is None:
        stderr += "\n[turnd lost track of the command: its keeper process was killed]"
    code = 124 if command.timed_out else -1 if command.code is None else command.code  # 124 as with timeout(1)
    return ShResult(code if ended else None, stdout, stderr, command.timed_out, job)


def _summary(context: ToolContext, result: ShResult) -> str:
    output = clip(context.redact(result.stdout + result.stderr), SHOWN_CHARACTERS)
    return f"{output.rstrip()}\n[exit code {result.code}]".lstrip() if result.code else output
