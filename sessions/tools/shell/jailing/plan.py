"""Works out the mounts for a command from its turn's policy."""

import hashlib
import os
import stat
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct

from sessions.policy.git_files import tracked
from sessions.policy.policy import PROTECTED_NAMES
from sessions.policy.projects import project_of
from sessions.system.folders import is_within
from sessions.tools.function import ToolContext
from sessions.tools.shell.jailing import homes
from sessions.tools.shell.jailing.mounts import PYTHON, SYSTEM, SYSTEM_CREDENTIALS, Mount, Mounts
from sessions.tools.shell.jailing.repositories import Repository, small_text
from sessions.tools.shell.jailing.toolchains import toolchains
from sessions.tools.shell.keeper import guards_sockets
from sessions.tools.shell.temp import MASKED, project_folder, session_temp

# The home folder is not there at all. These are for a toolchain or a writable folder that holds one.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".terraform.d/credentials.tfrc.json"),
    *(".cache/huggingface/token", ".local/share/keyrings", ".local/share/opencode", ".claude", ".codex", ".gemini"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token"),
)
CREDENTIALS_IN_CONFIG = ("gh", "glab-cli", "gcloud", "git/credentials", "op", "rclone", "google-chrome", "chromium")
SECRET_PATH_VARIABLES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "GNUPGHOME", "KUBECONFIG")
MOST_MASKED = 1 << 18  # characters

Stamp = tuple[int, ...] | None


class Needs(Struct):
    """What one command's mounts depend on, beside the plan and the files that they name."""

    read_only: bool
    repositories: list[Repository]
    shown: Collection[str]
    kept: Collection[str]  # cannot be changed
    denied: Collection[str]  # cannot be read
    masked: Collection[str]  # are read without their secrets
    sockets: Collection[str]  # of processes outside, where the kernel does not keep them out


def basis(context: ToolContext) -> object:
    """What a plan depends on, cheaply."""
    return [context.environ.get(name) for name in ("PATH", "HOME")], context.workspace, context.policy.writable


