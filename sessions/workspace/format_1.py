"""Makes a step of what format 1 kept: what `write` and `edit` overwrote in one turn, and digests of what they wrote."""

import os
import stat
import zlib
from collections.abc import Iterable

from sessions.workspace import disk
from sessions.workspace.ledger import Ledger
from sessions.workspace.spans import Owner
from sessions.workspace.versions import Change, Version, digest_of

Row = tuple[str, str, bool, bytes | None]  # path, digest after, whether the content before was withheld, and that


def adopt(ledger: Ledger, owner: Owner, rows: Iterable[Row], holds_secret: disk.HoldsSecret) -> None:
    """It blocks, and can be repeated."""
    changes = []
    for path, after_digest, withheld, packed in rows:
        now, content = disk.read(os.fsencode(path), holds_secret)
        mode = now.mode if now and stat.S_ISREG(now.mode) else stat.S_IFREG | 0o644
        before = Version(mode, gap="secret") if withheld else None
        if packed is not None:
            ledger.keep(before := Version(mode, digest_of(old := zlib.decompress(packed))), old)
        if now == (after := Version(mode, bytes.fromhex(after_digest))):
            ledger.keep(after, content)
        changes.append(Change(os.fsencode(path), before, after))
    with ledger.transaction():
        if not ledger.changes(step := ledger.turn_step(owner.session, owner.seq)):
            ledger.record(step, changes)
    ledger.sync()
