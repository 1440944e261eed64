"""Whether this machine can jail commands. The jail itself is built in `jailing`."""

import os
import subprocess
from contextlib import suppress

import trio

from sessions.policy.policy import PROTECTED_NAMES
from sessions.system.programs import system_program

# A command has a session of its own and no terminal already, so --new-session is not needed. The parent that
# --die-with-parent watches is a keeper.
ISOLATION = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
    *("--uid", str(os.getuid()), "--gid", str(os.getgid()), "--cap-drop", "ALL", "--die-with-parent", "--as-pid-1"),
)
PROBE_SECONDS = 10
RETRY_SECONDS = 1
# A kernel setting, the value at which it stops bubblewrap, and what to say.
SWITCHES = (
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor restricts user namespaces. Allow them for bubblewrap: echo 'profile bwrap {bwrap} flags=(unconfined) "
        "{{ userns, }}' | sudo tee /etc/apparmor.d/bwrap && sudo apparmor_parser -r /etc/apparmor.d/bwrap",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "user namespaces are off. Turn them on: sudo sysctl kernel.unprivileged_userns_clone=1",
    ),
    (
        "user/max_user_namespaces",
        "0",
        "user namespaces are off. Turn them on: sudo sysctl user.max_user_namespaces=16384",
    ),
)
ANY_CAUSE = (
    "bubblewrap cannot create user namespaces. AppArmor (kernel.apparmor_restrict_unprivileged_userns, as on Ubuntu "
    "24.04), user.max_user_namespaces or a container's seccomp profile may forbid them; docs/jail.md has the remedies"
)


class Jail:
    """One for the daemon. It tries bubblewrap when first asked, and again for as long as that fails."""

    def __init__(self, sysctl: str = "/proc/sys") -> None:
        self.bwrap = ""
        self._sysctl = sysctl
        self._problem: str | None = None
        self._tried_at = 0.0
        self._probing = trio.Lock()

    async def obstacle(self, workspace: str) -> str:
        """Why commands in this workspace cannot be jailed, or "" if they can."""
        if self._problem != "":
            async with self._probing:
                if self._problem is None or (self._problem and trio.current_time() > self._tried_at + RETRY_SECONDS):
                    self._problem, self._tried_at = await self._probe(), trio.current_time()
        if self._problem:
            return f"there is no jail: {self._problem}"
        links = [name for name in PROTECTED_NAMES if os.path.islink(os.path.join(workspace, name))]
        return f"the jail cannot protect {links[0]}, which is a symlink" if links else ""

    def doubt(self) -> None:
        """A jail did not start, so try bubblewrap again before the next command is judged."""
        self._problem = None

    async def _probe(self) -> str:
        self.bwrap = system_program("bwrap") or ""
        if not self.bwrap:
            return "bubblewrap is not installed. Install the package `bubblewrap`"
        mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
        with trio.move_on_after(PROBE_SECONDS):
            try:
                trial = await trio.run_process(
                    [self.bwrap, *ISOLATION, "--unshare-net", *mounts, "/bin/sh", "-c", ":"],
                    env={},
                    stdout=subprocess.DEVNULL,
                    capture_stderr=True,
                    check=False,
                )
            except OSError as error:
                return str(error)
            return f"{self._cause()} ({trial.stderr.decode(errors='replace').strip()})" if trial.returncode else ""
        return "bubblewrap does not answer"

    def _cause(self) -> str:
        for name, blocking, cause in SWITCHES:
            with suppress(OSError), open(os.path.join(self._sysctl, name)) as switch:  # not every kernel has each
                if switch.read().strip() == blocking:
                    return cause.format(bwrap=os.path.realpath(self.bwrap))
        return ANY_CAUSE
