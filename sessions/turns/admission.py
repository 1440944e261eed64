"""Decides what a submission becomes: a refusal, a turn that exists already, a message to one, or a new turn."""

import binascii
import re
from collections.abc import Sequence
from typing import Final

from msgspec.structs import replace

from protocol.content import Block, ImageBlock, ResourceBlock, TextBlock, text_of
from protocol.errors import INVALID_PARAMS, LIMIT_EXCEEDED, REFUSED, RpcError
from protocol.events import TurnEnded, TurnLimits, TurnQueued, TurnSteered
from protocol.methods import Submit
from sessions.agent.commands import INVOCATION
from sessions.cache.cache import Cache
from sessions.caller import Caller
from sessions.policy.rules import check_rule
from sessions.providers.catalog import NO_PROVIDER, check_model
from sessions.registry import normal_folders
from sessions.services import Services
from sessions.session import Session
from sessions.settings.schema import Settings
from sessions.turns.meter import refuse_unpriced
from sessions.turns.progress import interrupted
from sessions.turns.runner import Runner
from sessions.turns.turn import Turn
from sessions.workspace.repository import folders_from_root

MAX_QUEUE = 1_000
MAX_QUEUE_BYTES = 256 << 20
IMAGE_TYPES: Final = ("image/png", "image/jpeg", "image/gif", "image/webp")
COMMAND = re.compile(r"\s*/(reload|compact|goal)(?:\s+(.*))?", re.DOTALL)


class Admission:
    def __init__(self, services: Services, cache: Cache, runner: Runner) -> None:
        self._services = services
        self._cache = cache
        self._runner = runner

    def submit(self, session: Session, wanted: Submit, caller: Caller) -> str:
        """Commit the submission and return its turn's id. The caller syncs the store before acknowledging it."""
        if wanted.key is not None and (turn_id := session.log.turn_with_key(wanted.key)):
            self.client_returned(session, caller, [wanted.key])
            return turn_id

        queued = _parse(wanted, caller)
        if (turns := self._runner.turns(session)) and turns[0].progress.wait:
            self.client_returned(session, caller)
        settings = self.settings_for(session)
        environ = self._services.environ_for(caller.environ)
        self._services.learn_keys(settings, environ)
        workspace = session.record.workspace  # a prompt may quote a log that holds one of its secrets
        self._services.secret_files(workspace).glance(next(iter(folders_from_root(workspace)), workspace))
        if len(turns) >= MAX_QUEUE or sum(turn.size for turn in turns) >= MAX_QUEUE_BYTES:
            limits = f"{MAX_QUEUE:,} turns or {MAX_QUEUE_BYTES >> 20} MiB"
            raise RpcError(LIMIT_EXCEEDED, f"the session's queue is full ({limits})")
        if queued.prompt is not None and queued.command != "reload":
            if not (queued.model or session.model(settings, environ) or any(turn.queued.model for turn in turns)):
                raise RpcError(REFUSED, NO_PROVIDER)
            if wanted.delivery == "steer" and turns and _takes_steering(turns[0], queued, settings):
                turns[0].steer(TurnSteered(queued.prompt, wanted.key))
                return turns[0].id
            if model := queued.model or (None if turns else session.model(settings, environ)):
                refuse_unpriced(self._services, queued, model, settings, environ)
        self._add_folders(session, wanted.add_dirs)
        if queued.model:
            check_model(settings, queued.model)
            if not turns:  # otherwise it switches when it starts, since those before it keep their model
                session.change(model=queued.model)
        abandoned = interrupted("Its client had not come back after a restart, and a new turn came.")
        self._runner.stop([turn for turn in turns if turn.caller is None], abandoned)
        if turns and (wait := turns[0].progress.wait) and wait.on in ("job", "time") and queued.prompt is not None:
            turns[0].ring(wait, by="queued")
        return self._runner.admit(session, queued, caller).id

    def _add_folders(self, session: Session, wanted: list[str]) -> None:
        folders = list(dict.fromkeys((*session.record.folders, *normal_folders(wanted))))
        if folders != session.record.folders:
            self._services.store.records.update(session.record, folders=folders)

    def client_returned(self, session: Session, caller: Caller, keys: Sequence[str] = ()) -> None:
        """Carry on the turns that have waited for this client's environment since a restart.

        Those with these `keys` are its own, and get its editor back.
        """
        for turn in self._runner.turns(session):
            if turn.caller is None and turn.queued.needs_env == caller.digest():
                turn.caller = caller
            elif turn.caller and turn.queued.key in keys:
                turn.caller = replace(turn.caller, editor=caller.editor)
        self._runner.advance(session)

    def settings_for(self, session: Session) -> Settings:
        """The settings that the session's next turn will have."""
        environment = self._cache.peek(session)
        if environment is not None and environment.is_open:
            return environment.settings
        return self._services.config.resolve(session.record.checkout).settings


