"""The one part of the config that local git work may change: which branch a branch follows."""

import os
import re

from sessions.tools.shell.jailing.gitcopy import GitCopy, content_of, files_in

Settings = dict[str, list[str]]


def publish_upstreams(copy: GitCopy) -> bool:
    """Returns whether the command's config holds nothing else that is new. If it does, none of it is applied."""
    if not os.path.exists(os.path.join(copy.before, "config")):
        return True
    if (config := os.path.join(copy.after, "config")) not in files_in(config):
        return False
    if content_of(copy.before, "config") == content_of(copy.after, "config"):
        return True
    old, new = _settings(copy, copy.before), _settings(copy, copy.after)
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    if not all(_is_harmless(key, new.get(key, []), old) for key in changed):
        return False
    done = []
    for key in changed:
        copy.git("config", "--local", "--unset-all", key)
        done += [copy.git("config", "--local", "--add", key, value) for value in new.get(key, [])]
    return None not in done


def _settings(copy: GitCopy, root: str) -> Settings:
    listing = copy.git("config", "--file", os.path.join(root, "config"), "--no-includes", "--null", "--list")
    settings: Settings = {}
    for entry in os.fsdecode(listing or b"").split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


def _is_harmless(key: str, values: list[str], old: Settings) -> bool:
    """A remote must be one that the user has set up, since any other text there is taken for a URL."""
    if not (of_branch := re.fullmatch(r"branch\..+\.([^.]+)", key)):
        return False
    kind = of_branch[1]
    is_moved = any(each.startswith("branch.") and each.endswith("." + kind) and old[each] == values for each in old)
    return is_moved or all(
        (kind == "remote" and (value == "." or f"remote.{value}.url" in old))
        or (kind == "merge" and re.fullmatch(r"refs/\S+", value))
        or (kind, value) == ("rebase", "true")
        for value in values
    )
