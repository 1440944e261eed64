"""The environment that a turn's commands get."""

import re
from collections.abc import Callable

from sessions.policy.credentials import is_credential, without_credentials
from sessions.tools.function import ToolContext

# Nobody is at a command's terminal, so nothing may wait for one. git's editor accepts the message that is
# there, as `rebase --continue` needs; an empty one still aborts a commit. Other editors fail.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "true",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
}
SWITCHES = ("", "0", "1", "true", "false")  # such as COREPACK_INTEGRITY_KEYS=0: named like a credential, but none
PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
NOT_IN_JAIL = re.compile(
    r"(?i:(all|npm_config(_https|_no)?|pip|yarn_https?|cargo_http)_?proxy)|XDG_RUNTIME_DIR|SSH_A\w+|DBUS_\w+|DISPLAY"
    r"|WAYLAND_DISPLAY|TMUX|GIT_CONFIG_\w+|GIT_ASKPASS|TMP|TEMP|XDG_(CACHE|CONFIG|DATA|STATE)_HOME"
)
CACHE_VARIABLE = re.compile(r"(?i)\w*CACHE(_?DIR|_FOLDER)?|GOPATH|(CARGO|GRADLE_USER|HF)_HOME|CARGO_TARGET_DIR")


def command_environ(context: ToolContext) -> dict[str, str]:
    """The turn's environment without providers' keys (but those in `pass_env`), pagers, editors or prompts."""
    withheld = context.settings.key_variables() - set(context.settings.permissions.pass_env)
    return {name: value for name, value in context.environ.items() if name not in withheld} | UNATTENDED


def jail_environ(
    context: ToolContext, is_writable: Callable[[str], bool], home: str, proxy_port: int
) -> dict[str, str]:
    """Also without credentials, and with caches and the network where the jail has them. No port means read-only."""
    passed = context.settings.permissions.pass_env

    def stays(name: str, value: str) -> bool:
        if name in passed:
            return True
        if (is_credential(name, value) and value.lower() not in SWITCHES) or NOT_IN_JAIL.fullmatch(name):
            return False
        return not (value.startswith("/") and CACHE_VARIABLE.fullmatch(name)) or is_writable(value)

    environ = {
        # A package index keeps its address, or the client would turn to the public one.
        name: without_credentials(value) if ("://" in value or ";" in value) and name not in passed else value
        for name, value in command_environ(context).items()
        if stays(name, value)
    } | {"HOME": home}
    if not proxy_port:
        return environ | {"TMPDIR": "/dev/shm", "GIT_OPTIONAL_LOCKS": "0"}
    environ |= dict.fromkeys(PROXY_VARIABLES, f"http://127.0.0.1:{proxy_port}")
    environ |= dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1")
    return environ | {"TMPDIR": "/tmp", "NODE_USE_ENV_PROXY": "1", "UV_LINK_MODE": "copy"}  # no link crosses a mount
