"""Lets several blocks share each sum of a Conv, and plans conv_slices.cu, which adds up their slices."""

import math
from typing import NamedTuple

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..program import Buffer, Launch, Program, Record, ceil_div, divisor, struct
from .lowered import LoweredConv
from .output import conv_source, output_record, pixel_grid

_THREADS = 128


class Destination(NamedTuple):
    """What a kernel stores, and where."""

    signature: Signature[Conv]
    record: Record
    finish: tuple[Launch, ...] = ()  # to follow the kernel


def destination(program: Program, signature: Signature[Conv], slices: int) -> Destination:
    """The output itself or, for several slices, an array of bare sums for each."""
    if slices == 1:
        return Destination(signature, output_record(signature))
    bare = LoweredConv(
        signature.op,
        (signature.input(0), signature.input(1), None),
        (TensorSpec(signature.outputs[0].shape, signature.compute_dtype),),
        signature.data_dtype,
        given_geometry=signature.geometry,
    )
    sums = program.scratch(slices * bare.outputs[0].nbytes)
    return Destination(bare, output_record(bare, sums), (add_slices(signature, sums, slices),))


def add_slices(signature: Signature[Conv], sums: Buffer, slices: int) -> Launch:
    """With no slices, this stores what the bias and the epilogue make of zero."""
    geometry, size = signature.geometry, signature.outputs[0].size
    # Many slices come with few outputs, so latency sets the time: more threads each keep more loads in flight.
    longest_run, in_flight = (8, 1) if slices == 0 else (4, 8) if slices <= 8 else (2, 32)
    run, outputs = math.gcd(size, longest_run), tuple(axis.outputs for axis in geometry.axes)
    divisors = (*divisor(geometry.out_channels), *divisor(math.prod(outputs)))
    problem = struct(np.int32, *pixel_grid(geometry.batch, outputs), *divisors, slices)
    code = conv_source("conv_slices.cu", signature, RUN=run, IN_FLIGHT=in_flight)
    arguments = (sums, problem, output_record(signature))
    return Launch(code, "conv_slices", ceil_div(size, _THREADS * run), _THREADS, arguments)
