"""A traced function as a graph of steps. A step never changes, so graphs that differ can share the rest."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch

Arguments = dict[str, Any]


class Spec(NamedTuple):
    """A tensor as the function itself would make it. A length that depends on the data is None."""

    shape: tuple[Any, ...]
    dtype: torch.dtype
    strides: tuple[Any, ...] = ()

    @property
    def size(self) -> int:
        return math.prod(1 if length is None else length for length in self.shape)


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    op: Any  # An ATen operator, `given`, or a Python function such as getitem.
    arguments: Arguments  # These go by the names in the operator's schema, or else by position.
    specs: tuple[Spec | None, ...]  # There is one for each result, and None for a result that is no tensor.
    origin: str = ""  # This names the operator that the function called, and the line of the call.

    @cached_property
    def name(self) -> str:
        return name_of(self.op)

    @cached_property
    def inputs(self) -> tuple["Step", ...]:
        return tuple(dict.fromkeys(leaves(self.arguments.values(), Step)))

    @property
    def spec(self) -> Spec:
        assert self.specs[0] is not None
        return self.specs[0]

    @property
    def is_float(self) -> bool:
        return any(spec and (spec.dtype.is_floating_point or spec.dtype.is_complex) for spec in self.specs)

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.specs if spec)

    @property
    def first(self) -> Any:
        """The first argument, which is the tensor that the step works on."""
        return next(iter(self.arguments.values()), None)

    def with_arguments(self, /, **changes: Any) -> "Step":
        return replace(self, arguments=self.arguments | changes)

    def with_first(self, value: Any) -> "Step":
        return self.with_arguments(**{next(iter(self.arguments)): value})


def given(tensor: torch.Tensor) -> torch.Tensor:
    """The op of a step that reads an input, a parameter or a constant."""
    return tensor


def leaf(tensor: torch.Tensor) -> Step:
    return Step(given, {"tensor": tensor.detach()}, specs_of(tensor))


def name_of(op: Any) -> str:
    return str(op.__name__).partition(".")[0]


def is_random(op: Any, arguments: Arguments) -> bool:
    seeded = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ()) or "dropout_p" in arguments
    switches = (arguments.get(name) for name in ("train", "training", "dropout_p"))
    return seeded and all(switch is None or switch for switch in switches)


def specs_of(result: Any) -> tuple[Spec | None, ...]:
    def known(lengths: Iterable[Any]) -> tuple[int | None, ...]:
        return tuple(length if isinstance(length, int) else None for length in lengths)

    parts = result if isinstance(result, tuple | list) and result else [result]
    return tuple(
        Spec(known(part.shape), part.dtype, known(part.stride())) if isinstance(part, torch.Tensor) else None
        for part in parts
    )


def named(op: Any, args: Sequence[Any], kwargs: Arguments) -> Arguments:
    """The arguments of a call by name, with their defaults."""
    if not hasattr(op, "_schema"):
        return {str(position): value for position, value in enumerate(args)}
    formals = op._schema.arguments
    return {
        formal.name: args[position] if position < len(args) else kwargs.get(formal.name, formal.default_value)
        for position, formal in enumerate(formals)
    }


def call(op: Any, arguments: Arguments) -> Any:
    if not hasattr(op, "_schema"):
        return op(*arguments.values())
    args, kwargs = as_call(op, arguments)
    return op(*args, **kwargs)


def as_call(op: Any, arguments: Arguments) -> tuple[list[Any], Arguments]:
    formals = op._schema.arguments
    args = [arguments[formal.name] for formal in formals if not formal.kwarg_only]
    return args, {formal.name: arguments[formal.name] for formal in formals if formal.kwarg_only}


def leaves(values: Iterable[Any], kind: type) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list | tuple):
            yield from leaves(value, kind)
        elif isinstance(value, kind):
            yield value


def mapped(arguments: Arguments, kind: type, change: Callable[[Any], Any]) -> Arguments:
    """Changes each argument of that kind, inside lists too."""

    def visit(value: Any) -> Any:
        if isinstance(value, kind):
            return change(value)
        return tuple(map(visit, value)) if isinstance(value, list | tuple) else value

    return {name: visit(value) for name, value in arguments.items()}


def in_order(outputs: Iterable[Step]) -> list[Step]:
    """The steps that the outputs need, each after its inputs. An unrolled loop is too deep for recursion."""
    done: dict[Step, None] = {}
    pending = list(outputs)[::-1]
    while pending:
        if waiting := [step for step in pending[-1].inputs if step not in done]:
            pending += reversed(waiting)
        else:
            done[pending.pop()] = None
    return list(done)


def rewritten(outputs: Sequence[Step], rewrite: Callable[[Step, Step], Step]) -> list[Step]:
    """Replaces each step by `rewrite(old, new)`, where `new` is the step with its inputs already replaced."""
    steps: dict[Step, Step] = {}
    for old in in_order(outputs):
        same = all(steps[step] is step for step in old.inputs)
        steps[old] = rewrite(old, old if same else replace(old, arguments=mapped(old.arguments, Step, steps.get)))
    return [steps[output] for output in outputs]
