"""How many cores this process may use."""

import functools
import os

from .cgroups import cpu_limit

_cpu_limit = functools.cache(cpu_limit)


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _cpu_limit() or cores)


def many_cores() -> bool:
    """So many that threads wait longer for the GIL than for memory, and few long NumPy calls beat many quick ones."""
    return usable_cores() >= 6
