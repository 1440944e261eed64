"""Running ripgrep over a folder, the same way whatever the user's own settings for it are."""

import os
import shutil
import subprocess
import sysconfig
from collections.abc import Callable, Mapping

import trio

from sessions.tools.clipping import Capture
from sessions.tools.files.disk import worded
from sessions.tools.function import ToolError
from sessions.workspace.repository import folders_from_root

# --no-messages leaves standard error to what stops the whole search, such as a bad pattern.
ALWAYS = ("--no-config", "--hidden", "--glob=!.git", "--null", "--no-messages", "--no-ignore-messages")
GLOBAL_IGNORE_VARIABLES = ("HOME", "XDG_CONFIG_HOME")


async def ripgrep(arguments: list[str], root: str, environ: Mapping[str, str], take: Callable[[bytes], None]) -> None:
    """Search `root`, a resolved path, and hand the output to `take` as it comes. It names files as ./relative."""
    is_folder = os.path.isdir(root)
    folder, subject = (root, "./") if is_folder else (os.path.dirname(root), "./" + os.path.basename(root))
    # Inside a repository this flag would let in the .gitignore files above it.
    outside_git = [] if folders_from_root(folder) else ["--no-require-git"]
    with worded("cannot run ripgrep"):
        process = await trio.lowlevel.open_process(
            [_executable(), *ALWAYS, *outside_git, *arguments, *([] if is_folder else ["--text"]), subject],
            cwd=folder,
            env={name: environ[name] for name in GLOBAL_IGNORE_VARIABLES if name in environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    assert process.stdout and process.stderr
    errors = Capture(4096)
    async with process.stdout, process.stderr:
        try:
            async for chunk in process.stdout:
                take(bytes(chunk))
            async for chunk in process.stderr:
                errors.add(chunk)
            await process.wait()
        finally:
            if process.returncode is None:
                process.kill()
                with trio.move_on_after(1, shield=True):
                    await process.wait()
    message = errors.take().strip()
    if process.returncode not in (0, 1) and (message or process.returncode != 2):  # 2 alone: an unreadable file
        raise ToolError(message or f"ripgrep ended with code {process.returncode}")


def _executable() -> str:
    """The one installed with turnd, or on a platform without that package the system's."""
    found = shutil.which("rg", path=sysconfig.get_path("scripts")) or shutil.which("rg")
    if not found:
        raise ToolError("install it so that `rg` is on the daemon's PATH")
    return found
