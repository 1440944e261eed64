"""Notices that turnd's files were replaced or removed under the running daemon, which then cannot load its parts."""

import os

import protocol

RESTART = "turnd was upgraded or removed while this daemon ran: run `turnd restart`."


def _stamp() -> tuple[int, int] | None:
    try:
        status = os.stat(protocol.__file__)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


class Installation:
    def __init__(self) -> None:
        self._stamp = _stamp()

    def advising(self, failure: str) -> str:
        return failure if _stamp() == self._stamp else f"{failure}\n{RESTART}"
