"""The commands that inspect the daemon and the installation."""

from argparse import Namespace

from daemon.cli.connection.launcher import Launcher
from daemon.cli.errors import CommandError
from daemon.cli.output import format_bytes, format_cost, format_duration, format_files, write, write_json, write_table
from daemon.cli.parser import as_json, command
from protocol.client import Json


@command("show the daemon and its live sessions", "turnd status --json")
@as_json
def status(args: Namespace, launcher: Launcher) -> None:
    client = launcher.find_running()
    if client is None:
        raise CommandError("the daemon is not running")
    with client:
        if mismatch := launcher.version_mismatch():
            raise CommandError(mismatch)
        report = client.call("_turnd/status")
    if args.json:
        write_json(report, indent=2)
    else:
        _write_status(report)


def _write_status(report: Json) -> None:
    budget = f" of {format_bytes(report['memoryBudgetBytes'])}" if report["memoryBudgetBytes"] else ""
    layers = [f"{layer} {'on' if on else 'OFF'}" for layer, on in (report["confinement"] or {}).items()]
    environments = report["environments"]
    outstanding = f", {report['outstanding']} abandoned task(s) outstanding" if report["outstanding"] else ""
    checkpoints = f", checkpoints {format_bytes(size)}" if (size := report.get("checkpointBytes")) else ""
    write(
        f"turnd {report['version']}, pid {report['pid']}, up {format_duration(report['uptimeMs'] / 1000)}\n"
        f"store        {report['store']} ({format_bytes(report['storeBytes'])}){checkpoints}\n"
        f"memory       {format_bytes(report['memoryBytes'])}{budget}\n"
        f"confinement  {', '.join(layers) or 'not known until code has run'}\n"
        f"sessions     {len(environments)} live, {report['queued']} turn(s) queued{outstanding}\n"
    )
    if environments:
        write("\n")
        header = ("SESSION", "STATE", "FILES", "COST", "QUEUED", "IDLE", "WORKER", "WORKSPACE")
        write_table(header, [*map(_status_row, environments)])
    if jobs := [(_label(each), str(job["id"]), job["command"]) for each in environments for job in each["jobs"]]:
        write("\n")
        write_table(("SESSION", "JOB", "COMMAND"), jobs)
    if homes := report.get("homes"):
        write("\n")
        write_table(("PROJECT", "SIZE", "PRIVATE HOME"), [*map(_home_row, homes)])


def _home_row(home: Json) -> tuple[str, ...]:
    return home["project"], "-" if home["bytes"] is None else format_bytes(home["bytes"]), home["path"]


def _status_row(environment: Json) -> tuple[str, ...]:
    idle = format_duration(environment["idleMs"] / 1000) if environment["state"] in ("idle", "failed") else "-"
    pid = environment["workerPid"]
    worker = f"{pid} ({format_bytes(environment['workerBytes'])})" if pid else "-"
    work = environment["state"], format_files(environment["files"]), format_cost(environment["cost"])
    return _label(environment), *work, str(environment["queued"]), idle, worker, environment["workspace"]


def _label(environment: Json) -> str:
    return str(environment["name"] or environment["sessionId"])


@command("watch and supervise the sessions in a table", "turnd top")
def top(args: Namespace, launcher: Launcher) -> None:
    from daemon.cli.terminal.top import top

    launcher.connect().close()
    top(launcher)


@command("print metrics in Prometheus text format", "turnd metrics > turnd.prom")
def metrics(args: Namespace, launcher: Launcher) -> None:
    write(launcher.call("_turnd/metrics")["text"])


@command("check the installation and name remedies", "turnd doctor")
@as_json
def doctor(args: Namespace, launcher: Launcher) -> int:
    from daemon.cli.doctor.report import doctor

    return doctor(launcher, args.json)
