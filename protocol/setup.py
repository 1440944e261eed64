"""The method that tells what a session is set up with: instructions, skills, commands, hooks and servers."""

from typing import Literal

from protocol.content import Wire

Kind = Literal["instructions", "skill", "command", "hook", "server", "settings"]


class DescribeSetup(Wire):
    """For the next turn of a session or, without `sessionId`, of a new session in `cwd`."""

    session_id: str | None = None
    cwd: str | None = None
    only_commands: bool = False  # which is quicker, since it reads no other agent's settings


class CommandInfo(Wire, omit_defaults=False):
    """A prompt that starts with `/name` runs it. `hint` describes its arguments."""

    name: str
    description: str
    hint: str = ""


class SetupItem(Wire, omit_defaults=False):
    """`tokens` estimates what it adds to every request. One that was found but is not in effect says why."""

    kind: Kind
    name: str
    source: str
    tokens: int = 0
    unused: str | None = None


class TrustOffer(Wire):
    """What trusting the project would run or allow. `_turnd/trust` with this `digest` trusts nothing else."""

    lines: list[str]
    digest: str


class Setup(Wire, omit_defaults=False):
    commands: list[CommandInfo]
    items: list[SetupItem]
    untrusted: TrustOffer | None
    vi_keys: bool


class Trust(Wire):
    """Trust the project at `cwd` as it is now, or take that back. With a `digest`, only if it is as it was offered."""

    cwd: str
    revoke: bool = False
    digest: str | None = None


class Trusted(Wire, omit_defaults=False):
    files: list[str]


METHODS: dict[str, tuple[type[Wire], type[Wire]]] = {
    "_turnd/setup": (DescribeSetup, Setup),
    "_turnd/trust": (Trust, Trusted),
}
