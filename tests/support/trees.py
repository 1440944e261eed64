"""Folders and repositories for tests of undo and worktrees."""

import os
import stat
import subprocess
import time

from sessions.system.stamps import CLOCK_TICK_NS, is_before

GIT = "git -c user.name=test -c user.email=test@localhost -c init.defaultBranch=main"


def shell(folder, line):
    environ = {"PATH": os.environ["PATH"], "GIT_CONFIG_GLOBAL": os.devnull}
    script = f'git() {{ command {GIT} "$@"; }}; set -e; {line}'
    return subprocess.run(
        ["sh", "-c", script], cwd=folder, env=environ, check=True, stdout=subprocess.PIPE
    ).stdout.decode()


def make_repository(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode())
    shell(folder, "git init -q; git add -A; git commit -qm start")


def pack(folder, options="-adq"):
    """As a clone or a `gc` does, and later than any file was written: git's index is not trusted for newer ones."""
    shell(folder, f"git repack {options}; touch .git/written")
    while not is_before((folder / ".git/written").stat().st_ctime_ns, time.time_ns() - CLOCK_TICK_NS):
        time.sleep(0.005)
    os.utime(folder / ".git/index")


def picture(folder):
    """Every name under the folder, but for `.git`, with its mode and its content."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(parent, name) for name in (*folders, *files) if name != ".git"):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = (mode, content)
    return found
