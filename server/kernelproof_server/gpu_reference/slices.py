"""Cuts long sums into slices of their terms, where there are too few sums to fill the GPU."""

import contextlib
from collections.abc import Iterator, Sequence

from kernelproof._dtypes import FLOAT64
from kernelproof._tensors import TensorSpec

from ..cuda.accelerator import Accelerator
from ..cuda.program import ceil_div
from .launches import THREADS, blocks_for, kernel_source, launch

_BLOCKS_PER_MULTIPROCESSOR = 6  # With this many, the last ones to end leave little of the GPU idle.
_FEWEST_TERMS = 512  # A shorter slice spends its time on storing its sums.


def slice_length(gpu: Accelerator, blocks: int, term_count: int, fewest: int = _FEWEST_TERMS) -> int:
    """Returns the terms in a slice, given the blocks that one slice takes. It is a multiple of THREADS."""
    slices = max(min(_BLOCKS_PER_MULTIPROCESSOR * gpu.target.multiprocessors // blocks, term_count // fewest), 1)
    return ceil_div(term_count, slices * THREADS) * THREADS


@contextlib.contextmanager
def added_up(gpu: Accelerator, slices: int, count: int, sums: Sequence[int]) -> Iterator[Sequence[int]]:
    """Gives the addresses for totals and norms as (slice, sum), and then adds them up at the addresses `sums`."""
    if slices == 1:
        yield sums
        return
    memory = gpu.allocate(TensorSpec((2, slices, count), FLOAT64))
    partial = memory.address, memory.address + slices * count * FLOAT64.itemsize
    yield partial
    launch(gpu, kernel_source("slices.cu"), "add_slices", blocks_for(gpu, count), (*partial, slices, count, *sums))
