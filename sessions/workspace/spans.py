"""Whose change is it? A span is a time in which one turn may change one file or a whole tree. No I/O.

The kernel does not say who wrote a file. So a change belongs to the turn whose span was open; with no span it is the
user's, and where there is doubt, it is marked as not sure.
"""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cached_property

from msgspec import Struct

from sessions.system.folders import is_within
from sessions.workspace.versions import Change, Version

WORD = rb"""[^\s'"`;|&<>()=,]+"""
MOST_WORDS = 200


class Owner(Struct, frozen=True, array_like=True):
    """A turn that the user sees. `seq` is that of its `turn.queued`."""

    session: str
    seq: int


class Span(Struct, dict=True, eq=False):
    owner: Owner
    path: bytes
    is_tree: bool
    command: bytes = b""
    since_ns: int = 0  # when its turn began
    is_added: bool = False  # a tree beside the workspace
    in_background: bool = False  # a job runs, while the user may well be editing
    before: Version | None = None  # of a single file, as are the next two
    unsaved: Version | None = None  # the text in an editor that the write starts from
    missing_folders: list[bytes] = []
    doubted: list[bytes] = []  # of a job: changed while no other turn was at work, so its own if it runs to its end
    number: int = 0  # in the ledger

    def covers(self, path: bytes) -> bool:
        return is_within(path, self.path) if self.is_tree else path == self.path or path in self.missing_folders

    def names(self, path: bytes) -> bool:
        """Whether its command spells out the path, or a folder or a pattern that has it."""
        relative = path[len(self.path) :]
        return any(
            fnmatchcase(relative, b"*/" + word) if b"*" in word else b"/%s/" % word in relative + b"/"
            for word in self._words
        )

    @cached_property
    def _words(self) -> list[bytes]:
        # What a server is told to run is what the user edits, so of a job only the redirections tell.
        words = re.findall(rb""">\s*['"]?(%s)""" % WORD if self.in_background else WORD, self.command)
        return [os.path.normpath(word).removeprefix(self.path + b"/") for word in words[:MOST_WORDS]]


def is_in_inner_tree(path: bytes, root: bytes, owner: Owner, spans: Iterable[Span]) -> bool:
    """An added folder may hold the workspace, whose own tree records its changes."""
    inner = (span for span in spans if span.is_tree and span.owner == owner and not is_within(root, span.path))
    return any(span.covers(path) for span in inner)


def note_doubt(path: bytes, spans: Iterable[Span]) -> None:
    covering = [span for span in spans if span.covers(path)]
    if len(covering) == 1 and covering[0].in_background:
        covering[0].doubted.append(path)


def attribute(change: Change, spans: Iterable[Span], in_doubt: bool = False) -> dict[Owner, Change]:
    """The turns that made a change which a scan has found, or may have."""
    covering = [span for span in spans if span.covers(change.path)]
    if not all(span.is_tree for span in covering):  # the write records its own
        return {}
    suspects = [span for span in covering if not span.in_background] or covering
    if in_doubt or len({span.owner for span in covering}) > 1 or all(span.in_background for span in covering):
        if naming := [span for span in covering if span.names(change.path)]:
            suspects, in_doubt = naming, False
        else:
            in_doubt = in_doubt or any(span.in_background for span in suspects)
    owners = {span.owner for span in suspects}
    return dict.fromkeys(owners, Change(change.path, change.before, change.after, len(owners) == 1 and not in_doubt))
