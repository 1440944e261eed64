"""The params of the Agent Client Protocol (v1) methods that turnd serves. Fields that it has no use for are ignored."""

from typing import Annotated, Any

import msgspec
from msgspec import field

from protocol.content import Block, Mode, Wire
from protocol.methods import Cursor, Label

PROTOCOL_VERSION = 1
AUTH_REQUIRED = -32000

Folders = Annotated[list[str], msgspec.Meta(max_length=100)]


class Extras(Wire):
    """turnd's own fields on an ACP message, under `_meta.turnd`."""

    env: dict[str, str] | None = None  # initialize: the environment for this client's turns
    key: Label | None = None  # session/prompt: as in `_turnd/submit`
    resent: bool = False  # session/prompt: an earlier daemon may have had it
    after: Cursor | None = None  # session/load and session/resume: replay from here
    keys: list[str] = []  # of prompts: for session/resume, those that need no echo; for session/cancel, what to cancel


class Meta(Wire):
    turnd: Extras = field(default_factory=Extras)


class Params(Wire, kw_only=True):
    meta: Meta | None = field(name="_meta", default=None)

    @property
    def extras(self) -> Extras:
        return self.meta.turnd if self.meta else Extras()


class Initialize(Params):
    protocol_version: int
    client_capabilities: Any = None  # Lua writes an empty object as a list
    client_info: Any = None


class Authenticate(Params):
    method_id: str


class Variable(Wire):
    name: str
    value: str


class McpServer(Wire):
    name: str
    type: str = "stdio"
    command: str | None = None
    args: list[str] = []
    env: list[Variable] = []
    url: str | None = None
    headers: list[Variable] = []


class NewSession(Params):
    cwd: str
    mcp_servers: list[McpServer] = []
    additional_directories: Folders = []


class ResumeSession(Params):
    """Also the params of `session/load`."""

    session_id: str
    cwd: str | None = None
    mcp_servers: list[McpServer] = []
    additional_directories: Folders = []


class ListSessions(Params):
    cwd: str | None = None
    cursor: str | None = None


class Prompt(Params):
    session_id: str
    prompt: list[Block]


class Cancel(Params):
    session_id: str


class SetTitle(Params):
    session_id: str
    title: str


class SetMode(Params):
    session_id: str
    mode_id: Mode


class SetConfigOption(Params):
    session_id: str
    config_id: str
    value: Label
