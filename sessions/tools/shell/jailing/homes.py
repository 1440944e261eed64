"""The private home of each project: the user's settings in it, less their credentials."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import structlog

from protocol.paths import Paths
from sessions.system.git import GitError, git
from sessions.tools.shell.temp import project_folder

# Where package managers find their mirrors.
SETTINGS = (
    *(".npmrc", ".yarnrc", ".yarnrc.yml", ".config/pip/pip.conf", ".pip/pip.conf", ".config/uv/uv.toml", ".condarc"),
    *(".cargo/config.toml", ".config/go/env", ".config/git/ignore", ".config/git/attributes"),
)
CREDENTIAL_SETTING = re.compile(r"(?i)^[^=\s]*(auth|token|passw|secret|credential|key)[\w-]*\"?\s*[=:\s]")
USER_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")
# Sections and keys of git's config that hold credentials, need keys that the jail lacks, or are merged in already.
LEFT_OUT_OF_GIT = re.compile(
    r"(?i)(credential|include|includeif|sendemail|imap|url|maintenance)\..*|.*(token|passw|secret|apikey)[^.]*"
    r"|.*\.(extraheader|cookiefile|proxy|gpgsign|fsmonitor)"
)
GIT_FILES = ("core.excludesfile", "core.attributesfile", "core.hookspath", "commit.template")
GIT_SECONDS = 10


def furnish(paths: Paths, project: str, home: str, workspace: str, environ: Mapping[str, str]) -> list[str]:
    """Bring the private home up to date. Returns the files and folders that git's settings name, as they name them."""
    folder = project_folder(paths, project)
    private = os.path.join(folder, "home")
    os.makedirs(folder, 0o700, exist_ok=True)
    os.makedirs(private, 0o700, exist_ok=True)
    with open(os.path.join(folder, "project"), "wb") as mark:
        mark.write(os.fsencode(project))
    for name in SETTINGS:
        with suppress(OSError), open(os.path.join(home, name), errors="surrogateescape") as theirs:
            lines = (line for line in theirs if not CREDENTIAL_SETTING.match(line.strip()))
            _put(private, name, USER_IN_URL.sub("", "".join(lines)))
    settings = _git_settings(workspace, environ)
    _put(private, ".gitconfig", "".join(_git_line(key, value) for key, value in settings))
    return [re.sub(r"^~(?=/)", lambda _: home, value) for key, value in settings if key in GIT_FILES]


def _git_settings(workspace: str, environ: Mapping[str, str]) -> list[tuple[str, str]]:
    """As git resolves them here, so that an identity which depends on the folder is the right one."""
    wanted = {name: environ[name] for name in ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") if name in environ}
    words = ("config", "--global", "--includes", "--null", "--list")
    try:
        listed = git(workspace, *words, environ=wanted, codes=(0, 128), seconds=GIT_SECONDS)  # 128: the user has none
    except GitError as error:
        structlog.get_logger().warning("the jail goes without the user's git settings", error=str(error))
        listed = b""
    entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0")[:-1])
    kept = [(key, value if valued else "true") for key, valued, value in entries if not LEFT_OUT_OF_GIT.fullmatch(key)]
    return [*kept, ("gc.auto", "0"), ("maintenance.auto", "false")]


def _git_line(key: str, value: str) -> str:
    def quoted(text: str) -> str:
        return '"' + re.sub(r'["\\]', r"\\\g<0>", USER_IN_URL.sub("", text)).replace("\n", "\\n") + '"'

    section, _, rest = key.partition(".")
    subsection, dotted, name = rest.rpartition(".")
    return f"[{section}{' ' + quoted(subsection) if dotted else ''}]\n\t{name} = {quoted(value)}\n"


@contextmanager
def entered(root: str, relative: str) -> Iterator[int]:
    """Open a folder below one that jailed commands write to, making it, and removing any link or file in the way."""
    folder = os.open(root, os.O_DIRECTORY)
    try:
        for name in filter(None, relative.split("/")):
            with suppress(FileNotFoundError, IsADirectoryError):
                os.unlink(name, dir_fd=folder)
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=folder)
            above, folder = folder, os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(above)
        yield folder
    finally:
        os.close(folder)


def _put(root: str, relative: str, text: str) -> None:
    draft = os.path.join(os.path.dirname(root), "draft-" + os.urandom(4).hex())  # where no jail sees it
    with open(draft, "wb") as file:
        file.write(os.fsencode(text))
    try:
        with entered(root, os.path.dirname(relative)) as folder:
            os.rename(draft, os.path.basename(relative), dst_dir_fd=folder)
    except OSError:  # a command has put a folder there, or locked the one above; that is its own loss
        os.unlink(draft)
