"""The jail of one environment.

Its commands share a loopback, a /tmp and a private home. Those that need the same mounts share a view too, and so see
each other's processes. A line with git work has a view to itself, around a copy of the git folder.
"""

import os
import re
from collections.abc import Callable, Collection
from contextlib import suppress

import structlog
import trio
from msgspec import Struct, convert

from sessions.policy.decision import Place
from sessions.policy.git_files import committed
from sessions.policy.policy import Policy
from sessions.system.folders import is_within
from sessions.tools.function import ToolContext
from sessions.tools.shell.environ import jail_environ
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.jailing.gitcopy import GitCopy
from sessions.tools.shell.jailing.hints import hint
from sessions.tools.shell.jailing.leftovers import publish_leftovers, take_notes
from sessions.tools.shell.jailing.lookout import Lookout, SavedLookout
from sessions.tools.shell.jailing.loopback import Loopback
from sessions.tools.shell.jailing.mounts import Mount, Mounts
from sessions.tools.shell.jailing.plan import Needs, Plan, basis
from sessions.tools.shell.jailing.stay import SavedStay, Stay, discard
from sessions.tools.shell.jailing.survey import bound_sockets
from sessions.tools.shell.jailing.view import View
from sessions.tools.shell.keepers import Child, Keepers, spawn

IDLE_SECONDS = 120  # a view costs 8 MB to keep and 40 ms to start
FIRST_LOOK_SECONDS, LAST_LOOK_SECONDS = 0.02, 2  # between looks at what jobs do, growing from the last command on
END_SECONDS = 2
STASHES_UNTRACKED = re.compile(r"\bstash\b[^;&|\n]{0,500}\s(-[a-z]*u|--incl)")

Keep = Callable[[list[int]], list[int]]  # takes descriptors for the next daemon, and returns their indexes


class SavedJail(Struct):
    """Descriptors are given by their index."""

    views: list[tuple[dict[str, Mount], int, list[int]]]
    current: int | None
    network: int
    proxy: int
    proxy_environ: dict[str, str]
    brought_in: dict[int, int]
    opened: dict[int, int]
    lookout: SavedLookout


