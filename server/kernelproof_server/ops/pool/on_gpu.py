"""Launches Pool's GPU reference, reference.cu."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kernelproof._arguments import Shape
from kernelproof._cuda_tensors import CudaTensor
from kernelproof._dtypes import FLOAT64
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._ops.window import Geometry, join_layout
from kernelproof._tensors import TensorSpec

from ...arrays.tiling import extent
from ...cuda.program import ceil_div
from ...gpu_reference.launches import DTYPES, THREADS, from_corner, is_large, launch, op_source
from ...gpu_reference.reference import GpuReference, Part
from ..windows.cells import channels_first
from ..windows.gpu_fields import axis_fields, image_fields

_POOL_KINDS = ("max", "min", "absmax", "avg", "sum")  # in the order of reference.cu


class PoolOnGpu(GpuReference):
    def parts(self, wrong_indices: int) -> Iterator[Part]:
        gpu, op, geometry, x = self.gpu, self.rules.signature.op, self.rules.signature.geometry, self.input(0).tensor
        indices = None if self.indices is None else self.indices.tensor
        large = is_large(_with_margins(geometry), channels_first(geometry, x.strides))
        large = large or (indices is not None and is_large(indices.shape, indices.strides))
        code = op_source("pool", DTYPE=DTYPES.index(x.dtype), KIND=_POOL_KINDS.index(op.kind), LARGE=int(large))
        lanes = 32 if min(geometry.axes[-1].taps, geometry.axes[-1].size) >= 32 else 1
        for box, results, part in self.pieces(1 if op.kind in SELECTING_KINDS else 2):
            images, channels, *outputs = sides = channels_first(geometry, box)
            corner, count = [side.start for side in sides], part.stop - part.first
            divisors = (self._divisors(outputs),) if op.kind == "avg" else ()
            fields = (
                *image_fields(geometry, x, (images.start, channels.start)),
                *((0,) * 7 if indices is None else image_fields(geometry, indices, corner)),
                *(*axis_fields(geometry.axes, outputs), count, channels.stop - channels.start),
                *(geometry.channels_last, op.count_include_pad, lanes),
                *(*results, *(from_corner(each, [side.start for side in box]).address for each in divisors), 0, 0)[:3],
                wrong_indices,
            )
            launch(gpu, code, "pool", ceil_div(count * lanes, THREADS), fields)
            yield part._replace(operands=part.operands + divisors)

    def _divisors(self, outputs: Sequence[slice]) -> CudaTensor:
        """Makes room for the divisors of these outputs in one plane. It is indexed like the whole output."""
        geometry, plane = self.rules.signature.geometry, extent(tuple(outputs))
        memory = self.gpu.allocate(TensorSpec(plane, FLOAT64))
        memory = from_corner(memory, [-side.start for side in outputs])
        strides = join_layout(0, 0, memory.strides, geometry.channels_last)
        return replace(memory, shape=geometry.output_shape, strides=strides)


def _with_margins(geometry: Geometry) -> Shape:
    """Returns the channels-first shape of x with all the cells that a window's position may stray to."""
    sizes = (axis.before + axis.size + axis.after + axis.taps * axis.dilation + axis.stride for axis in geometry.axes)
    return geometry.batch, geometry.channels, *sizes
