"""All that is known about a call before its data is touched: the resolved op, and every shape and dtype."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from ._arguments import as_shape, refuse
from ._dtypes import FLOAT32, FLOAT64, FLOATS, INT64, INTEGERS, PROMOTED, DType, as_dtype, promote
from ._errors import InvalidArgument
from ._expression import ELEMENTWISE_NAMES, EPILOGUE_NAMES, Node, parse
from ._ops import Conv, Elementwise, Op, Pool, TopK
from ._ops.conv import conv_geometry
from ._ops.pool import pool_geometry
from ._ops.window import Geometry
from ._tensors import TensorSpec

OpType = TypeVar("OpType", bound=Op, covariant=True)
GivenOp = TypeVar("GivenOp", bound=Op)


@dataclass(frozen=True)
class Signature(Generic[OpType]):
    op: OpType  # resolved
    inputs: tuple[TensorSpec | None, ...]  # only a Conv's bias can be None, and a Conv always has that slot
    outputs: tuple[TensorSpec, ...]  # values, then indices if the op has them
    data_dtype: DType  # what the values' dtype is when out_dtype is not given

    def __str__(self) -> str:
        named = zip(input_names(self.op, len(self.inputs)), self.inputs, strict=True)
        return f"{describe_op(self.op)} on " + ", ".join(f"{name} {spec}" for name, spec in named if spec)

    def input(self, index: int) -> TensorSpec:
        spec = self.inputs[index]
        assert spec is not None
        return spec

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(input_names(self.op, len(self.inputs)))

    @property
    def axis_names(self) -> tuple[str, ...]:
        if not isinstance(self.op, Conv | Pool):
            return tuple(f"axis {axis}" for axis in range(len(self.outputs[0].shape) or 1))
        rank = len(self.geometry.axes)
        spatial = ("position",) if rank == 1 else ("depth", "row", "column")[-rank:]
        return ("batch", *spatial, "channel") if self.geometry.channels_last else ("batch", "channel", *spatial)

    @property
    def nbytes(self) -> int:
        return sum(spec.nbytes for spec in (*self.inputs, *self.outputs) if spec)

    @property
    def compute_dtype(self) -> DType:
        return FLOAT64 if self.data_dtype == FLOAT64 else FLOAT32

    @cached_property
    def geometry(self) -> Geometry:
        """Of a Conv or a Pool."""
        shapes = [spec and spec.shape for spec in self.inputs]
        if isinstance(self.op, Conv):
            return conv_geometry(self.op, *shapes)
        assert isinstance(self.op, Pool)
        return pool_geometry(self.op, *shapes)

    @cached_property
    def tree(self) -> Node | None:
        """An Elementwise expression, or a Conv's epilogue, in which Input(0) is y and Input(i) is input i + 2."""
        if isinstance(self.op, Elementwise):
            return parse("expression", self.op.expression, ELEMENTWISE_NAMES, len(self.inputs))
        if isinstance(self.op, Conv) and self.op.epilogue is not None:
            return parse("epilogue", self.op.epilogue, EPILOGUE_NAMES, len(self.inputs) - 2)
        return None


def signature_of(op: GivenOp, inputs: Sequence[TensorSpec | None], out_dtype: Any = None) -> Signature[GivenOp]:
    """Validate a call from its shapes and dtypes alone."""
    check_op(op)
    signature: Signature[GivenOp] = _validated(
        op, tuple(inputs), None if out_dtype is None else as_dtype("out_dtype", out_dtype)
    )
    return signature


@lru_cache(maxsize=1024)
def _validated(op: Op, inputs: tuple[TensorSpec | None, ...], out_dtype: DType | None) -> Signature[Any]:
    specs = (*inputs, None) if isinstance(op, Conv) and len(inputs) == 2 else inputs
    named = dict(zip(input_names(op, len(specs)), specs, strict=True))
    for name, spec in named.items():
        if spec is None and name != "bias":
            raise refuse(name, "a tensor", None)
    shapes = [spec and spec.shape for spec in specs]
    shape = as_shape("output", op.output_shape(*shapes))
    data_dtype = _data_dtype(op, {name: spec for name, spec in named.items() if spec})
    values_dtype = data_dtype
    if out_dtype is not None:
        values_dtype = as_dtype("out_dtype", out_dtype, FLOATS if data_dtype in FLOATS else (data_dtype,))
    outputs = [TensorSpec(shape, values_dtype)]
    if isinstance(op, TopK) or (isinstance(op, Pool) and op.return_indices):
        outputs.append(TensorSpec(shape, INT64))
    return Signature(op.resolve(*shapes), specs, tuple(outputs), data_dtype)


def check_op(op: object) -> None:
    if not isinstance(op, Op):
        raise refuse("op", "an instance of Conv, Pool, Elementwise or TopK, such as kp.Conv(stride=2)", op)


def input_names(op: Op, count: int) -> list[str]:
    known: Sequence[str] = ("x",)
    if isinstance(op, Conv):
        known = ("x", "w", "bias", *EPILOGUE_NAMES[1:])
    elif isinstance(op, Elementwise):
        known = ELEMENTWISE_NAMES
    return [known[index] if index < len(known) else f"input {index}" for index in range(count)]


def describe_op(op: Op) -> str:
    """Python text that makes an equivalent op, with defaults left out and repeats folded: Conv(stride=2)."""
    parts = []
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, tuple):
            value = tuple(item[0] if isinstance(item, tuple) and item[0] == item[1] else item for item in value)
            if len(set(value)) == 1 and isinstance(value[0], int):
                value = value[0]
        if value != field.default:
            parts.append(repr(value) if field.name in ("kind", "expression") else f"{field.name}={value!r}")
    return f"{type(op).__name__}({', '.join(parts)})"


def _data_dtype(op: Op, specs: dict[str, TensorSpec]) -> DType:
    selects = isinstance(op, TopK) or (isinstance(op, Pool) and op.kind in ("max", "min"))
    floats = [spec for spec in specs.values() if spec.dtype in FLOATS]
    for name, spec in specs.items():
        in_expression = bool(floats) and name not in ("x", "w", "bias")
        as_dtype(name, spec.dtype, FLOATS + (INTEGERS if selects else PROMOTED if in_expression else ()))
    if isinstance(op, Elementwise):
        # As in PyTorch, an integer or a zero-dimensional input does not widen the others.
        deciding = [spec for spec in floats if spec.shape] or floats
        return promote([spec.dtype for spec in deciding])
    dtype = specs["x"].dtype
    if isinstance(op, Conv):
        if specs["w"].dtype != dtype:
            raise InvalidArgument(f"w: expected the dtype of x, {dtype.name}, got {specs['w'].dtype.name}")
        if "bias" in specs:
            as_dtype("bias", specs["bias"].dtype, (dtype, FLOAT32) if dtype.itemsize == 2 else (dtype,))
    return dtype
