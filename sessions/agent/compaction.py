"""Replaces the older part of a conversation with a summary.

The one `compacted` event is the only effect, so a summary that stalls, fails or is cancelled changes nothing.
"""

from collections.abc import Sequence

from protocol.events import Compacted, ResultsDropped
from sessions.agent.history import History, tokens_of
from sessions.agent.model import Model, transcript
from sessions.providers.messages import Message, ProviderError, ToolResult
from sessions.providers.sizes import CHARACTERS_PER_TOKEN
from sessions.tools.clipping import clip

COMPACT_AT = 0.8  # of the context window; the rest is room for the next reply
TAIL_SHARE = 0.2
DROP_AT_LEAST = 80_000  # tokens
RECENT_TOKENS = 40_000  # whose results are never dropped
SOURCE_SHARES = (0.75, 0.35, 0.15)  # how much of the window the text to summarise may take, on each attempt
MOST_VARIABLES = 200

INSTRUCTIONS = """\
Below is the earlier part of a session between a user and a coding agent. Write the summary from which the agent will
carry on, having forgotten everything else. Give: what the user wants, with their constraints in their own words;
what is done, and what was learnt, with exact paths, names and commands; what failed; and what comes next.
Write the summary and nothing else."""


def results_to_drop(history: History, context_window: int) -> ResultsDropped | None:
    """Each drop costs the provider's cache, so it must save much: less only if a summary would be next."""
    is_full = history.tokens > context_window * COMPACT_AT
    wanted = context_window * 0.15 if is_full else min(context_window * 0.35, DROP_AT_LEAST)
    if history.result_tokens < wanted:
        return None
    before, saved = history.droppable(min(context_window * TAIL_SHARE, RECENT_TOKENS))
    return ResultsDropped(before) if saved >= wanted else None


def tail_length(messages: Sequence[Message], context_window: int) -> int:
    """How many recent messages stay as they are. The tail never starts at a result, parted from its call."""
    sizes = [tokens_of(message) for message in messages]
    room = min(context_window * TAIL_SHARE, sum(sizes) / 2)
    kept = 0
    for count in range(1, len(messages)):
        room -= sizes[-count]
        is_last_step = kept == 0 and sum(sizes[-count:]) <= context_window * TAIL_SHARE
        if room < 0 and not is_last_step:
            break
        if not isinstance(messages[-count], ToolResult):
            kept = count
    return kept


async def compact(model: Model, history: History, variables: Sequence[str]) -> Compacted:
    messages = history.messages
    if len(messages) < 2:
        raise ProviderError("there is nothing to compact yet", "overflow")
    kept = tail_length(messages, model.context_window)
    summary = await _summarise(model, transcript(messages[: len(messages) - kept]))
    if variables:
        more = ", and more" if len(variables) > MOST_VARIABLES else ""
        summary += f"\n\nThese sandbox variables still exist: {', '.join(variables[:MOST_VARIABLES])}{more}."
    return Compacted(summary, kept, history.seq_of_last(kept))


async def _summarise(model: Model, source: str) -> str:
    # The configured window may be larger than the real one, so a retry also shrinks relative to the text itself.
    whole = min(len(source) / SOURCE_SHARES[0], model.context_window * CHARACTERS_PER_TOKEN)
    for share in SOURCE_SHARES:
        try:
            summary, reply = await model.consult(INSTRUCTIONS, clip(source, max(1_000, int(whole * share) + 1)))
        except ProviderError as error:
            if error.kind != "overflow" or share == SOURCE_SHARES[-1]:
                raise
        else:
            break
    if not summary:
        raise ProviderError("the summary came back empty")
    if reply.stop != "end_turn":
        raise ProviderError(f"the summary was cut short ({reply.stop})")
    return summary
