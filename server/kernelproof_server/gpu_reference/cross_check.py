"""Recomputes on the CPU what the GPU reference reports. A GPU that is being tested cannot be its own only witness."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError
from kernelproof._ops import TopK

from ..backend import Checkpoint, carry_on
from ..reference.tiling import Box, Index, Where, in_parallel, is_box, positions, widen
from ..verify.arithmetic import Arithmetic
from ..verify.band import Band, bound_ratio
from ..verify.elementwise import ElementwiseSubject
from ..verify.formats import FLOAT32, FLOAT64
from ..verify.marks import ratios_of
from ..verify.picking import locate, spread
from ..verify.sample import sample_size
from ..verify.selection import TopKChoice
from ..verify.subject import Subject
from ..verify.sums import SumSubject

_IN_FLOAT64 = Arithmetic(FLOAT64, FLOAT64, FLOAT64)
_RIVALS = 2048  # the cells of a TopK's row that its chosen ones are held against


@dataclass(frozen=True, eq=False)
class Pointed:
    """x[indices] of a TopK, read where it is asked for."""

    x: Array
    indices: Array
    axis: int

    def __getitem__(self, where: Where) -> Array:
        cells = [positions(where, axis) for axis in range(len(where))]
        cells[self.axis] = self.indices[where].astype(np.intp)
        return np.asarray(self.x[tuple(cells)])


@dataclass(frozen=True, eq=False)
class CrossCheck:
    subject: Subject
    derived_bound: bool  # the ratios are against it, and not against rtol and atol

    def chosen(self, index: Index, actual: Array, expected: Array, ratio: Array) -> Band:
        """Gives the CPU's band of these elements. `expected` and `ratio` are the GPU's."""
        band, strict = self._bands(index)
        if (differing := self._differing(band, strict, actual, expected, ratio)).size:
            at = differing[0]
            own = bound_ratio(band.in_float64(), widen(actual), self.subject.arithmetic.output)[at]
            raise disagreement(
                f"at {[int(axis[at]) for axis in index]} the GPU's gives {float(expected[at])!r} "
                f"(error/bound {ratio[at]:.3g}), and the CPU's {band.value[at].item()!r} ({own:.3g})"
            )
        return band

    def in_full(self, actual: Array, expected: Array, marks: Array, checkpoint: Checkpoint) -> None:
        def compare(box: Box) -> None:
            found = [part.ravel() for part in (actual[box], expected[box], ratios_of(marks[box]))]
            band, strict = (each.map(np.ravel) for each in self._bands(box))
            suspects = self._differing(band, strict, *found)
            step = sample_size(self.subject, 1024)
            for start in range(0, len(suspects), step):  # a tile's norms are rough, and an element's own are not
                some = suspects[start : start + step]
                self.chosen(locate(box, some), *(part[some] for part in found))

        self.subject.prepare()
        in_parallel(compare, self.subject.boxes(), checkpoint)

    def _bands(self, where: Where) -> tuple[Band, Band]:
        """That of the kernel on trial, and that of a float64 kernel."""
        subject = self.subject
        if not isinstance(subject, SumSubject | ElementwiseSubject):  # a selection has no arithmetic
            return (subject.band(where),) * 2
        strict = subject.under(_IN_FLOAT64)
        if is_box(where) or not isinstance(subject, SumSubject):
            return subject.band(where), strict.band(where)
        index = cast(Index, where)
        terms = subject.reference.terms(index)
        return subject.band_of_terms(index, terms), cast(SumSubject, strict).band_of_terms(index, terms)

    def _differing(self, band: Band, strict: Band, actual: Array, expected: Array, ratio: Array) -> Array:
        # The band is for the usual orders of summation. No order at all errs by more than this multiple of it.
        allowed = np.where(strict.low == strict.high, 1, 2 * (self.subject.term_count + 1))
        differing = bound_ratio(strict.in_float64(), expected, FLOAT64) > allowed
        if self.derived_bound and self.subject.arithmetic.compute == FLOAT32:  # else the references' own errors count
            own = bound_ratio(band.in_float64(), widen(actual), self.subject.arithmetic.output)
            differing |= (np.minimum(own, ratio) <= 1) & (np.maximum(own, ratio) > 2)
        return np.flatnonzero(differing)


def check_topk_row(op: TopK, x: Array, indices: Array, place: tuple[int, ...]) -> None:
    """The row through `place`, whose indices the GPU has found right."""

    def along(tensor: Array, cells: Array) -> Array:
        return np.asarray(tensor[tuple(cells if axis == op.axis else np.array([at]) for axis, at in enumerate(place))])

    chosen, length = along(indices, np.arange(op.k)).astype(np.intp), x.shape[op.axis]
    if chosen.min() >= 0 and chosen.max() < length:
        cells = np.union1d(chosen, spread(length, _RIVALS))
        if TopKChoice.of(
            replace(op, axis=0), along(x, cells), None, cells.searchsorted(chosen), carry_on
        ).indices_right:
            return
    raise disagreement(f"only the GPU's accepts the indices in the row of {list(place)}")


def disagreement(what: str) -> DeviceError:
    return DeviceError(f"reference: the GPU's and the CPU's disagree, so this GPU cannot be trusted: {what}")
