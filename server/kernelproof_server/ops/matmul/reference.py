"""Matmul's sums: a tile by BLAS, and chosen elements from their rows of x and columns of w."""

import functools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import Array
from kernelproof._ops.matmul import Sizes

from ...arrays.tiling import LARGE_TILE, TILE, Box, Index, Load, Where, compact, is_box, split, tile_size, widen
from ...cancellation import checkpoint
from ...families.terms import Factors, Terms
from ...numerics.sums import Sums, added, root, scaled_squares

_PART_CELLS = 1 << 19  # At most this much of either operand is widened at a time.
_FEWEST_TERMS = 256  # A part with fewer terms spends its time on adding to the tile, and not in BLAS.
_WORTH_A_TILE = 1 << 25  # Fewer products than this do not pay for a thread.
_SMALLEST_TILE = 64 * 64  # A smaller one spends its time on widening its operands.


@dataclass(frozen=True, eq=False)
class MatmulReference(Terms):
    products = True

    sizes: Sizes
    x: Array  # This is (*batch, m, k), but may lack batch axes or have them of size 1.
    w: Array  # This is (*batch, n, k), likewise.
    bias: Array | None  # This is broadcast to the output's shape.
    load: Load = widen

    @property
    def term_shape(self) -> Shape:
        return (self.sizes.k,)

    def boxes(self, largest: int = LARGE_TILE) -> list[Box]:
        """Tiles are as square as they can be, which widens the fewest operands for their products."""
        batch, m, n, k, has_rows, has_columns = self.sizes
        if not (size := math.prod(batch) * m * n):
            return []
        tile = tile_size(size, min(max(_WORTH_A_TILE // max(k, 1), _SMALLEST_TILE), TILE), largest)
        longest = _PART_CELLS // min(max(k, 1), _FEWEST_TERMS)
        all_rows = m * (math.prod(batch) if _is_one_matrix(self.w) else 1)
        columns = min(n, longest, max(math.isqrt(tile), tile // all_rows))
        rows = min(tile // columns, longest)
        if not _is_one_matrix(self.w):  # Each matrix of the tile brings its own columns of w.
            rows = min(rows, m * (longest // columns))
        return [
            (*leading, *[some_rows] * has_rows, *[some_columns] * has_columns) or (some_rows,)
            for *leading, some_rows in split((*batch, m), rows)
            for (some_columns,) in split((n,), columns)
        ]

    def sums(self, box: Box) -> Sums:
        *batch, rows, columns = self._in_matrices(box)
        x, w = _without_repeats(self._rows[(*batch, rows)]), _without_repeats(self._columns[(*batch, columns)])
        step = max(_PART_CELLS // max(math.prod(x.shape[:-1]), math.prod(w.shape[:-1])), 1)
        parts = (slice(start, start + step) for start in range(0, max(self.sizes.k, 1), step))
        sums = functools.reduce(added, (self._partial_sums(x[..., part], w[..., part]) for part in parts))
        shape = tuple(axis.stop - axis.start for axis in (*batch, rows, columns))
        return Sums(*(_repeated(each, shape).reshape([axis.stop - axis.start for axis in box]) for each in sums))

    def _partial_sums(self, x: Array, w: Array) -> Sums:
        checkpoint()
        left, right = compact(self.load)(x), compact(self.load)(w)
        total = _product(widen(left), widen(right))
        (left, x_scale), (right, w_scale) = scaled_squares(left, x.dtype), scaled_squares(right, w.dtype)
        return Sums(total, root(_product(left, right), x_scale * w_scale, x.dtype))

    def factors(self, index: Index, part: Box | None = None) -> Factors:
        *batch, rows, columns = self._in_matrices(index)
        (terms,) = part or self.all_terms
        left, right = self._rows[(*batch, rows, terms)], self._columns[(*batch, columns, terms)]
        return Factors(self.load(left), self.load(right), np.ones((1, 1), bool))

    def bias_at(self, where: Where) -> Array | None:
        if self.bias is None:
            return None
        return widen(_without_repeats(self.bias[where], kept=0) if is_box(where) else self.bias[where])

    @property
    def has_bias(self) -> bool:
        return self.bias is not None

    @cached_property
    def _rows(self) -> Array:
        return np.broadcast_to(self.x, (*self.sizes.batch, self.sizes.m, self.sizes.k))

    @cached_property
    def _columns(self) -> Array:
        return np.broadcast_to(self.w, (*self.sizes.batch, self.sizes.n, self.sizes.k))

    def _in_matrices(self, where: Where) -> tuple[Any, ...]:
        """Adds the row and the column that the output of a 1-D operand lacks."""
        first = slice(0, 1) if is_box(where) else np.zeros_like(where[0])
        rank = len(self.sizes.batch)
        return (
            *where[:rank],
            where[rank] if self.sizes.has_rows else first,
            where[-1] if self.sizes.has_columns else first,
        )


def with_terms_last(operand: Array, already: bool) -> Array:
    """Views a stored operand as MatmulReference takes it."""
    if operand.ndim == 1:
        return np.broadcast_to(operand, (1, *operand.shape))
    return operand if already else operand.transpose((*range(operand.ndim - 2), -1, -2))


def _is_one_matrix(operand: Array) -> bool:
    return math.prod(operand.shape[:-2]) == 1


def _without_repeats(tensor: Array, kept: int = 2) -> Array:
    """Undoes a broadcast in all but the last `kept` axes, so that no value is widened twice."""
    strides = tensor.strides[: tensor.ndim - kept]
    return tensor[tuple(slice(None) if stride else slice(1) for stride in strides)]


def _repeated(tensor: Array, shape: Shape) -> Array:
    return tensor if tensor.shape == shape else np.broadcast_to(tensor, shape).copy()


def _product(left: Array, right: Array) -> Array:
    if not _is_one_matrix(right):
        return np.asarray(left @ right.swapaxes(-1, -2))
    # One large product is far quicker than one for each matrix of x.
    rows = left.reshape(math.prod(left.shape[:-1]), left.shape[-1])
    return np.asarray(rows @ right.reshape(right.shape[-2:]).T).reshape(*left.shape[:-1], right.shape[-2])
