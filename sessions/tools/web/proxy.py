"""The jail's way to the network: which connections pass, who is asked, and what the model is told of it.

An approval belongs to no connection. All that wait for the same rules share it, and it stays open when they give up,
unless their command did well without it. An answer holds for the rest of the turn, since programs connect many times.
"""

import errno
import math
import os
import re
import weakref
from collections.abc import Awaitable, Callable, Mapping, Sequence

import structlog
import trio

from protocol.events import Action
from sessions.policy.decision import Decision
from sessions.policy.policy import Policy
from sessions.system.importing import import_in_thread
from sessions.tools.function import ToolContext, ToolError

MOST_CONNECTIONS = 256  # further ones wait to be accepted
MOST_APPROVALS = 16  # open at once
MOST_NOTES = 8
PATIENCE_SECONDS = 15  # for someone who is there to answer, although the command did without the host
GAVE_UP = re.compile(r"(?i)time.?d?.?out|proxy")  # as a package manager says, whose exit code a pipe may hide
UNANSWERED = "nobody had answered when the command ended. Only if its result is wrong, run it again"
OUT_OF_DESCRIPTORS = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}


class Approval:
    def __init__(self, place: str) -> None:
        self.place = place
        self.answered = trio.Event()
        self.refusal = ""
        self.opened_at = trio.current_time()
        self.scope = trio.CancelScope()  # cancelling it withdraws the question
        self.has_left: list[Callable[[], bool]] = []  # for each connection that waits

    async def settled(self, patience: float) -> None:
        """For a command that has ended. Past `patience`, the question is withdrawn unless a connection still waits."""
        with trio.move_on_at(self.opened_at + patience):
            await self.answered.wait()
        if not self.answered.is_set() and all(has_left() for has_left in self.has_left):
            self.scope.cancel()
            await self.answered.wait()


class Visit:
    """One command's use of the proxy. Commands share a loopback, so it is not known whose a connection is."""

    def __init__(self, proxy: "Proxy") -> None:
        self._proxy = proxy
        self._began, self._waited_before = trio.current_time(), proxy.waited
        self._notes: dict[str, None] = {}
        self.in_foreground = True

    @property
    def waited(self) -> float:
        """The seconds for which an approval has been open."""
        return self._proxy.waited - self._waited_before

    def note(self, text: str) -> None:
        if len(self._notes) < MOST_NOTES:
            self._notes[text] = None

    async def outcome(self, wait: bool = True, failed: bool = True, output: str = "") -> str:
        """What the model has yet to be told. With `wait`, the command has ended, and open approvals are awaited.

        But one that did well without a host, as a browser that calls home does, holds up no turn.
        """
        own = [approval for approval in self._proxy.open_approvals if approval.opened_at >= self._began]
        for approval in own if wait else ():
            is_needed = failed or approval.place.rpartition(":")[0] in output or GAVE_UP.search(output)
            is_known = approval.place in self._proxy.unneeded
            await approval.settled(math.inf if is_needed else 0 if is_known else PATIENCE_SECONDS)
            if approval.refusal == UNANSWERED:
                self._proxy.unneeded.add(approval.place)
            if not approval.refusal:
                self.note(_gave_up(approval.place))
        self.in_foreground = False
        notes, self._notes = self._notes, {}
        return "\n".join(f"[{note}]" for note in notes)


