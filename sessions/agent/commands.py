"""Turns `/NAME ARGUMENTS` into the prompt that it stands for."""

import os
import re
from collections.abc import Mapping

from sessions.agent.skills import Prompt
from sessions.policy.words import typed_words

INVOCATION = re.compile(r"\s*/(\w[\w.:-]*)(?:\s+(.*))?\Z", re.DOTALL)
PLACEHOLDER = re.compile(r"(\\?)\$(?:ARGUMENTS\[(\d{1,3})\]|(\d{1,3})(?!\w|\.\d)|\{(\w+)\}|([A-Za-z_]\w*))")
INLINE_COMMAND = re.compile(r"(?<!\S)!`([^`\n]+)`|^```!\n(.*?)\n```", re.MULTILINE | re.DOTALL)

REVIEW = Prompt(
    "command",
    "review",
    "built-in",
    "Review the uncommitted changes, or a branch",
    """\
Review code changes, and change nothing yourself. The user's request, which may be empty: $ARGUMENTS

If it is empty, review the uncommitted changes: `git status --short`, `git diff HEAD` and the new files. If it names a \
branch or a commit, review what differs since it and HEAD parted: `git diff NAME...HEAD` for the branch that the work \
will merge into, `git diff HEAD...NAME` for one that holds the work.

Read the code around each change, and its callers. Report the faults that the changes bring in: wrong results, lost \
data, security holes, races, broken callers, and tests that cannot fail. Give each with its file and line, the input \
that shows it, and a fix, the gravest first. Leave out matters of taste. If you find none, say so.""",
    hint="[branch]",
)
INIT = Prompt(
    "command",
    "init",
    "built-in",
    "Write or improve the project's AGENTS.md",
    """\
Study this project, and write AGENTS.md at its root for coding agents who are new to it. Give the commands that build, \
lint and test it, one test alone included; the layout, where names do not tell it; and the conventions and traps that \
one file does not show. Take them from the build files, CI and docs, and invent nothing. Keep it under 60 lines.

If AGENTS.md exists, improve it and keep what its authors wrote. AGENTS.md takes the place of CLAUDE.md, so carry over \
what that says, or import it with a line `@CLAUDE.md`.""",
)
BUILT_IN = {prompt.name: prompt for prompt in (REVIEW, INIT)}


def find(prompts: Mapping[str, Prompt], name: str) -> Prompt | None:
    """A command in a subfolder, `git:sync`, also answers to `sync`, and a skill to its folder's name."""
    nested = (
        each for full, each in prompts.items() if full.endswith(f":{name}") or each.path.endswith(f"/{name}/SKILL.md")
    )
    prompt = prompts.get(name) or next(nested, None)
    return prompt if prompt and prompt.for_user else None


def expand(prompt: Prompt, arguments: str, session_id: str, root: str) -> str:
    """In one pass, so that the arguments stay as they were typed."""
    folder = os.path.dirname(prompt.path)
    variables = {"CLAUDE_SKILL_DIR": folder, "CLAUDE_PROJECT_DIR": root, "CLAUDE_SESSION_ID": session_id}
    words = typed_words(arguments[:10_000])
    given = dict(zip(prompt.arguments, words + [""] * len(prompt.arguments), strict=False))
    given |= {str(index): word for index, word in enumerate(words)} | {"ARGUMENTS": arguments}
    unplaced = bool(arguments)

    def fill(found: re.Match[str]) -> str:
        nonlocal unplaced
        escaped, name = found[1], next(filter(None, found.groups()[1:]))
        if name not in given and name not in variables:
            return found[0]
        if escaped:
            return found[0][1:]
        unplaced &= name not in given
        return given.get(name, variables.get(name, ""))

    # The model runs these itself, so that they pass the policy like any other command.
    body = INLINE_COMMAND.sub(
        lambda found: f"[run `{found[1] or found[2]}` first, and use its output here]", prompt.body
    )
    text = PLACEHOLDER.sub(fill, body)
    if prompt.kind == "skill":
        text = f"Follow the skill {prompt.name}. Its relative paths start at {folder}.\n\n{text}"
    return f"{text}\n\nARGUMENTS: {arguments}" if unplaced else text
