"""Runs any quantised Matmul or Conv on the kernels for floats, with a pass before for each operand and one after."""

from dataclasses import replace
from typing import Any

import ml_dtypes

from kernelproof._dtypes import BFLOAT16, FLOAT32, FLOAT64, FLOATS, SMALL_INTEGERS, DType, limits_of
from kernelproof._ops import Matmul
from kernelproof._scaling import Scaling
from kernelproof._signature import Signature
from kernelproof._tensors import TensorSpec

from ..program import Buffer, Planner, Program, Target
from .factors import Factored, channel_axis, factored
from .rescale import Held, Kind, Lookup, Step, rescale

_BIAS = 2
_Y = Buffer("output")


def plan_dequantized(planner: Planner, signature: Signature[Any], target: Target) -> Program | None:
    dtype, operands = _multiplied_as(signature)
    specs = tuple(TensorSpec(signature.input(slot).shape, dtype) for slot in range(_BIAS))
    plain = replace(signature, inputs=specs + signature.inputs[_BIAS:], data_dtype=dtype, quantized=False, scalings=())
    if all(signature.input(slot).dtype not in FLOATS for slot in range(_BIAS)):
        plain = replace(plain, op=replace(plain.op, precision="ieee"))  # TF32 is for operands that are given as floats.
    factors = [operand.factor for operand in operands if operand.factor]
    fused = not factors and signature.outputs[0].dtype in (dtype, plain.compute_dtype)
    if not fused:
        sums = TensorSpec(signature.outputs[0].shape, plain.compute_dtype)
        plain = replace(plain, op=replace(plain.op, epilogue=None), inputs=(*specs, None), outputs=(sums,))
    if (product := planner(plain, target)) is None:
        return None
    program = Program()
    inputs = [_dequantize(program, signature, slot, operand.levels, dtype) for slot, operand in enumerate(operands)]
    inputs += [Buffer("input", slot) for slot in range(_BIAS, len(plain.inputs))]
    result = _Y if fused else program.scratch(plain.outputs[0].nbytes)
    program.include(product, inputs, [result])
    if not fused:
        _finish(program, signature, Held(result, plain.outputs[0]), factors)
    return program


def _multiplied_as(signature: Signature[Any]) -> tuple[DType, list[Factored]]:
    """Chooses the type that the operands are converted to, and the scales that wait for the sums."""
    whole = [Factored(signature.levels(slot)) for slot in range(_BIAS)]
    if signature.sums_integers:
        return FLOAT64, whole  # Its sums are exact.
    if any(signature.input(slot).dtype in FLOATS for slot in range(_BIAS)):
        return signature.data_dtype, whole
    apart = [factored(signature, slot) for slot in range(_BIAS)]
    bits = max(_significant_bits(signature.input(slot).dtype, apart[slot].levels) for slot in range(_BIAS))
    return (BFLOAT16, apart) if bits <= _significant_bits(BFLOAT16) else (FLOAT32, whole)


def _significant_bits(dtype: DType, levels: tuple[Scaling, ...] = ()) -> float:
    """A float with this many holds every value of the data under these levels exactly."""
    if dtype in SMALL_INTEGERS:
        low, high = limits_of(dtype)
        bits: float = int(high - low).bit_length()
    else:
        bits = ml_dtypes.finfo(dtype).nmant + 1  # type: ignore[no-untyped-call]
    for number, (scale, zero_point, _) in enumerate(levels):
        # The difference of two integers of one type needs no more bits than their range does.
        if zero_point and (number or dtype not in SMALL_INTEGERS or zero_point.spec.dtype != dtype):
            return float("inf")
        if scale and (of_scale := _significant_bits(scale.spec.dtype)) > 1:  # A power of two adds none.
            bits += of_scale
    return bits


def _dequantize(
    program: Program, signature: Signature[Any], slot: int, levels: tuple[Scaling, ...], dtype: DType
) -> Buffer:
    stored = Held(Buffer("input", slot), signature.input(slot))
    if stored.spec.dtype == dtype or not stored.spec.size:
        return stored.buffer
    steps = [
        Step(kind, Lookup.of_parameter(parameter))
        for level in levels
        for kind, parameter in ((Kind.SUBTRACT, level.zero_point), (Kind.MULTIPLY, level.scale))
        if parameter
    ]
    spec = TensorSpec(stored.spec.shape, dtype)
    converted = Held(program.scratch(spec.nbytes), spec)
    # A zero point may cancel most of a value, so nothing is rounded before the end.
    program.launches.append(rescale(stored, converted, FLOAT64, steps))
    return converted.buffer


def _finish(program: Program, signature: Signature[Any], sums: Held, factors: list[Lookup]) -> None:
    rank, steps = len(sums.spec.shape), [Step(Kind.MULTIPLY, factor) for factor in factors]
    if bias := signature.inputs[_BIAS]:
        after = 0 if isinstance(signature.op, Matmul) else rank - 1 - channel_axis(signature)
        steps.append(Step(Kind.ADD, Lookup.broadcast(_BIAS, TensorSpec(bias.shape + (1,) * after, bias.dtype), rank)))
    extras = [Lookup.broadcast(slot, signature.input(slot), rank) for slot in range(_BIAS + 1, len(signature.inputs))]
    y = Held(_Y, signature.outputs[0])
    program.launches.append(rescale(sums, y, sums.spec.dtype, steps, signature.tree, extras, signature.is_exact))
