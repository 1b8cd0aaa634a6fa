"""Launches Matmul's GPU reference, reference.cu."""

import math
from collections.abc import Iterator
from typing import Any, cast

from kernelproof._arguments import Shape

from ...arrays.tiling import Box, extent, split
from ...cuda.program import ceil_div
from ...gpu_reference import reference
from ...gpu_reference.launches import DTYPES, from_corner, launch, op_source
from ...gpu_reference.products import product_tile
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.slices import added_up, slice_length
from ...gpu_reference.views import View
from .rules import MatmulRules


class MatmulOnGpu(GpuReference):
    def operands(self) -> list[View]:
        return [view for view in cast(list[View | None], self.rules.inputs[2:]) if view is not None]

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        terms: Any = cast(MatmulRules, self.rules).reference()
        batch, m, n, k, *_ = terms.sizes
        x, w = terms.x.broadcast_to((*batch, m, k)).tensor, terms.w.broadcast_to((*batch, n, k)).tensor
        # These are steps along the batch axes, then the rows, the columns and the terms.
        x_strides, w_strides = (*x.strides[:-1], 0, x.strides[-1]), (*w.strides[:-2], 0, *w.strides[-2:])
        gpu, tile = self.gpu, product_tile(n)
        code = op_source("matmul", DTYPE=DTYPES.index(x.dtype), BATCH_AXES=len(batch), **tile.defines)
        for box, sums, part in self.pieces(2, (*batch, m, n), _boxes(batch, m, n, tile.rows)):
            *matrices, rows, columns = sizes = extent(box)
            *matrix, row, column = (side.start for side in box)
            left, right = from_corner(x, (*matrix, row)).address, from_corner(w, (*matrix, column)).address
            blocks = math.prod(matrices) * ceil_div(rows, tile.rows) * ceil_div(columns, tile.columns)
            slices = ceil_div(k, length := slice_length(gpu, blocks, k))
            with added_up(gpu, slices, part.stop - part.first, sums) as partial:
                fields = (left, *x_strides, right, *w_strides, *sizes, k, length, *partial)
                launch(gpu, code, "matmul", slices * blocks, fields)
            yield part


def _boxes(batch: Shape, m: int, n: int, tile_rows: int) -> list[Box]:
    """Cuts a large matrix between rows of tiles, so that none of them is left partly empty."""
    if m * n <= reference.PART or tile_rows * n > reference.PART:
        return split((*batch, m, n), reference.PART)
    return [
        (*matrix, slice(rows.start * tile_rows, min(rows.stop * tile_rows, m)), slice(0, n))
        for *matrix, rows in split((*batch, ceil_div(m, tile_rows)), reference.PART // (tile_rows * n))
    ]
