"""Lists all of a workspace's set-up: what is in effect, and what was found but is not, with the reason."""

import os
from collections.abc import Iterator, Mapping

from protocol.paths import Paths
from protocol.setup import CommandInfo, Setup, SetupItem, TrustOffer
from sessions.agent.guidance import Guidance, tokens_in
from sessions.policy.policy import Policy
from sessions.settings import takeover, trust
from sessions.settings.errors import SettingsError
from sessions.settings.files import RawTable
from sessions.settings.loader import Config, Layer, Resolved, layer_of
from sessions.settings.project import config_path, find_parts, read_project
from sessions.settings.variables import expand_servers
from sessions.tools.mcp.prompts import known_commands

NOT_IMPORTED = "it is another agent's; `turnd import` takes it over"
NOT_TRUSTED = "it is not trusted; see `turnd trust`"


def take_inventory(paths: Paths, config: Config, guidance: Guidance, project: str, environ: Mapping[str, str]) -> Setup:
    """`project` is the workspace or, for a worktree, the original. Blocks, and raises SettingsError."""
    resolved = config.resolve(project)
    policy = Policy(resolved.settings.permissions, "ask", project, paths, ())
    items = guidance.items(lambda path: policy.read(os.path.realpath(path), path).verdict == "deny")
    items += [*_in_effect(resolved, environ), *_untrusted(paths, project)]
    items += [item for item in _not_imported(paths, project) if item not in items]
    commands = commands_of(paths, resolved, guidance, environ)
    return Setup(commands, items, _offer(paths, project), resolved.settings.chat.vi_keys)


def commands_of(paths: Paths, resolved: Resolved, guidance: Guidance, environ: Mapping[str, str]) -> list[CommandInfo]:
    servers, _ = expand_servers(resolved.settings.mcp, environ, resolved.root)
    return guidance.commands() + known_commands(paths, servers)


def _offer(paths: Paths, project: str) -> TrustOffer | None:
    try:
        return trust.offer(paths, project)
    except SettingsError:  # `_untrusted` has named the cause
        return None


def _in_effect(resolved: Resolved, environ: Mapping[str, str]) -> Iterator[SetupItem]:
    sources = {name: layer.source for layer in resolved.layers for name in layer.tables.get("mcp", {})}
    _, lacking = expand_servers(resolved.settings.mcp, environ, resolved.root)
    for layer in resolved.layers:
        if layer.tables:
            yield SetupItem("settings", os.path.basename(layer.source), layer.source)
        for item in _items(layer, None):
            if item.kind == "server" and not item.unused:
                if sources[item.name] != item.source:
                    item.unused = f"{sources[item.name]} has the same name"
                elif item.name in lacking:
                    item.unused = f"it {lacking[item.name]}"
                else:
                    item.tokens = max(1, tokens_in(item.name))  # until it is used, the model gets its name alone
            yield item


def _untrusted(paths: Paths, project: str) -> Iterator[SetupItem]:
    for place in find_parts(paths, project):
        name = os.path.basename(place)
        try:
            if trust.needs_trust(paths, place):
                yield from (SetupItem("settings", name, place, 0, NOT_TRUSTED), *_unchecked(paths, place))
        except SettingsError as error:
            yield SetupItem("settings", name, place, 0, str(error).removeprefix(f"{config_path(place)}: "))


def _unchecked(paths: Paths, place: str) -> Iterator[SetupItem]:
    layer = layer_of(read_project(place))
    Config(paths).with_layers([layer])  # so that its tables have the right shapes
    return _items(layer, NOT_TRUSTED)


def _not_imported(paths: Paths, project: str) -> Iterator[SetupItem]:
    try:
        sources = [found for each in takeover.plan(paths, project) for found in each.sources]
    except SettingsError:  # a config that cannot be read has been named already
        return
    for found in sources:
        if count := len(found.allow) + len(found.deny):
            yield SetupItem("settings", f"{count} permission rule{'s' * (count > 1)}", found.source, 0, NOT_IMPORTED)
        yield from _items(
            Layer(found.source, {"hooks": found.hooks, "mcp": found.servers}, found.skipped), NOT_IMPORTED
        )


def _items(layer: Layer, unused: str | None) -> Iterator[SetupItem]:
    for event, hooks in layer.tables.get("hooks", {}).items():
        yield from (SetupItem("hook", _hook_name(event, hook), layer.source, 0, unused) for hook in hooks)
    yield from (SetupItem("server", name, layer.source, 0, unused) for name in layer.tables.get("mcp", {}))
    yield from (SetupItem(each.kind, each.name, layer.source, 0, each.reason) for each in layer.skipped)


def _hook_name(event: str, hook: RawTable) -> str:
    return f"{event}{f'({matcher})' if (matcher := hook.get('matcher')) else ''} {hook['command']}"
