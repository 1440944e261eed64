"""Telling credentials from other settings, in an environment or a dotenv file."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from urllib.parse import unquote

from sessions.secrets import COMMON_WORDS, SHORTEST, Secret

# Matched against a name's words, which are joined by `_`.
CREDENTIAL = (
    r"secret|passw|passphrase|credential|cookie|webhook|authorization"
    r"|(token|(?<!mon)(?<!hot)key)s?\d*(_|$)|(^|_)(auth|pat|pass|pw|salt|pepper|jwt|bearer|creds)\d*(_|$)|_pwd$"
)
# A name that ends like this says where a credential is, or how it is used.
ABOUT_ONE = (
    r"_(file|path|dir|sock|socket|ttl|timeout|expiry|expires|in|minutes|seconds|days|length|size|limit|count|name|type"
    r"|header|endpoint|host|port|domain|helper|command|enabled|method|mode|provider|backend|prefix|algorithm|store)$"
    r"|(?<!webhook)_ur[li]$|(^|_)(public|publishable|max)_|^git_config_key_"
)
ISSUED_TOKEN = re.compile(
    r"([sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|hf_|npm_|pypi-|whsec_|AKIA|AIza|eyJ)[\w.-]{16,}"
)
PLAIN_WORD = r"[A-Z]?[a-z]{1,13}|[A-Z]{1,14}|\d{1,5}"
PLACEHOLDER = r"(?i)your[-_ ].*|<.*>|\$\{\w+\}|\$\(.*|(?-i:\$[A-Z_]+)|[x*.-]+|(change|replace)[-_ ]?(me|this)"
FILE_PATH = r"(~|\.{1,2})/.*|(/[\w.@-]+)*/([a-z_.-]+|[\w.@-]+\.\w{2,5})"
# In place of a user's name, a token has 20 characters, or 12 with two digits.
URL_PASSWORD = r"://[^\s:/@]*:([^\s/]+)@|://([\w-]{20,}|(?=(?:[a-zA-Z_-]*\d){2})[\w-]{12,}):?@"
URL_PARAMETER = r"[?&;]([\w-]+)=([^\s&;\"']+)"
# Also one that is commented out: an old key often still works.
ASSIGNMENT = r"""(?m)^[ \t#]*(?:export[ \t]+|//\S*:)?(([\w.-]+)[ \t]*=[ \t]*)(?:"((?:\\.|[^"\\])*+)"|'([^']*+)'|(.*))"""
SHORTEST_IN_PLACE = 4
SHORTEST_LINE = 16


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    return bool(re.search(CREDENTIAL, words)) and not re.search(ABOUT_ONE, words)


def is_credential(name: str, value: str) -> bool:
    return is_credential_name(name) or bool(ISSUED_TOKEN.fullmatch(value))


def without_credentials(urls: str) -> str:
    without_users = re.sub(URL_PASSWORD, "://", urls)
    return re.sub(URL_PARAMETER, lambda found: found[0][0] if is_credential_name(found[1]) else found[0], without_users)


def in_variables(variables: Mapping[str, str]) -> Iterator[Secret]:
    for name, value in variables.items():
        if is_credential(name, value):
            yield from _secret(value, f"{name}=")
        if "://" in value or ";" in value:  # a connection string has its parameters after semicolons
            yield from in_urls(value)


def in_dotenv(text: str) -> Iterator[Secret]:
    """Values are taken as they are spelled, since that is what a reader of the file sees."""
    for found in re.finditer(ASSIGNMENT, text):
        value = found[3] or found[4] or re.split(r"[ \t]#", found[5] or "")[0].strip()
        if is_credential(found[2], value):
            quote = "" if found[5] is not None else text[found.end(1)]
            yield from _secret(value, found[1] + quote)
            if quote == '"' and "\\" in value:
                yield from _secret(re.sub(r"\\(.)", lambda escape: "\n" if escape[1] == "n" else escape[1], value), "")
    yield from in_urls(text)


def in_urls(text: str) -> Iterator[Secret]:
    for password, token in re.findall(URL_PASSWORD, text):
        for spelling in {password or token, unquote(password or token)}:
            yield from _secret(spelling, ":", "@")
    for name, value in re.findall(URL_PARAMETER, text):
        if is_credential_name(name):
            yield from _secret(value, f"{name}=")


def _secret(value: str, before: str, after: str = "") -> Iterator[Secret]:
    """Nothing for a value that protects nothing: masking it would garble ordinary text."""
    value = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
    if value.lower() in COMMON_WORDS or any(re.fullmatch(each, value) for each in (PLAIN_WORD, PLACEHOLDER, FILE_PATH)):
        return
    if "\n" in value:  # it may be shown line by line
        lines = (line.strip() for line in value.split("\n"))
        yield from (Secret(line) for line in lines if len(line) >= SHORTEST_LINE and not line.startswith("-----"))
        if value.startswith("-----"):
            return
    if len(value) >= SHORTEST and not (value.isdigit() and len(value) < SHORTEST_LINE):
        yield Secret(value)
    elif len(value) >= SHORTEST_IN_PLACE and before:
        yield Secret(value, before, after)
