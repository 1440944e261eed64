"""Output in bounded memory: past a limit only its head and tail are kept."""

from collections.abc import Callable

MAX_OUTPUT = 16 << 20
# A secret that a cut went through is no longer recognised. So text is cut wide, redacted, and then loses this much.
CUT_MARGIN = 16 << 10
GUEST_CUT = "\0[cut]"  # where the worker, which knows no secrets, has cut wide

Redact = Callable[[str], str]


def finish_cuts(text: str, redact: Redact) -> str:
    *cut, rest = text.split(GUEST_CUT)
    return "".join(redact(piece)[:-CUT_MARGIN] + " [cut]" for piece in cut) + rest


class HeadAndTail:
    def __init__(self, limit: int) -> None:
        self._half = limit // 2
        self._head = bytearray()
        self._tail = bytearray()
        self._cut = 0

    def add(self, data: bytes | bytearray) -> None:
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        if (excess := len(self._tail) - self._half) > 0:
            del self._tail[:excess]
            self._cut += excess


class Output(HeadAndTail):
    """A cell's, as UTF-8."""

    def __init__(self) -> None:
        super().__init__(MAX_OUTPUT)

    def text(self, redact: Redact = str) -> str:
        if not self._cut:
            whole = self._head + self._tail
            if whole.endswith(b"\n"):
                del whole[-1]  # in place: each copy of megabytes holds up the event loop
            return finish_cuts(whole.decode(errors="ignore"), redact)
        # The only invalid bytes are halves of characters on either side of the gap.
        head, tail = (redact(part.decode(errors="ignore")) for part in (self._head, self._tail))
        cut = self._cut + len((head[-CUT_MARGIN:] + tail[:CUT_MARGIN]).encode())
        gap = f"\n[{cut} bytes cut: a cell's output is limited to {MAX_OUTPUT >> 20} MiB]\n"
        return finish_cuts("".join((head[:-CUT_MARGIN], gap, tail[CUT_MARGIN:].removesuffix("\n"))), redact)
