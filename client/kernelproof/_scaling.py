"""A quantised call's part of a Signature: its dtype rules, and which scale and zero point each element has."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ._arguments import Shape, refuse
from ._dtypes import (
    FLOAT8S,
    FLOAT32,
    FLOATS,
    INT32,
    NIBBLE_INTEGERS,
    PROMOTED,
    QUANTIZED_DATA,
    QUANTIZED_OUTPUTS,
    SCALE_DTYPES,
    SMALL_INTEGERS,
    DType,
    as_dtype,
)
from ._errors import InvalidArgument
from ._ops.op import Op, Specs
from ._quantized import Quantized, levels, parameter_name, parameters, stored
from ._tensors import TensorSpec

_DTYPES = {
    "scale": SCALE_DTYPES,
    "zero_point": (*(dtype for dtype in PROMOTED if dtype.kind != "b"), *NIBBLE_INTEGERS, *FLOATS, *FLOAT8S),
}


class Parameter(NamedTuple):
    """A scale or a zero point. Along each axis, element i of the data has entry i // block of a tensor of `grid`."""

    name: str
    slot: int  # This is its place among the flattened inputs, after all the data.
    spec: TensorSpec
    grid: Shape  # This is its own shape, with leading ones up to the data's rank.
    block: Shape  # On an axis that has one entry, this is the whole axis.


class Scaling(NamedTuple):
    """One level of (data - zero_point) * scale. A scale of 1 and a zero point of 0 are None."""

    scale: Parameter | None = None
    zero_point: Parameter | None = None
    block: Shape | None = None  # This is as the caller wrote it.

    def __str__(self) -> str:
        given = [f"{key} {part.spec}" for key, part in zip(self._fields, self[:2], strict=False) if part]
        return "(" + (", ".join(given) or "scale 1") + (f", block {self.block})" if self.block else ")")


# Each input has its levels, the innermost first. If none has any, this is empty.
Scalings = tuple[tuple[Scaling, ...], ...]


def scalings_of(op: Op, inputs: Sequence[Any], first_slot: int) -> Scalings:
    """Checks the scales and zero points. Each input is a spec, a Quantized of specs or None."""
    slots = itertools.count(first_slot)
    found = tuple(tuple(_scalings(op, name, value, slots)) for name, value in zip(op._inputs, inputs, strict=False))
    return found if any(found) else ()


def assembled(name: str, scalings: Sequence[Scaling], tensor_named: Callable[[str], Any]) -> Any:
    """The operand that has these levels, from its tensors."""
    operand = tensor_named(name)
    for scale, zero_point, block in scalings:
        given = {"scale": scale, "zero_point": zero_point}
        operand = Quantized(
            operand, block=block, **{key: tensor_named(part.name) for key, part in given.items() if part}
        )
    return operand


def is_quantized(op: Op, specs: Specs, scalings: Scalings, out_dtype: DType | None) -> bool:
    operands = [specs[name].dtype for name in op._quantized_inputs]
    narrow_output = out_dtype is not None and out_dtype in QUANTIZED_OUTPUTS
    return bool(operands) and (bool(scalings) or narrow_output or any(dtype in QUANTIZED_DATA for dtype in operands))


def quantized_dtypes(op: Op, specs: Specs, scalings: Scalings) -> tuple[DType, tuple[DType, ...]]:
    """Checks the inputs' dtypes. Returns the dtype that the op works on, and the output's, with the default first."""
    dtypes = {name: as_dtype(name, specs[name].dtype, FLOATS + QUANTIZED_DATA) for name in op._quantized_inputs}
    plain = {name: dtype for name, dtype in dtypes.items() if dtype in FLOATS}
    if len(plain) == len(dtypes):
        data = op._data_dtype(specs)
        return data, (data, *QUANTIZED_OUTPUTS)
    for name in specs.keys() - dtypes.keys():
        as_dtype(name, specs[name].dtype, (*FLOATS, INT32) if name == "bias" else FLOATS + PROMOTED)
    data = next(iter(plain.values()), FLOAT32)
    integers = all(dtype in SMALL_INTEGERS for dtype in dtypes.values())
    default = INT32 if integers and not scalings else data
    return data, tuple(dict.fromkeys((default, *FLOATS, *QUANTIZED_OUTPUTS, *[INT32] * integers)))


def _scalings(op: Op, name: str, value: Any, slots: Iterator[int]) -> Iterator[Scaling]:
    for number, level in enumerate(levels(value)):
        if name not in op._quantized_inputs:
            raise InvalidArgument(f"{name}: expected a tensor; only x and w of a Matmul or a Conv may be Quantized")
        data = stored(value)
        as_dtype(name, data.dtype, QUANTIZED_DATA)
        if level.block and len(level.block) > len(data.shape):
            raise refuse(f"{name} block", f"at most {len(data.shape)} sizes, for {name} {data}", level.block)
        own = {}
        for key, spec in parameters(level).items():
            label = parameter_name(name, key, number)
            as_dtype(label, spec.dtype, _DTYPES[key])
            own[key] = Parameter(label, next(slots), spec, *_tiling(label, spec.shape, data.shape, level.block))
        yield Scaling(**own, block=level.block)


def _tiling(name: str, shape: Shape, data: Shape, given_block: Shape | None) -> tuple[Shape, Shape]:
    grid, block = _with_rank(shape, len(data)), _with_rank(given_block or (), len(data))
    due = tuple(-(-size // step) for size, step in zip(data, block, strict=True))
    if len(grid) > len(data) or any(size not in (1, full) for size, full in zip(grid, due, strict=True)):
        raise InvalidArgument(f"{name}: {_shape_advice(shape, data, due, given_block)}")
    steps = zip(data, grid, block, strict=True)
    return grid, tuple(max(size, 1) if entries == 1 else step for size, entries, step in steps)


def _shape_advice(shape: Shape, data: Shape, due: Shape, block: Shape | None) -> str:
    if block:
        return f"expected a shape that broadcasts to {due}, the blocks of {block} in {data}, got {shape}"
    advice = ""
    if len(shape) == 1 and shape[0] in data:
        axis = data.index(shape[0])
        advice = f"; for one entry along axis {axis}, reshape it to {(*shape, *[1] * (len(data) - axis - 1))}"
    elif len(shape) == len(data):
        advice = "; for one entry a block, pass block="
    return f"expected a shape that broadcasts to the data's, {data}, got {shape}{advice}"


def _with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape
