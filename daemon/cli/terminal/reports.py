"""How the chat shows what the daemon answers to its commands."""

from rich.text import Text

from daemon.cli.output import counted, format_cost, one_line
from daemon.cli.terminal import widgets
from daemon.cli.terminal.conversation import Conversation
from daemon.cli.terminal.diffs import patch
from protocol.client import Json


class Reports:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._page, self._completer = conversation.page, conversation.completer

    def restored(self, verb: str, key: str, result: Json) -> None:
        names = [*map(self._conversation.relative, result[key])]
        if len(names) > 10:
            names[9:] = [counted(len(names) - 9, "more file")]
        self._page.remark(f"{verb} {', '.join(names)}." if names else "No file had to change.", "dim")
        self._note(result)

    def _note(self, result: Json) -> None:
        for note in result.get("notes", []):
            self._page.remark(note)

    def diff(self, changes: Json) -> None:
        if changes["patch"]:
            self._page.add(patch(changes["patch"]))
        else:
            self._page.remark("No file has changed.", "dim")
        self._note(changes)

    def rules(self, listed: Json) -> None:
        rules = listed["rules"]
        removable = {
            f"remove {one_line(each['rule'], 4096)}": each["scope"] for each in rules if each["scope"] != "config"
        }
        self._completer.choices["/permissions"] = removable
        if rules:
            self._page.add(widgets.listing((f"{each['effect']} ({each['scope']})", each["rule"]) for each in rules))
        else:
            self._page.remark("There are no rules. Answering `a` or `p` to an approval adds some.", "dim")

    def removed_rules(self, removed: Json) -> None:
        self._completer.choices.pop("/permissions", None)
        for each in removed["rules"]:
            self._page.remark(f"Removed {each['rule']} from the {each['scope']}.", "dim")

    def cost(self, usage: Json) -> None:
        conversation, cap = self._conversation, usage["dailyCost"]
        total = usage["total"]
        today = format_cost(total["cost"]) + (f" of {format_cost(cap)}" if cap else "")
        today += f" ({counted(total['unpriced'], 'request')} without a price)" * bool(total["unpriced"])
        rows = [("This session", format_cost(conversation.cost)), ("Today, all sessions", today)]
        self._page.add(widgets.listing(rows))

    def context(self, setup: Json) -> None:
        if usage := self._conversation.context:
            used, window = self._conversation.context_tokens, usage["contextWindow"]
            words = f" {used:,} of {window:,} tokens; {usage['tokens']['cached']:,} came from the cache"
            self._page.add(Text.assemble(widgets.bar(used, window), words))
        else:
            self._page.remark("How full the context is will be known after the next reply.", "dim")
        rows = []
        for item in setup["items"]:
            state = (
                f"not used: {item['unused']}" if item["unused"] else item["tokens"] and counted(item["tokens"], "token")
            )
            rows.append((item["kind"], facts(item["name"], widgets.short_path(item["source"]), state or "")))
        if rows:
            self._page.add(widgets.listing(rows))

    def jobs(self, status: Json) -> None:
        own = (each for each in status["environments"] if each["sessionId"] == self._conversation.session["sessionId"])
        if jobs := [(f"job {job['id']}", job["command"]) for each in own for job in each["jobs"]]:
            self._page.add(widgets.listing(jobs))
        else:
            self._page.remark("No job is running.", "dim")


def facts(*parts: str) -> str:
    return " · ".join(dict.fromkeys(filter(None, parts)))