def _takes_steering(turn: Turn, message: TurnQueued, settings: Settings) -> bool:
    if settings.hooks.UserPromptSubmit or INVOCATION.match(text_of(message.prompt or [])):
        return False  # only a turn's own prompt passes the hooks, and is expanded
    same_mode = message.mode in (None, turn.mode or turn.queued.mode)
    has_limits = any(getattr(message, limit) for limit in TurnLimits.__struct_fields__)
    is_plain = not (message.command or message.goal or has_limits) and message.model in (
        None,
        turn.session.record.model,
    )
    goes_on = turn.progress.wait is not None or (turn.is_active and turn.phase != "stopping")
    return is_plain and same_mode and turn.talks_to_model and goes_on and not isinstance(turn.ending, TurnEnded)


def _parse(wanted: Submit, caller: Caller) -> TurnQueued:
    if (wanted.prompt is None) == (wanted.code is None):
        raise RpcError(INVALID_PARAMS, "a turn has either `prompt` or `code`")
    goal = (wanted.goal or "").strip() or None
    queued = TurnQueued(wanted.prompt, wanted.code, wanted.key, wanted.mode, wanted.model, goal)
    queued.needs_env = caller.digest()
    for limit in TurnLimits.__struct_fields__:
        setattr(queued, limit, getattr(wanted, limit))
    try:
        for rule in wanted.allow:
            check_rule(rule)
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, str(error)) from None
    if wanted.prompt is None:
        return queued
    if all(isinstance(block, TextBlock) and not block.text.strip() for block in wanted.prompt):
        raise RpcError(INVALID_PARAMS, "the prompt is empty")
    for block in wanted.prompt:
        _check_image(block)
    if found := COMMAND.fullmatch(text_of(wanted.prompt)):
        name, rest = found[1], (found[2] or "").strip()
        if (name == "goal") != bool(rest):
            raise RpcError(INVALID_PARAMS, "usage: /goal CONDITION, /compact or /reload")
        if name == "goal":
            queued.goal = rest
        else:
            queued.command = "reload" if name == "reload" else "compact"
    return queued


def _check_image(block: Block) -> None:
    """An image that no provider takes is refused here, before it becomes part of the history."""
    if isinstance(block, ImageBlock):
        mime_type, data = block.mime_type, block.data
    elif isinstance(block, ResourceBlock) and block.resource.text is None and block.resource.blob is not None:
        mime_type, data = block.resource.mime_type or "", block.resource.blob
        if not mime_type.startswith("image/"):
            return
    else:
        return
    if mime_type not in IMAGE_TYPES:
        raise RpcError(INVALID_PARAMS, f"an image must be one of {', '.join(IMAGE_TYPES)}, not {mime_type[:80]!r}")
    try:
        binascii.a2b_base64(data, strict_mode=True)
    except ValueError as error:
        raise RpcError(INVALID_PARAMS, f"an image's data is not base64: {error}") from None
