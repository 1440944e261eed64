"""Where the folders lie that jails keep between commands."""

import hashlib
import os

from protocol.paths import Paths


def jail_folder(paths: Paths, *names: str) -> str:
    return os.path.join(os.path.realpath(paths.state_dir), "jail", *names)


def session_temp(paths: Paths, session_id: str) -> str:
    """What the session's jailed commands see as /tmp."""
    return jail_folder(paths, "tmp", session_id)


def project_folder(paths: Paths, project: str) -> str:
    """Holds the project's private home as `home`, and its path in the file `project`."""
    digest = hashlib.sha256(os.fsencode(project)).hexdigest()[:16]
    return jail_folder(paths, "projects", f"{os.path.basename(project)[:40]}-{digest}")
