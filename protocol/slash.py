"""The slash commands that both the chat and editors have, so that each is typed the same way in both."""

from typing import NamedTuple

TITLE_CHARACTERS = 256
_NUMBER, _FORCE = "[1-9][0-9]{0,8}", "(?:--)?force"


class Slash(NamedTuple):
    purpose: str
    hint: str = ""
    arguments: str = ""  # a pattern


SHARED = {
    "diff": Slash("show what the session, or one turn, changed", "[TURN]", f"({_NUMBER})?"),
    "undo": Slash("take back the newest turn that changed files", "[force]", f"({_FORCE})?"),
    "redo": Slash("take back the last undo", "[force]", f"({_FORCE})?"),
    "rewind": Slash(
        "go back to before a turn, or list them",
        "[TURN [files|chat] [force]]",
        rf"(?:({_NUMBER})(?:\s+(files|chat))?(\s+{_FORCE})?)?",
    ),
    "merge": Slash("bring the worktree's work into the checkout", "[markers]", "((?:--)?markers)?"),
    "rename": Slash("give the session a title", "TITLE", "(?s:.+)"),
    "cost": Slash("show what the session has cost"),
    "compact": Slash("summarize the conversation to free context"),
    "goal": Slash("keep working until the condition holds", "CONDITION", "(?s:.+)"),
    "reload": Slash("read the config and extensions again"),
}
