"""Works out the mounts for a command from its turn's policy."""

import hashlib
import os
import sys
from collections.abc import Iterable, Mapping, Sequence

from sessions.policy.policy import PROTECTED_NAMES, is_within
from sessions.policy.projects import project_of
from sessions.tools.function import ToolContext
from sessions.tools.shell.jailing import homes
from sessions.tools.shell.jailing.mounts import PYTHON, SYSTEM, SYSTEM_CREDENTIALS, Mount, Mounts
from sessions.tools.shell.jailing.repositories import Repository
from sessions.tools.shell.jailing.survey import Survey, bound_sockets
from sessions.tools.shell.jailing.toolchains import toolchains
from sessions.tools.shell.keeper import guards_sockets
from sessions.tools.shell.temp import project_folder, session_temp

# The home folder is not there at all. These are for a toolchain or a writable folder that holds one.
CREDENTIALS = (
    *(".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".oci", ".password-store", ".pki", ".mozilla"),
    *(".cargo/credentials", ".cargo/credentials.toml", ".gem/credentials", ".terraform.d/credentials.tfrc.json"),
    *(".cache/huggingface/token", ".local/share/keyrings", ".local/share/opencode", ".claude", ".codex", ".gemini"),
    *(".netrc", ".git-credentials", ".npmrc", ".pypirc", ".pgpass", ".vault-token"),
)
CREDENTIALS_IN_CONFIG = ("gh", "glab-cli", "gcloud", "git/credentials", "op", "rclone", "google-chrome", "chromium")
SECRET_PATH_VARIABLES = ("XDG_RUNTIME_DIR", "SSH_AUTH_SOCK", "GNUPGHOME", "KUBECONFIG")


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
        self.project_folder = project_folder(policy.paths, project)
        self.private_home = os.path.join(self.project_folder, "home")
        self.temp = session_temp(policy.paths, context.session_id)
        self.root = policy.repository
        os.makedirs(self.temp, 0o700, exist_ok=True)
        git_files = homes.furnish(policy.paths, project, self.home, self.workspace, environ)
        if is_within(config := os.path.realpath(policy.paths.config_dir), self.workspace):
            os.makedirs(config, 0o700, exist_ok=True)  # or a command could make it
        self._git_files = [os.path.normpath(os.path.join(self.root, path)) for path in git_files if path]
        python = [PYTHON, *(os.path.join(os.path.realpath(sys.base_prefix), name) for name in ("lib", "lib64"))]
        self._shown = [self.root, *python, *toolchains(environ, self.home, SYSTEM, self.writable)]
        self._shown += [path for path in self._git_files if not is_within(path, self.root)]
        self._hidden = [*SYSTEM_CREDENTIALS, *_credentials(environ, {self.home, policy.paths.home}), *policy.own_paths]
        self._system = Mounts.of_system().table
        self._guards_sockets = guards_sockets()

    def repositories(self, survey: Survey) -> list[Repository]:
        """The one around the workspace comes first."""
        inside = sorted(survey.repositories.values(), key=lambda each: (each.root != self.root, each.root))
        is_above = self.root != self.workspace
        return [Repository.at(self.root), *inside] if is_above else inside

    def mounts(
        self, survey: Survey, read_only: bool, shown: Iterable[str], kept: Iterable[str], denied: Iterable[str]
    ) -> Mounts:
        """`kept` cannot be changed, and `denied` cannot be read."""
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
        repositories = self.repositories(survey)
        for repository in repositories:
            if repository.root == self.root and repository.is_real:
                mounts.show([repository.common, *repository.lenders()])
            protected += [os.path.join(repository.root, ".git"), repository.own, repository.common]
            protected += repository.programs()
        mounts.protect(path for path in (*protected, *kept) if os.path.realpath(path) == path)
        for repository in repositories:
            self._mask_config(mounts, repository)
        sockets = [] if self._guards_sockets else map(os.path.realpath, bound_sockets(survey.sockets))
        mounts.hide([*self._hidden, *sockets])
        mounts.show(shown)  # last, since a skill may lie in turnd's own folder
        mounts.hide(denied)
        mounts.pin()
        return mounts

    def _mask_config(self, mounts: Mounts, repository: Repository) -> None:
        config = os.path.join(repository.common, "config")
        if mounts.shows(config) and (cleaned := repository.config_without_credentials()) is not None:
            copy = os.path.join(self.project_folder, "config-" + hashlib.sha256(cleaned.encode()).hexdigest()[:16])
            if not os.path.exists(copy):
                with open(copy, "w") as file:
                    file.write(cleaned)
            mounts.add("read", config, copy)


def _credentials(environ: Mapping[str, str], home_folders: Iterable[str]) -> Sequence[str]:
    paths = {source.get(name, "") for source in (environ, os.environ) for name in SECRET_PATH_VARIABLES}
    for home in home_folders:
        paths |= {os.path.join(home, name) for name in CREDENTIALS}
        for config in (os.path.join(home, ".config"), environ.get("XDG_CONFIG_HOME", "")):
            paths |= {os.path.join(config, name) for name in CREDENTIALS_IN_CONFIG}
    present = {os.path.realpath(path) for path in paths if os.path.isabs(path) and os.path.exists(path)}
    return sorted(present - {"/", "/tmp"})
