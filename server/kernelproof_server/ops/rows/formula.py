"""Evaluates a formula in NumPy, a few rows at a time."""

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import BFLOAT16, FLOAT32, FLOAT64, Array, DType
from kernelproof._tensors import TensorSpec

from ...arrays.tiling import TILE, Box, extent, in_parallel, split, within
from ...cancellation import checkpoint
from ...families.formula import Formula
from ...numerics import formats
from ...numerics.noise import Noise, Roundings
from ...numerics.spread import RUNS, Deviations, Spread
from .rows import LONG_ROW

Read = Callable[[Box], Array]

_NEAR = 1 << 14  # Mistakes are tried on about this many elements.
_LARGE = 1 << 20  # An output of more elements has its values and sigmas kept in narrower types.
_IN_FLIGHT = 12 * TILE  # All threads together work on this many elements, each of which takes about 80 bytes.


class _Piece(NamedTuple):
    rows: Box  # These rows are whole.
    parts: list[Box]  # These cover what is wanted of the rows. There are several only if the rows are long.


@dataclass(frozen=True, eq=False)
class RowFormula(Formula):
    """`compute(noise, box)` works out the statistics of whole rows, and returns a reader of their results."""

    compute: Callable[[Noise, Box], Read]
    shape: Shape
    dtype: DType  # This is the output's.
    outer_axes: tuple[int, ...]  # These may be cut, the first by preference. The rows lie along the other, if any.
    cost: float = 1.0  # Its largest step has this many elements for each one of the output.
    box: Box | None = None  # Only this part of the output is wanted.

    is_smooth = True

    def exact(self, roundings: Roundings) -> Array:
        # float32 has 13 more bits than a 16-bit output, and its own rounding is less than any sigma.
        values = self._empty(FLOAT32 if self.dtype.itemsize == 2 else FLOAT64)

        def fill(piece: _Piece) -> None:
            read = self.compute(Noise(roundings, 0.0, np.random.default_rng(0)), piece.rows)
            for part in piece.parts:
                checkpoint()
                values[self._local(part)] = read(part)

        in_parallel(fill, self._pieces, self._most_workers)
        return values

    def spread(self, roundings: Roundings, gain: float, seed: int) -> Spread:
        # So few runs give a sigma to within a sixth, and bfloat16 has float32's range.
        sigma, pieces = self._empty(BFLOAT16 if roundings.compute == formats.FLOAT32 else FLOAT64), self._pieces

        def fill(number: int) -> float:
            (rows, parts), random = pieces[number], np.random.default_rng([seed, number])
            exact = self.compute(Noise(replace(roundings, inputs=None), 0.0, random), rows)
            runs: Iterable[Read] = (self.compute(Noise(roundings, gain, random), rows) for _ in range(RUNS))
            runs, freedom = runs if len(parts) == 1 else list(runs), math.inf
            for part in parts:
                deviations = Deviations(np, exact(part), True)
                for run in runs:
                    checkpoint()
                    deviations.add(run(part))
                found = deviations.spread(gain)
                sigma[self._local(part)], freedom = found.sigma, min(freedom, found.freedom)
            return freedom

        return Spread(sigma, min(in_parallel(fill, range(len(pieces)), self._most_workers), default=1.0))

    def near(self, index: Shape) -> Box:
        sizes, room = list(extent(self._wanted)), int(_NEAR / self._row_cost)
        for axis in self.outer_axes[::-1]:
            sizes[axis], room = min(sizes[axis], max(room, 1)), room // sizes[axis]
        sizes = [min(size, LONG_ROW) for size in sizes]
        ends = zip(index, sizes, extent(self._wanted), strict=True)
        stops = [min((at // size + 1) * size, end) for at, size, end in ends]
        return tuple(slice(stop - size, stop) for stop, size in zip(stops, sizes, strict=True))

    def within(self, box: Box) -> "RowFormula":
        return replace(self, box=within(self._wanted, box))

    @property
    def work(self) -> int:
        return math.ceil(math.prod(extent(self._wanted)[axis] for axis in self.outer_axes) * self._row_cost)

    @property
    def _wanted(self) -> Box:
        return self.box or tuple(slice(0, size) for size in self.shape)

    @property
    def _row_cost(self) -> float:
        return self.cost * math.prod(size for axis, size in enumerate(self.shape) if axis not in self.outer_axes)

    @property
    def _most_workers(self) -> int:
        return int(_IN_FLIGHT // min(max(self._row_cost, TILE), _IN_FLIGHT))

    @property
    def _pieces(self) -> list[_Piece]:
        """They depend on nothing but the problem, so neither do the random errors."""
        wanted, pieces = self._wanted, []
        outer = tuple(wanted[axis] for axis in self.outer_axes)
        for cut in split(extent(outer), max(int(TILE / self._row_cost), 1)):
            sides = dict(zip(self.outer_axes, within(outer, cut), strict=True))
            rows = tuple(sides.get(axis, slice(0, size)) for axis, size in enumerate(self.shape))
            box = tuple(sides.get(axis, side) for axis, side in enumerate(wanted))
            pieces.append(_Piece(rows, self._in_parts(box)))
        return pieces

    def _in_parts(self, box: Box) -> list[Box]:
        cuts = [
            [side] if axis in self.outer_axes else [within((side,), cut)[0] for cut in split(extent((side,)), LONG_ROW)]
            for axis, side in enumerate(box)
        ]
        return list(itertools.product(*cuts))

    def _local(self, part: Box) -> Box:
        return tuple(
            slice(side.start - corner.start, side.stop - corner.start)
            for side, corner in zip(part, self._wanted, strict=True)
        )

    def _empty(self, if_large: DType) -> Array:
        shape = extent(self._wanted)
        return np.empty(shape, if_large if math.prod(shape) > _LARGE else FLOAT64)


def unsettled(noise: Noise, values: Array, where: Array) -> Array:
    """Makes each noisy run disagree with the exact one where correct kernels differ, which leaves no bound there."""
    return np.where(where, np.where(np.isinf(values), np.nan, np.inf), values) if noise.gain and where.any() else values


def kept_bytes(output: TensorSpec) -> int:
    """Returns the most that a verdict keeps: the values, the codes of two scans, and four sets of sigmas."""
    value, sigma = (8, 8) if output.dtype == FLOAT64 else (2 * output.dtype.itemsize, 2)
    return output.size * (value + 4 + 4 * sigma)
