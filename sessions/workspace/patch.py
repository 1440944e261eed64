"""Changes as a patch that `git apply` takes. It blocks."""

import os
import stat
import tempfile
from collections.abc import Sequence

from sessions.system.folders import is_within
from sessions.system.git import git
from sessions.workspace.ledger import Ledger
from sessions.workspace.versions import WHY_NO_COPY, Change, Version, is_binary, shown

MOST_CONTENT_BYTES = 128 << 20
MOST_PATCH_BYTES = 16 << 20
MOST_NAMED = 20


def _git_mode(version: Version) -> bytes:
    return b"120000" if stat.S_ISLNK(version.mode) else b"100755" if version.mode & stat.S_IXUSR else b"100644"


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in path)


def _is_text(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def patch(ledger: Ledger, changes: Sequence[Change], workspace: bytes) -> tuple[str, list[str]]:
    """Returns the patch, and notes on what it leaves out."""
    sides: tuple[list[bytes], list[bytes]] = ([], [])
    left: dict[bytes, str] = {}
    not_utf8, room, lines_room = [], MOST_CONTENT_BYTES, MOST_PATCH_BYTES // 2
    for change in sorted(changes, key=lambda change: change.path.count(b"/")):  # what is deep is most often generated
        why = WHY_NO_COPY[change.gap] if change.gap else None
        if not is_within(change.path, workspace):
            why = "it is outside the workspace"
        contents = [] if why or room < 0 else [ledger.content(version) for version in change.versions]
        is_whole = len(contents) == 1 or any(map(is_binary, contents))  # the others show only where they differ
        room -= sum(map(len, contents))
        cost = sum(map(len, contents)) if is_whole else 0
        if why or room < 0 or cost > lines_room:
            left[change.path] = why or "the patch would be too large"
            continue
        lines_room -= cost
        name = _quoted(os.path.relpath(change.path, workspace))
        for side, version in zip(sides, (change.before, change.after), strict=True):
            if version and not version.is_folder:
                content = ledger.content(version)
                side.append(b"M %s inline %s\ndata %d\n%s\n" % (_git_mode(version), name, len(content), content))
                if not _is_text(content):  # JSON cannot carry its lines, but it can a binary patch
                    not_utf8.append(b'"/%s binary\n' % name[1:])
    notes = [f"{shown(path)} is left out: {why}" for path, why in list(left.items())[:MOST_NAMED]]
    notes += [f"{len(left) - MOST_NAMED:,} more are left out; --stat lists them"] * (len(left) > MOST_NAMED)
    if not any(sides):
        return "", notes
    commit = b"commit refs/heads/%d\ncommitter turnd <> 0 +0000\ndata 0\n%s\n"
    stream = b"".join(commit % (number, b"".join(side)) for number, side in enumerate(sides))
    with tempfile.TemporaryDirectory(prefix="turnd-diff-") as scratch:
        folder = os.fsencode(scratch)
        git(folder, "init", "--quiet", "--bare", "--template=", users_config=False)
        os.mkdir(os.path.join(scratch, "info"))
        with open(os.path.join(scratch, "info", "attributes"), "wb") as attributes:
            attributes.writelines(not_utf8)
        git(folder, "fast-import", "--quiet", feed=stream, users_config=False)
        text = git(folder, "diff-tree", "--patch", "--binary", "-M", "refs/heads/0", "refs/heads/1", users_config=False)
    if len(text) > MOST_PATCH_BYTES:
        text = text[: text.rfind(b"\ndiff --git ", 0, MOST_PATCH_BYTES) + 1]
        notes.append(f"The patch is cut short: it is over {MOST_PATCH_BYTES >> 20} MiB. --stat lists all its files.")
    return text.decode(errors="replace"), notes
