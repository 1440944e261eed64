"""The words of a simple command: what each stands for, and which options are among them."""

import re
import shlex
from collections.abc import Iterable, Sequence

from msgspec import Struct

_QUOTED = r"""\\(.)|\$?'([^']*)'|"((?:\\.|[^"\\])*)\""""
# A `$` before a closing quote, a space or `\|` is the character itself, as in a regular expression.
_INERT = r"""\\.|'[^']*'|"(?:\\[^\n]|\$(?=["\s|]|\\\|)|[^"\\$`])*+\""""
_LITERAL = rf"(?!~)(?:{_INERT}|[^\\'\"$`*?\[{{<>(])*+"
_LITERAL_OR_GLOB = rf"(?!~)(?:{_INERT}|[^\\'\"$`{{<>(])*+"
# Wrappers that change how long or how gently a command runs, and nothing else.
_TIMING = r"(?:(?:time|nohup|nice|timeout (?:--foreground )?[\d.]+[smhd]?) (?!-))*"
# Variables that change how a program reports, and not which code it runs.
_COSMETIC = (
    r"(CI|TZ|LANG|LC_ALL|TERM|COLUMNS|NO_COLOR|FORCE_COLOR|RUST_BACKTRACE|RUST_LOG|PYTHON(UNBUFFERED|DONTWRITEBYTECODE))"
    r"=[\w/.,=-]*|GIT_EDITOR=true"
)


class Part(Struct, frozen=True):
    """One simple command, its words as they were written."""

    assignments: list[str]
    words: list[str]
    fed: bool = False  # its input may come from a pipe or a here-document

    @property
    def text(self) -> str:
        return " ".join(self.assignments + self.words)

    @property
    def unwrapped(self) -> "Part":
        """Without `time`, `timeout 60`, `CI=1` and the like in front."""
        assignments = [each for each in self.assignments if not re.fullmatch(_COSMETIC, each)]
        wrappers = re.match(_TIMING, " ".join(self.words[:8]))
        return Part(assignments, self.words[len(wrappers[0].split()) if wrappers else 0 :], self.fed)


def typed_words(text: str) -> list[str]:
    """Of the arguments that a person typed after a slash command."""
    try:
        return shlex.split(text)
    except ValueError:  # prose with an apostrophe
        return text.split()


def unquote(word: str) -> str:
    return re.sub(_QUOTED, r"\1\2\3", word, flags=re.DOTALL)


def is_literal(word: str, globs: bool = False) -> bool:
    """Whether the shell expands nothing in it, or with `globs` nothing but file names."""
    return bool(re.fullmatch(_LITERAL_OR_GLOB if globs else _LITERAL, word, re.DOTALL))


def has_option(arguments: Iterable[str], letters: str = "", names: Sequence[str] = ()) -> bool:
    """Whether one of these options may be given: bundled as in `-rf`, or cut short as in `--for`."""
    for argument in arguments:
        if argument.startswith("--"):
            given = argument[2:].partition("=")[0]
            if given and any(name.startswith(given) for name in names):
                return True
        elif (bundle := re.match(r"-([A-Za-z0-9]+)", argument)) and not set(bundle[1]).isdisjoint(letters):
            return True
    return False


def operands(arguments: Iterable[str]) -> list[str]:
    return [argument for argument in arguments if not argument.startswith("-")]
