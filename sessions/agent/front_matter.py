"""The YAML at the top of a skill or a command, as people really write it."""

import json
import re
from typing import Any

import yaml

from sessions.agent.sources import Unusable

MAX_CHARACTERS = 16_000
MAX_BRACKETS = 200  # libyaml recurses in C, and would overflow its stack
FENCED = re.compile(r"---[^\S\n]*\n(.*?)^---[^\S\n]*$", re.DOTALL | re.MULTILINE)
ONE_LINE = re.compile(r"^([\w-]+)[ \t]*:[^\S\n]+([^\s|>].*(?:\n[ \t]+\S.*)*)", re.MULTILINE)


def split(text: str) -> tuple[dict[str, Any], str]:
    """The fields, whose scalars are all strings, and the body."""
    if not (found := FENCED.match(text)):
        if text.partition("\n")[0].strip() == "---":
            raise Unusable("it has front matter with no closing ---")
        return {}, text
    if len(found[1]) > MAX_CHARACTERS or len(re.findall(r"[\[{]|[-?] (?=[-?] )", found[1])) > MAX_BRACKETS:
        raise Unusable(f"it has front matter of over {MAX_CHARACTERS:,} characters or {MAX_BRACKETS} brackets")
    try:
        fields = yaml.load(ONE_LINE.sub(_quoted, found[1]), yaml.CBaseLoader) or {}
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise Unusable(
            "it has front matter that is not YAML" + (f", at line {mark.line + 2}" if mark else "")
        ) from None
    if not isinstance(fields, dict):
        raise Unusable("it has front matter that is not made of `key: value` lines")
    return fields, text[found.end() :].strip()


def _quoted(line: re.Match[str]) -> str:
    """Prose with a colon, a # or [brackets] is meant as text, whatever YAML makes of it."""
    key, value = line[1], " ".join(line[2].split())
    is_quoted = value[0] in "\"'" and value[-1] == value[0]
    if is_quoted or key not in ("description", "when_to_use", "argument-hint"):
        return f"{key}: {line[2]}" if is_quoted or ": " not in value else f"{key}: {json.dumps(value)}"
    return f"{key}: {json.dumps(value, ensure_ascii=False)}"
