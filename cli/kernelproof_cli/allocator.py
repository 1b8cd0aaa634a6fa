"""Tunes the C library's allocator. That affects the whole process, so the library leaves it to our own command."""


def keep_freed_memory() -> None:
    """glibc gives every large buffer back to the system, and faults the next one in afresh.

    It stops once it has seen a larger block freed: the dynamic threshold in mallopt(3), which goes up to 32 MiB.
    """
    bytes(30 << 20)
