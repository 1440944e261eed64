"""Changes a config file and leaves the rest of it as its author wrote it."""

import codecs
from collections.abc import Callable, MutableMapping
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError
from tomlkit.items import InlineTable, Table

from protocol.paths import Paths
from sessions.settings.errors import SettingsError
from sessions.settings.faults import spell
from sessions.settings.files import MAX_CONFIG_BYTES, RawTable, editing, parse_toml, read_file, replace_file
from sessions.settings.loader import over_builtins
from sessions.settings.validation import validate

Edit = Callable[[tomlkit.TOMLDocument], RawTable]  # changes a document, and returns the tables to put at its end


def set_provider(paths: Paths, provider_id: str, table: RawTable, default_model: str | None) -> None:
    """Replace or append `[providers.ID]`. With `default_model`, also set `model` to ID/DEFAULT_MODEL."""
    model = {} if default_model is None else {"model": f"{provider_id}/{default_model}"}
    _set_table(paths.config, "providers", provider_id, table, model)


def set_server(paths: Paths, name: str, table: RawTable) -> None:
    """Replace or append `[mcp.NAME]`."""
    _set_table(paths.config, "mcp", name, table, {})


def _set_table(path: str, section: str, name: str, table: RawTable, top_level: RawTable) -> None:
    table = {key: value for key, value in table.items() if value is not None}

    def edit(document: tomlkit.TOMLDocument) -> RawTable:
        _update(document, top_level)
        tables = document.get(section, {})
        if name in tables:
            for key in [key for key in tables[name] if key not in table]:
                del document[section][name][key]
            _update(document[section][name], _inlined(table))
        elif isinstance(tables, InlineTable):
            tables[name] = table
        else:  # at the end: next to the others it could part the following table from its comment
            return {section: {name: _inlined(table)}}
        return {}

    with editing(path):
        before = read_file(path, MAX_CONFIG_BYTES) or b""
        wanted = parse_toml(path, before) | top_level
        if isinstance(tables := wanted.setdefault(section, {}), dict):
            tables[name] = table
        validate(path, over_builtins(wanted))
        _rewrite(path, before, edit, wanted, spell((section, name)))


def add_to_config(path: str, additions: RawTable) -> None:
    """Add to the lists under `permissions` and `hooks`, and add new servers under `mcp`."""

    def edit(document: tomlkit.TOMLDocument) -> RawTable:
        appendix = additions | {"mcp": {name: _inlined(table) for name, table in additions.get("mcp", {}).items()}}
        if "permissions" in document:
            for verdict, rules in appendix.pop("permissions", {}).items():
                if verdict in (table := document["permissions"]):
                    table[verdict].extend(rules)
                else:
                    _update(table, {verdict: rules})
        return {name: table for name, table in appendix.items() if table}

    with editing(path):
        before = read_file(path, MAX_CONFIG_BYTES) or b""
        wanted = parse_toml(path, before)
        for section, table in additions.items():
            for key, value in table.items():
                try:
                    had = wanted.setdefault(section, {}).get(key)
                    wanted[section][key] = had + value if had else value
                except (AttributeError, TypeError):
                    raise SettingsError(f"{path}: {section} is malformed; correct it first") from None
        _rewrite(path, before, edit, wanted, " and ".join(additions))


def _rewrite(path: str, before: bytes, edit: Edit, wanted: RawTable, keys: str) -> None:
    """The file is left alone unless the edit gives just the `wanted` tables."""
    text = before.decode("utf-8-sig")
    crlf = 0 < text.count("\r\n") == text.count("\n")  # tomlkit ends the lines that it adds with LF
    try:
        document = tomlkit.parse(text.replace("\r\n", "\n") if crlf else text)
        appendix, text = tomlkit.dumps(edit(document)), document.as_string()
        if appendix:
            text = f"{text.rstrip()}\n\n{appendix}" if text.strip() else appendix
        bom = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        after = bom + (text.replace("\n", "\r\n") if crlf else text).encode()
        faithful = parse_toml(path, after) == wanted
    except (TOMLKitError, SettingsError, UnicodeError):
        faithful = False
    if not faithful:
        raise SettingsError(f"{path}: its layout cannot be kept; edit {keys} in the file, then run `turnd reload`")
    if len(after) > MAX_CONFIG_BYTES:
        raise SettingsError(f"{path}: would pass the limit of {MAX_CONFIG_BYTES >> 10} KiB")
    replace_file(path, after)


def _inlined(table: RawTable) -> RawTable:
    """A table of its own in the middle of another would take the keys that follow it."""
    inlined = dict(table)
    for key, value in table.items():
        if isinstance(value, dict):
            inlined[key] = tomlkit.inline_table()
            inlined[key].update(value)
    return inlined


def _update(table: MutableMapping[str, Any], values: RawTable) -> None:
    # tomlkit counts the comment above the next table as this one's end, and would add keys below it.
    body = table.value.body if isinstance(table, Table) else []
    ending = []
    while body and body[-1][0] is None:
        ending.append(body.pop())
    for name, value in values.items():
        if table.get(name) != value:  # an equal value keeps its spelling
            table[name] = value
    body.extend(reversed(ending))
