"""The `sh` and `job` host functions, and the commands that a session has running."""

import math
import os
from contextlib import AsyncExitStack
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import trio
from msgspec import Meta

from protocol.events import Action
from protocol.methods import JobStatus
from protocol.paths import Paths
from sessions.policy.decision import Decision, Place
from sessions.policy.policy import Policy
from sessions.settings.schema import DAY_MS
from sessions.system.importing import import_in_thread
from sessions.system.programs import system_program
from sessions.tools.clipping import clip
from sessions.tools.files.disk import is_in_temp, locate, worded
from sessions.tools.function import HostFunction, ToolContext, ToolError, performing
from sessions.tools.shell.command import KILL_SECONDS, OUTPUT_BYTES
from sessions.tools.shell.environ import command_environ
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.keepers import Child, Keepers, spawn
from sessions.tools.shell.results import LiveOutput, ShResult, output_of, show, take_text
from sessions.tools.shell.runs import Run, SavedRun, SavedShell
from sessions.tools.shell.temp import jail_folder, unpublished_copies

if TYPE_CHECKING:
    from sessions.tools.shell.jailing.live import LiveJail

TIMEOUT_MS = 120_000
SHORT_COMMAND = 4 << 10  # judging a longer one could hold up the event loop
LONGEST_COMMAND = 128 * 1024 - 1  # Linux's limit for one argument
MOST_AT_ONCE = 32  # further commands wait for a place
MOST_JOBS = 16  # running; as many finished ones are remembered
SHOWN_CHARACTERS = 16_000
ENDING_MS = 5_000  # a cell outlasts its command's timeout by this, so that the output gets back

SH_DOC = f"""\
Run a bash command in the workspace, with no input or terminal. Each call is a new shell. `timeoutMs` defaults to \
{TIMEOUT_MS}. For a server or a long build set `background`, and follow the job with `wait`. If the result says that \
the jail was in the way, `unjailed` asks the user to run it outside.

A failure is a non-zero `code`, not an exception. Colour codes and overwritten progress lines are removed. Of each \
stream the first and last {OUTPUT_BYTES >> 11} KiB are kept. The call returns when the shell exits, and output from \
anything that it left running is dropped. A job has no timeout unless you give one, and outlives the turn.

In auto mode a command runs in a jail. It writes only to the workspace, the session's /tmp and a private home. \
Commands share one loopback, and reach other hosts through $HTTPS_PROXY. Local git works; its config and hooks are \
read-only."""
JOB_DOC = f"""\
Get a background job's new output, and its `code` once it has ended. `waitMs` waits for the end; `kill` ends it.

A session can run {MOST_JOBS} jobs. They outlive a restart of the daemon, but not its stop."""

Timeout = Annotated[int, Meta(ge=1, le=DAY_MS)]
Wait = Annotated[int, Meta(ge=0, le=DAY_MS)]


