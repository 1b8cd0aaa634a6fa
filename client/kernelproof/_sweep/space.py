"""The problems that a sweep may draw from: an op, narrowed by keywords."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass
from typing import Any

from .._arguments import as_shape, choice, flag, integer, is_sequence, refuse
from .._criteria import Criteria
from .._draw.draw import Shapes
from .._dtypes import FLOAT32, QUANTIZED_DATA, TENSOR_DTYPES, DType, as_dtype
from .._errors import InvalidArgument
from .._ops import OPS, Op
from .._ops.window import as_per_dimension
from .convention import Convention
from .libraries import has_dtype
from .schemes import USUAL_SCHEMES, Scheme, as_scheme

# These say how a sweep runs and judges, so a plain list of cases has no use for them.
SWEEP_ONLY_KEYWORDS = (
    *("large", "strided", "out", "inplace", "resolved", "deterministic", "client", "out_dtype"),
    *(field.name for field in dataclasses.fields(Criteria)),
)
_KEYWORDS = (
    *("cases", "seed", "dtypes", "ndim", "bias", "shapes", "specials", "where", "tensors", "device", "quantized"),
    *SWEEP_ONLY_KEYWORDS,
)


@dataclass(frozen=True)
class Space:
    op_type: type[Op]
    choices: dict[str, tuple[Any, ...]]  # the values left to each narrowed parameter, or optional input
    dtypes: tuple[DType, ...]
    ndims: tuple[int, ...]
    shapes: tuple[Shapes, ...]  # each gives the first inputs' shapes; empty means any
    specials: bool
    where: Callable[..., object] | None
    out_dtype: DType | None = None
    large: bool = False
    convention: Convention | None = None  # A kernel that reads its cases from files has none.
    takes_extras: bool = False
    schemes: tuple[Scheme | None, ...] = (None,)  # These quantise x and w, and None leaves them plain.


def make_space(
    op: Any,
    *,
    dtypes: Any = None,
    ndim: Any = None,
    shapes: Any = None,
    specials: Any = True,
    where: Any = None,
    out_dtype: Any = None,
    large: Any = False,
    quantized: Any = None,
    **parameters: Any,
) -> Space:
    op_type = type(op) if isinstance(op, Op) else op
    if op_type not in OPS.values():
        known = ", ".join(f"kp.{known.__name__}" for known in OPS.values())
        raise refuse("op", f"one of {known}, or an instance of one", op)
    held = getattr(op, "op", None)
    example = _example(op_type, () if held is None else (type(held) if isinstance(held, Op) else held,))
    presence = {name: parameters.pop(name) for name in ("bias", *example._optional_inputs) if name in parameters}
    choices = _choices(op, parameters)
    for name, wanted in presence.items():
        if wanted is not None:
            choices[name] = (flag(name, wanted),)
        if wanted and name not in example._optional_inputs:
            raise refuse(name, f"no {name} for {op_type.__name__}", wanted)
    if where is not None and not callable(where):
        raise refuse("where", "a function of (op, *shapes)", where)
    ndims = op_type._usual_ndims
    if ndim is not None:
        ndims = sorted({integer("ndim", count, *op_type._legal_ndims) for count in several("ndim", ndim)})
    usable = example._dtypes
    named = (*usable, *(QUANTIZED_DATA if example._quantized_inputs and not quantized else ()))
    wanted = usable if dtypes is None else [as_dtype("dtypes", dtype, named) for dtype in several("dtypes", dtypes)]
    plain = tuple(dtype for dtype in usable if dtype in wanted)
    # Such a dtype asks for bare data in both operands.
    bare = [as_scheme(f"x={dtype.name},w={dtype.name}") for dtype in wanted if dtype not in usable]
    return Space(
        op_type,
        choices,
        plain or (FLOAT32,),
        tuple(ndims),
        () if shapes is None else _as_shapes(shapes),
        flag("specials", specials),
        where,
        None if out_dtype is None else as_dtype("out_dtype", out_dtype, TENSOR_DTYPES),
        flag("large", large),
        schemes=_schemes(example, quantized) if quantized else (*[None] * bool(plain), *bare),
    )


def _schemes(example: Op, quantized: Any) -> tuple[Scheme, ...]:
    if not example._quantized_inputs:
        raise InvalidArgument(f"quantized: expected Matmul or Conv, since {type(example).__name__} takes no such data")
    return tuple(map(as_scheme, USUAL_SCHEMES if quantized is True else several("quantized", quantized)))


def _example(op_type: type[Op], held: Sequence[type[Op]]) -> Op:
    """An op that holds another takes its inputs from that one, so its example holds the class that was chosen."""
    changes: dict[str, Any] = {"op": held[0]._example()} if held else {}
    return dataclasses.replace(op_type._example(), **changes)


def _choices(op: Op | type[Op], keywords: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    """A class is narrowed by the keywords. An instance pins its parameters, and passes the keywords to any op in it."""
    op_type = type(op) if isinstance(op, Op) else op
    example, names = op_type._example(), [field.name for field in dataclasses.fields(op_type)]
    pinned = {name: (getattr(op, name),) for name in names} if isinstance(op, Op) else {}
    if "op" in pinned:
        [inner] = pinned["op"]
        return pinned | _choices(inner, keywords) | {"op": (type(inner) if isinstance(inner, Op) else inner,)}
    known = dict.fromkeys([*names, *example._optional_inputs, *example._size_keywords, *_KEYWORDS])
    for name in keywords:
        choice(f"a keyword for {op_type.__name__}", name, known)
        if pinned and name not in example._size_keywords:
            raise InvalidArgument(f"{name}: an op instance pins all its parameters; pass kp.{op_type.__name__} itself")
    return pinned | {name: _parameter_choices(example, name, value) for name, value in keywords.items()}


def fitted_to(space: Space, kernel: Callable[..., object], convention: Convention) -> Space:
    """The space with those optional inputs and extras that the kernel has arguments for, unless the caller chose."""
    example = _example(space.op_type, space.choices.get("op", ()))
    choices, keywords = dict(space.choices), convention.keywords
    counts = range(2, 2 + len(example._inputs))
    if keywords and not any(takes(kernel, count, *keywords) for count in counts):
        raise InvalidArgument("out: expected a kernel that takes the keyword out=, after the op and its inputs")
    for name in example._optional_inputs:
        position = example._inputs.index(name)
        shorter = any(takes(kernel, count, *keywords) for count in counts[:position])
        if shorter and not takes(kernel, counts[position], *keywords):
            choices.setdefault(name, (False,))
    variables = example._expression.variables if example._expression else ""
    extras = _named_before_star(kernel) == 1 + sum(name not in tuple(variables) for name in example._inputs)
    space = dataclasses.replace(space, choices=choices, convention=convention, takes_extras=extras)
    return with_schemes_for(space, convention)


def with_schemes_for(space: Space, convention: Convention) -> Space:
    """The space without the quantised data that the kernel's tensors cannot hold."""
    schemes = tuple(each for each in space.schemes if not each or all(has_dtype(convention, d) for d in each.dtypes))
    if not schemes:
        raise InvalidArgument(f"tensors: expected numpy, since {convention.tensors} cannot hold this quantised data")
    return dataclasses.replace(space, schemes=schemes)


