"""Shows a session to an ACP client: events become updates, and open requests are put to its user."""

import msgspec
import structlog

from daemon.acp import options, updates
from daemon.acp.calls import ToolCalls
from daemon.acp.requests import Requests
from daemon.acp.updates import Update, dig
from daemon.connection import Connection
from protocol import events
from protocol.content import TextBlock
from protocol.errors import RpcError
from sessions.inbox import cost_of
from sessions.session import Session
from sessions.settings.errors import SettingsError
from sessions.store.log import Entry

# The bridge relies on this start and on the place of `_meta`, to track cursors without parsing.
START = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%b","update":'
END = b',"_meta":{"turnd":{"seq":%d}}}}\n'
TEXT = b'%b{"sessionUpdate":"agent_message_chunk","messageId":"reply-%d","content":%b}' + END
THOUGHT = b'%b{"sessionUpdate":"agent_thought_chunk","messageId":"thought-%d","content":%b}' + END

_encode = msgspec.json.encode


class AcpView:
    merges_deltas = shows = True

    def __init__(
        self, client: Connection, session: Session, resent_keys: list[str] | None = None, past: int = 0
    ) -> None:
        """`resent_keys` are of prompts that the client is about to send again, after a restart.

        Events up to the seq `past` are history, of which what only mattered at the time is left out.
        """
        self._client = client
        self._session = session
        self._outbox = client.peer.outbox
        self._start = START % session.id.encode()
        self._resent_keys = resent_keys or []
        self._past = past
        self._message = 0  # the seq of the event after which the current reply began, so that a replay agrees
        self._has_title = session.record.title is not None
        self._last_text = 0  # its seq
        self._usage: events.Usage | None = None  # the last that tells how full the context is
        self._tasks: dict[str, Session | None] = {}  # that have not ended, each with its session if that is shown
        self._shown_tasks: list[Session] = []
        self._requests = Requests(client, session, self._own_keys, self._remark_now)
        under_way = [action for turn in client.engine.turns(session) for action in turn.progress.actions]
        self._calls = ToolCalls(session.record.workspace, under_way, tasks_show_themselves=self._can("subagents"))

    def show(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, events.Text):  # whose JSON is an ACP text block already
            self._last_text = entry.seq
            self._outbox.send(TEXT % (self._start, self._message, entry.body, entry.seq))
        elif isinstance(event, events.Thought):
            self._outbox.send(THOUGHT % (self._start, self._message, _encode(TextBlock(event.text)), entry.seq))
        elif isinstance(event, events.RequestOpened):
            self._open_request(event)
        elif shown := self._updates_for(entry):
            self.send(*shown[:-1])
            self._outbox.send(self._start, _encode(shown[-1]), END % entry.seq)

    def send(self, *shown: Update) -> None:
        """Updates that move no cursor."""
        for update in shown:
            self._outbox.send(self._start, _encode(update), b"}}\n")

    async def finish_history(self) -> None:
        """Once the past is shown: wait for that of the task agents, and tell how things stand."""
        for task in self._shown_tasks:
            if subscription := self._client.subscriptions.get(task.id):
                await subscription.reached(task.log.seq)
        self.send(*self._usage_update())

    def store_failed(self, turn_id: str, message: str) -> None:
        """An ACP client learns of it from the answer to its prompt."""

    def close(self) -> None:
        self._requests.close()
        for task in self._shown_tasks:
            self._client.unsubscribe(task)

    def _own_keys(self) -> list[str]:
        """Of this client's prompts, which it shows by itself."""
        return [*self._resent_keys, *(key for session, key in self._client.prompts if session == self._session.id)]

    def _can(self, *capability: str) -> bool:
        return dig(self._client.capabilities, *capability) is not None

    def _updates_for(self, entry: Entry) -> list[Update]:
        event, is_past = entry.event, entry.seq <= self._past
        message = self._message
        if isinstance(event, events.TurnStarted | events.ReplyEnded | events.ProviderRetry):
            self._message = entry.seq
        match event:
            case events.ReplyEnded(calls=[_, *_]) if is_past and self._last_text > message:
                # CodeCompanion replays no tool calls, and joins the replies around them.
                return [updates.message(f"reply-{message}", "\n\n")] * self._client.is_codecompanion
            case events.TurnStarted() | events.ReplyEnded():
                return []
            case events.TurnQueued() | events.TurnSteered():
                is_known = event.key in self._own_keys() or self._session.record.parent is not None
                return ([] if is_known else updates.echo(f"prompt-{entry.seq}", event)) + self._first_title()
            case events.Usage():
                self._usage = self._usage if event.side else event
                return [] if is_past else self._usage_update()
            case events.TurnEnded() | events.TurnParked():
                return [update for task in list(self._tasks) for update in self._end_task(task, "cancelled")] + (
                    self._ending(entry, event) if isinstance(event, events.TurnEnded) else []
                )
            case events.PlanUpdated():
                return [updates.plan(event)]
            case events.Compacted():
                is_understood = self._can("session", "compaction")
                return [updates.compaction(f"compaction-{entry.seq}", event.summary, is_understood=is_understood)]
            case events.TaskStarted():
                return self._start_task(event)
            case events.TaskEnded():
                return self._end_task(event.task_id, event.status)
            case events.SessionChanged() | events.ActionOutput() if is_past:
                return []
            case events.SessionChanged():
                return self._changed(event)
            case events.RequestClosed():
                self._requests.withdraw(event.request_id)
        if remark := updates.remark_for(event, is_past=is_past):
            return [self._remark(str(entry.seq), remark)]
        return self._calls.updates_for(event)

    def _open_request(self, opened: events.RequestOpened) -> None:
        self.send(*self._calls.updates_for(opened))  # an open request is repeated behind the cursor, so this moves none
        if opened.request_id not in self._client.engine.requests(self._session):
            return
        if opened.action is None:
            self._requests.ask(opened)
        else:
            self._requests.approve(opened, opened.action, self._calls.card_id(opened.action))

    def _remark(self, remark_id: str, text: str) -> Update:
        if self._can("session", "notices"):
            return {"sessionUpdate": "notice", "severity": "info", "title": text}
        return updates.message(f"remark-{remark_id}", f"\n\n[turnd] {text}\n\n")

    def _remark_now(self, remark_id: str, text: str) -> None:
        if text:
            self.send(self._remark(remark_id, text))

    def _ending(self, entry: Entry, ended: events.TurnEnded) -> list[Update]:
        shown = []
        if ended.files and entry.seq > self._past and self._can("session", "notices"):
            shown.append(self._remark("", f"Changed {updates.changed_files(ended.files)}"))
        if ended.error and entry.turn_id not in map(self._session.log.turn_with_key, self._own_keys()):
            outcome = "failed" if ended.status == "failed" else f"was {ended.status}"
            shown.append(self._remark(str(entry.seq), f"The turn {outcome}: {ended.error.message}"))
        return shown

    def _first_title(self) -> list[Update]:
        if self._has_title or (title := self._session.record.title) is None:
            return []
        self._has_title = True
        return [{"sessionUpdate": "session_info_update", "title": title}]

    def _usage_update(self) -> list[Update]:
        if (usage := self._usage) is None:
            return []
        used = usage.tokens.input + usage.tokens.output
        update: Update = {"sessionUpdate": "usage_update", "used": used, "size": usage.context_window}
        cost = cost_of(self._session.record, self._client.engine.turns(self._session))
        if usage.cost is not None and cost is not None:
            update["cost"] = {"amount": round(cost, 9), "currency": "USD"}
        return [update]

    def _changed(self, event: events.SessionChanged) -> list[Update]:
        shown: list[Update] = []
        if event.title:
            shown.append({"sessionUpdate": "session_info_update", "title": event.title})
        if event.mode:
            shown.append({"sessionUpdate": "current_mode_update", "currentModeId": event.mode})
        try:
            if event.mode or event.model:
                described = options.describe(self._client, self._session)
                shown.append({"sessionUpdate": "config_option_update", "configOptions": described["configOptions"]})
        except SettingsError as error:  # the session's next turn reports it
            structlog.get_logger().warning("config options not sent", session=self._session.id, error=str(error))
        return shown

    # Task agents

    def _start_task(self, started: events.TaskStarted) -> list[Update]:
        task = self._tasks[started.task_id] = self._task_to_show(started.task_id)
        card: Update = {"sessionUpdate": "tool_call", "toolCallId": started.task_id, "status": "in_progress"}
        card |= {"title": f"Task ({started.title})", "kind": "think"}
        if task is None:
            return [card]
        self._shown_tasks.append(task)
        past = task.log.seq if task.record.outcome else 0
        self._client.subscribe(task, AcpView(self._client, task, past=past), 0, repeat_requests=False)
        announced = {"title": started.title, "cwd": task.record.workspace, "state": {"state": "running"}}
        return [
            {"sessionUpdate": "subagent_update", "sessionId": task.id, **announced},
            card | {"content": [{"type": "session", "sessionId": task.id}]},
        ]

    def _task_to_show(self, task_id: str) -> Session | None:
        try:
            return self._client.engine.session(task_id) if self._can("subagents") else None
        except RpcError:  # a fork outlives the task agents of its original
            return None

    def _end_task(self, task_id: str, status: events.Status) -> list[Update]:
        shown: list[Update] = []
        if self._tasks.pop(task_id, None):
            reason = {"completed": "end_turn", "cancelled": "cancelled"}.get(status, "error")
            state = {"state": "idle", "stopReason": reason}
            shown.append({"sessionUpdate": "subagent_update", "sessionId": task_id, "state": state})
        card_status = "completed" if status == "completed" else "failed"
        return [*shown, {"sessionUpdate": "tool_call_update", "toolCallId": task_id, "status": card_status}]
