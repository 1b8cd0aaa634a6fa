"""Recomputes on the CPU what the GPU reference reports. A GPU that is being tested cannot be its own only witness."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError
from kernelproof._ops import TopK

from ..backend import Checkpoint
from ..reference.tiling import Box, Index, Where, in_parallel, positions, widen
from ..reference.topk import sortable
from ..verify.arithmetic import Arithmetic
from ..verify.band import Band, bound_ratio
from ..verify.formats import FLOAT32, FLOAT64
from ..verify.marks import ratios_of
from ..verify.picking import locate, spread
from ..verify.sample import sample_size
from ..verify.selection import ranked, same
from ..verify.subject import Subject

_IN_FLOAT64 = Arithmetic(FLOAT64, FLOAT64, FLOAT64)
_CLOSE = {FLOAT32: 2.0**-40, FLOAT64: 2.0**-51}  # relative differences that mean nothing beside a kernel's own
_RIVALS = 1024  # the cells of a TopK's row that its chosen ones are held against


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

    def chosen(self, index: Index, band: Band, actual: Array, expected: Array, ratio: Array) -> None:
        """`band` is the CPU's, and `expected` and `ratio` are the GPU's."""
        if (differing := self._differing(index, band, actual, expected, ratio)).size:
            at = differing[0]
            own = bound_ratio(band.in_float64(), widen(actual), self.subject.arithmetic.output)[at]
            raise disagreement(
                f"at {[int(axis[at]) for axis in index]} the GPU's gives {float(expected[at])!r} "
                f"(error/bound {ratio[at]:.3g}), and the CPU's {band.value[at].item()!r} ({own:.3g})"
            )

    def in_full(self, actual: Array, expected: Array, marks: Array, checkpoint: Checkpoint) -> None:
        def compare(box: Box) -> None:
            found = [part.ravel() for part in (actual[box], expected[box], ratios_of(marks[box]))]
            suspects = self._differing(box, self.subject.band(box).map(np.ravel), *found)
            step = sample_size(self.subject, 1024)
            for start in range(0, len(suspects), step):  # a tile's norms are rough, and an element's own are not
                some = suspects[start : start + step]
                index = locate(box, some)
                self.chosen(index, self.subject.band(index), *(part[some] for part in found))

        self.subject.prepare()
        in_parallel(compare, self.subject.boxes(), checkpoint)

    def _differing(self, where: Where, band: Band, actual: Array, expected: Array, ratio: Array) -> Array:
        """Flat positions. All but `where` are flat."""
        band, arithmetic = band.in_float64(), self.subject.arithmetic
        close = np.abs(expected - band.value) < _CLOSE[arithmetic.compute] * np.abs(band.value)
        differing = ~close & (expected != band.value)
        if differing.any():  # then judge the GPU's reference as a float64 kernel that may sum in any order
            strict = self.subject.under(_IN_FLOAT64).band(where).map(np.ravel).in_float64()
            differing &= bound_ratio(strict, expected, FLOAT64) > 2 * (self.subject.term_count + 1)
        if self.derived_bound and arithmetic.compute == FLOAT32:  # or else the references' own errors count
            own = bound_ratio(band, widen(actual), arithmetic.output)
            differing |= (np.minimum(own, ratio) <= 1) & (np.maximum(own, ratio) > 2)
        return np.flatnonzero(differing)


def checked_topk_values(op: TopK, x: Array, indices: Array, index: Index) -> Array:
    """x[indices] at `index`, where the GPU has found the indices right. It checks that in the last element's row."""

    def with_row(along: Array, in_row: Array) -> Index:
        more = [in_row if axis == op.axis else part[-1:].repeat(len(in_row)) for axis, part in enumerate(index)]
        return tuple(
            np.concatenate([along if axis == op.axis else index[axis], part]) for axis, part in enumerate(more)
        )

    count, length = len(index[0]), x.shape[op.axis]
    cells = indices[with_row(index[op.axis], np.arange(op.k))].astype(np.intp)
    chosen, rivals = np.sort(cells[count:]), _rivals(length)
    if cells.min() >= 0 and cells.max() < length and (chosen[1:] != chosen[:-1]).all():
        rivals = rivals[chosen.take(chosen.searchsorted(rivals), mode="clip") != rivals]
        values = x[with_row(cells[:count], np.concatenate([cells[count:], rivals]))]
        row = sortable(values[count:])
        if same(row[: op.k] if op.sorted else ranked(row[: op.k], op.largest), ranked(row, op.largest)[: op.k]).all():
            return np.asarray(values[:count])
    raise disagreement(f"only the GPU's accepts the indices in the row of {[int(part[-1]) for part in index]}")


@lru_cache(maxsize=64)
def _rivals(length: int) -> Array:
    return spread(length, _RIVALS)


def disagreement(what: str) -> DeviceError:
    return DeviceError(f"reference: the GPU's and the CPU's disagree, so this GPU cannot be trusted: {what}")
