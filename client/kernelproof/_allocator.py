"""A nudge to the C library's allocator."""

import functools

import numpy as np


@functools.cache
def keep_freed_memory() -> None:
    """glibc gives every large buffer back to the system, and faults the next one in afresh.

    It stops once it has seen a larger block freed: the dynamic threshold in mallopt(3), which goes up to 32 MiB.
    """
    np.empty(30 << 20, np.uint8)
