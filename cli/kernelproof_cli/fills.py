"""Seeded data for problems that are given as shapes."""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelproof import Fill
from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOATS, INTEGERS, QUANTIZED_ONLY, SMALL_FLOATS, as_dtype, as_out_dtype, limits_of
from kernelproof._fill import PARAMETERS
from kernelproof._ops import Op, name_of
from kernelproof._problem import Problem
from kernelproof._quantized import map_parts, stored
from kernelproof._signature import input_names
from kernelproof._sweep.schemes import as_scheme, parameter_fill
from kernelproof._tensors import TensorSpec, spec_of

_GOLDEN = 0x9E3779B97F4A7C15
_BIAS = 2**15  # This is about the size of a product of two bytes.


def default_fill(op: Op, position: int, shape: Sequence[int], dtype: object) -> Fill:
    """Signed data, at the scale that the op asks for."""
    dtype = as_dtype("dtype", dtype, FLOATS + INTEGERS + QUANTIZED_ONLY)
    if dtype in SMALL_FLOATS:  # Their range is too narrow for the op's scale.
        return Fill("normal", shape, dtype, seed=position, std=2.0)
    if dtype not in FLOATS:
        low, high = (limits_of(dtype)[0], limits_of(dtype)[1] + 1) if dtype.itemsize == 1 else (-(2**31), 2**31)
        if op._quantized_inputs and dtype.itemsize > 1:  # A bias must leave room for the sum.
            low, high = -_BIAS, _BIAS
        scale = 2**21 if dtype.itemsize == 8 else 1
        return Fill("integers", shape, dtype, seed=position, low=low * scale, high=high * scale)
    mean, std = op._fill_moments(input_names(op, position + 1)[position], tuple(shape))
    return Fill("normal", shape, dtype, seed=position, mean=mean, std=std)


def parameter_seed(name: str) -> int:
    """An input's seed is its position, which a scale or a zero point lacks."""
    return zlib.crc32(name.encode())


def normal_fill(shape: Shape, dtype: str, seed: int) -> Fill:
    return Fill("normal", shape, dtype, seed=seed)


def filled(name: str, op: Op, shapes: Sequence[Sequence[int] | None], dtype: object) -> Problem:
    """Raises InvalidArgument if the shapes do not fit the op."""
    op.output_shape(*shapes)
    inputs = [None if shape is None else default_fill(op, at, shape, dtype) for at, shape in enumerate(shapes)]
    return Problem(name, op, tuple(fitted(op, inputs, position) for position in range(len(inputs))))


def quantized(
    name: str, op: Op, shapes: Sequence[Shape | None], scheme: str, dtype: object, out_dtype: object = None
) -> Problem:
    """A problem in a scheme such as "w=int8:channel". Any input that the scheme leaves plain has `dtype`."""
    plain = [None if shape is None else TensorSpec(shape, as_dtype("dtype", dtype)) for shape in shapes]
    specs = as_scheme(scheme).specs(op, plain + [None] * (3 - len(plain)))

    def operand(position: int) -> Any:
        def fill(name: str, spec: TensorSpec) -> Fill:
            if name == op._inputs[position]:
                return default_fill(op, position, *spec)
            return parameter_fill(name, spec, stored(specs[position]).dtype, parameter_seed(name))

        return specs[position] and map_parts(fill, op._inputs[position], specs[position])

    return Problem(name, op, tuple(map(operand, range(len(shapes)))), as_out_dtype(out_dtype))


def fitted(op: Op, inputs: Sequence[Any], position: int) -> Any:
    """The input at `position`, unless random data would be illegal there, as it is for the indices of a Pool."""
    names = input_names(op, len(inputs))
    specs = {name: spec_of(stored(tensor)) for name, tensor in zip(names, inputs, strict=True) if tensor is not None}
    legal = op._fitted_input(names[position], specs, position) if names[position] in specs else None
    if legal is None:
        return inputs[position]
    return legal if inputs[position].dtype in FLOATS else legal.astype(inputs[position].dtype)


def on_special_data(op: Op) -> Iterator[Problem]:
    """Problems with ties, and with NaN and infinities, for an op that takes one input of three axes."""
    for dtype in FLOATS:
        ties = Fill("integers", (2, 8, 600), dtype, seed=0, low=-2, high=3)
        specials = normal_fill(ties.shape, dtype.name, 0).array()
        for step, value in ((97, np.nan), (89, np.inf), (83, -np.inf), (79, -0.0)):
            specials.reshape(-1)[::step] = value
        yield Problem(f"{name_of(type(op))}/ties {dtype}", op, (ties,))
        yield Problem(f"{name_of(type(op))}/NaN and infinities {dtype}", op, (specials,))


def reseeded(problem: Problem, seed: int) -> Problem:
    """The problem with fresh random data. Seed 0 leaves it as it is."""

    def fresh(_: str, tensor: Any) -> Any:
        if not isinstance(tensor, Fill) or tensor.seed is None:
            return tensor
        numbers = {name: getattr(tensor, name) for name in PARAMETERS[tensor.kind]}
        return Fill(tensor.kind, tensor.shape, tensor.dtype, seed=(tensor.seed + seed * _GOLDEN) % 2**64, **numbers)

    return dataclasses.replace(problem, inputs=tuple(map_parts(fresh, "", operand) for operand in problem.inputs))
