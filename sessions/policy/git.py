"""What a git command does to its repository.

`local` work adds objects and moves refs in ways that a reflog records. Whatever could drop a commit for good (`gc`,
`reflog expire`, `branch -D`, `stash drop`), change the config or write where the caller chooses is `other`,
and so is every command that is not listed.
"""

import re
from typing import Literal

from sessions.policy.words import Part, has_option, operands, unquote

Effect = Literal["reads", "local", "pushes", "other"]

NAMES_ONLY = {
    *("status", "rev-parse", "rev-list", "ls-files", "ls-tree", "describe", "merge-base", "shortlog", "name-rev"),
    *("show-ref", "for-each-ref", "check-ignore", "check-attr", "count-objects", "cherry", "version", "--version"),
}
SHOW_CONTENTS = {"diff", "show", "log", "blame", "grep", "cat-file", "diff-tree", "range-diff", "whatchanged"}
WRITE_OR_RUN = ("output", "open-files-in-pager")
# Each with the letters and the names of the options that make it something else.
LOCAL: dict[str, tuple[str, tuple[str, ...]]] = {
    **dict.fromkeys(("add", "commit", "mv", "rm", "restore", "reset", "clean", "switch", "checkout"), ("", ())),
    **dict.fromkeys(("merge", "cherry-pick", "revert", "rebase", "am", "stash", "bisect"), ("", ())),
    **dict.fromkeys(("fetch", "pull"), ("P", ("prune-tags",))),
    "apply": ("", ("unsafe-paths", "build-fake-ancestor")),
    "branch": ("DMCf", ("force",)),
    "tag": ("df", ("delete", "force")),
}
# Of commands with verbs of their own: those that read, and those that are local. "" stands for none.
VERBS = {
    "stash": ({"list", "show"}, {"", "push", "save", "pop", "apply", "branch"}),
    "worktree": ({"list"}, set()),
    "bisect": ({"log"}, {"start", "good", "bad", "old", "new", "skip", "reset"}),
    "remote": ({"", "get-url"}, set()),
    "reflog": ({"", "show"}, set()),
    "submodule": ({"", "status"}, set()),
}
LISTING = r"-[alrvn]+|--(all|list|remotes|verbose|show-current|(no-)?(merged|contains|color)|points-at|sort|format)\b.*"
HARMLESS_SETTING = r"(?s)(user\.(name|email)|commit\.gpgsign|color\.\w+|advice\.\w+)=.*|core\.editor=(true|:)"


def effect_of(part: Part) -> Effect:
    """Of a part whose program is `git`."""
    command, written = _subcommand(part.words[1:])
    arguments = [unquote(word) for word in written]
    if command == "push":
        return "pushes"
    if has_option(arguments, "O" if command == "grep" else "", WRITE_OR_RUN):
        return "other"
    reading_verbs, local_verbs = VERBS.get(command, ({}, {}))
    verb = _verb(command, arguments)
    if command in NAMES_ONLY or command in SHOW_CONTENTS or verb in reading_verbs or _only_lists(command, arguments):
        return "reads"
    arguments = [word for word in arguments if word != "--prune"]  # an option of its own, not short for --prune-tags
    if command not in LOCAL or (command in VERBS and verb not in local_verbs) or has_option(arguments, *LOCAL[command]):
        return "other"
    return "local"


def shows_contents(part: Part) -> bool:
    """Whether a git command that reads may print what is in a file, from the repository's own copy."""
    command, written = _subcommand(part.words[1:])
    if command in ("log", "reflog"):
        return has_option(map(unquote, written), "puULc", ("patch", "cc", "unified", "word-diff", "remerge-diff"))
    return command in SHOW_CONTENTS or command == "stash" or (command == "status" and has_option(written, "v"))


def _subcommand(words: list[str]) -> tuple[str, list[str]]:
    """The subcommand and its arguments. An option before it that could matter takes its place."""
    while words:
        value = "".join(words[1:2])
        if words[0] in ("--no-pager", "-P", "--no-optional-locks"):
            words = words[1:]
        elif value and (words[0] == "-C" or (words[0] == "-c" and re.fullmatch(HARMLESS_SETTING, unquote(value)))):
            words = words[2:]
        else:
            return words[0], words[1:]
    return "", []


def _verb(command: str, arguments: list[str]) -> str:
    if command == "stash" and arguments and arguments[0].startswith("-"):
        return "push"
    return next((word for word in operands(arguments) if not word.isdigit()), "")


def _only_lists(command: str, arguments: list[str]) -> bool:
    options, named = [word for word in arguments if word.startswith("-")], operands(arguments)
    if command == "config":
        looks_up = named[:1] in (["get"], ["list"]) or has_option(options, "l", ("list", "get-all", "get-regexp"))
        return looks_up or (len(named) == 1 and "." in named[0] and set(options) <= {"--global", "--local"})
    if command not in ("branch", "tag") or not all(re.fullmatch(LISTING, option) for option in options):
        return False
    return not named or has_option(options, "l", ("list", "merged", "no-merged", "contains", "points-at"))
