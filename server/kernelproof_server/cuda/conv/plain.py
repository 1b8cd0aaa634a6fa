from kernelproof._ops import Conv
from kernelproof._signature import Signature

from ..program import Launch, Program, Record, Target, ceil_div
from .output import conv_source, output_record
from .shapes import W, X, padded_axes, strides_of

_THREADS = 256
_MOST_BLOCKS = 1 << 20


def plan_plain(signature: Signature[Conv], target: Target) -> Program:
    geometry, count = signature.geometry, signature.outputs[0].size
    fields = [count, geometry.channels // geometry.groups, geometry.out_channels // geometry.groups]
    for axis in padded_axes(geometry.axes):
        fields += [axis.size, axis.taps, axis.stride, axis.dilation, axis.before, axis.outputs]
    for index in (0, 1):
        fields += strides_of(signature.input(index).shape, geometry.channels_last)
    code = conv_source("conv_plain.cu", signature, REAL=signature.compute_dtype)
    arguments = (X, W, Record(tuple(fields)), output_record(signature))
    return Program([Launch(code, "conv_plain", min(ceil_div(count, _THREADS), _MOST_BLOCKS), _THREADS, arguments)])