class Plan:
    """The part that seldom changes is found once, in a thread, which also prepares the private folders."""

    def __init__(self, context: ToolContext) -> None:
        policy, environ = context.policy, context.environ
        self.basis = basis(context)
        self.workspace = context.workspace
        self.writable = [context.workspace, *policy.writable]
        self.named_home = os.path.abspath(environ.get("HOME") or policy.paths.home)
        if self.named_home in ("/", "/tmp"):
            self.named_home = "/run/turnd/home"
        self.home = os.path.realpath(self.named_home)
        project = project_of(context.project)
        self.private_home = os.path.join(project_folder(policy.paths, project), "home")
        self.temp = session_temp(policy.paths, context.session_id)
        self.root = policy.repository
        os.makedirs(self.temp, 0o700, exist_ok=True)
        git_files = homes.furnish(policy.paths, project, self.home, self.workspace, environ)
        if is_within(config := os.path.realpath(policy.paths.config_dir), self.workspace):
            os.makedirs(config, 0o700, exist_ok=True)  # or a command could make it
        self._git_files = [os.path.normpath(os.path.join(self.root, path)) for path in git_files if path]
        self._python = [PYTHON, *(os.path.join(os.path.realpath(sys.base_prefix), name) for name in ("lib", "lib64"))]
        self._shown = [self.root, *self._python, *toolchains(environ, self.home, SYSTEM, self.writable)]
        self._shown += [path for path in self._git_files if not is_within(path, self.root)]
        self._hidden = [*SYSTEM_CREDENTIALS, *_credentials(environ, {self.home, policy.paths.home}), *policy.own_paths]
        self._system = Mounts.of_system().table
        self.guards_sockets = guards_sockets()
        self._redact = context.secrets.redact
        self._latest: dict[bool, tuple[Needs, dict[str, Stamp], Mounts]] = {}

    def repositories(self, surveyed: Iterable[Repository]) -> list[Repository]:
        """The one around the workspace comes first."""
        inside = sorted(surveyed, key=lambda each: (each.root != self.root, each.root))
        is_above = self.root != self.workspace
        return [Repository.at(self.root), *inside] if is_above else inside

    def known_mounts(self, needs: Needs) -> Mounts | None:
        """The latest ones, if nothing that they depend on has changed."""
        were, stamps, mounts = self._latest.get(needs.read_only, (None, {}, None))
        return mounts if were == needs and all(_stamp(path) == stamps[path] for path in stamps) else None

    def mounts(self, needs: Needs) -> Mounts:
        """Blocks. The stamps are older than the mounts, so a change in between is noticed."""
        stamps = {path: _stamp(path) for path in self._mounts(needs).consulted}
        mounts = self._mounts(needs)
        if mounts.consulted <= stamps.keys():
            self._latest[needs.read_only] = needs, stamps, mounts
        return mounts

    def _mounts(self, needs: Needs) -> Mounts:
        read_only = needs.read_only
        mounts = Mounts(self._system)
        mounts.add("read" if read_only else "write", "/tmp", self.temp)
        mounts.add("read" if read_only else "write", "/var/tmp", self.temp)
        for folder in self.writable:
            mounts.add("read" if read_only else "write", folder)
        if os.path.isdir(self.home) or not mounts.shows(self.home):
            mounts.add("read" if read_only else "write", self.home, self.private_home)
        if self.named_home != self.home and not mounts.nearest(self.named_home):
            mounts.table[self.named_home] = Mount("link", self.home)
        mounts.show(self._shown)
        protected = [os.path.join(self.workspace, name) for name in PROTECTED_NAMES] + self._git_files
        repositories = self.repositories(needs.repositories)
        for repository in repositories:
            mounts.consulted.update(repository.pointers())
            if repository.root == self.root and repository.is_real:
                mounts.show([repository.common, *repository.lenders()])
            protected += [os.path.join(repository.root, ".git"), repository.own, repository.common]
            protected += repository.programs()
        mounts.consulted.update(protected)
        mounts.hide([*self._hidden, *map(os.path.realpath, needs.sockets)])
        mounts.show(needs.shown)  # a skill may lie in turnd's own folder
        mounts.withhold(needs.denied, but=self._python)
        # After the hiding, or these would show through a hidden folder.
        mounts.protect(path for path in (*protected, *needs.kept) if os.path.realpath(path) == path)
        for repository in repositories:
            if (cleaned := repository.config_without_credentials()) is not None:
                self._mask(mounts, os.path.join(repository.common, "config"), cleaned)
        self._mask_secrets(mounts, needs.masked)
        mounts.pin()
        return mounts

    def _mask_secrets(self, mounts: Mounts, files: Collection[str]) -> None:
        """So `xxd` or `cut` shows no more than `cat`. git would report a tracked file as changed."""
        mounts.consulted.update(files)
        resolved = set(map(os.path.realpath, files))
        for path in resolved - tracked(self.root, resolved):
            if 0 < len(text := small_text(path)) < MOST_MASKED:
                self._mask(mounts, path, self._redact(text))

    def _mask(self, mounts: Mounts, path: str, text: str) -> None:
        if mounts.shows(path):
            copy = os.path.join(self.temp + MASKED, hashlib.sha256(content := os.fsencode(text)).hexdigest()[:16])
            os.makedirs(self.temp + MASKED, 0o700, exist_ok=True)
            with suppress(FileExistsError), open(copy, "xb") as file:
                file.write(content)
            mounts.add("read", path, copy)


def _stamp(path: str) -> Stamp:
    """What is in a folder counts only if its path ends in a slash."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    content_counts = not stat.S_ISDIR(status.st_mode) or path[-1] == "/"
    return status.st_dev, status.st_ino, *((status.st_ctime_ns, status.st_size) if content_counts else ())


def _credentials(environ: Mapping[str, str], home_folders: Iterable[str]) -> Sequence[str]:
    paths = {source.get(name, "") for source in (environ, os.environ) for name in SECRET_PATH_VARIABLES}
    for home in home_folders:
        paths |= {os.path.join(home, name) for name in CREDENTIALS}
        for config in (os.path.join(home, ".config"), environ.get("XDG_CONFIG_HOME", "")):
            paths |= {os.path.join(config, name) for name in CREDENTIALS_IN_CONFIG}
    present = {os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}
    return sorted(present - {"/", "/tmp"})
