"""Reading from a server's refusal what else it would accept. Each pattern names the error that it avoids."""

import re

from msgspec.structs import replace

from sessions.providers.facts import EFFORTS, Facts
from sessions.providers.wire import Quirk, Target

COMPLAINTS: dict[Quirk, str] = {
    "demands_reasoning": r"reasoning.content.*(missing|passed back)|missing.*reasoning_content",  # DeepSeek, Kimi
    "no_user_after_tool": r"role .user. after role .tool.|roles must alternate",  # Mistral, and its chat template
    "no_summaries": r"reasoning.summar|thinking.*display",  # OpenAI, to an organization that is not verified
    "no_moving_cache": r"cache_control",  # gateways that know the field only on a block
    "no_cache_control": r"cache_control",  # and those that refuse it there too
    "plain_ids": r"call.ids?\b|tool_use\W.{0,8}ids?\b|tool_calls.{0,8}id\b",  # an id that the model itself got wrong
    "new_cap_name": r"use .max_completion_tokens",  # OpenAI, behind a gateway
}
EFFORT = r"effort|output_config|adaptive|thinking.type|not support (thinking|reasoning)"


def accommodate(target: Target, complaint: str) -> Target | None:
    """`target` with the one change that `complaint`, in lower case, calls for."""
    for quirk, pattern in COMPLAINTS.items():
        is_moot = quirk == "no_cache_control" and target.provider.api != "anthropic"  # the others mark no block
        if not is_moot and quirk not in target.quirks and re.search(pattern, complaint):
            return replace(target, quirks=target.quirks | {quirk})
    if target.effort and re.search(EFFORT, complaint):
        offered = re.findall(r"\w+", re.split(r"supported (?:values|levels)|one of|should be", complaint)[-1])
        efforts = tuple(level for level in EFFORTS if level in offered and level != target.effort)
        # A second refusal ends the matter, since each answer might name the level that the last refused.
        effort = None if "effort_clamped" in target.quirks else Facts(efforts=efforts).clamp(target.effort)
        return replace(target, effort=effort, quirks=target.quirks | {"effort_clamped"})
    return None
