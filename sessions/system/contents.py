"""Where two versions of a file differ, found at the speed of comparing memory."""

SMALL_BYTES = 64 << 10  # work on this much takes less than handing it to a thread


def common_ends(left: bytes, right: bytes) -> tuple[int, int]:
    """The lengths of the longest shared beginning, and of the longest shared ending after it."""
    head = common_length(left, right)
    return head, common_length(left[head:][::-1], right[head:][::-1])


def common_length(left: bytes, right: bytes) -> int:
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        if left.startswith(memoryview(right)[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low
