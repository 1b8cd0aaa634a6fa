"""Makes the problems of a layer that a tool describes by shapes and dtypes: its forward pass and its gradients."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelproof import Conv, ConvTranspose, Fill, Grad, Matmul, Pool
from kernelproof._arguments import Shape, refuse
from kernelproof._dtypes import (
    FLOAT32,
    FLOATS,
    INT32,
    QUANTIZED_DATA,
    SMALL_FLOATS,
    TENSOR_DTYPES,
    DType,
    as_dtype,
    limits_of,
    promote,
)
from kernelproof._ops.window import join_layout, split_layout
from kernelproof._problem import Problem

from ..fills import default_fill
from .lines import Unsupported

_EXACT_IN_EVERY_DTYPE = 4  # Even float4 holds each whole number up to this.
_EXACT_IN_A_BYTE = 127  # int8 holds each whole number up to this, and so does every 16-bit float.
_DEVIATIONS = 8  # An output's range is this many deviations of its sums, so that hardly any saturates.
_SMALL_FLOAT_DEVIATION = 2.0  # This uses all of float4's range.


class Layer(NamedTuple):
    op: Any
    x: Shape
    w: Shape | None = None
    bias: Shape | None = None
    note: str = ""  # This says how the layer differs from the one that was asked for.

    @property
    def shapes(self) -> list[Shape]:
        return [shape for shape in (self.x, self.w, self.bias) if shape is not None]

    @property
    def y(self) -> Shape:
        shape: Shape = self.op.output_shape(*self.shapes)
        return shape


class Dtypes(NamedTuple):
    """A gradient has the dtype of the tensor whose shape it has."""

    x: DType
    w: DType
    y: DType
    bias: DType | None = None  # By default it is that of the operands, or float32 if they are quantised.


def dtypes(x: str, w: str | None = None, y: str | None = None) -> Dtypes:
    return Dtypes(*(as_dtype("dtype", name or x, TENSOR_DTYPES) for name in (x, w, y)))


def convolution(op: Conv | ConvTranspose, x: Shape, filters: int, taps: Shape, bias: bool, note: str = "") -> Layer:
    """`x` is in the op's layout, and `filters` counts the output channels of all groups."""
    last = op.layout == "channels_last"
    channels = split_layout(x, last)[1]
    first, second = (channels, filters) if isinstance(op, ConvTranspose) else (filters, channels)
    layer = Layer(op, x, join_layout(first, second // op.groups, taps, last), (filters,) if bias else None, note)
    if isinstance(op, ConvTranspose) and filters % op.groups:
        raise refuse("groups", f"a divisor of the {filters} output channels", op.groups)
    _ = layer.y  # This refuses shapes that do not fit.
    return layer


def matrices(op: Matmul, batch: Shape, m: int, n: int, k: int) -> Layer:
    return Layer(
        op, (*batch, *((k, m) if op.transpose_x else (m, k))), (*batch, *((n, k) if op.transpose_w else (k, n)))
    )


def noted(name: str, note: str) -> str:
    return f"{name} ({note})" if note else name


def forward(name: str, layer: Layer, types: Dtypes) -> Problem:
    op, name = layer.op, noted(name, layer.note)
    if isinstance(op, Pool):
        return _pool(name, layer, types)
    assert layer.w is not None
    given = [(layer.x, types.x), (layer.w, types.w)]
    if narrow := [dtype for dtype in types[:3] if dtype not in FLOATS and not op._quantized_inputs]:
        raise Unsupported(f"{narrow[0]} is not supported for {type(op).__name__}")
    if others := [dtype for _, dtype in given if dtype not in FLOATS + QUANTIZED_DATA]:
        raise Unsupported(f"{others[0]} operands are not supported")
    plain = [dtype for _, dtype in given if dtype in FLOATS]
    common = promote(plain or [FLOAT32])
    inputs = []
    for position, (shape, dtype) in enumerate(given):
        if dtype in QUANTIZED_DATA:
            inputs.append(_quantized(position, shape, dtype, _allowed_deviation(layer, types)))
        else:
            name, fill = _stored_as(common, name, op, position, shape, dtype)
            inputs.append(fill)
    if layer.bias is not None:
        dtype = common if types.bias is None else types.bias
        taken = (common,) if len(plain) == 2 else (*FLOATS, INT32)
        stored = dtype if dtype in taken else promote([common, FLOAT32])
        name, fill = _stored_as(stored, name, op, 2, layer.bias, dtype)
        inputs.append(fill)
    return Problem(name, op, tuple(inputs), None if len(plain) == 2 and types.y == common else types.y)


def gradient(name: str, layer: Layer, types: Dtypes, wrt: str) -> Problem:
    op, name = Grad(layer.op, wrt), noted(name, layer.note)
    bias = types.w if types.bias is None else types.bias
    if narrow := [dtype for dtype in (*types[:3], bias) if dtype not in FLOATS]:
        raise Unsupported(f"gradients in {narrow[0]} are not supported")
    given = {"dy": (layer.y, types.y), "x": (layer.x, types.x)}
    if layer.w is not None:
        given["w"] = layer.w, types.w
    common = promote([dtype for key, (_, dtype) in given.items() if key not in op._unread_inputs])
    inputs = []
    for position, (key, (shape, dtype)) in enumerate(given.items()):
        name, fill = _stored_as(dtype if key in op._unread_inputs else common, name, op, position, shape, dtype)
        inputs.append(fill)
    out_dtype = {"x": types.x, "w": types.w, "bias": bias}[wrt]
    return Problem(name, op, tuple(inputs), None if out_dtype == common else out_dtype)


def whole_numbers(
    shape: Shape, dtype: DType, stored: DType, seed: int, most: int = _EXACT_IN_EVERY_DTYPE, positive: bool = False
) -> Fill:
    """Values that `dtype` holds, in a tensor of the dtype `stored`."""
    low = 1 if positive else max(-most, math.ceil(limits_of(dtype)[0]))
    return Fill("integers", shape, stored, seed=seed, low=low, high=most + 1)


def _pool(name: str, layer: Layer, types: Dtypes) -> Problem:
    if types.x.kind in "iu" and types.y in FLOATS:
        x = whole_numbers(layer.x, types.x, types.y, 0, _EXACT_IN_A_BYTE)
        return Problem(noted(name, f"x holds {types.x} values as {types.y}"), layer.op, (x,))
    if types.x not in layer.op._dtypes:
        raise Unsupported(f"{types.x} is not supported for {layer.op.kind} Pool")
    if types.y not in layer.op._out_dtypes(types.x):
        raise Unsupported(f"a Pool from {types.x} to {types.y} is not supported")
    return Problem(
        name, layer.op, (default_fill(layer.op, 0, layer.x, types.x),), None if types.y == types.x else types.y
    )


def _stored_as(stored: DType, name: str, op: Any, position: int, shape: Shape, dtype: DType) -> tuple[str, Fill]:
    """An input that the op takes only in a wider dtype keeps the values of its own, and the problem's name says so."""
    if stored == dtype and dtype in FLOATS:
        return name, default_fill(op, position, shape, dtype)
    note = f"{op._inputs[position]} holds {dtype} values as {stored}" * (stored != dtype)
    return noted(name, note), whole_numbers(shape, dtype, stored, position)


def _allowed_deviation(layer: Layer, types: Dtypes) -> float:
    """The largest deviation of a quantised operand with which the sums fit the output's dtype."""
    per_term: float = layer.op._fill_moments("w", layer.w)[1]
    of_sums = limits_of(types.y)[1] / _DEVIATIONS
    if types.w in FLOATS:  # Such weights are already scaled for the number of terms.
        return of_sums
    return of_sums * per_term if types.x in FLOATS else math.sqrt(of_sums * per_term)


def _quantized(seed: int, shape: Sequence[int], dtype: DType, deviation: float) -> Fill:
    if dtype in SMALL_FLOATS:
        return Fill("normal", shape, dtype, seed=seed, std=min(deviation, _SMALL_FLOAT_DEVIATION))
    least, most = limits_of(dtype)
    bound = max(round(min(deviation * math.sqrt(3), most + 1)), 1)  # Uniform data has a deviation of bound / sqrt(3).
    return Fill("integers", shape, dtype, seed=seed, low=max(-bound, least), high=min(bound, most) + 1)