class Proxy:
    """One for each jail. `nursery` owns its approvals."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self.environ: Mapping[str, str] = {}  # names the user's own proxy
        self._policy: Policy | None = None
        self._turn_id = ""
        self.unneeded: set[str] = set()  # places that this turn's commands have done without
        self._approve: Callable[[Action, Decision], Awaitable[None]] | None = None
        self._approvals: dict[tuple[str, ...], Approval] = {}
        self._visits: weakref.WeakSet[Visit] = weakref.WeakSet()
        self._waited = 0.0
        self._waiting_since = 0.0

    def attend(self, context: ToolContext) -> Visit:
        """From now on this turn's rules hold, and its user is asked."""
        same_turn, self._turn_id = context.turn_id == self._turn_id, context.turn_id
        self.unneeded = self.unneeded if same_turn else set()
        self._approvals = {
            rules: approval
            for rules, approval in self._approvals.items()
            if same_turn or not approval.answered.is_set()
        }
        self._policy, self.environ, self._approve = context.policy, context.environ, context.approve
        self._visits.add(visit := Visit(self))
        return visit

    def go_by(self, policy: Policy, environ: Mapping[str, str]) -> None:
        """For jobs that have outlived a restart. Nobody is asked until a turn attends."""
        self._policy, self.environ = policy, environ

    @property
    def open_approvals(self) -> list[Approval]:
        return [approval for approval in self._approvals.values() if not approval.answered.is_set()]

    @property
    def waited(self) -> float:
        return self._waited + (trio.current_time() - self._waiting_since if self.open_approvals else 0)

    async def serve(self, listener: trio.socket.SocketType) -> None:
        """Runs until it is cancelled or `listener` is closed."""
        places = trio.Semaphore(MOST_CONNECTIONS)

        async def handle(client: trio.socket.SocketType) -> None:
            await self.handle(client)
            places.release()

        async with trio.open_nursery() as connections:
            while True:
                await places.acquire()
                try:
                    connections.start_soon(handle, (await listener.accept())[0])
                except (trio.ClosedResourceError, OSError) as error:
                    places.release()
                    if getattr(error, "errno", None) in OUT_OF_DESCRIPTORS:
                        await trio.sleep(0.1)
                    elif not isinstance(error, ConnectionError):
                        connections.cancel_scope.cancel()

    async def handle(self, client: trio.socket.SocketType) -> None:
        """Serve one connection, and close it."""
        with client:
            try:
                await import_in_thread("sessions.tools.web.forwarding")
                from sessions.tools.web import forwarding

                await forwarding.forward(self, trio.SocketStream(client))
            except Exception:  # one connection must not end the jail
                structlog.get_logger().exception("the proxy failed")

    async def admit(self, host: str, port: int, private: Sequence[str], has_left: Callable[[], bool]) -> bool:
        """Returns whether a person had to be asked first, or raises ToolError."""
        place = _place(host, port)
        decision = self._policy.connect(host, port, private) if self._policy else Decision("deny", "no turn has run")
        if decision.verdict == "allow":
            return False
        refusal, waits = decision.reason, False
        if decision.verdict == "ask":
            allowed = {rule for rules, each in self._approvals.items() if _allows(each) for rule in rules}
            if allowed.issuperset(decision.rules):
                return False
            approval = self._approvals.get(decision.rules) or self._open(place, decision)
            waits = not approval.answered.is_set()
            approval.has_left.append(has_left)
            try:
                await approval.answered.wait()
            finally:
                approval.has_left.remove(has_left)
            refusal = approval.refusal
        if refusal:
            self.note(text := f"turnd's proxy refused the connection to {place}: {refusal}")
            raise ToolError(text)
        return waits

    def note(self, text: str) -> None:
        """Jobs hear of it only while no other command runs, which is the likelier cause."""
        for visit in [each for each in self._visits if each.in_foreground] or self._visits:
            visit.note(text)

    def gave_up(self, host: str, port: int) -> None:
        self.note(_gave_up(_place(host, port)))

    def _open(self, place: str, decision: Decision) -> Approval:
        approval, already_open = Approval(place), len(self.open_approvals)
        if already_open >= MOST_APPROVALS:
            approval.refusal = f"{MOST_APPROVALS} other hosts are waiting for approval"
            approval.answered.set()
            return approval
        if not already_open:
            self._waiting_since = trio.current_time()
        self._approvals[decision.rules] = approval
        self._nursery.start_soon(self._ask, approval, decision)
        return approval

    async def _ask(self, approval: Approval, decision: Decision) -> None:
        approval.refusal = f"it needs the rule {' and '.join(decision.rules)}, and nobody could be asked"
        is_answer = True
        try:
            if self._approve:
                action = Action("act_" + os.urandom(8).hex(), "fetch", f"connect to {approval.place}")
                with approval.scope:
                    await self._approve(action, decision)
                is_answer = not approval.scope.cancelled_caught
                approval.refusal = "" if is_answer else UNANSWERED
        except ToolError as error:
            approval.refusal = f"{error}; that holds for this turn, unless the user adds {' and '.join(decision.rules)}"
        except Exception as error:  # the turn has ended, which is no answer to remember
            structlog.get_logger().info("a connection could not be asked about", cause=type(error).__name__)
            is_answer = False
        finally:
            if self.open_approvals == [approval]:
                self._waited = self.waited
            approval.answered.set()
        if not is_answer:
            del self._approvals[decision.rules]
        if approval.refusal:
            self.note(f"turnd's proxy refused the connection to {approval.place}: {approval.refusal}")


def _place(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _allows(approval: Approval) -> bool:
    return approval.answered.is_set() and not approval.refusal


def _gave_up(place: str) -> str:
    return f"the command gave up on {place} while its approval was open; it is allowed now, so you can run it again"
