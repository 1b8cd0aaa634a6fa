"""Shapes that end in a partial tile, and aligned ones that reach the fast kernels, in every dtype and layout."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from kernelproof import Conv, Elementwise, Fill, Pool, TopK
from kernelproof._arguments import Shape
from kernelproof._dtypes import FLOAT32, FLOATS, INTEGERS, DType
from kernelproof._ops import Op
from kernelproof._problem import Problem

from ..fills import default_fill, filled

_LAYOUTS = ("channels_first", "channels_last")

# Shapes are written channels first: x, w, then the bias and an epilogue's extras.
_CONVS: dict[str, tuple[Conv, list[Shape | None]]] = {
    "odd sizes": (Conv((2, 1), [(0, 2), (1, 0)], (1, 2)), [(3, 5, 13, 11), (7, 5, 3, 2), (7,)]),
    "one output": (Conv(), [(1, 1, 3, 3), (1, 1, 3, 3)]),
    "3 input channels": (Conv(2, 3), [(2, 3, 33, 31), (64, 3, 7, 7)]),
    "8 channels": (Conv(padding="same"), [(2, 8, 9, 15), (24, 8, 3, 3), (24,)]),
    "32 channels, dilated": (Conv(1, 2, 2), [(1, 32, 17, 12), (96, 32, 3, 3)]),
    "64 channels": (Conv(padding=1), [(2, 64, 14, 14), (64, 64, 3, 3), (64,)]),
    "128 channels, strided": (Conv(2, 1), [(1, 128, 15, 17), (256, 128, 3, 3)]),
    "pointwise": (Conv(), [(3, 192, 7, 7), (136, 192, 1, 1)]),
    "depthwise": (Conv(padding=3, groups=48), [(2, 48, 13, 14), (48, 1, 7, 7), (48,)]),
    "depthwise, 2 filters a channel": (Conv(2, 1, groups=5), [(2, 5, 9, 8), (10, 1, 3, 3)]),
    "groups of 8": (Conv(padding=1, groups=8), [(2, 64, 10, 11), (64, 8, 3, 3)]),
    "1-D": (Conv(2, 1), [(2, 64, 131), (72, 64, 3)]),
    "3-D": (Conv((1, 2, 1), 1), [(1, 32, 4, 7, 6), (32, 32, 3, 3, 3)]),
    "residual epilogue": (
        Conv(padding=1, epilogue="relu(y + a)"),
        [(2, 64, 7, 9), (64, 64, 3, 3), (64,), (2, 64, 7, 9)],
    ),
    "scaled epilogue": (Conv(epilogue="silu(y * a)"), [(2, 3, 9), (5, 3, 2), None, (1, 5, 1)]),
}

_POOLS: dict[str, tuple[Pool, Shape]] = {
    "max, 64 channels": (Pool("max", 3, 2, 1), (2, 64, 23, 24)),
    "max, indices": (Pool("max", (3, 2), 2, [(1, 0), (0, 1)], (1, 2), True, return_indices=True), (2, 5, 12, 11)),
    "min, 3-D": (Pool("min", 3, 2, 1), (1, 16, 5, 8, 9)),
    "absmax, 1-D": (Pool("absmax", 5, 3, "same", return_indices=True), (3, 7, 131)),
    "avg, 32 channels": (Pool("avg", 2), (2, 32, 16, 32)),
    "avg, ceil_mode": (Pool("avg", 3, 2, 1, ceil_mode=True), (2, 3, 10, 13)),
    "avg, padding not counted": (Pool("avg", 3, 1, 1, count_include_pad=False), (1, 24, 9, 7)),
    "avg, global": (Pool("avg", None), (3, 136, 7, 7)),
    "sum, global and long": (Pool("sum", None), (1, 3, 67, 71)),
}

# Between them, these use every function.
_EXPRESSIONS: dict[str, list[Shape]] = {
    "silu(a) * b": [(70_001,), (70_001,)],
    "gelu(a + b)": [(3, 17, 64), (64,)],
    "a * b + c - d / (1 + square(e)) + f": [(2, 1, 5, 7), (3, 1, 1), (7,), (2, 3, 5, 1), (1,), ()],
    "max(floor(a), ceil(b)) + min(neg(relu(a)), clip(b, -1, 1))": [(33, 1), (1, 31)],
    "leaky_relu(a, 0.1) + elu(a, 1) + sigmoid(a) + softplus(a) + gelu_tanh(a) + hardswish(a) + mish(a)": [(1031,)],
    "log(1 + exp(a)) + log1p(sqrt(abs(a))) + expm1(a) + rsqrt(2 + sin(a)) + reciprocal(2 + cos(a))": [(257,)],
    "asin(tanh(a)) + acos(erf(b)) + atanh(sin(a) / 2) + tan(atan(b) / 2)": [(5, 13), (5, 13)],
    "asinh(sinh(a)) + acosh(1 + cosh(a)) + abs(a) ** b": [(129,), (129,)],
}

_TOPKS: dict[str, tuple[TopK, Shape]] = {
    "short rows": (TopK(8), (67, 256)),
    "odd rows, smallest": (TopK(33, largest=False), (5, 1031)),
    "middle axis, unsorted": (TopK(3, axis=1, sorted=False), (3, 37, 5)),
    "whole row": (TopK(19), (4, 19)),
    "long rows": (TopK(50), (2, 131_075)),
    "large k": (TopK(2049), (2, 20_000)),
}


def problems() -> Iterator[Problem]:
    yield from _convs()
    yield from _pools()
    for (number, (expression, shapes)), dtype in itertools.product(enumerate(_EXPRESSIONS.items(), 1), FLOATS):
        yield filled(f"elementwise/expression {number} {dtype}", Elementwise(expression), shapes, dtype)
    for (name, (op, shape)), dtype in itertools.product(_TOPKS.items(), FLOATS + INTEGERS):
        yield filled(f"topk/{name} {dtype}", op, [shape], dtype)
    for dtype in FLOATS:
        yield from _special_data(dtype)


def _convs() -> Iterator[Problem]:
    arithmetics = [*((dtype, "ieee") for dtype in FLOATS), (FLOAT32, "tf32")]
    for (name, (op, shapes)), layout, (dtype, precision) in itertools.product(_CONVS.items(), _LAYOUTS, arithmetics):
        yield filled(
            f"conv/{name} {'tf32' if precision == 'tf32' else dtype} {layout}",
            dataclasses.replace(op, layout=layout, precision=precision),
            [shape and _laid_out(shape, layout) for shape in shapes],
            dtype,
        )


def _pools() -> Iterator[Problem]:
    for (name, (op, shape)), layout in itertools.product(_POOLS.items(), _LAYOUTS):
        for dtype in FLOATS + INTEGERS if op.kind in ("max", "min") else FLOATS:
            laid_out = dataclasses.replace(op, layout=layout)
            yield filled(f"pool/{name} {dtype} {layout}", laid_out, [_laid_out(shape, layout)], dtype)


def _special_data(dtype: DType) -> Iterator[Problem]:
    ties = Fill("integers", (2, 8, 600), dtype, seed=0, low=-2, high=3)
    specials = default_fill(TopK(1), 0, ties.shape, dtype).array()
    for step, value in ((97, np.nan), (89, np.inf), (83, -np.inf), (79, -0.0)):
        specials.reshape(-1)[::step] = value
    ops: dict[str, Op] = {
        "pool": Pool("max", 4, 3, 1, return_indices=True),
        "topk": TopK(40),
        "elementwise": Elementwise("neg(relu(a))"),
    }
    for name, op in ops.items():
        yield Problem(f"{name}/ties {dtype}", op, (ties,))
        yield Problem(f"{name}/NaN and infinities {dtype}", op, (specials,))
    yield filled(f"conv/empty batch {dtype}", Conv(), [(0, 8, 5), (8, 8, 3)], dtype)
    if dtype.itemsize == 2:
        op = Conv(padding=1, layout="channels_last")
        x, w = filled("", op, [(1, 9, 9, 64), (32, 3, 3, 64)], dtype).inputs
        yield Problem(f"conv/float32 bias and output {dtype}", op, (x, w, default_fill(op, 2, (32,), FLOAT32)), FLOAT32)


def _laid_out(shape: Shape, layout: str) -> Shape:
    return (shape[0], *shape[2:], shape[1]) if layout == "channels_last" and len(shape) > 2 else shape
