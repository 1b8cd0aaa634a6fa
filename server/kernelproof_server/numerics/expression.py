"""Carries an interval through an expression by interval arithmetic.

Unlike a derivative, an interval stays right across floor's steps, a pole, the end of a domain and an overflow.
"""

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Apply, Input, Node, Number

from .arithmetic import Arithmetic
from .chains import (
    Magnitudes,
    can_be_regrouped,
    is_link,
    is_square,
    linked,
    regrouping_error,
    terms_of_leaf,
    terms_of_link,
)
from .formats import FLOAT32, Format
from .formulas import FORMULAS, USUAL_STEPS
from .function_errors import ACCURACY, Accuracy
from .functions import FUNCTIONS
from .interval import GAP_KEPT, Interval, gap_of

_GATED = ("silu", "mish", "gelu", "gelu_tanh", "hardswish")
_NEVER_FALLING = ("relu", "min", "max", "clip", "floor", "ceil")


class Operand(NamedTuple):
    interval: Interval
    storage: Format | None  # in which an unfused kernel would keep it; None for a constant or an integer


def expression_interval(tree: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Interval:
    interval = step_result(tree, inputs, arithmetic).interval
    if arithmetic.output.bits > arithmetic.compute.bits:
        interval = interval.or_after(arithmetic.compute.round)
    shape = np.broadcast_shapes(*(operand.interval.value.shape for operand in inputs))
    return interval.map(lambda part: part if part.shape == shape else np.broadcast_to(part, shape))


def step_result(node: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Operand:
    """Returns a node's result before it is rounded."""
    if isinstance(node, Input):
        return inputs[node.index]
    if isinstance(node, Number):
        return Operand(_constant(node, arithmetic), None)
    if not can_be_regrouped(node):
        operands = {child: step_argument(child, inputs, arithmetic) for child in dict.fromkeys(node.arguments)}
        return _step(node, operands, arithmetic)
    (interval, storage), terms = _chain(node, inputs, arithmetic)
    return Operand(interval.widened(regrouping_error(node, terms, _for_storage(storage, arithmetic))), storage)


def step_argument(node: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Operand:
    """Returns a node's result as the next step may see it."""
    return _stored(node, step_result(node, inputs, arithmetic), arithmetic)


def _chain(node: Apply, inputs: Sequence[Operand], arithmetic: Arithmetic) -> tuple[Operand, Magnitudes]:
    """Returns a chain's result without the roundings that its terms account for, and those terms."""
    links: dict[Node, tuple[Operand, Magnitudes]] = {
        child: _chain(child, inputs, arithmetic)
        for child in dict.fromkeys(linked(node))
        if isinstance(child, Apply) and is_link(child)
    }
    operands = {child: step_argument(child, inputs, arithmetic) for child in node.arguments if child not in links}
    storage = _promoted([*operands.values(), *(operand for operand, _ in links.values())], arithmetic)
    for child, (operand, _) in links.items():
        operands[child] = _stored(child, operand, arithmetic, in_chain=operand.storage == storage)
    result = _step(node, operands, arithmetic)
    parts = [links[child][1] if child in links else terms_of_leaf(operands[child].interval) for child in linked(node)]
    return result, terms_of_link(node, result.interval, operands[node.arguments[-1]].interval, parts)


def _step(node: Apply, operands: Mapping[Node, Operand], arithmetic: Arithmetic) -> Operand:
    storage = _promoted(operands.values(), arithmetic)
    own = _for_storage(storage, arithmetic)
    intervals = [_converted(child, operands[child], own) for child in node.arguments]
    interval = _apply("square", intervals[:1], own) if is_square(node) else _apply(node.function, intervals, own)
    if steps := USUAL_STEPS.get((node.function, *node.arguments[1:])):
        interval = interval.or_in(step_result(steps, [operands[node.arguments[0]]], arithmetic).interval)
    if arithmetic.narrow_steps and node.function in FORMULAS:
        # These steps have the storage type's precision but not its range, because an overflow is no imprecision.
        roomy = (
            own if own.overflowing_steps else replace(own, storage=replace(own.storage, largest=own.compute.largest))
        )
        arguments = [Operand(argument, roomy.storage) for argument in intervals]
        for formula in FORMULAS[node.function]:
            interval = interval.or_in(step_result(formula, arguments, roomy).interval)
    return Operand(interval, storage)


def _stored(node: Node, result: Operand, arithmetic: Arithmetic, in_chain: bool = False) -> Operand:
    """Widens a result for being stored. Inside a chain, only an overflow or an underflow is left to allow for."""
    interval, own = result.interval, _for_storage(result.storage, arithmetic)
    if not isinstance(node, Apply) or ACCURACY[node.function].ulps is None:
        return result
    if arithmetic.compute.bits == 53:  # the reference itself has rounded here, and a fused multiply-add would not
        interval = interval.stretched(arithmetic.compute.unit)
    if in_chain and not _leaves_range(interval, own.storage):
        return Operand(interval, result.storage)
    stored = own.between_steps(interval, own.storage)
    if in_chain:
        low, high = (
            np.where(_out_of_range(end, own.storage), rounded, end)
            for end, rounded in ((interval.low, stored.low), (interval.high, stored.high))
        )
        stored = stored._replace(low=low, high=high)
    return Operand(stored, result.storage)


def _leaves_range(interval: Interval, storage: Format) -> bool:
    return any(_out_of_range(end, storage).any() for end in (interval[1:2] if interval.exact else interval[1:3]))


def _out_of_range(values: Array, storage: Format) -> Array:
    size = np.abs(values)
    outside: Array = (size > storage.largest) | ((size < storage.smallest_normal) & (size > 0))
    return outside


def _converted(node: Node, operand: Operand, arithmetic: Arithmetic) -> Interval:
    """Returns an argument's interval. A constant or an integer takes the type of the step that reads it."""
    if isinstance(node, Number):
        return _constant(node, arithmetic)
    if isinstance(node, Input) and operand.storage is None:
        return arithmetic.between_steps(operand.interval, arithmetic.storage)
    return operand.interval


def _constant(number: Number, arithmetic: Arithmetic) -> Interval:
    constant = Interval.exactly(np.array([number.value]))
    single = arithmetic.narrow_steps and arithmetic.storage.bits > FLOAT32.bits
    rounded = arithmetic.between_steps(constant, FLOAT32 if single else arithmetic.storage)
    return constant if rounded.low == rounded.high else rounded


def _promoted(operands: Iterable[Operand], arithmetic: Arithmetic) -> Format | None:
    formats = {operand.storage for operand in operands if operand.storage}
    if len(formats) < 2:
        return formats.pop() if formats else None
    return arithmetic.storage if arithmetic.storage in formats else FLOAT32


def _for_storage(storage: Format | None, arithmetic: Arithmetic) -> Arithmetic:
    """Returns a step's arithmetic. As in PyTorch, it runs in its operands' type, which may be a narrower one."""
    if storage is None or storage == arithmetic.storage:
        return arithmetic
    return replace(arithmetic, compute=FLOAT32 if storage.bits < 53 else arithmetic.compute, storage=storage)


def _apply(name: str, arguments: list[Interval], arithmetic: Arithmetic) -> Interval:
    accuracy, compute = ACCURACY[name], arithmetic.compute
    values = [argument.value for argument in arguments]
    interval = Interval.exactly(FUNCTIONS[name](*values))
    exact = all(argument.exact for argument in arguments)
    if not exact:
        interval = _image(name, arguments, interval.value)
    if name == "sqrt":  # a root is never subnormal, and must not cross 0 on its way to a division
        interval = interval.stretched(2 * (accuracy.ulps or 0) * compute.unit)
    elif accuracy.ulps:
        size = np.abs(interval.value) if exact else np.fmax(np.abs(interval.low), np.abs(interval.high))
        slack = _slack(accuracy, size, values, arithmetic)
        interval = (
            _widen_keeping_sign(interval, slack) if name in ("exp", "sigmoid", "softplus") else _widen(interval, slack)
        )
    if name in ("sinh", "cosh"):  # exp(x) may overflow before it is halved
        interval = interval.or_after(lambda end: np.where(np.abs(end) > compute.largest / 2.001, end * np.inf, end))
    if name in _GATED:
        interval = _gate_at_infinity(name, interval, arguments[0], compute)
    for argument in arguments:
        interval = interval.or_nan(argument.nan)
    return interval


def _slack(accuracy: Accuracy, size: Array, arguments: list[Array], arithmetic: Arithmetic) -> Array:
    compute = arithmetic.compute
    if not size.min() >= compute.smallest_normal:  # among the subnormals, an ulp no longer shrinks
        size = size + compute.smallest_normal * (size > 0)
    slack = 2 * (accuracy.ulps or 0) * compute.unit * size
    for error in (accuracy.extra, accuracy.fast if arithmetic.fast_math else None):
        if error:
            slack += np.fmax(error(size, compute, *arguments), 0)
    if accuracy.floor_16_bit and arithmetic.storage.bits < compute.bits:
        slack += accuracy.floor_16_bit * compute.unit * (size > 0)
    return slack


def _widen(interval: Interval, slack: Array) -> Interval:
    if np.isfinite(slack.max()):
        return interval.widened(slack)
    # One end of the interval is infinite, which says nothing of the error at the other.
    ends = [np.where(np.isfinite(slack), slack, np.nan_to_num(np.abs(end)) * 2.0**-14) for end in interval[1:3]]
    return interval._replace(low=interval.low - ends[0], high=interval.high + ends[1])


def _widen_keeping_sign(interval: Interval, slack: Array) -> Interval:
    interval = _widen(interval, slack)
    return interval._replace(low=np.maximum(interval.low, 0))


def _image(name: str, arguments: list[Interval], value: Array) -> Interval:
    """Returns the range of the exact function over its arguments' intervals."""
    function, first = FUNCTIONS[name], arguments[0]
    if name in _NEVER_FALLING:
        return Interval(
            value,
            function(*(interval.low for interval in arguments)),
            function(*(interval.high for interval in arguments)),
        )
    if name in ("sin", "cos"):
        radius = np.maximum(first.high - first.value, first.value - first.low)
        change = np.fmin(radius * (np.sqrt(1 - value * value) + radius + 2.0**-25), 2)
        return Interval(value, np.maximum(value - change, -1), np.minimum(value + change, 1), np.isinf(radius))
    choices = [[interval.value] if interval.exact else [interval.low, interval.high] for interval in arguments]
    if not first.exact:
        choices[0] += [_nearest(first, turn) for turn in ACCURACY[name].turns]
    results = [function(*corner) for corner in itertools.product(*choices)]
    interval = Interval(value, functools.reduce(np.minimum, results), functools.reduce(np.maximum, results))
    if np.isnan(interval.low.max()) or name == "pow":
        results.append(value)
        interval = Interval(
            value, functools.reduce(np.fmin, results), functools.reduce(np.fmax, results), np.isnan(interval.low)
        )
    pole = _crosses_pole(name, arguments, results)
    at_pole = False
    if pole is not None and (at_pole := bool(pole.any())):
        interval = interval._replace(
            low=np.where(pole, -np.inf, interval.low), high=np.where(pole, np.inf, interval.high)
        )
    if at_pole or any(argument.gap is not None for argument in arguments):
        interval = interval._replace(gap=gap_of(interval.low, interval.high, _least_result(name, arguments, results)))
    if interval.low.min() > -np.inf:
        return interval
    anything = (interval.low == -np.inf) & (interval.high == np.inf)  # 0 * inf or 0 / 0 may lie between the corners
    return interval.or_nan(anything if interval.gap is None else anything & (interval.gap == 0))


def _least_result(name: str, arguments: list[Interval], corners: list[Array]) -> Array | float:
    """Returns the least magnitude of a step's result, where the step crosses a pole or an earlier one did."""
    first, last = arguments[0], arguments[-1]
    least: Array | float = 0.0
    if name in ("div", "reciprocal"):
        least = (first.least if name == "div" else 1) / last.most
    elif name == "mul":
        least = first.least * last.least
    elif name in ("add", "sub"):
        least = np.fmax(first.least * GAP_KEPT - last.most, last.least * GAP_KEPT - first.most)
    elif name in ("neg", "abs", "square"):
        least = first.least * (first.least if name == "square" else 1)
    elif name in ("pow", "rsqrt"):
        least = functools.reduce(np.fmin, map(np.abs, corners))
    elif name == "tan":
        least = np.where(first.high - first.low < 1, np.minimum(np.abs(corners[0]), np.abs(corners[1])), 0)
    return least


def _nearest(interval: Interval, point: float) -> Array:
    nearest: Array = np.minimum(np.maximum(interval.low, point), interval.high)
    return nearest if point else np.copysign(nearest, interval.high)  # an interval that ends at -0.0 does not hold 0.0


def _crosses_pole(name: str, arguments: list[Interval], results: list[Array]) -> Array | None:
    first, last = arguments[0], arguments[-1]
    crosses: Array | None = None
    if name in ("div", "reciprocal") and not last.exact:
        crosses = np.signbit(last.low) & ~np.signbit(last.high) & (last.low <= last.high)
    elif name == "pow" and not first.exact:
        crosses = np.signbit(first.low) & (first.low <= 0) & ~np.signbit(first.high) & (last.low < 0)
    elif name == "rsqrt":
        crosses = (first.low == 0) & np.signbit(first.low) & ~np.signbit(first.high)
    elif name == "tan":
        crosses = (results[0] > results[1]) | (first.high - first.low > 3)
    return crosses


def _gate_at_infinity(name: str, interval: Interval, x: Interval, compute: Format) -> Interval:
    """Allows NaN or 0 for x * gate(x) at -inf, as libraries differ, and an overflow before some scale down."""
    huge = compute.largest / 8 if name in ("gelu", "gelu_tanh", "hardswish") else np.inf
    if x.low.min() > -np.inf and x.high.max() < huge:
        return interval
    bottom, top = x.low == -np.inf, (x.high >= huge) & (huge < np.inf)
    low, high = (
        np.where(bottom, pick(end, 0), end) for pick, end in ((np.fmin, interval.low), (np.fmax, interval.high))
    )
    return Interval(interval.value, low, np.where(top, np.inf, high), interval.nan).or_nan(
        bottom | (top & (name != "hardswish"))
    )
