"""Reads what the blocks of scan.cu report."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT64, Array
from kernelproof._report import Element, ErrorMap
from kernelproof._tensors import TensorSpec

from ..arrays.picking import spread
from ..compare.error_map import BINS, draw, most_telling
from ..compare.scan import Scan
from ..compare.summary import ULP_EDGES, Summary, merge
from ..compare.worst import WORST_COUNT
from ..cuda.accelerator import Accelerator
from ..numerics.sums import Sums


class Tally(NamedTuple):
    """Mirrors Field in tally.cuh, without the sums of squares before `seen` and the final counts by ulp edge."""

    max_ratio: float
    max_error: float
    max_relative: float
    max_ulps: float
    error_sum: float
    signed_ulp_sum: float
    excess: float  # This is positive if the rms of the errors is too large for an estimated bound.
    seen: float
    finite: float
    mismatches: float
    nan_mismatches: float
    inf_mismatches: float
    signed_zeros: float
    zeros_fail: float
    unlimited: float
    undecided: float  # Only the CPU can judge these, such as mismatches that may be right on another path of a fork.


class Reported(NamedTuple):
    """Mirrors Element in worst.cuh."""

    ratio: float
    offset: float
    expected: float
    actual: float
    bound: float


_SQUARES = slice(Tally._fields.index("seen"), Tally._fields.index("seen") + 4 * 3)  # four norms, at three scales
TALLY_FIELDS = len(Tally._fields) + 4 * 3 + len(ULP_EDGES)
ELEMENT_FIELDS = len(Reported._fields)
BLIND = 8  # This many elements are reported whatever their errors are, for the CPU to recompute.
BLOCK_FIELDS = TALLY_FIELDS + ELEMENT_FIELDS * WORST_COUNT


@dataclass(frozen=True, eq=False)
class Readings:
    shape: Shape
    block: Array  # the tally of all the output, and its worst elements
    blind: Array  # a row like Reported for each of blind_offsets
    peaks: Array  # the rows of the error map's grid, then a row for each axis
    picked: Array  # a row of operands for each pick
    indices_right: bool

    @cached_property
    def _merged(self) -> list[float]:
        merged: list[float] = self.block.tolist()
        return merged

    @cached_property
    def tally(self) -> Tally:
        return Tally(*self._merged[: _SQUARES.start], *self._merged[_SQUARES.stop : TALLY_FIELDS - len(ULP_EDGES)])

    @property
    def summary(self) -> Summary:
        t = self.tally
        error, expected, bound, bounded = (
            _norm(*self._merged[at : at + 3]) for at in range(_SQUARES.start, _SQUARES.stop, 3)
        )
        return Summary(
            count=int(t.seen),
            finite=int(t.finite),
            mismatches=int(t.mismatches),
            nan_mismatches=int(t.nan_mismatches),
            inf_mismatches=int(t.inf_mismatches),
            max_ratio=t.max_ratio,
            max_error=t.max_error,
            max_relative=t.max_relative,
            max_ulps=t.max_ulps,
            error_sum=t.error_sum,
            signed_ulp_sum=t.signed_ulp_sum,
            error_norm=error,
            expected_norm=expected,
            bound_norm=bound,
            bounded_norm=bounded,
            unlimited=int(t.unlimited),
            beyond_edge=tuple(map(int, self._merged[TALLY_FIELDS - len(ULP_EDGES) : TALLY_FIELDS])),
        )

    @property
    def worst(self) -> list[Reported]:
        merged, starts = self._merged, range(TALLY_FIELDS, BLOCK_FIELDS, ELEMENT_FIELDS)
        return [Reported(*merged[start : start + ELEMENT_FIELDS]) for start in starts if merged[start] >= 0]

    def worst_elements(self) -> tuple[Element, ...]:
        worst = self.worst
        index = np.unravel_index([int(element.offset) for element in worst], self.shape)
        places = zip(*(axis.tolist() for axis in index), strict=True)
        return tuple(Element(at, one.actual, one.expected, one.bound) for at, one in zip(places, worst, strict=True))

    def scan(self, worst: tuple[Element, ...], axis_names: Sequence[str], signed_zeros: bool) -> Scan:
        """Returns the scan, without its codes. `signed_zeros` says whether a zero's sign is defined."""
        summary, picked = self.summary, self.picked.T
        return Scan(
            stats=merge([summary]),
            worst=worst,
            codes=np.empty(0, np.uint16),
            picks=np.empty(0, np.int64),
            all_zero=summary.finite == summary.count and not summary.expected_norm,
            no_finite_value=not (summary.finite or summary.mismatches),
            zeros_would_pass=not self.tally.zeros_fail,
            signed_zeros=int(self.tally.signed_zeros) if signed_zeros else 0,
            unlimited=summary.unlimited,
            error_map=None if summary.mismatches else self._error_map(axis_names),
            sampled=(picked[0], Sums(picked[1], picked[2])) if picked.size else None,
        )

    def _error_map(self, names: Sequence[str]) -> ErrorMap:
        """Draws the error map of an output that has no mismatch."""
        shares, (rows, columns) = _no_shares(self.shape), grid_axes(self.shape)
        along = [self.peaks[BINS + axis, : len(share)] for axis, share in enumerate(shares)]
        grid = self.peaks[: len(shares[rows]) if rows != columns else 1, : len(shares[columns])]
        along[rows], along[columns] = grid.max(axis=1), grid.max(axis=0)
        return draw(names, self.shape, shares, along, grid)


