"""The host side of conv_window.cuh, for the kernels that sum directly and are compiled for one window."""

import math
from typing import NamedTuple

from kernelproof._ops import Conv
from kernelproof._ops.window import Axis
from kernelproof._signature import Signature

from ..program import Target, ceil_div
from .shapes import fits_32_bits, uses_tensor_cores

_WORTH_A_COMPILE = 2**21  # multiply-adds; below this any kernel takes microseconds
_MOST_GROUP_SIZE = 4  # channels, and filters too
_FILTERS_FOR_A_GEMM = 16  # over one channel
_FEW_WEIGHTS = 160  # with these, storing the outputs is most of the work, and a GEMM needs twice the filters to win


class Window(NamedTuple):
    axis: Axis
    tile: int  # outputs to a thread
    most_taps: int  # in a pass

    @property
    def pass_taps(self) -> int:
        return ceil_div(self.axis.taps, ceil_div(self.axis.taps, self.most_taps))

    @property
    def tiles(self) -> int:
        return ceil_div(self.axis.outputs, self.tile)

    @property
    def cells(self) -> int:
        """That a pass loads."""
        reach = (self.tile - 1) * self.axis.stride + (self.pass_taps - 1) * self.axis.dilation + 1
        return min(reach, self.tile * self.pass_taps)

    @property
    def reach(self) -> int:
        """Of a tile, over all its passes."""
        return (self.tile - 1) * self.axis.stride + self.axis.span

    @property
    def define(self) -> str:
        return f"{self.tile}, {self.axis.taps}, {self.pass_taps}, {self.axis.stride}, {self.axis.dilation}"


def suits_direct_sums(signature: Signature[Conv]) -> bool:
    """Whether its groups are so small that they would leave the tiles of a GEMM nearly empty."""
    geometry = signature.geometry
    channels, filters = geometry.channels // geometry.groups, geometry.out_channels // geometry.groups
    if not fits_32_bits(signature):
        return False
    if channels == 1:
        short_sums = signature.input(1).size <= _FEW_WEIGHTS
        return geometry.groups > 1 or filters < (2 if short_sums else 1) * _FILTERS_FOR_A_GEMM
    return max(channels, filters) <= _MOST_GROUP_SIZE


def is_worth_a_compile(signature: Signature[Conv]) -> bool:
    return signature.outputs[0].size * math.prod(signature.input(1).shape[1:]) >= _WORTH_A_COMPILE


def prefers_direct_sums(signature: Signature[Conv], target: Target) -> bool:
    """Tensor cores win on groups of several channels, even though they leave most of a tile empty."""
    geometry = signature.geometry
    one_channel = geometry.channels == geometry.groups
    return suits_direct_sums(signature) and (one_channel or not uses_tensor_cores(signature, target))