class LiveJail:
    """Its tasks run in `nursery`, until `close` or `hand_over`."""

    def __init__(self, nursery: trio.Nursery, keepers: Keepers, jail: Jail) -> None:
        self.loopback: Loopback | None = None
        self.views: list[View] = []
        self.gone = trio.Event()
        self._keepers = keepers
        self._jail = jail
        self._plan: Plan | None = None
        self._current: dict[Place, View] = {}
        self._stays: set[Stay] = set()
        self._building = trio.Lock()
        self._lookout = Lookout(lambda: any(stay.place != "readonly" and stay.has_processes for stay in self._stays))
        self._active = trio.Event()
        self._nursery = nursery
        self._looking_after = trio.CancelScope()
        nursery.start_soon(self._look_after)

    async def close(self) -> None:
        """Once its commands are gone."""
        with trio.move_on_after(END_SECONDS):
            for view in list(self.views):
                view.kill()
            for view in list(self.views):
                await view.gone.wait()
        if self._lookout.has_run:
            await self._lookout.refresh()
        self._end()

    def _end(self) -> None:
        self._looking_after.cancel()
        if self.loopback:
            self.loopback.close()
            self.loopback = None
        self.gone.set()

    async def start(
        self, context: ToolContext, place: Place, argv: list[str], cwd: str, secret_files: Collection[str]
    ) -> tuple[Child, Stay]:
        """The caller reports the shell's exit with `exited`, and the end of its processes with `left`."""
        async with self._building:
            plan = await self._planned(context)
            await self._lookout.before_command()
            mounts = await self._mounts(context, plan, place, secret_files)
            stay = await self._enter(context, plan, place, mounts, argv[-1], cwd)
            self._stays.add(stay)
            try:
                stay.mark_copies()
                proxy_port = 0
                if self.loopback and place != "readonly":
                    await self.loopback.prepare(context.policy.local_ports())
                    stay.visit, proxy_port = self.loopback.proxy.attend(context), self.loopback.proxy_port
                    self._lookout.has_run = True
                    acting = (os.path.join(context.workspace, ".turnd"), *context.policy.guarded)
                    stay.may_plant = [path for path in acting if mounts.is_writable(path) and not os.path.lexists(path)]
                environ = jail_environ(context, mounts.is_writable, plan.named_home, proxy_port) | {"PWD": cwd}
                return await spawn(stay.view.request, argv, cwd, environ, _umask(context)), stay
            except BaseException:
                await self.left(stay)
                raise

    def to_background(self, stay: Stay) -> None:
        stay.in_background = True
        # It may run for hours, in which the user may make a `.turnd`. That one counts only once they trust it.
        stay.may_plant = [path for path in stay.may_plant if not path.endswith("/.turnd")]
        if stay.visit:
            stay.visit.in_foreground = False
        self._active.set()

    def disarm(self) -> None:
        """Set aside the scripts that commands which still run have planted."""
        for stay in self._stays:
            self._lookout.set_aside_any(stay.may_plant)

    async def exited(self, stay: Stay, has_processes: bool) -> None:
        """Let git's changes through, and deal with what the command planted."""
        stay.has_processes = has_processes
        if stay.place == "readonly":
            return
        if stay.place == "git":
            await stay.publish()
        await self._lookout.after_command(stay.may_plant)
        if any(each.in_background for each in self._stays):
            await self._open_ports()

    async def left(self, stay: Stay) -> None:
        self._lookout.set_aside_any(stay.may_plant)
        self._stays.discard(stay)
        if stay.place == "git":
            await stay.publish()  # a command that was cancelled from above has not exited
            await discard(stay.copies)
        self._active.set()

    def attend(self, context: ToolContext, stay: Stay) -> None:
        """A job goes by the rules of the turn that follows it now."""
        if self.loopback and stay in self._stays:
            visit = self.loopback.proxy.attend(context)
            visit.in_foreground = False
            stay.visit = stay.visit or visit

    async def notes(self, stay: Stay, output: str, failed: bool, wait: bool) -> list[str]:
        """What the model has yet to be told. With `wait`, approvals that the command left open are awaited."""
        of_proxy = await stay.visit.outcome(wait, failed, output) if stay.visit else ""
        notes, stay.notes, self._lookout.notes = stay.notes + self._lookout.notes, [], []
        if self.loopback:
            notes, self.loopback.notes = notes + self.loopback.notes, []
        if not of_proxy and (guess := hint(output, stay.place, stay.view.mounts, stay.cwd, failed)):
            notes.append(guess)
        return [f"[{note}]" for note in notes] + of_proxy.splitlines()

    def save_stay(self, stay: Stay) -> SavedStay | None:
        if stay.view not in self.views:
            return None
        return SavedStay(stay.place, self.views.index(stay.view), stay.cwd, stay.copies, stay.may_plant)

    def hand_over(self, keep: Keep) -> SavedJail | None:
        """Let go of everything, without ending it. None if nothing of it could be of use."""
        loopback = self.loopback
        if not loopback or not loopback.proxy_listener or not self._stays:
            self._nursery.start_soon(self.close)
            return None
        views, self.views = self.views, []

        def copy(descriptor: int) -> int:
            return keep([os.dup(descriptor)])[0]

        current = self._current.get("jail")
        saved = SavedJail(
            [(view.mounts.table, view.pid, keep(view.release())) for view in views],
            views.index(current) if current in views else None,
            copy(loopback.network),
            copy(loopback.proxy_listener.fileno()),
            dict(loopback.proxy.environ),
            {port: copy(listener.fileno()) for port, listener in loopback.brought_in.items()},
            {port: copy(listener.fileno()) for port, listener in loopback.opened.items()},
            self._lookout.save(),
        )
        self._end()
        return saved

    def take_over(self, state: object, descriptors: list[int], policy: Policy) -> None:
        saved = convert(state, SavedJail, str_keys=True)

        def listener(index: int) -> trio.socket.SocketType:
            return trio.socket.socket(fileno=descriptors[index])

        for table, pid, indexes in saved.views:
            self._own(View.adopt(Mounts(table), pid, [descriptors[index] for index in indexes]))
        if saved.current is not None:
            self._current["jail"] = self.views[saved.current]
        self.loopback = Loopback(self._nursery, self._keepers, descriptors[saved.network])
        self.loopback.proxy.go_by(policy, saved.proxy_environ)
        self.loopback.serve_proxy(listener(saved.proxy))
        for port, index in saved.brought_in.items():
            self.loopback.bring_in(port, listener(index))
        for port, index in saved.opened.items():
            self.loopback.open_outside(port, listener(index))
        self._lookout.restore(saved.lookout)

    def resume_stay(self, state: object) -> Stay:
        saved = convert(state, SavedStay)
        stay = Stay(saved.place, self.views[saved.view], saved.cwd, saved.copies)
        stay.may_plant = saved.may_plant
        self._stays.add(stay)
        self.to_background(stay)
        return stay

    async def _planned(self, context: ToolContext) -> Plan:
        plan = self._plan
        is_there = plan is not None and os.path.isdir(plan.private_home) and os.path.isdir(plan.temp)
        if plan is None or not is_there or not self.views or plan.basis != basis(context):
            self._plan = plan = await trio.to_thread.run_sync(Plan, context, abandon_on_cancel=True)
            self._lookout.cover(plan.writable, [plan.temp, plan.private_home])
            await trio.to_thread.run_sync(publish_leftovers, os.path.dirname(plan.temp))
            self._lookout.notes += take_notes(plan.temp)
        return plan

    async def _mounts(self, context: ToolContext, plan: Plan, place: Place, secret_files: Collection[str]) -> Mounts:
        policy, survey = context.policy, self._lookout.survey

        def denied() -> list[list[str]]:
            return [policy.denied_paths(kind) + (policy.denied_files(kind) or []) for kind in ("read", "write")]

        may_walk = policy.denies("read") or policy.denies("write")
        unread, unwritten = await trio.to_thread.run_sync(denied, abandon_on_cancel=True) if may_walk else ([], [])
        read_only, unkept = place == "readonly", set(context.unkept_files)
        if place == "git" and unkept:  # or a switch or a rebase would stop halfway at a test's key
            unkept -= await trio.to_thread.run_sync(committed, plan.root, unkept, abandon_on_cancel=True)
        needs = Needs(
            read_only,
            list(survey.repositories.values()),
            shown=policy.readable,
            kept=() if read_only else [*policy.guarded, *unwritten, *sorted(unkept)],
            denied=unread,
            masked=secret_files if read_only else (),  # the user's own programs need theirs
            sockets=() if plan.guards_sockets else bound_sockets(survey.sockets),
        )
        return plan.known_mounts(needs) or await trio.to_thread.run_sync(plan.mounts, needs, abandon_on_cancel=True)

    async def _enter(self, context: ToolContext, plan: Plan, place: Place, mounts: Mounts, line: str, cwd: str) -> Stay:
        if place == "git" and (copies := self._copies(context, plan, mounts, line, cwd)):
            mounts = Mounts(mounts.table)
            try:
                for copy in copies:
                    await trio.to_thread.run_sync(copy.make, mounts)
                    if STASHES_UNTRACKED.search(line):  # or it would stop halfway; `git add` is to see them
                        await trio.to_thread.run_sync(copy.ignore_guarded, mounts)
                return Stay(place, await self._start_view(mounts, place), cwd, copies)
            except BaseException:
                await discard(copies)
                raise
        place = "jail" if place == "git" else place
        view = self._current.get(place)
        if view is None or view.gone.is_set() or view.mounts.table != mounts.table:
            if view:
                self._current.pop(place).retire()
            view = self._current[place] = await self._start_view(mounts, place)
        return Stay(place, view, cwd, [])

    def _copies(self, context: ToolContext, plan: Plan, mounts: Mounts, line: str, cwd: str) -> list[GitCopy]:
        """Of the repository around the workspace, and each nested one that the line may mean, outermost first."""
        meant = {
            each.common: each
            for each in plan.repositories(self._lookout.survey.repositories.values())
            if each.root == plan.root or is_within(cwd, each.root) or os.path.basename(each.root) in line
            if each.is_real and is_within(each.own, each.common) and mounts.shows(each.common)
        }
        return [
            GitCopy(meant[common], f"{plan.temp}.{os.urandom(4).hex()}", _umask(context)) for common in sorted(meant)
        ]

    async def _start_view(self, mounts: Mounts, place: Place) -> View:
        await trio.to_thread.run_sync(mounts.make_way, self._lookout.private)
        shared = self.loopback.network if self.loopback and place != "readonly" else None
        try:
            view, network = await View.start(self._keepers, self._jail.bwrap, mounts, shared)
        except OSError:
            self._jail.doubt()
            raise
        if self.loopback or place == "readonly":
            os.close(network)
        else:
            self.loopback = Loopback(self._nursery, self._keepers, network)
        self._own(view)
        return view

    def _own(self, view: View) -> None:
        async def watch() -> None:
            await view.watch()
            with suppress(ValueError):  # handed over
                self.views.remove(view)

        self.views.append(view)
        self._nursery.start_soon(watch)

    async def _open_ports(self) -> None:
        try:
            if self.loopback:
                await self.loopback.open_ports()
        except (OSError, trio.ClosedResourceError) as error:
            structlog.get_logger().warning("cannot open a jail's ports", error=str(error))

    async def _look_after(self) -> None:
        """Follow what runs in the background, and end the views that nothing has used for a while."""
        try:
            with self._looking_after:
                pause = FIRST_LOOK_SECONDS
                while True:
                    pause = await self._look(pause)
        finally:
            await self._lookout.rest()

    async def _look(self, pause: float) -> float:
        """Returns the next pause."""
        has_jobs = any(stay.in_background for stay in self._stays)
        self.disarm()
        if self._lookout.has_run and (self._lookout.is_due if has_jobs else not self._stays):
            await self._lookout.refresh()
        if has_jobs or (self.loopback and self.loopback.opened):
            await self._open_ports()
        with trio.move_on_after(pause if has_jobs else IDLE_SECONDS if self._current else float("inf")):
            await self._active.wait()
        if self._active.is_set():
            self._active = trio.Event()
            return FIRST_LOOK_SECONDS
        if not self._stays and not self._building.locked():
            while self._current:
                self._current.popitem()[1].retire()
            await self._lookout.rest()
        return min(pause * 1.1, LAST_LOOK_SECONDS)


def _umask(context: ToolContext) -> int:
    return 0o022 if context.umask is None else context.umask
