"""Lets several blocks share each sum of a Conv, and plans conv_slices.cu, which adds up their slices."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._ops import Conv
from kernelproof._signature import Signature, signature_of

from ..program import Launch, Program, Record, ceil_div, divisor, struct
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
    geometry, size = signature.geometry, signature.outputs[0].size
    operands = [signature.input(0), signature.input(1)]
    bare = signature_of(replace(signature.op, epilogue=None), operands, signature.compute_dtype)
    # Many slices come with few outputs, so latency sets the time: more threads each keep more loads in flight.
    run, in_flight = (math.gcd(size, 4), 8) if slices <= 8 else (math.gcd(size, 2), 32)
    sums = program.scratch(slices * bare.outputs[0].nbytes)
    outputs = tuple(axis.outputs for axis in geometry.axes)
    divisors = (*divisor(geometry.out_channels), *divisor(math.prod(outputs)))
    problem = struct(np.int32, *pixel_grid(geometry.batch, outputs), *divisors, slices)
    code = conv_source("conv_slices.cu", signature, RUN=run, IN_FLIGHT=in_flight)
    arguments = (sums, problem, output_record(signature))
    finish = Launch(code, "conv_slices", ceil_div(size, _THREADS * run), _THREADS, arguments)
    return Destination(bare, output_record(bare, sums), (finish,))
