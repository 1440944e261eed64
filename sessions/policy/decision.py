"""The policy's answer about one action."""

import re
from typing import Literal, Protocol

from msgspec import Struct

# Where a command runs. `git` is the jail with `.git` writable; `readonly` has nothing writable and no network.
Place = Literal["outside", "jail", "git", "readonly"]


class Decision(Struct, frozen=True):
    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""  # why it asks or refuses
    rules: tuple[str, ...] = ()  # what `allow_always` would add
    place: Place = "outside"

    @property
    def jailed(self) -> bool:
        return self.place != "outside"


ALLOW = Decision("allow")
READS_ONLY = Decision("deny", "plan mode allows only reading")


class Access(Protocol):
    """What the turn may do by other means, and so may let an inert program or a redirection do."""

    @property
    def hides_files(self) -> bool: ...
    def may_enter(self, resolved_folder: str) -> bool: ...
    def read(self, resolved_path: str) -> Decision: ...
    def search(self, resolved_folder: str) -> Decision: ...
    def hidden(self, resolved_folder: str) -> re.Pattern[str] | None: ...
    def write(self, resolved_path: str) -> Decision: ...
