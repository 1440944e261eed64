"""Bounded reads and atomic writes of settings files."""

import fcntl
import os
import re
import stat
import tempfile
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sessions.settings.errors import SettingsError

MAX_FILE_BYTES = 1 << 20
MAX_CONFIG_BYTES = 128 << 10  # thousands of rules; TOML is slow to parse, and a turn waits for it
MAX_KEY_DOTS = 32  # the deepest key has three, and tomllib's cost is quadratic in a key's depth
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+"""
_DEEP_KEY = re.compile(rf"(?:^|[{{,])[ \t\[]*+(?:{_KEY_PART}\.){{{MAX_KEY_DOTS}}}", re.MULTILINE)

RawTable = dict[str, Any]


def read_file(path: str, limit: int = MAX_FILE_BYTES) -> bytes | None:
    """The content of a regular file, or None if there is no such file."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise SettingsError(f"{path}: not a regular file")
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            content = file.read(limit + 1)
    except FileNotFoundError:
        if os.path.islink(path):  # taking it for an empty file would drop its deny rules in silence
            raise SettingsError(f"{path}: a link to a file that does not exist") from None
        return None
    except OSError as error:
        raise SettingsError(f"{path}: cannot be read: {error.strerror}") from None
    if len(content) > limit:
        raise SettingsError(f"{path}: larger than the limit of {limit >> 10} KiB")
    return content


def parse_toml(path: str, content: bytes) -> RawTable:
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingsError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from None
    if _DEEP_KEY.search(text):
        raise SettingsError(f"{path}: a key is nested more than {MAX_KEY_DOTS} deep")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}{_lookalike(text, str(error))}") from None
    except RecursionError:
        raise SettingsError(f"{path}: a value is nested too deeply") from None


def _lookalike(text: str, complaint: str) -> str:
    """Name the character that tomllib stopped at if it only looks like TOML, as a pasted space or quote does."""
    if place := re.search(r"line (\d+), column (\d+)", complaint):
        character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if not character.isascii():
            return f"; that is U+{ord(character):04X} {unicodedata.name(character, '')}".rstrip()
    return ""


@contextmanager
def editing(path: str) -> Iterator[None]:
    """Create the file's folder, and keep other editors out from reading the file to replacing it."""
    folder = os.path.dirname(path)
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SettingsError(f"{path}: cannot be written: {error.strerror}") from None


def replace_file(path: str, content: bytes, new_mode: int = 0o600) -> None:
    """Replace a file whole or not at all, through any link and keeping its mode."""
    target = os.path.realpath(path)
    put_file(target, content, stat.S_IMODE(os.stat(target).st_mode) if os.path.exists(target) else new_mode)


def put_file(target: str, content: bytes, mode: int) -> None:
    """Whole or not at all, in place of any file or link that is there."""
    descriptor, draft = tempfile.mkstemp(dir=os.path.dirname(target), prefix=f".{os.path.basename(target)}.")
    try:
        with open(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            file.flush()
            os.fsync(descriptor)
        os.replace(draft, target)
    except BaseException:
        os.unlink(draft)
        raise
