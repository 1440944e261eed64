"""`turnd doctor`: runs the checks and prints each finding with its remedy.

It changes nothing and does not start the daemon. One check's failure does not keep the others from running.
"""

import json
import os

import msgspec
import trio

from daemon.cli.connection.launcher import Launcher
from daemon.cli.doctor import checks
from daemon.cli.doctor.checks import Finding
from daemon.cli.doctor.trials import run_trials
from daemon.cli.errors import DONE, FAILED
from daemon.cli.output import one_line, sanitize, write, write_json
from protocol.setup import SetupItem
from sessions.settings.loader import Origin

INDENT = " " * 18


def doctor(launcher: Launcher, as_json: bool) -> int:
    paths, environ, workspace = launcher.paths, launcher.environ, os.getcwd()
    config, settings, origins = checks.config(paths, workspace)
    setup, items = checks.setup(paths, workspace, environ) if settings else ([], [])
    daemon, running_store = checks.daemon(launcher)
    findings = [
        checks.versions(),
        *config,
        *setup,
        checks.socket(paths),
        checks.units(environ),
        daemon,
        checks.store(running_store or paths.store),
        *trio.run(run_trials, settings, environ, workspace),
    ]
    healthy = all(finding.status != "fail" for finding in findings)
    if as_json:
        report = {"ok": healthy, "checks": findings, "settings": origins, "setup": items}
        write_json(msgspec.to_builtins(report), indent=2)
    else:
        write(sanitize(_settings_text(origins) + _setup_text(items) + "".join(map(_finding_text, findings))))
    return DONE if healthy else FAILED


def _settings_text(origins: list[Origin]) -> str:
    """The values grouped by where they came from. The built-in providers' many values are left to `--json`."""
    groups: dict[str, list[str]] = {"default": []}
    for origin in origins:
        if origin.source != "built-in" and not (origin.source == "default" and origin.key.startswith("providers.")):
            line = f"  {origin.key} = {json.dumps(origin.value, ensure_ascii=False)}\n"
            groups.setdefault(origin.source, []).append(line)
    return "".join(
        f"{'Default settings' if source == 'default' else f'Settings from {source}'}\n{''.join(lines)}\n"
        for source, lines in groups.items()
        if lines
    )


def _setup_text(items: list[SetupItem]) -> str:
    used = [_named(item) + (f", {item.tokens:,} tokens" if item.tokens else "") for item in items if not item.unused]
    unused = [f"{_named(item)}: {item.unused}" for item in items if item.unused]
    groups = {"In effect": used, "Found but not used": unused}
    return "".join("\n  ".join((title, *lines)) + "\n\n" for title, lines in groups.items() if lines)


def _named(item: SetupItem) -> str:
    return f"{item.kind:<13}{one_line(item.name)} ({item.source})"


def _finding_text(finding: Finding) -> str:
    lines = finding.detail.splitlines() + ([f"remedy: {finding.remedy}"] if finding.remedy else [])
    status = "FAIL" if finding.status == "fail" else finding.status
    return f"{status:<6}{finding.name:<12}" + f"\n{INDENT}".join(lines) + "\n"
