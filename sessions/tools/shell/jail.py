"""The bubblewrap jail in which `auto` mode runs commands without asking.

A jailed command sees the system read-only, writes only to the workspace and a private /tmp, and has no network. It
cannot see other processes, turnd's files, the places where services listen, or the usual homes of credentials.
"""

import os
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import trio

from sessions.policy.policy import PROTECTED_NAMES, is_within
from sessions.tools.function import ToolContext
from sessions.workspace.repository import STAND_IN_MODE, folders_from_root, is_stand_in

# A command has a session of its own and no terminal already, so --new-session is not needed. The parent that
# --die-with-parent watches is the command's keeper.
ISOLATION = (
    *("--unshare-all", "--cap-drop", "ALL", "--die-with-parent"),
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token", ".claude", ".codex", ".gemini"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".terraform.d/credentials.tfrc.json"),
    *(".cache/huggingface/token", ".local/share/keyrings", ".local/share/opencode"),
)
CREDENTIALS_IN_CONFIG = ("gh", "glab-cli", "gcloud", "git/credentials", "op", "rclone", "google-chrome", "chromium")
SECRET_PATH_VARIABLES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "GNUPGHOME", "KUBECONFIG")
PROGRAMS_IN_RUN = ("/run/current-system", "/run/wrappers")  # NixOS
PROBE_SECONDS = 10


class Jail:
    """One for the daemon. It tries bubblewrap when first asked, once."""

    def __init__(self) -> None:
        self._bwrap = ""
        self._problem: str | None = None
        self._probing = trio.Lock()
        self._placeholders: Counter[str] = Counter()

    async def obstacle(self, workspace: str) -> str:
        """Why commands in this workspace cannot be jailed, or "" if they can."""
        async with self._probing:
            if self._problem is None:
                self._problem = await self._probe()
        links = [name for name in PROTECTED_NAMES if os.path.islink(os.path.join(workspace, name))]
        return self._problem or (f"the jail cannot protect {links[0]}, which is a symlink" if links else "")

    @contextmanager
    def around(self, context: ToolContext, cwd: str, temp: str) -> Iterator[list[str]]:
        """The words to put before a command's. Stay in the block until all of its processes are gone."""
        protected = [os.path.join(context.workspace, name) for name in PROTECTED_NAMES]
        config_dir = os.path.realpath(context.policy.paths.config_dir)
        if is_within(config_dir, context.workspace):
            os.makedirs(config_dir, 0o700, exist_ok=True)  # or the command could make it
        held = []
        try:
            for path in protected:
                if self._hold_place(path):
                    held.append(path)
            yield [self._bwrap, *ISOLATION, *_mounts(context, temp, protected), "--chdir", cwd, "--"]
        finally:
            for path in held:
                self._placeholders[path] -= 1
                if not self._placeholders[path]:
                    del self._placeholders[path]
                    with suppress(OSError):  # the user has put something in it meanwhile
                        os.rmdir(path)

    def _hold_place(self, path: str) -> bool:
        """Only what exists can be made read-only, so an empty folder stands in for a missing one while jails run."""
        if not os.path.lexists(path):
            os.mkdir(path, STAND_IN_MODE)
        elif not is_stand_in(path):  # one that a killed daemon left behind is taken over
            return False
        self._placeholders[path] += 1
        return True

    async def _probe(self) -> str:
        self._bwrap = system_program("bwrap") or ""
        if not self._bwrap:
            return "there is no jail: bubblewrap is not installed"
        with trio.move_on_after(PROBE_SECONDS):
            try:
                trial = await trio.run_process(
                    [self._bwrap, *ISOLATION, "/bin/sh", "-c", ":"],
                    env={},
                    stdout=subprocess.DEVNULL,
                    capture_stderr=True,
                    check=False,
                )
            except OSError as error:
                return f"there is no jail: {error}"
            return f"there is no jail: {trial.stderr.decode(errors='replace').strip()}" if trial.returncode else ""
        return "there is no jail: bubblewrap does not answer"


def system_program(name: str) -> str | None:
    """Never from a turn's PATH, which may lead into the workspace, where jailed commands write."""
    return shutil.which(name, path=os.defpath) or shutil.which(name)


def _mounts(context: ToolContext, temp: str, protected: list[str]) -> list[str]:
    workspace, policy = context.workspace, context.policy
    mounts = {os.path.realpath(path): ["--bind", temp] for path in ("/tmp", "/var/tmp") if os.path.isdir(path)}
    for root in folders_from_root(workspace)[:1]:  # git needs it, also where it lies under /tmp
        if _nearest(root, mounts):
            mounts.setdefault(root, ["--ro-bind", root])
    mounts[workspace] = ["--bind", workspace]
    mounts |= {path: ["--ro-bind", path] for path in PROGRAMS_IN_RUN if os.path.exists(path)}
    for path in protected + policy.denied_paths("write"):
        if is_within(path, workspace) and os.path.exists(path):
            mounts[path] = ["--ro-bind", path]
    hidden_folders = []
    for path in sorted(_secret_paths(context)):
        nearest = _nearest(path, mounts)
        if nearest and mounts[nearest][-1] != nearest:
            continue  # something else is mounted over it already
        if os.path.isdir(path):
            mounts[path] = ["--tmpfs"]
            hidden_folders += ["--remount-ro", path]
        elif os.path.exists(path):
            mounts[path] = ["--ro-bind", "/dev/null"]
    for path in list(mounts):
        # A mount point cannot be renamed, but a folder above it could be, and the path then made anew.
        while is_within(path := os.path.dirname(path), workspace) and path not in mounts:
            if mounts[_nearest(path, mounts)][0] == "--bind":
                mounts[path] = ["--bind", path]
    # Sorted, a folder comes before what is in it: a workspace shows through a hidden parent, and the reverse.
    arguments = [word for path in sorted(mounts) for word in (*mounts[path], path)]
    return [*arguments, *hidden_folders, "--setenv", "TMPDIR", "/tmp"]


def _nearest(path: str, mounts: dict[str, list[str]]) -> str:
    return max((mount for mount in mounts if is_within(path, mount)), key=len, default="")


def _secret_paths(context: ToolContext) -> set[str]:
    policy, environ = context.policy, context.environ
    paths = {"/run", "/var/run"}
    paths |= {source.get(name, "") for source in (environ, os.environ) for name in SECRET_PATH_VARIABLES}
    for home in {policy.paths.home, environ.get("HOME", "")}:
        paths |= {os.path.join(home, name) for name in CREDENTIALS}
        for config in (os.path.join(home, ".config"), environ.get("XDG_CONFIG_HOME", "")):
            paths |= {os.path.join(config, name) for name in CREDENTIALS_IN_CONFIG}
    present = {os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}
    return (present - {"/", "/tmp"}) | {*policy.own_paths, *policy.denied_paths("read")}
