"""Write the table of models' windows, output limits, reasoning levels and prices from litellm's.

uv pip install --no-deps --target /tmp/litellm litellm
python scripts/model_table.py /tmp/litellm
"""

import argparse
import importlib.metadata
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from sessions.providers.facts import EFFORTS, TABLE, VENDORS, Facts, Prices, claude_name

SOURCE = "litellm/model_prices_and_context_window_backup.json"
SAME_VENDOR = {"bedrock_converse": "bedrock", "bedrock_mantle": "bedrock", "azure_ai": "azure"}
PRICE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cache_read": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}
Entry = dict[str, Any]


def tiers(entry: Entry) -> Iterator[Prices]:
    if "input_cost_per_token" not in entry or "output_cost_per_token" not in entry:
        return
    steps = (re.fullmatch(r"input_cost_per_token_above_(\d+)k_tokens", key) for key in entry)
    for thousands in [0, *sorted(int(step[1]) for step in steps if step)]:
        costs = {
            name: entry.get(f"{key}_above_{thousands}k_tokens", entry.get(key)) for name, key in PRICE_KEYS.items()
        }
        prices = {name: round(cost * 1e6, 6) for name, cost in costs.items() if cost is not None}
        yield Prices(**prices, above=thousands * 1000)


def efforts(name: str, entry: Entry) -> tuple[str, ...] | None:
    if not entry.get("supports_reasoning"):
        # Only the models' makers are listed fully enough for silence to mean no.
        return () if entry["litellm_provider"] in ("anthropic", "openai", "gemini") else None
    if levels := entry.get("reasoning_effort_levels"):
        return tuple(level for level in EFFORTS if level in levels)
    usual = {"low", "medium", "high"}
    if "claude" in name and not entry.get("thinking_always_on"):
        usual.add("none")
    return tuple(level for level in EFFORTS if entry.get(f"supports_{level}_reasoning_effort", level in usual))


def thinking(name: str, entry: Entry) -> str | None:
    if "claude" not in name or not entry.get("supports_reasoning"):
        return None
    if entry.get("thinking_always_on") or entry.get("thinking_on_by_default"):
        return "unasked"
    return "adaptive" if entry.get("supports_adaptive_thinking") else "budget"


def rows(source: dict[str, Entry]) -> dict[str, Facts]:
    table = {}
    for name, listed in source.items():
        entry = source.get(listed.get("alias_of", name), {})
        provider = entry.get("litellm_provider", "")
        vendor = SAME_VENDOR.get(provider, provider)
        is_chat = entry.get("mode") in ("chat", "responses") and entry.get("supports_function_calling")
        if not (is_chat and vendor in VENDORS.values() and entry.get("max_input_tokens", 0) >= 1000):
            continue
        name = name.removeprefix(f"{provider}/")
        if "/" in name and vendor in ("azure", "bedrock"):  # one region's or one commitment's price
            continue
        # Resellers' entries seldom say how Claude thinks.
        maker = source.get(claude_name(name) or "", entry)
        maker = source.get(maker.get("alias_of", ""), maker)
        table[f"{vendor}/{name}"] = Facts(
            context_window=int(entry["max_input_tokens"]),
            max_output_tokens=int(entry.get("max_output_tokens") or 0) or None,
            images=entry.get("supports_vision"),
            efforts=efforts(name, maker),
            thinking=thinking(name, maker),
            prices=tuple(tiers(entry)),
        )
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where litellm is installed")
    folder = parser.parse_args().folder
    (package,) = importlib.metadata.distributions(name="litellm", path=[str(folder)])
    licence = (package.read_text("licenses/LICENSE") or "").partition("---\n")[2]
    head = f"Written by scripts/model_table.py from the data of litellm {package.version}, under this licence.\n\n"
    lines = [f"# {line}".rstrip() for line in (head + licence).splitlines()]
    table = rows(json.loads((folder / SOURCE).read_bytes()))
    lines += [f"{name}\t{msgspec.json.encode(facts).decode()}" for name, facts in sorted(table.items())]
    Path(TABLE).write_text("\n".join(lines) + "\n")
    print(f"{len(table)} models in {TABLE}")


if __name__ == "__main__":
    main()
