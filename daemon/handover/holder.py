"""The program that holds descriptors between two daemons where systemd does not. It imports nothing of turnd's.

Standard input is a socket on which the daemon sends descriptors, each with its name. Once that closes, they go to the
first process of this user to connect to the socket that is standard output. If none does in time, they are closed,
and so the jobs behind them end.
"""

import os
import signal
import socket
import struct

PATIENCE_S = 50.0
NAME_BYTES = 256


def is_own(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def receive_all(connection: socket.socket) -> dict[str, int]:
    """The descriptors that come until the other end closes."""
    held: dict[str, int] = {}
    while True:
        name, descriptors, _, _ = socket.recv_fds(connection, NAME_BYTES, 1)
        if not descriptors:
            return held
        os.set_inheritable(descriptors[0], False)
        held[name.decode()] = descriptors[0]


def main() -> None:
    listener = socket.socket(fileno=1)
    if not (held := receive_all(socket.socket(fileno=0))):
        return
    signal.setitimer(signal.ITIMER_REAL, PATIENCE_S)
    while not is_own(successor := listener.accept()[0]):
        successor.close()
    listener.close()  # the successor's own holder needs the name
    for name, descriptor in held.items():
        socket.send_fds(successor, [name.encode()], [descriptor])


if __name__ == "__main__":
    main()
