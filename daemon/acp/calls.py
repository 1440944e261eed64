"""A turn's calls as ACP tool calls: a fold over its events, without I/O.

Each action is one tool call, under the action's id. The call around it shows only if it has something else to show:
it reads a file, it made no action, or it failed in a way that no action tells.
"""

import os
import re
from collections.abc import Iterable
from typing import Any, Final

from msgspec import Struct

from daemon.acp.updates import Update, content, output
from protocol import events
from protocol.events import Action, CallEnded, CallStarted, Event
from sessions.agent.history import result_text

TITLE_CHARACTERS = 80
LIVE_CHARACTERS = 4_000  # each update repeats all that is shown
KINDS: Final = {"read": "read", "edit": "edit", "write": "edit", "sh": "execute"}
SEARCHES, READS = re.compile(r"\b(grep|glob)\("), re.compile(r"\b(read|image)\(")


class _Call(Struct):
    started: CallStarted
    acted: bool = False
    failure: str = ""  # of its action that failed last


class ToolCalls:
    def __init__(self, workspace: str, under_way: Iterable[str], *, tasks_show_themselves: bool) -> None:
        """`under_way` are the ids of actions that may have started before the first event given."""
        self._workspace = workspace
        self._hides_tasks = tasks_show_themselves
        self._calls: dict[str, _Call] = {}
        self._output = dict.fromkeys(under_way, "")  # of each open action
        self._call_of: dict[str, _Call] = {}  # by open action
        self._hidden: set[str] = set()
        self._asked: dict[str, Action] = {}  # by request id

    def updates_for(self, event: Event) -> list[Update]:
        match event:
            case events.CallStarted():
                self._calls[event.call_id] = _Call(event)
                return [self._call_card(event) | {"status": "in_progress"}] if event.tool == "read" else []
            case events.CallEnded() if call := self._calls.pop(event.call_id, None):
                return self._end_call(call, event)
            case events.ActionStarted():
                return self._start_action(event)
            case events.ActionOutput() if event.action_id in self._output:
                text = self._output[event.action_id] = (self._output[event.action_id] + event.text)[-LIVE_CHARACTERS:]
                return [_update(event.action_id, "in_progress", [output(text)])]
            case events.ActionEnded():
                return self._end_action(event)
            case events.RequestOpened(action=Action() as action):
                self._asked[event.request_id] = action
                if self._has_card(action):
                    return [_update(self.card_id(action), "pending")]
                return [{"sessionUpdate": "tool_call", "status": "pending", **action_card(action)}]
            case events.RequestClosed() if asked := self._asked.pop(event.request_id, None):
                return self._answered(asked, is_allowed=event.answer is not None and event.reason is None)
        return []

    def card_id(self, action: Action) -> str:
        call = self._calls.get(action.call_id or "")
        return call.started.call_id if call and call.started.tool == "read" else action.id

    def _has_card(self, action: Action) -> bool:
        return action.id in self._output or self.card_id(action) != action.id

    def _answered(self, action: Action, *, is_allowed: bool) -> list[Update]:
        if not self._has_card(action):  # a read or a connection, of which the log has only the request
            return [_update(action.id, "completed" if is_allowed else "failed")]
        if not is_allowed:
            return []
        return [_update(self.card_id(action), "in_progress") | {"content": action_card(action).get("content", [])}]

    def _start_action(self, started: events.ActionStarted) -> list[Update]:
        action = started.action
        # A task agent's action names no call, and nor does one that 0.1 logged.
        if call := self._calls.get(action.call_id or "") or next(reversed(self._calls.values()), None):
            call.acted, self._call_of[action.id] = True, call
        if action.task and self._hides_tasks:
            self._hidden.add(action.id)
            return []
        self._output[action.id] = ""
        status = "pending" if started.asks else "in_progress"
        return [{"sessionUpdate": "tool_call", "status": status, **action_card(action)}]

    def _end_action(self, ended: events.ActionEnded) -> list[Update]:
        self._output.pop(ended.action_id, None)
        if (call := self._call_of.pop(ended.action_id, None)) and ended.failed:
            call.failure = ended.output or "failed"
        if ended.action_id in self._hidden:
            self._hidden.remove(ended.action_id)
            return []
        shown = [output(ended.output)] if ended.output else []
        update = _update(ended.action_id, "failed" if ended.failed else "completed", shown)
        return [update if ended.exit_code is None else update | {"rawOutput": {"exitCode": ended.exit_code}}]

    def _end_call(self, call: _Call, ended: CallEnded) -> list[Update]:
        tool, error = call.started.tool, ended.error
        status = "failed" if error else "completed"
        shown = [output(result_text(ended))] if error or tool != "read" else []
        shown += [{"type": "content", "content": image} for image in ended.images]
        if tool == "read":
            return [_update(ended.call_id, status, shown)]
        is_told = not error or error.kind == "cancelled" or (call.failure and (tool or call.failure in error.message))
        if is_told and (call.acted or tool == "wait"):  # a wait has an event of its own
            return []
        return [self._call_card(call.started) | {"status": "in_progress"}, _update(ended.call_id, status, shown)]

    def _call_card(self, started: CallStarted) -> Update:
        card: Update = {"sessionUpdate": "tool_call", "toolCallId": started.call_id}
        if started.tool is None:
            line = started.code.lstrip().partition("\n")[0][:TITLE_CHARACTERS]
            kind = "search" if SEARCHES.search(started.code) else "read" if READS.search(started.code) else "other"
            return card | {"title": f"Script ({line})", "kind": kind, "rawInput": {"code": started.code}}
        args = started.args if isinstance(started.args, dict) else {}
        card |= {"title": started.tool, "kind": KINDS.get(started.tool, "other"), "rawInput": args}
        if isinstance(path := args.get("path"), str):
            line_number = args.get("offset")
            location = {"path": os.path.normpath(os.path.join(self._workspace, path))}
            at = {"line": line_number} if type(line_number) is int and 0 < line_number < 1 << 32 else {}
            card |= {"title": f"{started.tool} {path}", "locations": [location | at]}
        elif isinstance(command := args.get("command"), str):
            card["title"] = command
        return card


def action_card(action: Action) -> Update:
    title = f"[{action.task}] {action.title}" if action.task else action.title
    card: Update = {"toolCallId": action.id, "title": title, "kind": action.kind}
    if action.kind == "execute":  # its path is a folder, which an editor would show in place of the command
        card["rawInput"] = {"command": action.title} | ({"cwd": action.path} if action.path else {})
    elif action.path is not None:
        card["locations"] = [{"path": action.path} | ({"line": action.diff.line} if action.diff else {})]
        if diff := action.diff:
            shown = {"type": "diff", "path": action.path, "oldText": diff.old_text, "newText": diff.new_text}
            card["content"] = [shown] + [content("The change is too long to show whole.")] * diff.truncated
    return card


def _update(card_id: str, status: str, shown: list[dict[str, Any]] | None = None) -> Update:
    """New content replaces the old, so with none, a finished edit keeps its diff."""
    update = {"sessionUpdate": "tool_call_update", "toolCallId": card_id, "status": status}
    return {**update, "content": shown} if shown else update
