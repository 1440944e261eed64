"""Code in Markdown, marked so that nothing in it can end it."""

import re


def fenced(text: str, language: str = "") -> str:
    fence, text = _ticks(text, 3), text.rstrip("\n")
    return f"{fence}{language}\n{text}\n{fence}"


def code_span(text: str) -> str:
    ticks = _ticks(text, 1)
    padding = " " if "`" in text else ""
    return ticks + padding + text.replace("\n", "⏎") + padding + ticks


def _ticks(text: str, least: int) -> str:
    return "`" * max(least, max(map(len, re.findall("`+", text)), default=0) + 1)
