"""The environment that a turn's commands get."""

from sessions.tools.function import ToolContext

# Nobody is at a command's terminal, so nothing may wait for one. A failing editor aborts a commit or a rebase
# instead of accepting text that nobody wrote.
UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GH_PAGER": "cat",
    "MANPAGER": "cat",
    "SYSTEMD_PAGER": "cat",
    "EDITOR": "false",
    "VISUAL": "false",
    "GIT_EDITOR": "false",
    "GIT_SEQUENCE_EDITOR": "false",
    "GIT_TERMINAL_PROMPT": "0",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS_REQUIRE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
    "NO_COLOR": "1",
}


def command_environ(context: ToolContext) -> dict[str, str]:
    """The turn's environment without providers' keys (but those in `pass_env`), pagers, editors or prompts."""
    withheld = context.settings.key_variables() - set(context.settings.permissions.pass_env)
    return {name: value for name, value in context.environ.items() if name not in withheld} | UNATTENDED