class Addresses(NamedTuple):
    peaks: int
    picked: int
    blind: int
    blocks: int


class ScanMemory:
    """Holds all that a scan reports, in an order that lets one copy bring it back but for the later blocks."""

    def __init__(self, gpu: Accelerator, shape: Shape, rank: int, picked: tuple[int, int], blocks: int) -> None:
        self._gpu, self._shape, self._picked = gpu, shape, picked
        # These count float64 values. The peaks take half of one each, and the flag for wrong indices follows them.
        sizes = ((BINS + rank) * BINS // 2 + 1, math.prod(picked), min(math.prod(shape), BLIND) * ELEMENT_FIELDS)
        self._starts = (0, *itertools.accumulate(sizes))
        self._memory = gpu.allocate(TensorSpec((self._starts[-1] + blocks * BLOCK_FIELDS,), FLOAT64), 0)
        self.addresses = Addresses(*(self._memory.address + start * FLOAT64.itemsize for start in self._starts))
        self.wrong_indices = self.addresses.picked - FLOAT64.itemsize

    def read(self) -> Readings:
        _, picked, blind, block = self._starts
        found = self._gpu.fetch(replace(self._memory, shape=(block + BLOCK_FIELDS,)))
        words = found[:picked].view(np.uint32)
        return Readings(
            self._shape,
            found[block:],
            found[blind:block].reshape(-1, ELEMENT_FIELDS),
            words[:-2].reshape(-1, BINS),
            found[picked:blind].reshape(self._picked),
            not words[-2],
        )


def blind_offsets(size: int) -> Array:
    return spread(size, BLIND)


@lru_cache(maxsize=256)
def grid_axes(shape: Shape) -> tuple[int, int]:
    return most_telling(_no_shares(shape))


@lru_cache(maxsize=256)
def _no_shares(shape: Shape) -> list[Array]:
    return [np.zeros(min(size, BINS)) for size in shape]


def _norm(*squares: float) -> float:
    """Returns a norm from the sums of squares of values that were scaled by 2^600, 1 and 2^-600."""
    which = 0 if squares[1] < 2.0**-600 else 1 if squares[1] < 2.0**600 else 2
    return math.sqrt(squares[which]) * 2.0 ** (600 * (which - 1))
