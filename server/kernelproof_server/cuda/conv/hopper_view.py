"""The ways in which TMA can present x and w to conv_wgmma.cu as the operands of a GEMM."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

from kernelproof._dtypes import FLOAT32, DType
from kernelproof._ops import Conv
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Buffer, Program, TensorMap, ceil_div, round_up
from .packing import pack
from .shapes import CHUNK_BYTES, W, X, is_planar_product

PLANAR_PIXELS = 64
_ROW_SIZES = (128, 64, 32)
_CORNER_BITS = {1: 16, 2: 8, 3: 5}  # what an im2col descriptor has for each axis, by their number
_LARGEST_STRIDE = 8


@dataclass(frozen=True)
class View:
    signature: Signature[Conv]
    axes: tuple[Axis, ...]
    channels: int  # of a group, with padding
    slides: bool = False  # one load of x serves all the taps of a row
    planar: bool = False  # x is read as channels_first

    @property
    def row_bytes(self) -> int:
        """Channels in one step. Wide steps are cheaper, but pad a group's channels more."""
        nbytes = self.channels * self.signature.data_dtype.itemsize
        if self.planar:
            return _ROW_SIZES[0]
        if self.signature.geometry.groups > 1:
            return math.gcd(nbytes, _ROW_SIZES[0])
        return min(_ROW_SIZES, key=lambda size: ceil_div(nbytes, size) * (size + 32))

    @property
    def halo(self) -> int:
        return self.axes[-1].span - 1 if self.slides else 0

    @property
    def spare(self) -> int:
        """Positions at the end of each row that are computed and dropped."""
        return -self.axes[-1].outputs % PLANAR_PIXELS if self.planar else self.halo

    @property
    def positions(self) -> int:
        rows = self.signature.geometry.batch * math.prod(axis.outputs for axis in self.axes[:-1])
        return rows * (self.axes[-1].outputs + self.spare)

    @property
    def steps(self) -> int:
        chunks = ceil_div(self.channels * self.signature.data_dtype.itemsize, self.row_bytes)
        return chunks * math.prod(axis.taps for axis in self.axes)

    def tensor_maps(self, program: Program, pixels: int, filters: int) -> tuple[TensorMap, TensorMap] | None:
        """Adds whatever packing is needed to `program`."""
        buffers = (X, W) if self.planar else pack(program, self.signature, self.channels)
        return buffers and (self._x_map(buffers[0], pixels), self._w_map(buffers[1], filters))

    def _x_map(self, buffer: Buffer, pixels: int) -> TensorMap:
        geometry, dtype = self.signature.geometry, self.signature.data_dtype
        step_channels = self.row_bytes // dtype.itemsize
        if self.planar:
            planes = (self.axes[0].size, geometry.channels, geometry.batch)
            return dense_map(buffer, dtype, planes, (PLANAR_PIXELS, step_channels, 1))
        box = (step_channels, pixels + self.halo)
        return im2col_map(buffer, dtype, geometry.batch, self.channels * geometry.groups, self.axes, box, self.halo)

    def _w_map(self, buffer: Buffer, filters: int) -> TensorMap:
        dtype = self.signature.data_dtype
        sizes = (self.channels, math.prod(axis.taps for axis in self.axes), self.signature.geometry.out_channels)
        return dense_map(buffer, dtype, sizes, (self.row_bytes // dtype.itemsize, 1, filters))


def views_of(signature: Signature[Conv]) -> Iterator[View]:
    """Every view that the hardware can serve."""
    if planar := _planar(signature):
        yield planar
        return
    view = _direct(signature)
    if fits_im2col(view.axes):
        yield view
        if view.axes[-1].stride == 1 and 1 < view.axes[-1].span <= 64:
            yield replace(view, slides=True)


def fits_im2col(axes: Sequence[Axis]) -> bool:
    limit = 1 << (_CORNER_BITS[len(axes)] - 1)
    reaches = (max(abs(axis.before), abs(axis.after), axis.span - min(axis.after, 0)) for axis in axes)
    return max(reaches) < limit and max(axis.stride for axis in axes) <= _LARGEST_STRIDE


def im2col_map(
    buffer: Buffer, dtype: DType, batch: int, channels: int, axes: Sequence[Axis], box: tuple[int, int], spare: int
) -> TensorMap:
    """Loads `box` channels and window positions of channels-last images. Each row ends in `spare` more positions."""
    axes = axes[::-1]
    lower, upper = [-axis.before for axis in axes], [axis.after - axis.span + 1 for axis in axes]
    upper[0] += spare
    return dense_map(buffer, dtype, (channels, *(axis.size for axis in axes), batch), box)._replace(
        steps=(1, *(axis.stride for axis in axes), 1), corners=(tuple(lower), tuple(upper))
    )


def dense_map(buffer: Buffer, dtype: DType, sizes: tuple[int, ...], box: tuple[int, ...]) -> TensorMap:
    strides = tuple(accumulate(sizes[:-1], mul, initial=dtype.itemsize))[1:]
    return TensorMap(buffer, dtype, sizes, strides, box, box[0] * dtype.itemsize, round_to_tf32=dtype == FLOAT32)


def _direct(signature: Signature[Conv]) -> View:
    geometry = signature.geometry
    # With groups, a step must not reach into the next group: zero weights would turn its infinities into NaN.
    multiple = (CHUNK_BYTES if geometry.groups == 1 else _ROW_SIZES[-1]) // signature.data_dtype.itemsize
    channels = round_up(geometry.channels // geometry.groups, multiple)
    return View(signature, geometry.axes, channels)


def _planar(signature: Signature[Conv]) -> View | None:
    """wgmma can transpose 16-bit operands, so a pointwise Conv needs no copy of a channels_first x."""
    geometry, plane = signature.geometry, math.prod(axis.size for axis in signature.geometry.axes)
    if not is_planar_product(signature) or signature.data_dtype.itemsize != 2:
        return None
    if len(signature.inputs) > 3:  # Extras need the axes kept apart.
        return None
    return View(signature, (Axis(plane, 1, 1, 1, 0, 0),), geometry.channels, planar=True)
