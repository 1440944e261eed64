"""Imports extension files, each once for the whole daemon, and finds their functions.

An import belongs to no turn: whoever needs it waits until one shared deadline, and one that finishes late is used
from then on. A module is in `sys.modules`, where dataclasses and type hints look for it, only while it is cached.
"""

import inspect
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import trio
from msgspec import Struct

from sessions.tools.extensions.threads import Job
from sessions.tools.signature import Signature

IMPORT_SECONDS = 5
MOST_PROJECT_FILES = 256
RESERVED_NAMES = frozenset({"args", "console", "mcp", "tools"})


class ExtensionFunction(Struct, eq=False):
    path: str
    signature: Signature
    target: Callable[..., Any]
    takes_session: bool
    stuck: int = 0  # calls that were cancelled and have not returned


class Contents(Struct, frozen=True):
    functions: list[ExtensionFunction]
    active: Callable[..., Any] | None
    problems: list[str]


class Extension:
    """One file. With a `source`, exactly those bytes run, and the file is not read."""

    def __init__(self, path: str, source: bytes | None) -> None:
        self.path = path
        self.source = source
        self.overdue: dict[str, Job] = {}  # by workspace: calls of `active` that ran out of time
        self._module = ModuleType(f"turnd_extension_{os.urandom(6).hex()}")
        self._module.__file__ = path
        self._deadline = trio.current_time() + IMPORT_SECONDS
        sys.modules[self._module.__name__] = self._module
        self._import = Job(path, self._load)

    async def contents(self) -> Contents:
        job = self._import
        if not job.done.is_set():
            with trio.move_on_at(self._deadline):
                await job.done.wait()
        if not job.done.is_set():
            problem = f"{job.position()}: the import has not finished after {IMPORT_SECONDS} s"
            return Contents([], None, [problem])
        if job.problem:
            return Contents([], None, [job.problem])
        contents: Contents = job.result
        return contents

    def forget(self) -> None:
        sys.modules.pop(self._module.__name__, None)

    def _load(self) -> Contents:
        source = Path(self.path).read_bytes() if self.source is None else self.source
        namespace = vars(self._module)
        exec(compile(source, self.path, "exec", dont_inherit=True), namespace)
        functions, problems = [], []
        for name, value in list(namespace.items()):
            if name.startswith("_") or name == "active" or not callable(value):
                continue
            inner = inspect.unwrap(value)
            if not inspect.isfunction(inner) or inner.__globals__ is not namespace:
                continue
            try:
                if inner.__annotations__:
                    functions.append(self._function(name, value))
            except Exception as error:  # evaluating an annotation can raise anything
                problems.append(f"{self.path}:{inner.__code__.co_firstlineno}: {name} is left out: {error}")
        return Contents(functions, namespace.get("active"), problems)

    def _function(self, name: str, target: Callable[..., Any]) -> ExtensionFunction:
        if name in RESERVED_NAMES:
            raise ValueError("the sandbox needs that name")
        takes_session = next(iter(inspect.signature(target).parameters), None) == "session"
        signature = Signature(name, target, target.__doc__ or "", skip=int(takes_session))
        return ExtensionFunction(self.path, signature, target, takes_session)


class Library:
    """The daemon's cache of extensions. Asking for one starts its import."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._listing: list[str] | None = None
        self._user: dict[str, Extension] = {}
        self._project: dict[str, Extension] = {}  # least recently used first
        self.problems: list[str] = []  # with the folder itself

    def forget(self) -> None:
        for extension in (*self._user.values(), *self._project.values()):
            extension.forget()
        self._listing, self._user, self._project, self.problems = None, {}, {}, []

    def select(self, project: Mapping[str, bytes], disabled: Collection[str]) -> list[Extension]:
        """The extensions that apply. Where two define the same name, the later one wins."""
        if self._listing is None:
            self._listing = self._list_folder()
        return [
            *(self._user_file(path) for path in _enabled(self._listing, disabled)),
            *(self._project_file(path, project[path]) for path in _enabled(project, disabled)),
        ]

    def _list_folder(self) -> list[str]:
        try:
            return [os.path.join(self._folder, name) for name in os.listdir(self._folder)]
        except FileNotFoundError:
            return []
        except OSError as error:
            self.problems = [f"{self._folder}: {error.strerror}"]
            return []

    def _user_file(self, path: str) -> Extension:
        if path not in self._user:
            self._user[path] = Extension(path, None)
        return self._user[path]

    def _project_file(self, path: str, source: bytes) -> Extension:
        extension = self._project.pop(path, None)
        if extension and extension.source != source:
            extension.forget()
            extension = None
        extension = self._project[path] = extension or Extension(path, source)
        if len(self._project) > MOST_PROJECT_FILES:
            self._project.pop(next(iter(self._project))).forget()
        return extension


def _enabled(paths: Iterable[str], disabled: Collection[str]) -> list[str]:
    def enabled(name: str) -> bool:
        is_extension = name.endswith(".py") and not name.startswith((".", "_"))  # editors leave `.#name.py` behind
        return is_extension and name not in disabled and name.removesuffix(".py") not in disabled

    return sorted(path for path in paths if enabled(os.path.basename(path)))
