"""Launches Matmul's GPU reference, reference.cu."""

import math
from collections.abc import Iterator
from typing import Any, cast

from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, launch, op_source
from ...gpu_reference.products import product_tile
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View
from .rules import MatmulRules


class MatmulOnGpu(GpuReference):
    def operands(self) -> list[View]:
        return [view for view in cast(list[View | None], self.rules.inputs[2:]) if view is not None]

    def parts(self, wrong_indices: int) -> Iterator[Part]:
        reference: Any = cast(MatmulRules, self.rules).reference()
        batch, m, n, k, has_rows, _ = reference.sizes
        x, w = reference.x.broadcast_to((*batch, m, k)).tensor, reference.w.broadcast_to((*batch, n, k)).tensor
        # These are steps along the batch axes, then the rows, the columns and the terms.
        x_strides, w_strides = (*x.strides[:-1], 0, x.strides[-1]), (*w.strides[:-2], 0, *w.strides[-2:])
        outermost = 0 if batch or has_rows else 1  # Parts are cut along the output's first axis.
        tile = product_tile(n)
        code = op_source("matmul", DTYPE=DTYPES.index(x.dtype), BATCH_AXES=len(batch), **tile.defines)
        for run, sums, part in self.batches(2):
            sizes = [*batch, m, n]
            sizes[outermost] = len(run)
            x_start = x.address + run.start * x_strides[outermost] * x.dtype.itemsize
            w_start = w.address + run.start * w_strides[outermost] * w.dtype.itemsize
            blocks = math.prod(sizes[:-2]) * ceil_div(sizes[-2], tile.rows) * ceil_div(sizes[-1], tile.columns)
            launch(self.gpu, code, "matmul", blocks, (x_start, *x_strides, w_start, *w_strides, *sizes, k, *sums))
            yield part
