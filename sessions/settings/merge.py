"""Lays one config file's tables over those beneath it."""

from sessions.settings.files import RawTable

Key = tuple[str, ...]

DENY: Key = ("permissions", "deny")

# Keys that exclude each other: a file that picks one way drops what the layers beneath said for the other.
_DISPLACES: dict[str, dict[str, tuple[str, ...]]] = {
    "providers": {
        "api_key_env": ("api_key_command", "auth_token_env"),
        "api_key_command": ("api_key_env", "auth_token_env"),
        "base_url": ("base_url_env",),
    },
    "mcp": {"command": ("url", "headers", "sse", "oauth"), "url": ("command", "args", "env")},
}


def adds_up(key: Key) -> bool:
    return key == DENY or key[:-1] == ("hooks",)


def merge(lower: RawTable, upper: RawTable, at: Key = ()) -> RawTable:
    """Tables merge recursively, deny rules and hooks add up, and any other value is replaced. No input is changed."""
    merged = dict(lower)
    if len(at) == 2:
        for name, rivals in _DISPLACES.get(at[0], {}).items():
            if name in upper:
                merged = {kept: value for kept, value in merged.items() if kept not in rivals}
    for name, value in upper.items():
        beneath = merged.get(name)
        if isinstance(value, dict) and isinstance(beneath, dict):
            merged[name] = merge(beneath, value, (*at, name))
        elif adds_up((*at, name)) and isinstance(value, list) and beneath:
            merged[name] = beneath + [item for item in value if item not in beneath]
        else:
            merged[name] = value
    return merged
