"""The chat's slash commands and `@paths`: what they are, how they complete, and what a mention becomes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from protocol.client import Json

COMMANDS = {  # the argument, and what it does
    "/help": ("", "list the commands and keys"),
    "/js": ("CODE", "run code in this session's sandbox"),
    "/mode": ("[MODE]", "show or switch what is allowed without asking"),
    "/model": ("[MODEL]", "show or switch the model"),
    "/goal": ("CONDITION", "keep working until the condition holds"),
    "/compact": ("", "summarize the conversation to free context"),
    "/undo": ("", "revert the files that the last turn wrote or edited"),
    "/reload": ("", "read the config and extensions again"),
    "/quit": ("", "leave; a running turn goes on"),
}
_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)")  # a space in a name is written `\ `


class ChatCompleter(Completer):
    def __init__(self, choices: dict[str, dict[str, str]]) -> None:
        """`choices` has, by command, the values of its argument and what each one means."""
        self._choices = choices
        self._paths = PathCompleter(expanduser=True)

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        command, space, argument = typed.partition(" ")
        if command.startswith("/") and not space:
            yield from _starting_with(command, {name: purpose for name, (_, purpose) in COMMANDS.items()})
        elif command in self._choices:
            yield from _starting_with(argument, self._choices[command])
        for mention in _MENTION.finditer(document.current_line_before_cursor):
            if mention.end() == document.cursor_position_col:
                yield from self._files(_unescaped(mention[1]), complete_event)

    def _files(self, start: str, event: CompleteEvent) -> Iterator[Completion]:
        for found in self._paths.get_completions(Document(start), event):
            name = found.display_text
            if name.isprintable() and (os.path.basename(start) or not name.startswith(".")):
                rest = found.text.replace(" ", "\\ ") + "/" * name.endswith("/")
                yield Completion(rest, display=name)


def prompt_blocks(text: str) -> list[Json]:
    """`text`, then a link to each file or folder that it mentions."""
    links: dict[str, Json] = {}
    for mention in _MENTION.findall(text):
        for name in (_unescaped(mention), _unescaped(mention).rstrip(".,;:!?)")):
            if name and os.path.exists(path := os.path.abspath(os.path.expanduser(name))):
                links[path] = {"type": "resource_link", "uri": Path(path).as_uri(), "name": name}
                break
    return [{"type": "text", "text": text}, *links.values()]


def _starting_with(start: str, choices: dict[str, str]) -> Iterator[Completion]:
    for choice, meaning in choices.items():
        if choice.startswith(start):
            yield Completion(choice, -len(start), display_meta=meaning)


def _unescaped(name: str) -> str:
    return name.replace("\\ ", " ")
