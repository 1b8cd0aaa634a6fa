"""Measures a dense block of a Conv's output, with each error as a share of the magnitude of the sums around it."""

import math
from typing import NamedTuple, cast

import numpy as np

from kernelproof._dtypes import Array

from ....arrays.quantiles import distinct, median, quantile
from ....arrays.tiling import Box, Index, Where, widen
from ....families.sum import SumExpectation
from ....numerics.interval import bounds
from ....numerics.sums import Sums
from ...windows.cells import channels_first, channels_first_view, in_layout
from ..reference import ConvReference
from .neighbourhood import Neighbourhood

_ELEMENTS = 1 << 13
_TERMS = 1 << 22
_SIDES = {1: (576,), 2: (36, 36), 3: (8, 18, 18)}


class Patch(NamedTuple):
    """Holds arrays of (batch, filter, *outputs), from the first output on. NaN marks an error that is unknown."""

    shares: Array  # signed
    totals: Array  # in the same measure
    roundings: Array  # of the output, in the same measure
    unbordered: Array  # the errors over the neighbourhood's magnitude alone, which does not shrink over padding

    @classmethod
    def of(cls, expectation: SumExpectation, reference: ConvReference, actual: Array, batch: int) -> "Patch":
        box = _box(reference, batch)
        sums, (batches, filters, *_) = reference.sums(box), channels_first(reference.geometry, box)
        around = Neighbourhood(reference, batches, filters.stop).at(box)
        scale = np.maximum(around, np.abs(sums.total))
        beyond, rounding = excess(expectation, box, sums, widen(actual[box]))
        parts = beyond / scale, sums.total / scale, rounding / scale, beyond / around
        return cls(*(channels_first_view(reference.geometry, part) for part in parts))

    def one_way(self, epilogue: bool) -> bool:
        """Returns whether an offset or a common factor dominates the errors, among sums of both signs."""
        erring = np.abs(self.shares) > 0
        if epilogue:  # a relu lets the errors of a zero through on one side only
            erring &= self.totals != 0
        errors, totals = np.sign(self.shares[erring]), np.sign(self.totals[erring])
        if errors.size < 32 or abs(totals.mean()) > 0.5:
            return False
        return bool(max(abs(errors.mean()), abs(np.mean(errors * totals))) > 0.85)

    @property
    def proportional(self) -> bool:
        """Returns whether errors shrink with the sums that cancel, as relative noise does and a transform's do not."""
        known = ~np.isnan(self.shares) & ((self.totals != 0) | (self.shares != 0))
        totals = np.abs(self.totals[known])
        if totals.size < 300 or quantile(totals, 0.1) > median(totals) / 4:
            return False
        relative = np.abs(self.shares[known]) / totals
        return quantile(relative, 0.97) < 7 * median(relative)

    @property
    def unevenness(self) -> float:
        """Returns the errors' ninth decile over their median: 2.4 for normal noise, infinite if they are too few."""
        sizes = np.abs(self.shares[~np.isnan(self.shares)])
        return quantile(sizes, 0.9) / median(sizes) if distinct(sizes) >= 100 else math.inf

    def spares_most(self, level: float) -> bool:
        """Returns whether most elements are exact although their rounding would not hide an error far below `level`."""
        exposed = self.shares[(self.roundings < level / 32) & (self.totals != 0) & ~np.isnan(self.shares)]
        return bool(exposed.size >= 64 and np.count_nonzero(exposed) < exposed.size / 5)


def excess(expectation: SumExpectation, where: Where, sums: Sums, actual: Array) -> tuple[Array, Array]:
    """Returns each sum's error beyond what the roundings after it account for, and the error that those can hide."""
    arithmetic = expectation.arithmetic
    interval = arithmetic.as_output(expectation.finish(where, sums.total, np.zeros_like(sums.total)))
    error, rounding = actual - interval.value, np.maximum(*bounds(interval, actual, arithmetic.output))
    beyond = np.copysign(np.maximum(np.abs(error) - rounding, 0), error)
    if expectation.epilogue is not None:
        slope = expectation.slope(cast(Index, where), sums)
        beyond = beyond / np.where(np.isnan(slope) | ((slope == 0) & (beyond != 0)), 1, slope)
        rounding = rounding / np.abs(slope)
    return np.where(np.isfinite(beyond), beyond, np.nan), rounding


def _box(reference: ConvReference, batch: int) -> Box:
    geometry = reference.geometry
    sides = [min(axis.outputs, side) for axis, side in zip(geometry.axes, _SIDES[len(geometry.axes)], strict=True)]
    elements = min(max(_TERMS // reference.term_count, _ELEMENTS // 8), _ELEMENTS)
    planes, per_group = max(elements // math.prod(sides), 1), geometry.out_channels // geometry.groups
    filters = min(geometry.out_channels, planes if planes < per_group else planes - planes % per_group)
    batches = min(planes // filters, geometry.batch)
    first = min(batch, geometry.batch - batches)
    return in_layout(geometry, (slice(first, first + batches), slice(0, filters), *(slice(0, side) for side in sides)))
