"""Recomputes on the CPU what the GPU reference reports. A GPU that is being tested cannot be its own only witness."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError

from ..arrays.picking import locate
from ..arrays.tiling import Box, Index, Where, in_parallel
from ..compare.ratio_codes import decode_ratios
from ..compare.sample import sample_size
from ..compare.scan import Tolerance, in_float64, ratios
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic
from ..numerics.formats import FLOAT32, FLOAT64
from ..numerics.interval import Interval, bound_ratio
from .readings import Readings, blind_offsets
from .reference import GpuReference

_RECOMPUTED_TERMS = 1 << 13  # The CPU recomputes fewer of the blind elements, if they have more terms than this.
_IN_FLOAT64 = Arithmetic(FLOAT64, FLOAT64, FLOAT64)
_CLOSE = {FLOAT32: 2.0**-40, FLOAT64: 2.0**-51}  # relative differences that mean nothing beside a kernel's own


@dataclass(frozen=True, eq=False)
class CrossCheck:
    expectation: Expectation
    tolerance: Tolerance | None  # The ratios are against this, or else against the derived bound.

    def chosen(self, index: Index, interval: Interval, own: Array, expected: Array, ratio: Array) -> None:
        """Raises if the CPU's `interval` and its `own` ratios are at odds with the GPU's `expected` and `ratio`."""
        if (differing := self._differing(index, interval, own, expected, ratio)).size:
            at = differing[0]
            raise disagreement(
                f"at {[int(axis[at]) for axis in index]} the GPU's gives {float(expected[at])!r} "
                f"(error/bound {ratio[at]:.3g}), and the CPU's {interval.value[at].item()!r} ({own[at]:.3g})"
            )

    def in_full(self, actual: Array, expected: Array, codes: Array) -> None:
        def compare(box: Box) -> None:
            found = [part.ravel() for part in (actual[box], expected[box], decode_ratios(codes[box]))]
            interval = self.expectation.interval(box).map(np.ravel)
            suspects = self._differing(box, interval, self.ratios(interval, found[0]), *found[1:])
            step = sample_size(self.expectation, 1024)
            for start in range(0, len(suspects), step):  # a tile's norms are rough, and an element's own are not
                some = suspects[start : start + step]
                index = locate(box, some)
                exact, (given, *others) = self.expectation.interval(index), (part[some] for part in found)
                self.chosen(index, exact, self.ratios(exact, given), *others)

        self.expectation.prepare()
        in_parallel(compare, self.expectation.boxes())

    def ratios(self, interval: Interval, actual: Array) -> Array:
        return ratios(*in_float64(interval, actual), self.expectation.arithmetic.output, self.tolerance)

    def _differing(self, where: Where, interval: Interval, own: Array, expected: Array, ratio: Array) -> Array:
        """Returns the flat positions at which the two references disagree. Every argument but `where` is flat."""
        interval, arithmetic = interval.in_float64(), self.expectation.arithmetic
        close = np.abs(expected - interval.value) < _CLOSE[arithmetic.compute] * np.abs(interval.value)
        differing = ~close & (expected != interval.value)
        if differing.any():  # then judge the GPU's reference as a float64 kernel that may sum in any order
            strict = self.expectation.under(_IN_FLOAT64).interval(where).map(np.ravel).in_float64()
            differing &= bound_ratio(strict, expected, FLOAT64) > 2 * (self.expectation.term_count + 1)
        if self.tolerance is None and arithmetic.compute == FLOAT32:  # or else the references' own errors count
            differing |= (np.minimum(own, ratio) <= 1) & (np.maximum(own, ratio) > 2)
        return np.flatnonzero(differing)


@dataclass(eq=False)
class BlindCheck:
    """Checks the GPU reference on elements that are chosen beforehand, so the CPU can work while the GPU does."""

    reference: GpuReference
    expectation: Expectation
    values: Any
    tolerance: Tolerance | None
    _found: tuple[Index, Interval, Array] | DeviceError = field(init=False)

    def recompute(self) -> None:
        index = np.unravel_index(blind_offsets(self.values.size)[self._chosen], self.expectation.shape)
        try:
            exact = self.reference.recomputed(self.expectation, index)
        except DeviceError as error:  # The indices are wrong, which the GPU may yet find too.
            self._found = error
        else:
            self._found = index, exact, self._check.ratios(exact, self.values[index])

    def compare(self, readings: Readings) -> None:
        if isinstance(self._found, DeviceError):
            raise self._found
        ratio, _, expected, *_ = readings.blind[self._chosen].T
        self._check.chosen(*self._found, expected, ratio)

    @property
    def _chosen(self) -> slice:
        return slice(-max(_RECOMPUTED_TERMS // max(self.expectation.term_count, 1), 1), None)

    @property
    def _check(self) -> CrossCheck:
        return CrossCheck(self.expectation, self.tolerance)


def disagreement(what: str) -> DeviceError:
    return DeviceError(f"reference: the GPU's and the CPU's disagree, so this GPU cannot be trusted: {what}")
