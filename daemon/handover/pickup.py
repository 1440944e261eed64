"""Fetches what a holder keeps for a store: for the next daemon, or for `turnd stop` to let it go."""

import hashlib
import os
import socket

from daemon.handover import holder

TRANSFER_S = 5.0


def address_for(store: str) -> str:
    """In the abstract namespace, so that it needs no disk. Both ends check the other's user."""
    return f"\0turnd-handover-{os.geteuid()}-{hashlib.sha256(os.fsencode(store)).hexdigest()[:32]}"


def pick_up(store: str) -> dict[str, int]:
    """The caller owns the descriptors. Raises OSError."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.settimeout(TRANSFER_S)
        try:
            connection.connect(address_for(store))
        except ConnectionRefusedError:
            return {}
        return holder.receive_all(connection) if holder.is_own(connection) else {}
