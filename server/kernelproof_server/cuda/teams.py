"""Arithmetic for sizing the packs that a thread loads, and the teams of threads that share a row."""

from kernelproof._dtypes import DType

from .program import Target


def pack_lanes(dtype: DType) -> int:
    """Elements to a load: 16 bytes' worth, but no more than 8, since each takes a register once it is unpacked."""
    return min(16 // dtype.itemsize, 8)


def resident_threads(target: Target) -> int:
    """Enough threads to keep the GPU's memory busy."""
    return target.multiprocessors * 1024


def power_of_two_below(count: int) -> int:
    """The largest that does not exceed `count`, or 1."""
    return 1 << max(count, 1).bit_length() - 1


def power_of_two_above(count: int) -> int:
    """The smallest that is not below `count`."""
    return 1 << (max(count, 1) - 1).bit_length()
