"""Judges, after each answer, whether the turn's goal holds."""

import re
from collections.abc import Sequence
from typing import Literal

from protocol.events import GoalJudged
from sessions.agent.model import Model, transcript
from sessions.providers.messages import Message
from sessions.providers.sizes import CHARACTERS_PER_TOKEN
from sessions.tools.clipping import clip

MAX_ROUNDS = 10
EVIDENCE_SHARE = 0.5  # of the context window

INSTRUCTIONS = """\
You judge whether a coding agent has reached a goal. Go by the evidence in the transcript, such as command output,
rather than by the agent's claims. Start your answer with exactly one of MET, NOT YET or IMPOSSIBLE. Then give the
reason in a sentence or two; for NOT YET, say what remains to be done."""

# The verdict must lead, allowing for Markdown or a label, so that "the goal is not met" is never read as "met".
VERDICT = re.compile(r"\W*(?:verdict\W+)?(met|not[ _-]yet|impossible)\b[\s*_:.,\"-]*(.*)", re.IGNORECASE | re.DOTALL)


def parse_verdict(answer: str) -> GoalJudged:
    """An answer that gives no verdict counts as not yet: a goal is never met by accident."""
    found = VERDICT.match(answer)
    if found is None:
        return GoalJudged("not_yet", answer or "The evaluation gave no verdict.")
    verdicts: dict[str, Literal["met", "not_yet", "impossible"]] = {"m": "met", "n": "not_yet", "i": "impossible"}
    return GoalJudged(verdicts[found[1][0].lower()], found[2].strip())


async def judge(model: Model, goal: str, messages: Sequence[Message]) -> GoalJudged:
    evidence = clip(transcript(messages), int(model.context_window * EVIDENCE_SHARE * CHARACTERS_PER_TOKEN))
    answer, _ = await model.consult(INSTRUCTIONS, f"<transcript>\n{evidence}\n</transcript>\n\nThe goal: {goal}")
    return parse_verdict(answer)
