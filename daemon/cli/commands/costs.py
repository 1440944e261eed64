"""The commands that show the models and what was spent on them."""

from argparse import Namespace

from daemon.cli.connection.follower import workspace
from daemon.cli.connection.launcher import Launcher
from daemon.cli.output import counted, format_cost, say, write, write_json, write_table
from daemon.cli.parser import Option, as_json, command
from protocol.client import Json

UNKNOWN = "?"
GROUPS = ("day", "model", "project")
MODEL_COLUMNS = ("MODEL", "WINDOW", "OUTPUT", "$/M IN", "CACHED", "OUT", "IMAGES", "REASONING")


@command("list the models that can be used, with their limits and prices", "turnd models --all sonnet")
@Option("word", nargs="?", default="", metavar="WORD", help="only those whose name has this")
@Option("--all", action="store_true", help="every known model of each provider that has its key")
@as_json
def models(args: Namespace, launcher: Launcher) -> None:
    listing = launcher.call("_turnd/models", {"cwd": workspace(), "all": args.all})
    listing["models"] = [model for model in listing["models"] if args.word.lower() in model["id"].lower()]
    if args.json:
        write_json(listing, indent=2)
        return
    if listing["models"]:
        write_table(MODEL_COLUMNS, [_model_row(model, listing["default"]) for model in listing["models"]])
    else:
        say(f"No model's name has {args.word!r}." if args.word else "No model is set up.")
    keyless = [one for one in listing["providers"] if not one["ready"]]
    if keyless and not args.word:
        say("Without a key: " + ", ".join(f"{one['id']} ({one['apiKeyEnv']})" for one in keyless))


def _model_row(model: Json, default: str | None) -> list[str]:
    sizes = [f"{size:,}" if size else UNKNOWN for size in (model["contextWindow"], model["maxOutputTokens"])]
    cached = model["inputPrice"] if model["cacheReadPrice"] is None else model["cacheReadPrice"]
    prices = [
        UNKNOWN if price is None else f"{price:g}" for price in (model["inputPrice"], cached, model["outputPrice"])
    ]
    images = {True: "yes", False: "no", None: UNKNOWN}[model["images"]]
    efforts = UNKNOWN if model["efforts"] is None else " ".join(model["efforts"]) or "no"
    return [model["id"] + " (default)" * (model["id"] == default), *sizes, *prices, images, efforts]


@command("sum the tokens and dollars spent by day, model and project", "turnd usage --days 7 --by model")
@Option("--days", type=int, default=30, metavar="N", help="how far back to go, today included (default: 30)")
@Option("--by", choices=GROUPS, help="show only this table")
@as_json
def usage(args: Namespace, launcher: Launcher) -> None:
    report = launcher.call("_turnd/usage", {"days": args.days})
    if args.json:
        write_json(report, indent=2)
        return
    total = report["total"]
    for group in ([args.by] if args.by else GROUPS) if total["requests"] else ():
        write_table((group.upper(), "REQUESTS", "INPUT", "CACHED", "OUTPUT", "COST"), [*map(_row, report[f"{group}s"])])
        write("\n")
    write(f"{counted(args.days, 'day')}: {counted(total['requests'], 'request')}, {_cost(total)}\n")
    if report["dailyCost"] is not None:
        write(f"today: {format_cost(report['today'])} of {format_cost(report['dailyCost'])} (limits.daily_cost)\n")


def _row(total: Json) -> list[str]:
    return [total["name"], *(f"{total[name]:,}" for name in ("requests", "input", "cached", "output")), _cost(total)]


def _cost(total: Json) -> str:
    is_partial = total["unpriced"] and total["cost"] is not None
    return format_cost(total["cost"]) + (f" + {total['unpriced']:,} unpriced" if is_partial else "")
