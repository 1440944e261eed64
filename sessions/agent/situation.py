"""What the model is told of the day and the repository as a turn starts.

Every turn pays for this, so it reads git's own small files and starts no process. `git status` would also run the
filters that a repository's config names, outside the jail.
"""

import os
import re
import time

from sessions.system.git import pointed_to
from sessions.workspace.repository import folders_from_root

UNDER_WAY = {
    "rebase-merge": "a rebase",
    "rebase-apply": "a rebase",
    "MERGE_HEAD": "a merge",
    "CHERRY_PICK_HEAD": "a cherry-pick",
    "REVERT_HEAD": "a revert",
    "BISECT_LOG": "a bisection",
}
REFTABLE_HEAD = ".invalid"  # such a repository keeps its branch in a binary table


def situation(workspace: str) -> str:
    today = time.strftime("Today is %A, %Y-%m-%d.")
    folders = folders_from_root(workspace)
    if not folders:
        return f"{today} The workspace is not in a git repository."
    marker = os.path.join(folders[0], ".git")
    git_dir = pointed_to(marker) or marker  # a worktree's or a submodule's .git is a file
    facts = [f"The git repository's root is {folders[0]}"]
    # Matched strictly: the model takes this text as the program's, and a repository may be a stranger's.
    head = re.fullmatch(r"ref: refs/heads/([^\s<>]{1,200})|([0-9a-f]{40,64})", _first_line(f"{git_dir}/HEAD"))
    if head and head[1] != REFTABLE_HEAD:
        facts.append(f"on branch {head[1]}" if head[1] else f"detached at {head[2][:12]}")
    if operation := next((what for name, what in UNDER_WAY.items() if os.access(f"{git_dir}/{name}", os.F_OK)), None):
        facts.append(f"with {operation} in progress")
    return f"{today} {', '.join(facts)}."


def _first_line(path: str) -> str:
    """Nothing if it is not a file that can be read at once."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, 4096).decode(errors="replace").replace("\0", "\n").partition("\n")[0].strip()
        finally:
            os.close(descriptor)
    except OSError:
        return ""
