"""The rule that a person means by "always": a program with its subcommand, unless its arguments are the danger."""

import os
import re

from sessions.policy import rules
from sessions.policy.programs import READERS
from sessions.policy.words import Part, is_literal

# Shells, interpreters, wrappers, and what deletes, overwrites, signals or sends.
EXACT = (
    r"(ba|da|z|k|c|tc|fi)?sh|eval|exec|source|\.|command|builtin|env|xargs|watch|time|timeout|nohup|nice|setsid|trap"
    r"|(python|pypy|perl|ruby|php|lua|luajit)[\d.]*|node|nodejs|tsx|ts-node|java|Rscript|julia|osascript|pwsh|[gm]awk"
    r"|sudo|doas|su|rm|rmdir|unlink|shred|dd|mv|cp|ln|tee|truncate|install|ch(mod|own|grp|root)|p?kill|killall|mkfs.*"
    r"|curl|wget|ssh|scp|sftp|rsync|nc|ncat|socat|tar|unzip|patch|psql|mysql|sqlite3|redis-cli|mongosh|crontab|tmux"
    r"|strace|gdb|flock|parallel|stdbuf|ionice|busybox|mount|umount|systemd-run|turnd"
)
# They have no subcommands, and work on the project.
PLAIN = {
    *("pytest", "mypy", "pyright", "flake8", "pylint", "black", "isort", "tox", "nox", "uvicorn", "sphinx-build"),
    *("tsc", "eslint", "prettier", "jest", "vitest", "mocha", "vite", "webpack", "rspec", "rubocop", "phpunit"),
    *(
        "gcc",
        "g++",
        "cc",
        "c++",
        "clang",
        "clang++",
        "clang-format",
        "rustc",
        "rustfmt",
        "gofmt",
        "javac",
        "shellcheck",
    ),
    *("cmake", "ctest", "ninja", "mkdir", "touch", "ps", "pgrep", "lsof", "ss", "netstat", "df", "free", "ldd"),
    *("unittest", "venv", "py_compile", "compileall", "build", "json.tool"),  # as modules of Python
}
# What follows these is itself a command.
RUNNERS = (
    r"(?:npx(?: -y| --yes)?|bunx|uvx|(?:npm|pnpm|yarn|bundle) exec|(?:uv|poetry|pipenv|pdm|hatch|pipx) run"
    r"|(?:\S*/)?python[\d.]*(?: -m|(?= manage\.py ))) "
)
# These only say in which part of the project the subcommand works.
SCOPES = {"--filter", "-F", "-C", "--prefix", "--dir", "-w", "--workspace", "--cwd"}
# After these comes another subcommand.
GROUPS = (
    r"(?:gh|glab|aws|az|gcloud) \S+|uv (?:pip|tool|python)|docker (?:compose|image|container|volume|network|system)"
    r"|go mod|git (?:stash|remote|worktree|submodule|bisect|reflog)"
)
DANGEROUS = (
    r".*(push|publish|deploy|release|upload|destroy|delete|remove|drop|purge|prune|clean|clear|reset|expire).*"
    r"|rm|rmi|exec|eval|dlx|x|kill|stop|down|login|auth|token|api|config|foreach|shell"
)
DANGEROUS_FOR = {
    "git": ("branch", "tag", "rebase", "restore", "gc", "repack", "update-ref", "filter-branch", "run", "credential"),
    **dict.fromkeys(("docker", "podman", "docker-compose", "uv", "poetry", "pipenv", "conda", "deno"), ("run",)),
    **dict.fromkeys(("kubectl", "terraform", "tofu", "helm"), ("apply", "run", "patch", "upgrade", "install")),
    **dict.fromkeys(("gh", "glab"), ("merge", "close")),
}


def widen(part: Part) -> str | None:
    """A pattern for this command with any arguments, or None if it must stay exact."""
    if not all(map(is_literal, part.assignments)):
        return None
    runner = re.match(RUNNERS, " ".join(part.words))
    skipped = len(runner[0].split()) if runner else 0
    kept = _telling_words(part.words[skipped:])
    if not kept:
        return None
    return rules.escape(" ".join(part.assignments + part.words[: skipped + kept])) + " *"


def _telling_words(words: list[str]) -> int:
    """How many of the first words say what the command does; 0 if it takes all of them."""
    if not words or not re.fullmatch(r"[\w./@][\w./@+-]*", words[0]):
        return 0
    program = os.path.basename(words[0])
    if program in READERS or re.fullmatch(EXACT, program):
        return 0
    if program in PLAIN:
        return 1
    if len(words) > 3 and words[3] not in SCOPES and words[1] in SCOPES and is_literal(words[2]):
        return (kept := _telling_words([words[0], *words[3:]])) and kept + 2
    count = 3 if re.fullmatch(GROUPS, " ".join([program, *words[1:2]])) else 2
    subcommands = words[1:count]
    if len(words) < count or not all(re.fullmatch(r"[a-z][a-z0-9:_-]*", word) for word in subcommands):
        is_projects_own = words[0].startswith("./") and count == 2 and not re.fullmatch(DANGEROUS, program)
        return 1 if is_projects_own else 0
    if any(re.fullmatch(DANGEROUS, word) or word in DANGEROUS_FOR.get(program, ()) for word in subcommands):
        return 0
    return count
