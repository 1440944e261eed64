"""Finds the programs that the daemon itself runs. None may come from a folder that a jailed command can write to."""

import os
import shutil
from contextlib import suppress

SYSTEM_PATH = os.defpath + ":/usr/local/bin"


def system_program(name: str) -> str | None:
    """The daemon's PATH may lead into a workspace, so of it only other users' folders count, such as Nix's."""
    if found := shutil.which(name, path=SYSTEM_PATH):
        return found
    for folder in map(os.path.realpath, filter(os.path.isabs, os.get_exec_path())):
        with suppress(OSError):
            is_foreign = os.stat(folder).st_uid != os.getuid() and not os.access(folder, os.W_OK)
            if is_foreign and (found := shutil.which(name, path=folder)):
                return found
    return None
