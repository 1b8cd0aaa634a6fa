"""Seeded data for problems that are given as shapes."""

import dataclasses
import math
from collections.abc import Sequence

from kernelproof import Conv, Fill, Pool
from kernelproof._dtypes import FLOATS, as_dtype
from kernelproof._fill import PARAMETERS
from kernelproof._ops import Op
from kernelproof._problem import Problem

_GOLDEN = 0x9E3779B97F4A7C15


def default_fill(op: Op, position: int, shape: Sequence[int], dtype: object) -> Fill:
    """Signed data. Weights are scaled so that long sums stay well inside float16."""
    dtype = as_dtype("dtype", dtype)
    if dtype not in FLOATS:
        low, high = {"int8": (-128, 128), "uint8": (0, 256)}.get(dtype.name, (-(2**31), 2**31))
        scale = 2**21 if dtype.itemsize == 8 else 1
        return Fill("integers", shape, dtype, seed=position, low=low * scale, high=high * scale)
    if isinstance(op, Conv) and position == 1:
        return Fill("normal", shape, dtype, seed=position, std=max(math.prod(shape[1:]), 1) ** -0.5)
    # Windows that are all negative show a maximum that lets the padding win.
    return Fill("normal", shape, dtype, seed=position, mean=-0.5 if isinstance(op, Pool) and op.kind == "max" else 0.0)


def filled(name: str, op: Op, shapes: Sequence[Sequence[int] | None], dtype: object) -> Problem:
    """Raises InvalidArgument if the shapes do not fit the op."""
    op.output_shape(*shapes)
    inputs = [None if shape is None else default_fill(op, at, shape, dtype) for at, shape in enumerate(shapes)]
    return Problem(name, op, tuple(inputs))


def reseeded(problem: Problem, seed: int) -> Problem:
    """The problem with fresh random data. Seed 0 leaves it as it is."""
    inputs = [
        Fill(
            tensor.kind,
            tensor.shape,
            tensor.dtype,
            seed=(tensor.seed + seed * _GOLDEN) % 2**64,
            **{name: getattr(tensor, name) for name in PARAMETERS[tensor.kind]},
        )
        if isinstance(tensor, Fill) and tensor.seed is not None
        else tensor
        for tensor in problem.inputs
    ]
    return dataclasses.replace(problem, inputs=tuple(inputs))
