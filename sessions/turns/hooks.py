"""Fires a turn's hooks, and acts on what they answer. A hook may spare an approval; it never lifts a denial."""

import os
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import Any, NamedTuple, TypeVar

import msgspec
import structlog

from protocol import events
from protocol.content import TextBlock
from protocol.events import Action
from sessions.agent.loop import AgentFailed
from sessions.cache.environment import Environment
from sessions.hooks.running import Answer, matching, run_hooks
from sessions.hooks.tool_use import Arguments, ToolUse
from sessions.policy.decision import Decision
from sessions.secrets import MASK
from sessions.services import Services
from sessions.settings.errors import SettingsError
from sessions.settings.loader import Resolved
from sessions.settings.schema import Hook, Settings
from sessions.store.records import Record
from sessions.tools.clipping import clip
from sessions.tools.function import Shown, ToolError, performing
from sessions.turns.context import CallContext, TurnContext
from sessions.turns.turn import Turn

TEXT_CHARACTERS = 10_000
MOST_STOPS_BLOCKED = 8
MODES = {"plan": "plan", "ask": "default", "auto": "acceptEdits", "yolo": "bypassPermissions", None: "default"}

Result = TypeVar("Result")


class Hooked(NamedTuple):
    """What hooks need of an environment. They may outlast it."""

    settings: Settings
    root: str  # in the original checkout, where a worktree's own changes to a script cannot reach
    cwd: str

    @classmethod
    def of(cls, record: Record, resolved: Resolved, settings: Settings) -> "Hooked":
        """They run in the project's root or, in a worktree, in its counterpart."""
        above = os.path.relpath(resolved.root, record.checkout)
        return cls(settings, resolved.root, os.path.normpath(os.path.join(record.workspace, above)))


async def _fire(services: Services, turn: Turn, where: Hooked, hooks: list[Hook], event: str, **fields: Any) -> Answer:
    settings, root, cwd = where
    record, keys = turn.session.record, settings.key_variables() - set(settings.permissions.pass_env)
    environ = services.environ_for(turn.caller.environ if turn.caller else None)
    variables = {name: value for name, value in environ.items() if name not in keys}
    payload = {
        "session_id": turn.root.session.id,
        "transcript_path": os.devnull,
        "cwd": record.workspace,
        "permission_mode": MODES[turn.mode],
        "hook_event_name": event,
    }
    answer = await run_hooks(hooks, payload | fields, cwd, variables | {"CLAUDE_PROJECT_DIR": root, "PWD": cwd})
    for texts in (answer.objections, answer.context, answer.notices):
        texts[:] = [clip(services.secrets.redact(text), TEXT_CHARACTERS) for text in texts]
    return answer


def notify(services: Services, environment: Environment | None, turn: Turn, what: str, detail: str) -> None:
    """Fire `Notification` for a turn that needs a person, or has ended. Nothing waits for it."""
    if turn.parent or not (turn.talks_to_model or turn.requests):
        return
    record = turn.session.record
    try:
        if environment and environment.is_resolved:
            resolved = environment.resolved
        else:  # the turn was parked
            resolved = services.config.resolve(record.checkout)
    except SettingsError as error:
        structlog.get_logger().warning("no Notification hook could be read", error=str(error))
        return
    if not resolved.settings.hooks.Notification:
        return
    where = Hooked.of(record, resolved, resolved.settings)
    opened = [entry.event for entry in turn.requests.values()]
    is_approval = any(isinstance(request, events.RequestOpened) and request.action for request in opened)
    kind = "permission_prompt" if is_approval else "elicitation_dialog" if opened else "idle_prompt"
    fields = {"message": services.secrets.redact(f"{what}: {detail}"), "title": "turnd", "notification_type": kind}

    async def fire(hooks: list[Hook]) -> None:
        for notice in (await _fire(services, turn, where, hooks, "Notification", **fields)).notices:
            if not turn.session.deleted:
                turn.session.log.append(None, events.Notice(notice))

    if hooks := matching(where.settings.hooks.Notification, [kind]):
        if environment:
            environment.toolbox.shell.disarm()
        services.spawn(fire, hooks)


