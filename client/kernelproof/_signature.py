"""All that is known about a call before its data is touched: the resolved op, and every shape and dtype."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from ._arguments import as_shape, refuse
from ._dtypes import FLOAT32, FLOAT64, INT32, SMALL_INTEGERS, DType, as_dtype, as_out_dtype
from ._expression import Apply, Node, parse, walk
from ._ops import OPS, Op
from ._ops.op import Output, Specs, Work
from ._ops.window import Geometry
from ._quantized import Quantized, stored
from ._scaling import Parameter, Scaling, Scalings, assembled, is_quantized, quantized_dtypes, scalings_of
from ._tensors import TensorSpec

OpType = TypeVar("OpType", bound=Op, covariant=True)
GivenOp = TypeVar("GivenOp", bound=Op)

_STEP = 32  # A multiply-add runs on tensor cores or BLAS, and any other step costs about this many of them.


@dataclass(frozen=True)
class Signature(Generic[OpType]):
    op: OpType  # It has been resolved.
    inputs: tuple[TensorSpec | None, ...]  # Each optional input has a slot, which is None if the call lacks it.
    outputs: tuple[TensorSpec, ...]
    data_dtype: DType  # The op works on this dtype, whatever that of its output.
    only: str | None = None  # This names the one output that is meant, of an op that has several.
    quantized: bool = False  # An operand or the output is. The spec of a Quantized input is that of its data.
    scalings: Scalings = ()

    def __str__(self) -> str:
        return self._text

    @cached_property
    def _text(self) -> str:
        named = enumerate(zip(self.input_names, self.inputs, strict=False))
        inputs = [" ".join(map(str, (name, spec, *self.levels(slot)))) for slot, (name, spec) in named if spec]
        return f"{describe_op(self.op)} on " + ", ".join(inputs)

    def levels(self, slot: int) -> tuple[Scaling, ...]:
        """An input's scalings, in the order in which they apply."""
        return self.scalings[slot] if slot < len(self.scalings) else ()

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """Every scale and zero point, in the order in which they follow the inputs."""
        return tuple(part for levels in self.scalings for level in levels for part in level[:2] if part)

    @property
    def sums_integers(self) -> bool:
        """Whether both operands are integers with no scale, so that a kernel can sum them exactly."""
        if not self.quantized or any(self.input(slot).dtype not in SMALL_INTEGERS for slot in (0, 1)):
            return False
        return all("float" not in part.spec.dtype.name for part in self.parameters)  # A scale is a float.

    @property
    def is_exact(self) -> bool:
        """Whether the output is such a sum in int32, with no step in floats. It wraps around on overflow."""
        if not self.sums_integers or self.outputs[0].dtype != INT32 or self.tree is not None:
            return False
        return "bias" not in self.specs or self.specs["bias"].dtype == INT32

    def input(self, index: int) -> TensorSpec:
        spec = self.inputs[index]
        assert spec is not None
        return spec

    @property
    def input_names(self) -> tuple[str, ...]:
        return self.op._inputs[: len(self.inputs)]

    @property
    def specs(self) -> Specs:
        return _named(self.op, self.inputs)

    @property
    def tensor_specs(self) -> Specs:
        """The inputs that the call has, and then their scales and zero points."""
        return {**self.specs, **{part.name: part.spec for part in self.parameters}}

    def operands(self, tensor_named: Callable[[str], Any]) -> list[Any]:
        """The inputs as a caller passes them, made of what the function gives for each name in `tensor_specs`."""
        named = enumerate(zip(self.input_names, self.inputs, strict=True))
        return [spec and assembled(name, self.levels(slot), tensor_named) for slot, (name, spec) in named]

    @cached_property
    def output_names(self) -> tuple[str, ...]:
        return tuple(output.name for output in self.named_outputs)

    @property
    def axis_names(self) -> tuple[str, ...]:
        """The names of the first output's axes."""
        return self.named_outputs[0].axis_names

    @cached_property
    def named_outputs(self) -> tuple[Output, ...]:
        outputs = self.op._outputs(self.specs, self.outputs[0].dtype)
        return tuple(output for output in outputs if self.only in (None, output.name))

    def with_only(self, name: str) -> "Signature[OpType]":
        """The same call, as if that output were its only one."""
        return dataclasses.replace(self, outputs=(self.outputs[self.output_names.index(name)],), only=name)

    @property
    def nbytes(self) -> int:
        return sum(
            spec.nbytes for spec in (*self.inputs, *(part.spec for part in self.parameters), *self.outputs) if spec
        )

    @property
    def compute_dtype(self) -> DType:
        return FLOAT64 if self.data_dtype == FLOAT64 else FLOAT32

    @cached_property
    def geometry(self) -> Geometry:
        """Only an op that slides a window has one."""
        return self.op._geometry(*(spec and spec.shape for spec in self.inputs))

    @cached_property
    def tree(self) -> Node | None:
        """The op's expression, if it has one. In an epilogue, Input(0) is y and Input(i) is input i + 2."""
        field = self.op._expression
        if field is None or (text := getattr(self.op, field.name)) is None:
            return None
        return parse(field.name, text, field.variables, len(self.inputs) - field.offset)

    @cached_property
    def own_work(self) -> Work:
        return self.op._work(self.specs, self.outputs[0])

    @cached_property
    def work(self) -> int:
        """The whole call's cost, in multiply-adds of a matrix product or their equivalent."""
        functions = 0 if self.tree is None else sum(isinstance(node, Apply) for node in walk(self.tree))
        steps = sum(spec.size for spec in self.specs.values()) + self.outputs[0].size * (1 + functions)
        return _STEP * (steps + self.own_work.steps) + self.own_work.multiply_adds


