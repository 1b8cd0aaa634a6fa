"""The problems that a sweep may draw from: an op, narrowed by keywords."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any, get_args

from .._arguments import Shape, as_shape, choice, flag, integer, is_sequence, refuse
from .._dtypes import FLOATS, INTEGERS, DType, as_dtype
from .._errors import InvalidArgument
from .._ops import Conv, Elementwise, Op, Pool, TopK

PER_DIMENSION = ("window", "stride", "padding", "dilation")
_KEYWORDS = ("cases", "seed", "dtypes", "ndim", "bias", "shapes", "specials", "where", "tensors", "device", "allow")
_PLAINEST: dict[type[Op], Op] = {Conv: Conv(), Pool: Pool("max", 1), Elementwise: Elementwise("a"), TopK: TopK(1)}

Shapes = tuple[Shape | None, ...]


@dataclass(frozen=True)
class Space:
    op_type: type[Op]
    choices: dict[str, tuple[Any, ...]]  # the values left to each narrowed parameter
    dtypes: tuple[DType, ...]
    ndims: tuple[int, ...]  # spatial dimensions of a Conv or Pool, else the rank
    biases: tuple[bool, ...]
    shapes: tuple[Shapes, ...]  # each gives the first inputs' shapes; empty means any
    specials: bool
    where: Callable[..., object] | None


def make_space(
    op: Any,
    *,
    dtypes: Any = None,
    ndim: Any = None,
    bias: Any = None,
    shapes: Any = None,
    specials: Any = True,
    where: Any = None,
    **parameters: Any,
) -> Space:
    op_type = type(op) if isinstance(op, Op) else op
    if op_type not in get_args(Op):
        raise refuse("op", "kp.Conv, kp.Pool, kp.Elementwise or kp.TopK, or an instance of one", op)
    names = [field.name for field in dataclasses.fields(op_type)]
    for name in parameters:
        choice(f"a keyword for {op_type.__name__}", name, [*names, *_KEYWORDS])
        if op is not op_type:
            raise InvalidArgument(f"{name}: an op instance pins all its parameters; pass kp.{op_type.__name__} itself")
    if op is op_type:
        choices = {name: _parameter_choices(op_type, name, value) for name, value in parameters.items()}
    else:
        choices = {name: (getattr(op, name),) for name in names}
    if bias is not None and flag("bias", bias) and op_type is not Conv:
        raise refuse("bias", f"no bias for {op_type.__name__}", bias)
    if where is not None and not callable(where):
        raise refuse("where", "a function of (op, *shapes)", where)
    slides = op_type in (Conv, Pool)
    ndims = [1, 2, 3] if slides else [1, 2, 3, 4]
    if ndim is not None:
        ndims = sorted({integer("ndim", count, 1, 3 if slides else 8) for count in _several("ndim", ndim)})
    usable = FLOATS + INTEGERS if op_type in (Pool, TopK) else FLOATS
    wanted = usable if dtypes is None else [as_dtype("dtypes", dtype, usable) for dtype in _several("dtypes", dtypes)]
    return Space(
        op_type,
        choices,
        tuple(dtype for dtype in usable if dtype in wanted),
        tuple(ndims),
        (False, True) if bias is None else (bool(bias),),
        () if shapes is None else _as_shapes(shapes),
        flag("specials", specials),
        where,
    )


def takes(function: Callable[..., object], count: int) -> bool:
    """Whether it can be called with this many positional arguments, as far as anyone can tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _several(argument: str, value: Any) -> list[Any]:
    if isinstance(value, AbstractSet):
        values = sorted(value, key=lambda item: (len(repr(item)), repr(item)))  # a set's own order varies by process
    else:
        values = list(value) if is_sequence(value) else [value]
    if not values:
        raise refuse(argument, "at least one choice", value)
    return values


def _parameter_choices(op_type: type[Op], name: str, value: Any) -> tuple[Any, ...]:
    """A value that the op itself accepts pins the parameter. Any other collection offers choices."""

    def normal(item: Any) -> Any:
        return getattr(dataclasses.replace(_PLAINEST[op_type], **{name: item}), name)

    if not isinstance(value, AbstractSet | range):
        try:
            return (normal(value),)
        except InvalidArgument:
            if not is_sequence(value):
                raise
    return tuple(map(normal, _several(name, value)))


def _as_shapes(value: Any) -> tuple[Shapes, ...]:
    if not is_sequence(value) and not isinstance(value, AbstractSet):
        raise refuse("shapes", "a list of shapes of the first input, or of tuples of shapes for the inputs", value)
    entries = _several("shapes", value)
    if not any(map(is_sequence, entries)):
        entries = [value]
    return tuple(_input_shapes(entry) for entry in entries)


def _input_shapes(entry: Sequence[Any]) -> Shapes:
    if not is_sequence(entry) or not len(entry) or not is_sequence(entry[0]):
        return (as_shape("shapes", entry),)
    return tuple(None if shape is None else as_shape("shapes", shape) for shape in entry)
