"""How the chat's commands and `@paths` complete, and what a mention becomes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from daemon.cli.connection.images import SUFFIXES, image_block
from daemon.cli.output import one_line
from daemon.cli.terminal.file_index import FileIndex
from protocol.client import Json

_MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)")  # a space in a name is written `\ `


class ChatCompleter(Completer):
    def __init__(self, workspace: str) -> None:
        self.files = FileIndex(workspace)
        self.commands: dict[str, str] = {}  # what each does
        self.choices: dict[str, dict[str, str]] = {}  # by command, the values of its argument and what each means

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        yield from self.for_command(typed)
        for mention in _MENTION.finditer(document.current_line_before_cursor):
            if mention.end() == document.cursor_position_col:
                for path in self._paths(_unescaped(mention[1]), complete_event):
                    yield Completion(path.replace(" ", "\\ "), -len(mention[1]), display=path)

    def for_command(self, typed: str) -> list[Completion]:
        command, space, argument = typed.partition(" ")
        if command.startswith("/") and not space:
            rows, start = {name: purpose for name, purpose in self.commands.items() if name.startswith(typed)}, typed
        else:
            choices, start = self.choices.get(command, {}), argument
            rows = {value: meaning for value, meaning in choices.items() if value.startswith(start)}
            rows = rows or {each: text for each, text in choices.items() if start.lower() in f"{each} {text}".lower()}
        return [Completion(value, -len(start), display_meta=one_line(meaning)) for value, meaning in rows.items()]

    def _paths(self, start: str, event: CompleteEvent) -> list[str]:
        if not start.startswith(("/", "~", "./", "../")) and (found := self.files.search(start)):
            return found
        # What is ignored, or lies elsewhere, completes folder by folder.
        near = PathCompleter(get_paths=lambda: [self.files.root], expanduser=True).get_completions(
            Document(start), event
        )
        return [
            start + each.text + "/" * name.endswith("/")
            for each in near
            if (name := each.display_text).isprintable() and (os.path.basename(start) or not name.startswith("."))
        ]


def attachments(typed: str, workspace: str) -> list[Json]:
    """A link to each file or folder that is mentioned, and for an image the picture too."""
    blocks: dict[str, list[Json]] = {}
    for mention in _MENTION.findall(typed):
        for name in (_unescaped(mention), _unescaped(mention).rstrip(".,;:!?)")):
            if name and os.path.exists(path := os.path.normpath(os.path.join(workspace, os.path.expanduser(name)))):
                blocks[path] = [{"type": "resource_link", "uri": Path(path).as_uri(), "name": name}]
                if is_image(path):
                    blocks[path].append(image_block(path))
                break
    return [block for each in blocks.values() for block in each]


def is_image(path: str) -> bool:
    return path.lower().endswith(SUFFIXES) and os.path.isfile(path)


def _unescaped(name: str) -> str:
    return name.replace("\\ ", " ")
