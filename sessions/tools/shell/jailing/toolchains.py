"""Which folders outside the system a turn's programs need, going by its PATH."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from sessions.system.folders import is_within

# Version managers, under the home folder. One whose programs are on PATH shows whole.
MANAGERS = (
    *(".pyenv", ".rbenv", ".nodenv", ".goenv", ".jenv", ".asdf", ".nvm", ".volta", ".fnm", ".sdkman", ".rvm", ".opam"),
    *(".ghcup", ".elan", ".juliaup", ".rye", ".local/share/mise", ".local/share/fnm", ".linuxbrew"),
)
# What a folder of programs needs that does not lie beside it.
COMPANIONS = {
    ".cargo/bin": (".rustup",),
    ".asdf/shims": (".tool-versions", ".asdfrc"),
    ".local/share/mise/shims": (".config/mise/config.toml", ".local/state/mise", ".tool-versions"),
    ".juliaup/bin": (".julia/juliaup",),
}
# What stands beside `bin` in an installation. The folder itself may hold anything, and so may `share` in ~/.local.
BESIDE_BIN = ("lib", "lib64", "libexec", "include", "pyvenv.cfg")
BESIDE_BIN_ALONE = ("share", "ssl", "conda-meta", "conf", "jmods", "release")
MARKS_OF_INSTALLATION = ("conda-meta", "pkg/tool", "jmods", "bin/cache/dart-sdk")  # these show whole
PYTHONS = ".local/share/uv/python"  # each one shows by itself, so that uv can add others
PACKAGED = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
PATH_VARIABLES = re.compile(
    r"(JAVA|RUSTUP|MAVEN|ANDROID|CUDA|VOLTA)_HOME|(GO|PYENV_|DOTNET_|ANDROID_SDK_)ROOT|NVM_DIR|VIRTUAL_ENV|CONDA_PREFIX"
    r"|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)|PIP_CERT|\w+_CAINFO|LD_LIBRARY_PATH|PKG_CONFIG_PATH"
)


def toolchains(environ: Mapping[str, str], home: str, system: Sequence[str], writable: Sequence[str]) -> list[str]:
    """Paths as they are named, which may be symlinks. No link that a jailed command could have made is followed."""

    def is_foreign(path: str) -> bool:
        return not any(is_within(path, folder) for folder in writable)

    def needs(programs: str) -> Iterator[str]:
        yield programs
        relative, prefix = os.path.relpath(programs, home), os.path.dirname(programs)
        yield from (os.path.join(home, name) for name in MANAGERS if is_within(relative, name))
        yield from (os.path.join(home, name) for name in COMPANIONS.get(relative, ()))
        if os.path.basename(programs) not in ("bin", "sbin", "condabin") or prefix == home:
            return
        if any(os.path.exists(os.path.join(prefix, mark)) for mark in MARKS_OF_INSTALLATION):
            yield prefix
        beside = BESIDE_BIN + (() if prefix == os.path.join(home, ".local") else BESIDE_BIN_ALONE)
        yield from (os.path.join(prefix, name) for name in beside)

    found = {os.path.join(home, PYTHONS, name) for name in _names(os.path.join(home, PYTHONS)) if name[0] != "."}
    for name, value in environ.items():
        if PATH_VARIABLES.fullmatch(name):
            found.update(value.split(":"))
    waiting = [os.path.normpath(path) for path in environ.get("PATH", "").split(":") if os.path.isabs(path)]
    seen = set()
    while waiting:
        programs = waiting.pop()
        if programs in seen or programs in PACKAGED or not is_foreign(programs):
            continue
        seen.add(programs)
        if not any(is_within(programs, folder) for folder in system):  # but /usr/local/bin may link out of it
            found.update(needs(programs))
        waiting.append(os.path.realpath(programs))
        for target in _link_targets(programs):
            folder = os.path.dirname(target)
            if packages := re.match(r".*?/node_modules(?=/)", target):
                found.add(packages[0])
            elif os.path.basename(folder) == "bin":
                waiting.append(folder)
            else:
                found.add(target)
    present = {os.path.normpath(path) for path in found if os.path.isabs(path) and os.path.exists(path)}
    present = {path for path in present if is_foreign(path) and is_foreign(os.path.realpath(path))}
    present |= set(map(os.path.realpath, present))
    # Never the home folder itself, nor what holds it or the folders where programs keep their data.
    private = [home, "/tmp", *(os.path.join(home, name) for name in (".config", ".cache", ".local/share"))]
    return sorted(path for path in present if not any(is_within(each, path) for each in private))


def _names(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _link_targets(folder: str) -> Iterator[str]:
    for name in _names(folder):
        with suppress(OSError):  # not a link
            yield os.path.normpath(os.path.join(folder, os.readlink(os.path.join(folder, name))))