class Shell:
    """One for each cached session. `nursery` owns its commands: cancelling it kills them."""

    def __init__(self, nursery: trio.Nursery, keepers: Keepers, jail: Jail) -> None:
        self._nursery = nursery
        self._keepers = keepers
        self._jail = jail
        self._live: LiveJail | None = None
        self._closing: LiveJail | None = None
        self.commands: set[Run] = set()  # with a process left
        self._jobs: dict[int, Run] = {}
        self._last_job = 0
        self._places = trio.Semaphore(MOST_AT_ONCE)
        self._git_turn = trio.Lock()  # two copies of a git folder could not both be published
        self.functions = (HostFunction("sh", self.sh, SH_DOC, show), HostFunction("job", self.job, JOB_DOC))

    def jobs(self) -> list[JobStatus]:
        return [JobStatus(id, job.text) for id, job in self._jobs.items() if not job.gone.is_set()]

    def running_jobs(self) -> list[JobStatus]:
        """Without those whose shell has exited, which `jobs` lists until their last process is gone."""
        return [job for job in self.jobs() if not self._jobs[job.id].exited.is_set()]

    @property
    def remembers_jobs(self) -> bool:
        return bool(self._jobs)

    def disarm(self) -> None:
        """Call it before something runs a script of the workspace outside the jail."""
        if self._live:
            self._live.disarm()

    def pids(self) -> list[int]:
        """The root of each tree of processes in the jail."""
        return [view.pid for view in self._live.views] if self._live else []

    async def loopback(self, port: int) -> trio.socket.SocketType | None:
        """A connection to what a jailed command serves on this port, if any does."""
        return await self._live.loopback.connect(port) if self._live and self._live.loopback else None

    async def job_ended(self, id: int) -> None:
        if job := self._jobs.get(id):
            await job.exited.wait()

    def news(self) -> list[str]:
        """A line for each job that has ended since the model last heard of it."""
        ended = {id: job for id, job in self._jobs.items() if job.exited.is_set() and not job.is_told}
        for job in ended.values():
            job.is_told = True
        return [
            f"Job {id} ({job.text.strip().splitlines()[0]}) ended with exit code {job.shown_code}; "
            "`wait` gives its output."
            for id, job in ended.items()
        ]

    def kill(self) -> None:
        """Kill every command and job, and the jail. They are gone shortly after this returns."""
        for command in self.commands:
            command.kill()
        self._jobs.clear()
        if self._live:
            self._nursery.start_soon(_close_after, list(self.commands), self._live)
            self._closing, self._live = self._live, None

    async def wait_closed(self) -> None:
        """After `kill`."""
        for command in list(self.commands):
            await command.gone.wait()
        if self._closing:
            await self._closing.gone.wait()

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
        location = locate(context, cwd)
        cwd = location.resolved
        decision = await self._judge(context, command, cwd, unjailed)
        action = Action(context.action_id(), "execute", command, None if cwd == context.workspace else cwd)
        run = Run(command, (timeout_ms or (math.inf if background else TIMEOUT_MS)) / 1000)
        run.cwd = location.shown if decision.jailed and is_in_temp(context, cwd) else cwd
        async with performing(context, action, decision) as report, AsyncExitStack() as held:
            if not os.path.isdir(cwd):
                raise ToolError(f"cannot run in {location.shown}: no such folder")
            if decision.place == "git" and background:
                raise ToolError(
                    "nothing was run: git's changes in a job would stay unseen until the job ends. Run the git part "
                    "first, without `background` (`timeoutMs` gives it longer), and then start the rest as a job"
                )
            await held.enter_async_context(self._places)
            if decision.place == "git":
                await held.enter_async_context(self._git_turn)
            if timeout_ms and not background:
                context.extend_clock(timeout_ms + ENDING_MS)
            if decision.jailed and not self._live:
                await import_in_thread("sessions.tools.shell.jailing.live")
            run.secret_files = await context.learn_secrets(command, cwd)
            job = self._add_job(run) if background else None
            try:
                with worded("cannot start the command"):
                    await self._nursery.start(self._run, run, context, decision.place, background)
            except BaseException:
                self._jobs.pop(job or 0, None)
                await run.stop()
                raise
            if job:
                report.output = f"started as job {job}"
                return ShResult(None, "", "", job=job)
            try:
                await _follow(context, run, action.id)
            except trio.Cancelled:
                await run.stop()
                with trio.move_on_after(KILL_SECONDS, shield=True):
                    if output := _summary(context, await self._result(context, run, None, wait=False)):
                        report.output = f"{output.rstrip()}\n[cancelled]"
                        context.remind(f"A command was stopped before its end. Its output so far:\n{output}")
                raise
            except BaseException:
                await run.stop()
                raise
            result = await self._result(context, run, None, wait=True)
            report.output, report.failed, report.exit_code = _summary(context, result), result.code != 0, result.code
        return result

    async def job(self, context: ToolContext, id: int, *, kill: bool = False, wait_ms: Wait = 0) -> ShResult:
        job = self._jobs.get(id)
        if not job:
            raise ToolError(f"there is no job {id}; this session has: {', '.join(map(str, self._jobs)) or 'none'}")
        if kill:
            await context.before_side_effect()
            await job.stop()
        if wait_ms:
            context.extend_clock(wait_ms + ENDING_MS)
        with trio.move_on_after(wait_ms / 1000):
            await job.exited.wait()
        return await self._result(context, job, id, wait=False)

    def attend(self, context: ToolContext) -> None:
        """Let this turn's rules and user decide on the connections of jobs from earlier ones."""
        for run in self.commands:
            if self._live and run.stay:
                self._live.attend(context, run.stay)

    async def hand_over(self) -> tuple[Any, list[int]]:
        """Let go of the jobs, which run on for as long as the descriptors are held. None if there has been no job."""
        descriptors: list[int] = []

        def keep(more: list[int]) -> list[int]:
            descriptors.extend(more)
            return list(range(len(descriptors) - len(more), len(descriptors)))

        ids = {job: id for id, job in self._jobs.items()}
        runs = [*ids, *(run for run in self.commands if run not in ids and run.exited.is_set())]
        if not runs:
            return None, []
        released = [(run, *await run.release()) for run in runs]
        self._jobs, live, self._live = {}, self._live, None
        saved = []
        for run, command, held in released:
            stay = live.save_stay(run.stay) if live and run.stay and held else None
            saved.append(SavedRun(command, ids.get(run), run.cwd, run.is_told, keep(held), stay))
        state = SavedShell(saved, self._last_job, live.hand_over(keep) if live else None)
        return msgspec.to_builtins(state, str_keys=True), descriptors

    def take_over(self, state: Any, descriptors: list[int], policy: Policy) -> None:
        """On a new shell, which then owns the descriptors. Connections go by `policy` until a turn attends."""
        saved = msgspec.convert(state, SavedShell, str_keys=True)
        self._last_job = saved.last_job
        live = self._jailed() if saved.jail else None
        if live and saved.jail:
            live.take_over(saved.jail, descriptors, policy)
        for each in saved.runs:
            run = Run.restored(each.command)
            run.cwd, run.is_told = each.cwd, each.is_told
            if each.job:
                self._jobs[each.job] = run
            if not each.descriptors:
                run.exited.set()
                run.gone.set()
                continue
            run.stay = live.resume_stay(each.stay) if live and each.stay else None
            self.commands.add(run)
            self._nursery.start_soon(self._watch, run, Child.adopt(*(descriptors[at] for at in each.descriptors)), live)

    async def _judge(self, context: ToolContext, command: str, cwd: str, unjailed: bool) -> Decision:
        no_jail = "" if context.policy.mode == "yolo" else await self._jail.obstacle(context.workspace)
        if len(command) <= SHORT_COMMAND and not context.policy.hides_files:
            return context.policy.command(command, cwd, no_jail, unjailed)
        judge = context.policy.for_thread().command
        return await trio.to_thread.run_sync(judge, command, cwd, no_jail, unjailed, abandon_on_cancel=True)

    def _add_job(self, run: Run) -> int:
        finished = [id for id, job in self._jobs.items() if job.gone.is_set()]
        if len(self._jobs) - len(finished) >= MOST_JOBS:
            raise ToolError(f"{MOST_JOBS} jobs are running already; end one with job(id, {{kill: true}})")
        for id in finished[:-MOST_JOBS]:
            del self._jobs[id]
        self._last_job += 1
        self._jobs[self._last_job] = run
        return self._last_job

    def _jailed(self) -> "LiveJail":
        if self._live is None:
            from sessions.tools.shell.jailing.live import LiveJail  # it would add 4% to the daemon's start

            self._live = LiveJail(self._nursery, self._keepers, self._jail)
        return self._live

    async def _run(
        self, run: Run, context: ToolContext, place: Place, is_job: bool, task_status: trio.TaskStatus[None]
    ) -> None:
        argv = [system_program("bash") or "/bin/sh", "-c", run.text]
        live = None if place == "outside" else self._jailed()
        self.commands.add(run)
        try:
            if live:
                child, stay = await live.start(context, place, argv, run.cwd, run.secret_files)
                run.stay, run.free_seconds = stay, lambda: stay.visit.waited if stay.visit else 0
                if is_job:
                    live.to_background(stay)
            else:
                environ = command_environ(context) | {"PWD": run.cwd}
                child = await spawn(self._keepers.request, argv, run.cwd, environ, context.umask)
        except BaseException:
            self.commands.remove(run)
            run.gone.set()
            raise
        del context  # a job must not keep its turn in memory
        task_status.started()
        await self._watch(run, child, live)

    async def _watch(self, run: Run, child: Child, live: "LiveJail | None") -> None:
        async def on_exit() -> None:
            if live and run.stay:
                await live.exited(run.stay, child.has_processes)

        try:
            await run.watch(child, on_exit)
        finally:
            if live and run.stay and not run.is_released:
                await live.left(run.stay)
            self.commands.remove(run)
            run.gone.set()

    async def _result(self, context: ToolContext, run: Run, job: int | None, wait: bool) -> ShResult:
        await context.learn_secrets(run.text, run.cwd)
        ended = run.exited.is_set()
        run.is_told |= ended
        streams = run.stdout, run.stderr
        stdout, stderr = (take_text(each, context.secrets, not ended) for each in streams)
        code, notes = run.shown_code if ended else None, []
        if run.stay and self._live:
            notes = await self._live.notes(run.stay, f"{stdout[-2000:]}\n{stderr[-2000:]}", bool(code), wait)
        if ended and run.timed_out:
            notes.append("[timed out and killed; pass a larger timeoutMs, or background: true]")
        elif ended and run.code is None:
            notes.append("[turnd lost track of the command: its keeper process was killed]")
        if notes:
            stderr = "\n".join(filter(None, (stderr.rstrip("\n"), *notes)))
        return ShResult(code, stdout, stderr, run.timed_out, job)


async def finish_git_work(paths: Paths) -> None:
    """Publish what the commands of a killed daemon had done."""
    if await trio.to_thread.run_sync(unpublished_copies, temps := jail_folder(paths, "tmp")):
        await import_in_thread("sessions.tools.shell.jailing.leftovers")
        from sessions.tools.shell.jailing.leftovers import publish_leftovers  # seldom needed, and slow to import

        await trio.to_thread.run_sync(publish_leftovers, temps)


async def _follow(context: ToolContext, run: Run, action_id: str) -> None:
    """Wait for the shell's exit, and show clients the output meanwhile. A quick command sends none."""
    live = LiveOutput()
    live.add(run.stdout.save()[0] + run.stderr.save()[0])
    run.on_output = live.add
    try:
        await live.send(context, action_id, partial(context.learn_secrets, run.text, run.cwd), run.exited)
    finally:
        run.on_output = None


async def _close_after(commands: list[Run], live: "LiveJail") -> None:
    with trio.move_on_after(KILL_SECONDS):
        for command in commands:
            await command.gone.wait()
    await live.close()


def _summary(context: ToolContext, result: ShResult) -> str:
    return clip(context.redact(output_of(result)), SHOWN_CHARACTERS)
