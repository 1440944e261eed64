"""Brings a command's objects into the repository, and keeps commits that have no name from `git gc`."""

import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from sessions.tools.shell.jailing.git_writes import Writes
from sessions.tools.shell.jailing.gitcopy import KEPT, GitCopy, NotPublished, files_in

LOOSE_OBJECT = re.compile(r"objects/[0-9a-f]{2}/([0-9a-f]{38}|[0-9a-f]{62})")


def add_objects(copy: GitCopy) -> None:
    """Adds all that are sound, and then raises NotPublished if one is not."""
    troubles = []
    with Writes(copy) as writes:
        for path in files_in(os.path.join(copy.after, "objects")):
            name = os.path.relpath(path, copy.after)
            if LOOSE_OBJECT.fullmatch(name) and not os.path.exists(copy.real(name)):
                if _is_sound(path, name.removeprefix("objects/").replace("/", "")):
                    writes.install(writes.draft(copy.after, name, 0o444), name)
                else:
                    troubles.append(f"it damaged {name}")
            elif name.endswith(".pack"):
                is_partial = os.path.lexists(path.removesuffix(".pack") + ".promisor")
                if is_partial and not _is_partial_clone(copy):
                    troubles.append("it made the repository a partial clone, which takes a change to its config")
                    continue
                with open(path, "rb") as pack:
                    if copy.git("index-pack", "--stdin", *["--promisor"] * is_partial, feed=pack) is None:
                        troubles.append(f"it damaged {name}")
    if troubles:
        raise NotPublished(troubles[0])


def are_whole(copy: GitCopy, ids: Collection[bytes], shallow: str, trusting_refs: bool = True) -> bool:
    """Whether the repository has all that these lead to, as far back as the file `shallow` says."""
    known = ("--ignore-missing", "--not", "--all") if trusting_refs else ()
    walk = ("rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin", *known)
    return not ids or copy.git(*walk, feed=_lines(ids), GIT_SHALLOW_FILE=shallow) is not None


def parents_of(copy: GitCopy, ids: Collection[bytes]) -> set[bytes]:
    listing = copy.git("rev-list", "--ignore-missing", "--no-walk", "--parents", "--stdin", feed=_lines(ids))
    return {parent for line in (listing or b"").splitlines() for parent in line.split()[1:]}


def keep(copy: GitCopy, named: Mapping[bytes, str], why: str) -> list[bytes]:
    """Returns those that it kept: one with a part missing would stop `git gc`. Raises NotPublished."""
    shallow = copy.real("shallow")
    ids = list(named)
    if not are_whole(copy, ids, shallow):
        ids = [each for each in ids if are_whole(copy, [each], shallow)]
    for each in ids:
        if copy.git("update-ref", "--create-reflog", "-m", f"{named[each]}: {why}", KEPT, each.decode()) is None:
            raise NotPublished(f"git could not write to {KEPT}")
    return ids


def _is_partial_clone(copy: GitCopy) -> bool:
    return bool(copy.git("config", "--get-regexp", r"^(remote\..*\.promisor|extensions\.partialclone)$"))


def _lines(ids: Iterable[bytes]) -> bytes:
    return b"".join(each + b"\n" for each in ids)


def _is_sound(path: str, name: str) -> bool:
    digest, inflater = hashlib.new("sha1" if len(name) == 40 else "sha256"), zlib.decompressobj()
    with open(path, "rb") as file, suppress(zlib.error):
        while chunk := file.read(1 << 14):
            digest.update(inflater.decompress(chunk))
    return inflater.eof and digest.hexdigest() == name
