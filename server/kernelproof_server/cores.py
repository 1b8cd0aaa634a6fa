"""How many cores this process may use."""

import functools
import math
import os
from pathlib import Path


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _container_quota() or cores)


def many_cores() -> bool:
    """So many that threads wait longer for the GIL than for memory, and few long NumPy calls beat many quick ones."""
    return usable_cores() >= 6


@functools.cache
def _container_quota() -> int | None:
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):
        return None