def takes(function: Callable[..., object], count: int, *keywords: str) -> bool:
    """Whether it can be called with this many positional arguments and these keywords, as far as anyone can tell."""
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def _named_before_star(function: Callable[..., object]) -> int | None:
    """How many arguments come before its *args. A wrapper's bare *args says nothing about the kernel in it."""
    try:
        kinds = [parameter.kind for parameter in inspect.signature(function).parameters.values()]
        return kinds.index(inspect.Parameter.VAR_POSITIONAL)
    except (TypeError, ValueError):
        return None


def several(argument: str, value: Any) -> list[Any]:
    if isinstance(value, AbstractSet):
        values = sorted(value, key=lambda item: (len(repr(item)), repr(item)))  # a set's own order varies by process
    else:
        values = list(value) if is_sequence(value) else [value]
    if not values:
        raise refuse(argument, "at least one choice", value)
    return values


def _parameter_choices(example: Op, name: str, value: Any) -> tuple[Any, ...]:
    """A value that the op itself accepts pins the parameter. Any other collection offers choices."""

    def normal(item: Any) -> Any:
        if name in example._size_keywords:
            return as_per_dimension(name, item)
        return getattr(dataclasses.replace(example, **{name: item}), name)

    if not isinstance(value, AbstractSet | range):
        try:
            return (normal(value),)
        except InvalidArgument:
            if not is_sequence(value):
                raise
    return tuple(map(normal, several(name, value)))


def _as_shapes(value: Any) -> tuple[Shapes, ...]:
    if not is_sequence(value) and not isinstance(value, AbstractSet):
        raise refuse("shapes", "a list of shapes of the first input, or of tuples of shapes for the inputs", value)
    entries = several("shapes", value)
    if not any(map(is_sequence, entries)):
        entries = [value]
    return tuple(_input_shapes(entry) for entry in entries)


def _input_shapes(entry: Sequence[Any]) -> Shapes:
    if not is_sequence(entry) or not len(entry) or not is_sequence(entry[0]):
        return (as_shape("shapes", entry),)
    return tuple(None if shape is None else as_shape("shapes", shape) for shape in entry)
