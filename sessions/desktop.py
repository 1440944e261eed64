"""Desktop notifications, for a turn that needs a person or has ended while no client watches."""

import html
import os
import shutil
import subprocess
from collections.abc import Mapping

import structlog
import trio

from sessions.store.records import Record
from sessions.system.folders import is_within

DESKTOP_VARIABLES = ("DBUS_SESSION_BUS_ADDRESS", "WAYLAND_DISPLAY", "DISPLAY")
BODY_CHARACTERS = 200
SEND_S = 5.0


def has_desktop(environ: Mapping[str, str]) -> bool:
    return any(environ.get(name) for name in DESKTOP_VARIABLES)


def _plain(text: str) -> str:
    return "".join(filter(str.isprintable, " ".join(text[: BODY_CHARACTERS * 4].split())))[:BODY_CHARACTERS]


async def notify(environ: Mapping[str, str], record: Record, what: str, detail: str) -> None:
    """The text is redacted already."""
    # The client's PATH may hold a folder in the workspace, where a jailed command could have put the program.
    folders = [folder for folder in environ.get("PATH", os.defpath).split(":") if os.path.isabs(folder)]
    writable = (record.workspace, *record.folders)
    safe = [folder for folder in folders if not any(is_within(os.path.realpath(folder), each) for each in writable)]
    program = shutil.which("notify-send", path=":".join(safe)) if safe else None
    if program is None:
        return
    summary = _plain(f"turnd {what}: {record.name or record.title or record.id}")
    body = html.escape(_plain(detail), quote=False).replace("\\", "\\\\")  # it is markup, with C escapes
    kept = {name: environ[name] for name in (*DESKTOP_VARIABLES, "XDG_RUNTIME_DIR", "HOME") if name in environ}
    try:
        with trio.move_on_after(SEND_S):
            command = [program, "--app-name=turnd", "--", summary, body]
            await trio.run_process(command, env=kept | {"LANG": "C.UTF-8"}, cwd="/", stderr=subprocess.DEVNULL)
    except (OSError, subprocess.CalledProcessError) as error:
        structlog.get_logger().warning("desktop notification failed", error=type(error).__name__)
