"""Launches Pool's GPU reference, reference.cu."""

from collections.abc import Iterator

from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import join_layout
from kernelproof._tensors import TensorSpec

from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, THREADS, launch, op_source
from ...gpu_reference.reference import GpuReference, Part
from ...gpu_reference.views import View
from ..windows.gpu_fields import axis_fields, image_fields

_POOL_KINDS = ("max", "min", "absmax", "avg", "sum")  # in the order of reference.cu


class PoolOnGpu(GpuReference):
    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, op, geometry, x = self.gpu, self.rules.signature.op, self.rules.signature.geometry, self.input(0).tensor
        indices = None if self.indices is None else self.indices.tensor
        code = op_source("pool", DTYPE=DTYPES.index(x.dtype))
        plane, last = tuple(axis.outputs for axis in geometry.axes), geometry.axes[-1]
        lanes = 32 if min(last.taps, last.size) >= 32 else 1
        divisors: tuple[CudaTensor, ...] = ()
        if op.kind == "avg":
            spec = TensorSpec(join_layout(1, 1, plane, geometry.channels_last), FLOAT64)
            divisors = (View(gpu, gpu.allocate(spec)).broadcast_to(geometry.output_shape).tensor,)
        for images, results, part in self.batches(1 if op.kind in SELECTING_KINDS else 2):
            count = part.stop - part.first
            fields = (
                *image_fields(geometry, x, images.start),
                *((0,) * 7 if indices is None else image_fields(geometry, indices, images.start)),
                *(*axis_fields(geometry), _POOL_KINDS.index(op.kind), count, geometry.channels),
                *(geometry.channels_last, op.count_include_pad, lanes),
                *(*results, *(divisor.address for divisor in divisors), 0, 0)[:3],
                wrong_indices,
            )
            launch(gpu, code, "pool", ceil_div(count * lanes, THREADS), fields)
            yield part._replace(operands=part.operands + divisors)
