"""Measures processes by proportional set size, which counts the pages that forked workers share once."""

from collections.abc import Iterable
from contextlib import suppress


def proportional_sizes(pids: Iterable[int], trees: Iterable[int]) -> dict[int, int]:
    """Bytes by pid: of this process, of `pids`, and of `trees` with their descendants. Blocks."""
    import psutil  # late: a daemon without sessions never measures

    gone = (psutil.NoSuchProcess, psutil.AccessDenied)
    wanted = {psutil.Process().pid, *pids}
    for root in trees:
        with suppress(*gone):
            wanted |= {root, *(child.pid for child in psutil.Process(root).children(recursive=True))}
    sizes = {}
    for pid in wanted:
        with suppress(*gone):
            sizes[pid] = psutil.Process(pid).memory_full_info().pss
    return sizes
