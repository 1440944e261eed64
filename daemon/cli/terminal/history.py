"""The chat's input history: a private file in the state folder, shared by all chats."""

import os
from collections.abc import Callable, Iterable
from itertools import islice

from prompt_toolkit.history import FileHistory

RECALLED = 1000
LONGEST_KEPT = 10_000  # characters; longer messages are pasted files and logs


class InputHistory(FileHistory):
    """A file that cannot be read or written costs a complaint, not the chat."""

    def __init__(self, state_dir: str, complain: Callable[[str], None]) -> None:
        super().__init__(os.path.join(state_dir, "chat-history"))
        self._complain = complain

    def load_history_strings(self) -> Iterable[str]:
        try:
            return list(islice(super().load_history_strings(), RECALLED))
        except OSError as error:
            self._complain(f"The history cannot be read: {error}")
            return []

    def store_string(self, string: str) -> None:
        if len(string) > LONGEST_KEPT:
            return
        try:
            os.close(os.open(self.filename, os.O_WRONLY | os.O_CREAT, 0o600))
            super().store_string(string)
        except OSError as error:
            self._complain(f"The history cannot be saved: {error}")