class TurnHooks:
    def __init__(self, shared: TurnContext, environment: Environment) -> None:
        self._history = environment.history
        self._shared = shared
        self._turn = shared.turn
        self._hooks = shared.settings.hooks
        self._environment = environment
        self._stops_blocked = 0
        self._halt: str | None = None

    def check_halt(self) -> None:
        if self._halt is not None:
            raise AgentFailed("hook", self._halt)

    async def session_start(self, source: str) -> None:
        if self._turn.parent is None and (hooks := matching(self._hooks.SessionStart, [source])):
            answer = await self._fire(hooks, "SessionStart", source=source)
            for text in answer.objections:  # it has nothing to block
                self._turn.notify(text)

    async def prompt_submit(self, prompt: str) -> None:
        if not (hooks := matching(self._hooks.UserPromptSubmit, [])):
            return
        passed = False
        try:
            answer = await self._fire(hooks, "UserPromptSubmit", prompt=prompt)
            passed = not (answer.objections or answer.halt)
        finally:  # also on a cancel; a turn that is parked asks its hooks again
            if not passed and self._turn.is_active and not isinstance(self._turn.ending, events.TurnParked):
                self._turn.emit(events.PromptTaken([TextBlock("(A hook withheld this prompt.)")]))
        if not passed:
            raise AgentFailed("hook", answer.halt or "A hook blocked the prompt: " + "\n".join(answer.objections))

    async def lets_stop(self) -> bool:
        if self._turn.parent or not (hooks := matching(self._hooks.Stop, [])):
            return True
        await self._history.catch_up()
        fields = {"stop_hook_active": self._stops_blocked > 0, "last_assistant_message": self._history.last_answer}
        answer = await self._fire_as_action(CallContext(self._shared, "hook", is_direct=False), hooks, "Stop", **fields)
        if answer.halt:
            self._turn.notify(answer.halt)
        if answer.halt or not answer.objections:
            return True
        if self._stops_blocked == MOST_STOPS_BLOCKED:
            self._turn.notify(f"Ended, although a Stop hook objected {MOST_STOPS_BLOCKED + 1} times in a row.")
            return True
        self._stops_blocked += 1
        self._turn.emit(events.Reminder("A hook says that you cannot stop yet:\n" + "\n".join(answer.objections)))
        return False

    async def around(
        self,
        context: CallContext,
        function: str,
        arguments: Arguments,
        perform: Callable[[CallContext, Any], Awaitable[Result]],
    ) -> Result:
        """Make a call between its hooks. Raises ToolError if one refuses it."""
        if not (self._hooks.PreToolUse or self._hooks.PostToolUse):
            return await perform(context, arguments)
        place = (context.workspace, self._shared.services.paths.home)
        use = ToolUse(function, arguments, *place)
        if self._halt is None and (hooks := self._for_call(self._hooks.PreToolUse, use)):
            decided = await self._decide(context, use, hooks, is_direct=isinstance(arguments, dict))
            if decided.input is not None:
                use = ToolUse(function, arguments := use.arguments_for(decided.input), *place)
            context = copy(context)  # the calls of one cell share theirs
            if decided.asks is not None:
                await context.approve(_action(context, use), Decision("ask", decided.asks))
            # An approval of the hook's question did not show that the command would leave the jail.
            is_settled = decided.allows if decided.asks is None else not use.input.get("unjailed")
            context.preapproved = is_settled and not _is_protected(context, use)
        if self._halt is not None:
            raise ToolError(f"denied: {self._halt}")
        result = await perform(context, arguments)
        failed = isinstance(result, Shown) and result.failed
        if not failed and (hooks := self._for_call(self._hooks.PostToolUse, use)):
            response = use.response(result.text if isinstance(result, Shown) else msgspec.to_builtins(result))
            fields = _fields(context, use) | {"tool_response": response}
            for text in (await self._fire_as_action(context, hooks, "PostToolUse", **fields)).objections:
                context.remind(f"After your {function} call, a hook said:\n{text}")
        return result

    def _for_call(self, hooks: Sequence[Hook], use: ToolUse) -> list[Hook]:
        place = (self._turn.session.record.workspace, self._shared.services.paths)
        return matching([hook for hook in hooks if not hook.only_if or use.fits(hook.only_if, *place)], use.aliases)

    async def _decide(
        self, context: CallContext, use: ToolUse, hooks: list[Hook], is_direct: bool
    ) -> events.HookDecided:
        """A call that was parked at its approval keeps what its hooks decided, so that they run once."""
        earlier = self._turn.progress.decided.get(context.call_id) if context.replayed else None
        if earlier is not None and MASK not in repr(earlier.input):
            return earlier
        with context.clock_stopped():
            answer = await self._fire(hooks, "PreToolUse", **_fields(context, use))
        if answer.objections or answer.halt:
            raise ToolError("denied by a hook: " + (answer.halt or "\n".join(answer.objections)))
        decided = events.HookDecided(context.call_id, answer.allows, answer.asks, answer.updated_input)
        if is_direct:
            self._turn.emit(decided)
        return decided

    async def _fire_as_action(self, context: CallContext, hooks: list[Hook], event: str, **fields: Any) -> Answer:
        """These are the hooks that change files, as a formatter does, so undo must know of them."""
        action = Action(context.action_id(), "execute", "; ".join(hook.command for hook in hooks))
        async with performing(context, action, Decision("allow")) as report:
            with context.clock_stopped():
                answer = await self._fire(hooks, event, **fields)
            report.output, report.failed = "\n".join(answer.objections), bool(answer.objections)
        return answer

    async def _fire(self, hooks: list[Hook], event: str, **fields: Any) -> Answer:
        shared = self._shared
        await shared.make_durable()
        await shared.learn_secrets()  # its output may hold one
        self._environment.toolbox.shell.disarm()
        where = Hooked.of(self._turn.session.record, self._environment.resolved, shared.settings)
        answer = await _fire(shared.services, self._turn, where, hooks, event, **fields)
        self._halt = self._halt or answer.halt
        for notice in answer.notices:
            self._turn.root.notify(notice)
        if answer.objections or event != "Stop":  # after the last answer, nobody would read it
            for text in answer.context:
                self._turn.emit(events.Reminder(f"From a {event} hook:\n{text}"))
        return answer


def _is_protected(context: CallContext, use: ToolUse) -> bool:
    """No rule can allow such a file, such as a hook's own script, and so no hook can."""
    path = use.input.get("file_path")
    if use.function not in ("read", "write", "edit") or not isinstance(path, str) or "\0" in path:
        return False
    decision = (context.policy.read if use.function == "read" else context.policy.write)(os.path.realpath(path), path)
    return decision.verdict == "ask" and not decision.rules


def _fields(context: CallContext, use: ToolUse) -> dict[str, Any]:
    return {"tool_name": use.name, "tool_input": use.input, "tool_use_id": context.call_id}


def _action(context: CallContext, use: ToolUse) -> Action:
    if use.function == "sh":
        return Action(context.action_id(), "execute", str(use.input.get("command")))
    shown = clip(context.redact(msgspec.json.encode(use.input).decode()), TEXT_CHARACTERS)
    return Action(context.action_id(), "other", f"{use.function} {shown}")
