"""The mistakes that a kernel may make in a function, each as a change to one step of its graph."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from kernelproof._report import Finding

from ...compare.findings import wrong
from ...explain.sampled.rules import Constant, Variant
from .formula import Evaluation, GraphFormula
from .graph import Spec, Step, given, in_order, rewritten
from .lowering import lowered, recorded
from .operators import PRODUCTS, axes_of, is_pointwise

aten = torch.ops.aten

# A kernel may use any function of a group in place of another.
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "gelu": F.gelu,
    "the tanh form of gelu": partial(F.gelu, approximate="tanh"),
    "the sigmoid form of gelu": lambda x: x * torch.sigmoid(1.702 * x),
    **{name: getattr(F, name) for name in ("relu", "silu", "leaky_relu", "mish", "hardswish", "softplus", "elu")},
    **{name: getattr(torch, name) for name in ("sigmoid", "tanh")},
    "hardsigmoid": F.hardsigmoid,
}
_FUNCTIONS = [
    _ACTIVATIONS,
    *(
        {name: getattr(torch, name) for name in names}
        for names in (("exp", "exp2", "expm1"), ("log", "log2", "log1p"), ("sqrt", "rsqrt"), ("sin", "cos"))
    ),
    {name: getattr(torch, name) for name in ("floor", "ceil", "round", "trunc")},
]
# These take the same arguments as each other.
_OPERATORS = [
    ("add", "sub"),
    ("mul", "div"),
    ("maximum", "minimum"),
    ("amax", "amin"),
    ("max", "min"),
    ("argmax", "argmin"),
    ("_softmax", "_log_softmax"),
    ("tril", "triu"),
    ("cumsum", "cumprod"),
]
_INCLUSIVE = {"lt": "le", "le": "lt", "gt": "ge", "ge": "gt"}
_SAME_VALUES = frozenset({"_to_copy", "clone", "detach", "alias", "view", "_unsafe_view", "expand", "lift_fresh_copy"})
_BLOCKS = (8, 16, 32, 64, 128, 256, 1024)
_MOST_EXCHANGED = 6  # Pairs are tried among this many inputs.

_Change = tuple[Finding, Step]


@dataclass(frozen=True, eq=False)
class Mutations:
    output: Step
    device: torch.device

    def __iter__(self) -> Iterator[Variant | Constant]:
        """Mistakes that take one evaluation go before those that take several."""
        steps = [step for step in in_order([self.output]) if step.inputs and _has_known_shapes(step)]
        if self.output.is_float:  # Its integers may be indices, which a change could send out of range.
            steps = [step for step in steps if step.is_float or step.spec.dtype == torch.bool]
        for changes in (_left_out, _shifted_mask, _other_argument, _other_function, _other_order, _overflow):
            for step in steps:
                yield from (self._variant(self.output, step, change) for change in changes(step))
        yield from self._with_inputs_exchanged()
        (primitive,) = lowered([self.output])
        primitives = list(filter(_has_known_shapes, in_order([primitive])))
        for step in primitives:
            yield from (self._variant(primitive, step, change) for change in _other_divisor(step))
        for step in steps:
            for name, value in _constants(step):
                yield Constant(value, partial(self._with_constant, step, name))
        for step in primitives:
            yield from (self._variant(primitive, step, change) for change in _without_tail(step))
        yield from self._without_shared_tails(primitive, primitives)

    def _with_inputs_exchanged(self) -> Iterator[Variant]:
        inputs = [step for step in in_order([self.output]) if step.op is given and step.origin and step.is_float]
        for one, other in itertools.combinations(inputs[:_MOST_EXCHANGED], 2):
            if one.spec[:2] == other.spec[:2]:
                which = " and ".join(sorted((one.origin, other.origin)))
                finding = wrong("other_function", f"The output matches the function with its input {which} exchanged.")
                yield self._with_changes(
                    self.output, finding, {one: lambda _, to=other: to, other: lambda _, to=one: to}
                )

    def _without_shared_tails(self, output: Step, steps: list[Step]) -> Iterator[Variant]:
        """A fused kernel takes the products of one operand in one loop, so they all lose the same tail."""
        siblings: dict[tuple[str, Any], list[Step]] = defaultdict(list)
        for step in steps:
            if step.name in PRODUCTS:
                siblings[step.name, step.first].append(step)
        for group in (group for group in siblings.values() if len(group) > 1):
            for finding, change in _without_tail(group[0]):
                message = f"{finding.message.removesuffix('.')}, as do the other products of that operand."
                changes = dict.fromkeys(group, lambda step, cut=change.first: step.with_first(cut))
                yield self._with_changes(output, replace(finding, message=message), changes)

    def _with_changes(self, output: Step, finding: Finding, changes: Mapping[Step, Callable[..., Step]]) -> Variant:
        outputs = rewritten([output], lambda old, new: changes[old](new) if old in changes else new)
        return Variant(finding, GraphFormula(Evaluation(outputs, self.device)))

    def _variant(self, output: Step, step: Step, change: _Change) -> Variant:
        finding, substitute = change
        return self._with_changes(output, finding, {step: lambda _: substitute})

    def _with_constant(self, step: Step, name: str, value: float) -> Variant:
        what = "" if name == "other" else f"{name} "
        finding = _finding("parameter", step, f"has {what}{value:.9g} in place of {step.arguments[name]:.9g}")
        finding = replace(finding, details=finding.details | {"parameter": name, "value": value})
        return self._variant(self.output, step, (finding, step.with_arguments(**{name: value})))


def _finding(kind: str, step: Step, mistake: str) -> Finding:
    return wrong(kind, f"The output matches the function if {step.origin} {mistake}.", step=step.origin)


def _has_known_shapes(step: Step) -> bool:
    return all(one.specs[0] and None not in one.spec.shape for one in (step, *step.inputs))


def _left_out(step: Step) -> Iterator[_Change]:
    if step.name == "getitem" and step.arguments["1"] == 0:
        step, spec = step.first, step.spec
    elif len(step.specs) == 1 and step.name not in _SAME_VALUES:
        spec = step.spec
    else:
        return
    alike = [read for read in step.inputs if len(read.specs) == 1 and _are_alike(read.spec, spec)]
    for read in alike:
        kept = "" if len(alike) == 1 else f", and passes on its operand {step.inputs.index(read) + 1}"
        kind = "mask" if step.name in ("where", "masked_fill", "tril", "triu") else "other_function"
        yield _finding(kind, step, f"is left out{kept}"), read


def _are_alike(one: Spec, other: Spec) -> bool:
    floats = one.dtype.is_floating_point and other.dtype.is_floating_point
    return one.shape == other.shape and (floats or one.dtype == other.dtype)


def _shifted_mask(step: Step) -> Iterator[_Change]:
    if step.name in ("tril", "triu"):
        rows, columns = step.spec.shape[-2:]
        for shift in dict.fromkeys(filter(None, (1, -1, columns - rows, rows - columns))):
            finding = _finding("mask", step, f"has its diagonal shifted by {shift:+d}")
            yield finding, step.with_arguments(diagonal=step.arguments["diagonal"] + shift)
    elif step.name in _INCLUSIVE:
        other = _INCLUSIVE[step.name]
        yield _finding("mask", step, f"is {other}"), _with_operator(step, other)


def _other_argument(step: Step) -> Iterator[_Change]:
    arguments = step.arguments
    biases = {"addmm": "self", "baddbmm": "self"}
    if step.name in biases:
        yield _finding("bias", step, "adds no bias"), step.with_arguments(beta=0)
    for name in () if "backward" in step.name else ("bias", "weight") if "norm" in step.name else ("bias",):
        if isinstance(arguments.get(name), Step):
            yield (
                _finding("bias" if name == "bias" else "other_function", step, f"has no {name}"),
                step.with_arguments(**{name: None}),
            )
    if "count_include_pad" in arguments:
        counts = not arguments["count_include_pad"]
        finding = _finding("divisor", step, f"{'counts' if counts else 'does not count'} the padding")
        yield finding, step.with_arguments(count_include_pad=counts)
    if step.name in ("_softmax", "_log_softmax", "cumsum", "cumprod"):
        rank = len(step.spec.shape)
        for axis in sorted(set(range(rank)) - set(axes_of(arguments["dim"], rank))):
            yield _finding("parameter", step, f"runs along axis {axis}"), step.with_arguments(dim=axis)
    if step.name == "convolution":
        weight = arguments["weight"]
        flipped = recorded(_flipped, step, weight)
        yield _finding("filter_flipped", step, "has its filter flipped"), step.with_arguments(weight=flipped)


def _flipped(weight: Any) -> Any:
    return weight.flip(tuple(range(2, weight.ndim)))


def _other_function(step: Step) -> Iterator[_Change]:
    own = "the tanh form of gelu" if step.arguments.get("approximate") == "tanh" else step.name
    for group in (group for group in _FUNCTIONS if own in group and step.first.is_float):
        for name in (name for name in group if name != own):
            yield _finding("other_function", step, f"is {name}"), recorded(group[name], step, step.first)
    for names in (names for names in _OPERATORS if step.name in names and (step.is_float or "arg" in step.name)):
        other = names[names[0] == step.name]
        if hasattr(getattr(aten, other), step.op._overloadname):
            yield _finding("other_function", step, f"is {other.strip('_')}"), _with_operator(step, other)
    if step.name in ("sum", "mean"):
        other = getattr(aten, "mean" if step.name == "sum" else "sum")
        op = other.default if "dim" not in step.arguments else other.dim if step.name == "sum" else other.dim_IntList
        if step.first.is_float:
            yield _finding("divisor", step, f"is a {other.__name__}"), replace(step, op=op)


def _with_operator(step: Step, name: str) -> Step:
    return replace(step, op=getattr(getattr(aten, name), step.op._overloadname))


def _other_order(step: Step) -> Iterator[_Change]:
    before = step.first
    if not isinstance(before, Step) or not isinstance(before.first, Step):
        return
    chain = (step, before, before.first)
    if all(is_pointwise(one) and one.name not in _SAME_VALUES for one in chain[:2]) and all(
        one.specs[0] and one.spec[:2] == step.spec[:2] for one in chain
    ):
        yield (
            _finding("other_function", step, f"comes before {before.origin}"),
            before.with_first(step.with_first(before.first)),
        )


def _overflow(step: Step) -> Iterator[_Change]:
    if (
        len(step.specs) == 1
        and step.spec.dtype == torch.float16
        and step.name in ("mul", "pow", "exp", "sum", "mm", "bmm")
    ):
        yield _finding("overflow", step, "overflows float16"), recorded(_overflowed, step, step)


def _overflowed(x: Any) -> Any:
    return torch.where(x.abs() > torch.finfo(torch.float16).max, x * math.inf, x)


def _constants(step: Step) -> Iterator[tuple[str, float]]:
    for formal in step.op._schema.arguments if hasattr(step.op, "_schema") and step.is_float else ():
        value = step.arguments[formal.name]
        is_number = type(value) is float or (type(value) is int and "int" not in str(formal.type).lower())
        is_neutral = formal.name in ("momentum", "correction") or (
            formal.name in ("alpha", "beta", "scale", "input_scale") and value == 1
        )
        if is_number and math.isfinite(value) and not is_neutral:
            yield formal.name, value


def _other_divisor(step: Step) -> Iterator[_Change]:
    if step.name == "div" and step.inputs[0].name == "sum" and type(count := step.arguments["other"]) in (int, float):
        padded = (-(-count // block) * block for block in _BLOCKS)
        for other in dict.fromkeys((count - 1, count + 1, *padded)):
            if other not in (0, count):
                yield (
                    _finding("divisor", step, f"divides by {other:,g} in place of {count:,g}"),
                    step.with_arguments(other=other),
                )


def _without_tail(step: Step) -> Iterator[_Change]:
    """A loop over blocks may leave out the last one, whether that is whole or not."""
    if step.name not in ("sum", "mm", "bmm", "convolution") or not step.is_float or not step.first.spec.shape:
        return
    shape = step.first.spec.shape
    axis = 1 if step.name == "convolution" else max(axes_of(step.arguments.get("dim"), len(shape)))
    length, unit = shape[axis], "input channels" if step.name == "convolution" else "terms"
    for tail in dict.fromkeys((1, *(length % block or block for block in _BLOCKS))):
        if tail < length:
            finding = _finding("dropped_terms", step, f"leaves out the last {tail:,} of its {length:,} {unit}")
            yield finding, step.with_first(recorded(partial(_zero_tail, axis=axis, tail=tail), step, step.first))


def _zero_tail(x: Any, axis: int, tail: int) -> Any:
    return F.pad(x.narrow(axis, 0, x.shape[axis] - tail), [0, 0] * (x.ndim - 1 - axis) + [0, tail])
