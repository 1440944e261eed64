"""Takes up the turns that the last daemon left open. Nothing that had begun is run again."""

import os
from contextlib import suppress

import structlog
import trio
from msgspec import ValidationError

from protocol.errors import RpcError
from protocol.events import TurnQueued
from sessions.cache.cache import Cache
from sessions.cache.environment import Environment
from sessions.caller import Caller
from sessions.policy.policy import Policy
from sessions.registry import Registry
from sessions.secrets import MASK
from sessions.services import Services
from sessions.session import Session
from sessions.settings.errors import SettingsError
from sessions.store import StoreError
from sessions.tools.shell.functions import finish_git_work
from sessions.turns.changes import TurnChanges
from sessions.turns.context import CallContext, TurnContext
from sessions.turns.progress import interrupted
from sessions.turns.runner import Runner
from sessions.turns.turn import Turn

QUIET_WAIT_S = 1.5
WAITING = "This turn needs its client's environment, and waits for it to come back. A new prompt ends the wait."


def _open_turns(session: Session) -> list[Turn]:
    """The turns that the log has not ended, oldest first, as far as each had come."""
    admitted = session.log.open_turns()
    turns: dict[str | None, Turn] = {}
    cursor = min(admitted.values(), default=session.log.seq + 1) - 1
    while page := session.log.read(cursor, merged=True):
        for entry in page:
            if entry.turn_id in admitted and isinstance(entry.event, TurnQueued):
                turns[entry.turn_id] = Turn(session, entry, None if entry.event.needs_env else Caller())
            elif entry.turn_id in turns:
                turns[entry.turn_id].progress.note(entry)
        cursor = page[-1].seq
    return list(turns.values())


def recover(services: Services, registry: Registry, cache: Cache, runner: Runner) -> None:
    for number in services.store.bulk.strays():
        services.spawn(services.store.bulk.purge, number)
    services.spawn(finish_git_work, services.paths)
    callers, jobs = services.handover.take()
    stranded: list[Turn] = []
    for record in services.store.records.with_open_turns():
        try:
            session = registry.of(record)
            turns = _open_turns(session)
        except StoreError as error:  # one session's trouble must not keep the others down
            structlog.get_logger().error("recovery incomplete", session=record.id, error=str(error))
            continue
        for turn in sorted(turns, key=lambda turn: _why_lost(turn) is None):  # none may be launched by an ending
            turn.caller = callers.get(turn.id, turn.caller)
            turn.read_back()
            runner.enqueue(turn)
            if cause := _why_lost(turn):
                runner.stop([turn], interrupted(cause))
            elif turn.progress.wait:
                runner.attend(turn)
                if turn.progress.wait.on != "person":  # a job asked, for a connection that is gone
                    for request_id in list(turn.requests):
                        with suppress(StoreError):  # then a person can still close it
                            turn.close_request(request_id)
        stranded += [turn for turn in runner.turns(session) if turn.caller is None][:1]
        runner.advance(session)
    for session_id, (state, descriptors) in jobs.items():
        try:
            environment = cache.entries.current(registry.get(session_id)).environment
            _take_over_jobs(services, runner, environment, state, descriptors)
        except (RpcError, SettingsError, StoreError, ValidationError) as error:  # raised before any is in use
            structlog.get_logger().error("jobs were not taken over", session=session_id, error=str(error))
            for descriptor in descriptors:
                os.close(descriptor)
        except Exception:  # one session's trouble must not keep the others down
            structlog.get_logger().exception("jobs were taken over in part", session=session_id)
    services.spawn(_announce_wait, runner, stranded)


def _take_over_jobs(
    services: Services, runner: Runner, environment: Environment, state: object, descriptors: list[int]
) -> None:
    """Their connections go by the session's rules, and by those of its turn if that was under way."""
    session, shell = environment.session, environment.toolbox.shell
    settings = services.config.resolve(session.record.checkout).settings
    policy = Policy(settings.permissions, "auto", session.record.workspace, services.paths, session.grants)
    shell.take_over(state, descriptors, policy)
    turn = next(iter(runner.turns(session)), None)
    if turn and turn.mode:
        TurnChanges(services, turn, shell.running_jobs).carry_on()
    if turn and turn.caller and turn.mode:
        shared = TurnContext(services, runner, turn, settings)
        shell.attend(CallContext(shared, "jobs", is_direct=False))


def _why_lost(turn: Turn) -> str | None:
    if not turn.progress.is_resumable or turn.session.record.parent is not None:
        return "The daemon died while this turn ran."
    if MASK in (turn.queued.code or ""):
        return "The daemon restarted, and a credential in this code had not been stored."
    return None


async def _announce_wait(runner: Runner, turns: list[Turn]) -> None:
    """Say that turns wait for their clients, unless those are back before anyone would wonder."""
    await trio.sleep(QUIET_WAIT_S)
    for turn in turns:
        if turn.caller is None and turn.phase != "ended":
            turn.notify(WAITING)
            runner.call_for(turn, "needs you", WAITING)
            await trio.lowlevel.checkpoint()
