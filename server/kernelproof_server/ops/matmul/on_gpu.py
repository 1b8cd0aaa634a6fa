"""Launches Matmul's GPU reference, reference.cu."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, cast

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor

from ...arrays.tiling import Box, split
from ...cuda.accelerator import Accelerator
from ...cuda.program import ceil_div
from ...gpu_reference import reference
from ...gpu_reference.launches import DTYPES, is_large, launch, op_source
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
        x, w = terms.x.broadcast_to((*batch, m, k)), terms.w.broadcast_to((*batch, n, k))
        for box, sums, part in self.pieces(2, (*batch, m, n), _boxes(batch, m, n, product_tile(n).rows)):
            *matrices, rows, columns = box
            launch_products(self.gpu, x.sliced((*matrices, rows)), w.sliced((*matrices, columns)), sums)
            yield part


def launch_products(gpu: Accelerator, x: CudaTensor, w: CudaTensor, sums: Sequence[int]) -> None:
    """Writes the totals and the norms of (*batch, m, k) times (*batch, n, k), whose dtype the first's must hold."""
    (*batch, m, k), n = x.shape, w.shape[-2]
    tile = product_tile(n)
    dtypes = {"DTYPE": DTYPES.index(x.dtype), "W_DTYPE": DTYPES.index(w.dtype)}
    large = is_large((tile.rows, tile.columns), (x.strides[-2], w.strides[-2]))
    code = op_source("matmul", **dtypes, LARGE=int(large), BATCH_AXES=len(batch), **tile.defines)
    # These are steps along the batch axes, then the rows, the columns and the terms.
    x_strides, w_strides = (*x.strides[:-1], 0, x.strides[-1]), (*w.strides[:-2], 0, *w.strides[-2:])
    blocks = math.prod(batch) * ceil_div(m, tile.rows) * ceil_div(n, tile.columns)
    slices = ceil_div(k, length := slice_length(gpu, blocks, k))
    with added_up(gpu, slices, math.prod(batch) * m * n, sums) as partial:
        fields = (x.address, *x_strides, w.address, *w_strides, *batch, m, n, k, length, *partial)
        launch(gpu, code, "matmul", slices * blocks, fields)


def _boxes(batch: Shape, m: int, n: int, tile_rows: int) -> list[Box]:
    """Cuts a large matrix between rows of tiles, so that none of them is left partly empty."""
    if m * n <= reference.PART or tile_rows * n > reference.PART:
        return split((*batch, m, n), reference.PART)
    return [
        (*matrix, slice(rows.start * tile_rows, min(rows.stop * tile_rows, m)), slice(0, n))
        for *matrix, rows in split((*batch, ceil_div(m, tile_rows)), reference.PART // (tile_rows * n))
    ]