def signature_of(
    op: GivenOp, inputs: Sequence[TensorSpec | Quantized | None], out_dtype: Any = None
) -> Signature[GivenOp]:
    """Validate a call from its shapes and dtypes alone. A Quantized here is made of specs."""
    check_op(op)
    scalings: Scalings = ()
    if any(isinstance(each, Quantized) for each in inputs):
        scalings = scalings_of(op, inputs, first_slot=len(_with_optional_slots(op, tuple(inputs))))
    signature: Signature[GivenOp] = _validated(op, tuple(map(stored, inputs)), as_out_dtype(out_dtype), scalings)
    return signature


@lru_cache(maxsize=1024)
def _validated(
    op: Op, inputs: tuple[TensorSpec | None, ...], out_dtype: DType | None, scalings: Scalings
) -> Signature[Any]:
    resolved = op.resolve(*(spec and spec.shape for spec in inputs))
    inputs = _with_optional_slots(op, inputs)
    specs = _named(op, inputs)
    if quantized := is_quantized(resolved, specs, scalings, out_dtype):
        data_dtype, allowed = quantized_dtypes(resolved, specs, scalings)
    else:
        data_dtype = resolved._data_dtype(specs)
        allowed = resolved._out_dtypes(data_dtype)
    outputs = resolved._outputs(specs, allowed[0] if out_dtype is None else as_dtype("out_dtype", out_dtype, allowed))
    for output in outputs:
        as_shape("output", output.spec.shape)
    return Signature(resolved, inputs, tuple(output.spec for output in outputs), data_dtype, None, quantized, scalings)


def _with_optional_slots(op: Op, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    return inputs + tuple(None for name in op._inputs[len(inputs) :] if name in op._optional_inputs)


def _named(op: Op, inputs: Sequence[TensorSpec | None]) -> Specs:
    return {name: spec for name, spec in zip(op._inputs, inputs, strict=False) if spec}


def check_op(op: object) -> None:
    if not isinstance(op, Op):
        names = ", ".join(op_type.__name__ for op_type in OPS.values())
        raise refuse("op", f"an instance of an op ({names}), such as kp.Conv(stride=2)", op)


def input_names(op: Op, count: int) -> list[str]:
    """What errors call this many inputs, which may be more than the op takes."""
    return [op._inputs[index] if index < len(op._inputs) else f"input {index}" for index in range(count)]


def describe_op(op: Op) -> str:
    """Python text that makes an equivalent op, with defaults left out and repeats folded: Conv(stride=2)."""
    parts = []
    for position, field in enumerate(dataclasses.fields(op)):
        value = getattr(op, field.name)
        if isinstance(value, tuple):
            value = tuple(item[0] if isinstance(item, tuple) and item[0] == item[1] else item for item in value)
            if len(set(value)) == 1 and isinstance(value[0], int):
                value = value[0]
        if isinstance(value, Op):
            parts.append(describe_op(value))
        elif position == 0 and isinstance(value, str) and field.default is dataclasses.MISSING:
            parts.append(repr(value))
        elif value != field.default:
            parts.append(f"{field.name}={value!r}")
    return f"{type(op).__name__}({', '.join(parts)})"
