"""The policy's answer about one action."""

from typing import Literal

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
