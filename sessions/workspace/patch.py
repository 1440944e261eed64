"""Changes as a patch that `git apply` takes. It blocks."""

import os
import stat
import tempfile
from collections.abc import Sequence

from sessions.workspace.git import git
from sessions.workspace.ledger import Ledger
from sessions.workspace.versions import WHY_NO_COPY, Change, Version, is_within, shown

MOST_CONTENT_BYTES = 128 << 20
MOST_PATCH_BYTES = 16 << 20


def _git_mode(version: Version) -> bytes:
    return b"120000" if stat.S_ISLNK(version.mode) else b"100755" if version.mode & stat.S_IXUSR else b"100644"


def _quoted(path: bytes) -> bytes:
    return b'"%s"' % b"".join(b"\\%03o" % byte for byte in path)


def _is_text(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def patch(ledger: Ledger, changes: Sequence[Change], workspace: bytes) -> tuple[str, list[str]]:
    """Returns the patch, and notes on what it leaves out."""
    sides: tuple[list[bytes], list[bytes]] = ([], [])
    notes, not_utf8, room = [], [], MOST_CONTENT_BYTES
    for change in changes:
        why = WHY_NO_COPY[change.gap] if change.gap else None
        if not is_within(change.path, workspace):
            why = "it is outside the workspace"
        if why or room < 0:
            notes.append(f"{shown(change.path)} is left out: {why or 'the patch would be too large'}")
            continue
        name = _quoted(os.path.relpath(change.path, workspace))
        for side, version in zip(sides, (change.before, change.after), strict=True):
            if version and not version.is_folder:
                content = ledger.content(version)
                room -= len(content)
                side.append(b"M %s inline %s\ndata %d\n%s\n" % (_git_mode(version), name, len(content), content))
                if not _is_text(content):  # JSON cannot carry its lines, but it can a binary patch
                    not_utf8.append(b'"/%s binary\n' % name[1:])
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
        return "", [f"The patch is left out: it is over {MOST_PATCH_BYTES >> 20} MiB. --stat lists its files."]
    return text.decode(errors="replace"), notes
