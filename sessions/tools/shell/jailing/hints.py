"""Tells the model when a failure looks like the jail's doing, and what to ask for."""

import os
import re
from itertools import filterfalse

from sessions.policy.decision import Place
from sessions.system.folders import is_within
from sessions.tools.shell.jailing.mounts import Mounts

UNJAILED = "run it with unjailed: true, which asks the user"
LOOKED_AT = 4_000  # characters from the end
REFUSED_WRITE = re.compile(r"Read-only file system|EROFS|Device or resource busy|EBUSY|could not write config file")
MISSING = re.compile(r"No such file|ENOENT|not found|does not exist|Directory nonexistent")
PATH = re.compile(r"(?<![\w.:/])(?:\.\./|/)[^\s'\"`:,;()‘’]+")  # noqa: RUF001
DENIED = re.compile(r"Permission denied|EACCES")
WORD = re.compile(r"[\w./@+~-]+")
NO_ROUTE = re.compile(
    r"Network is unreachable|ENETUNREACH|Could not resolve host|failure in name resolution|EAI_AGAIN|ENOTFOUND"
    r"|Name or service not known|UnknownHostException"
)
NO_LISTENER = re.compile(r"Connection refused|ECONNREFUSED|Couldn't connect to server|Failed to connect to")
SOCKET = re.compile(
    r"(?i)[/\\][\w.-]+\.sock\b|\.s\.PGSQL|unix:|Docker daemon|connect to (the )?bus|connect\(.*Permission denied"
)
PRIVILEGE = re.compile(r"no new privileges|sudo: |effective uid is not 0")


def hint(output: str, place: Place, mounts: Mounts, cwd: str, failed: bool) -> str:
    output = output[-LOOKED_AT:]
    lines = output.splitlines()
    if refused := next(filter(REFUSED_WRITE.search, lines), None):
        if place == "readonly":
            return f"this line ran in a jail where nothing is writable; to write, {UNJAILED}"
        if ".git" in refused:
            return (
                "the jail keeps .git read-only. A line with local git work (add, commit, switch, stash, rebase) may "
                f"change it, but never its config or hooks, and may drop no history; for those, {UNJAILED}"
            )
        return (
            "the jail refused a write. It allows the workspace, /tmp and its private home, but not files that hold "
            "secrets, that a hook runs or that a write rule denies. For a folder elsewhere, have it added to "
            f"permissions.writable, or {UNJAILED}"
        )
    for line in filter(MISSING.search, filterfalse(SOCKET.search, lines)):  # many programs do well without a socket
        for named in PATH.findall(line)[:4]:
            path = os.path.normpath(os.path.join(cwd, named))
            if not mounts.shows(path) and not path.startswith(("/proc", "/dev")) and _is_outside(path, mounts):
                return f"the jail does not show {named}; use `read` or `write`, or {UNJAILED}"
    for line in filter(DENIED.search, lines):
        for named in WORD.findall(line)[:16]:
            path = os.path.normpath(os.path.join(cwd, named))
            if any(mount.kind == "hide" and is_within(path, at) for at, mount in mounts.table.items()):
                return f"the jail hides {named}: a read rule denies it, or it holds credentials"
    if not failed:
        return ""
    if NO_ROUTE.search(output):
        if place == "readonly":
            return f"this line ran in a jail with no network; {UNJAILED}"
        return f"the jail reaches the network only through $HTTPS_PROXY; if the program cannot use that, {UNJAILED}"
    if SOCKET.search(output):
        return f"the jail reaches no Unix socket of a process outside; if the command needs one, {UNJAILED}"
    if NO_LISTENER.search(output):
        return (
            "the jail has a loopback of its own. A server that the user runs needs the rule net(localhost:PORT), "
            f"or {UNJAILED}"
        )
    if PRIVILEGE.search(output):
        return f"the jail grants no privileges; {UNJAILED}"
    return ""


def _is_outside(path: str, mounts: Mounts) -> bool:
    """Whether the command would have got further without the jail: the path is there, or the folder to make it in."""
    folder = os.path.dirname(path)
    return os.path.lexists(path) or (folder != "/" and folder not in mounts.table and os.path.isdir(folder))
