"""Carries an interval through an expression by interval arithmetic.

Unlike a derivative, an interval stays right across floor's steps, a pole, the end of a domain and an overflow.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import COMPARISONS, Apply, Input, Node, Number, is_comparison, walk

from .arithmetic import Arithmetic
from .branches import ZERO, compare, sign, whole_numbers
from .chains import (
    Magnitudes,
    can_be_regrouped,
    is_link,
    is_square,
    linked,
    regrouped_overflows,
    regrouping_error,
    terms_of_leaf,
    terms_of_link,
    with_merged_divisions,
)
from .formats import FLOAT32, Format
from .formulas import FORMULAS, USUAL_STEPS
from .function_errors import ACCURACY, Accuracy
from .functions import FUNCTIONS
from .interval import GAP_KEPT, Forks, Interval, gap_of, select
from .paths import MainPath, Path, least_ratio

_GATED = ("silu", "mish", "gelu", "gelu_tanh", "hardswish")
_TO_WHOLE_NUMBERS = ("floor", "ceil", "round", "trunc")
_NEVER_FALLING = ("relu", "min", "max", "clip", *_TO_WHOLE_NUMBERS)
_NEVER_NEGATIVE = ("exp", "exp2", "erfc", "sigmoid", "hardsigmoid", "softplus")
_POLES_AT_ZERO = {"div": 1, "reciprocal": 0, "rsqrt": 0, "pow": 0, "log": 0, "log2": 0}  # Each names an argument.


class Operand(NamedTuple):
    interval: Interval
    storage: Format | None  # in which an unfused kernel would keep it; None for a constant or an integer
    cast: Format | None = None  # A kernel may convert this input to that format as it reads it.
    flushable: bool = False  # This input's format has values that are subnormal in the compute type.

    def read(self, arithmetic: Arithmetic) -> "Operand":
        if self.cast:
            return Operand(arithmetic.between_steps(self.interval, self.cast), self.storage)
        return Operand(arithmetic.flushed(self.interval), self.storage) if self.flushable else self


def expression_interval(tree: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Interval:
    """Returns the interval on the main path, with forks that lead to the others."""
    shape, path = np.broadcast_shapes(*(operand.interval.value.shape for operand in inputs)), main_path(tree)

    def on_path(offsets: Array, other: Path) -> Interval:
        index = np.unravel_index(offsets, shape)
        chosen = [each._replace(interval=_broadcast(each.interval, shape).take(index)) for each in inputs]
        interval = _result(tree, chosen, replace(arithmetic, path=other))
        return _broadcast(arithmetic.as_output(interval), offsets.shape)

    interval = _broadcast(_result(tree, inputs, replace(arithmetic, path=path)), shape)
    if path.forked is None:
        return interval
    offsets = np.where(path.forked, np.arange(math.prod(shape)).reshape(shape), -1)
    return interval._replace(forks=Forks(offsets, functools.partial(least_ratio, on_path, path.has_pole)))


def main_path(tree: Node) -> MainPath:
    return MainPath(has_pole=any(map(_has_pole, walk(tree))))


def _has_pole(node: Node) -> bool:
    if not isinstance(node, Apply) or node.function not in _POLES_AT_ZERO:
        return False
    last = node.arguments[-1]
    if node.function == "pow" and isinstance(last, Number) and last.value >= 1:
        return False
    return not isinstance(node.arguments[_POLES_AT_ZERO[node.function]], Number)


def _result(tree: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Interval:
    inputs, forms = [operand.read(arithmetic) for operand in inputs], dict.fromkeys((tree, with_merged_divisions(tree)))
    interval = arithmetic.path.either(
        [functools.partial(_formula_interval, form, inputs, arithmetic) for form in forms]
    )
    wider = arithmetic.output.bits > arithmetic.compute.bits
    return arithmetic.rounded(interval, arithmetic.compute) if wider else interval


def _broadcast(interval: Interval, shape: tuple[int, ...]) -> Interval:
    return interval.map(lambda part: part if part.shape == shape else np.broadcast_to(part, shape))


def step_result(node: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Operand:
    """Returns a node's result before it is rounded."""
    if isinstance(node, Input):
        return inputs[node.index]
    if isinstance(node, Number):
        return Operand(Interval.exactly(np.array([node.value])), None)
    if not can_be_regrouped(node):
        operands = {child: step_argument(child, inputs, arithmetic) for child in dict.fromkeys(node.arguments)}
        return _step(node, _converted(node, operands, arithmetic), arithmetic)
    (interval, storage, *_), terms = _chain(node, inputs, arithmetic)
    own = _for_storage(storage, arithmetic)
    return Operand(regrouped_overflows(node, interval.widened(regrouping_error(node, terms, own)), terms, own), storage)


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
    operands = _converted(node, operands, arithmetic)
    result = _step(node, operands, arithmetic)
    parts = [links[child][1] if child in links else terms_of_leaf(operands[child].interval) for child in linked(node)]
    return result, terms_of_link(node, result.interval, operands[node.arguments[-1]].interval, parts)


def _step(node: Apply, operands: Mapping[Node, Operand], arithmetic: Arithmetic) -> Operand:
    storage = _storage_of(node, operands, arithmetic)
    own, intervals = _for_storage(storage, arithmetic), [operands[child].interval for child in node.arguments]
    if node.function in COMPARISONS:
        return Operand(whole_numbers(compare(node.function, *intervals), own.path), None)
    formulas = [functools.partial(_as_written, node, intervals, own)]
    if steps := USUAL_STEPS.get((node.function, *node.arguments[1:])):
        formulas.append(functools.partial(_formula_interval, steps, [operands[node.arguments[0]]], arithmetic))
    if arithmetic.narrow_steps and node.function in FORMULAS:
        # These steps have the storage type's precision but not its range, because an overflow is no imprecision.
        roomy = (
            own if own.overflowing_steps else replace(own, storage=replace(own.storage, largest=own.compute.largest))
        )
        arguments = [Operand(argument, roomy.storage) for argument in intervals]
        formulas += [functools.partial(_formula_interval, each, arguments, roomy) for each in FORMULAS[node.function]]
    return Operand(own.path.either(formulas), storage)


def _as_written(node: Apply, arguments: list[Interval], arithmetic: Arithmetic) -> Interval:
    if is_square(node):
        return _apply("square", arguments[:1], arithmetic)
    interval = _apply(node.function, arguments, arithmetic)
    for child, mask in zip(node.arguments, arguments, strict=True):
        if node.function == "mul" and is_comparison(child):  # XLA selects by a mask, so that 0 * inf is 0.
            interval = arithmetic.path.or_value(interval, (mask.low == 0) & interval.may_be_nan, 0.0)
    return interval


def _formula_interval(formula: Node, arguments: Sequence[Operand], arithmetic: Arithmetic) -> Interval:
    return step_result(formula, arguments, arithmetic).interval


def _stored(node: Node, result: Operand, arithmetic: Arithmetic, in_chain: bool = False) -> Operand:
    """Widens a result for being stored. Inside a chain, only an overflow or an underflow is left to allow for."""
    interval, own = result.interval, _for_storage(result.storage, arithmetic)
    if not isinstance(node, Apply) or ACCURACY[node.function].ulps is None:
        return result
    if arithmetic.compute.bits == 53:  # the reference itself has rounded here, and a fused multiply-add would not
        interval = interval.stretched(arithmetic.compute.unit)
    if not in_chain:
        return Operand(own.between_steps(interval, own.storage), result.storage)
    outside = _out_of_range(interval.low, own.storage)
    outside = outside if interval.exact else outside | _out_of_range(interval.high, own.storage)
    if outside.any():
        interval = select(outside, own.between_steps(interval, own.storage), interval)
    return Operand(interval, result.storage)


def _out_of_range(values: Array, storage: Format) -> Array:
    size = np.abs(values)
    outside: Array = (size > storage.largest) | ((size < storage.smallest_normal) & (size > 0))
    return outside


def _converted(node: Apply, operands: Mapping[Node, Operand], arithmetic: Arithmetic) -> dict[Node, Operand]:
    """Lets each constant and each integer input take the type of the step that reads it."""
    own, converted = _for_storage(_storage_of(node, operands, arithmetic), arithmetic), dict(operands)
    for child, (interval, storage, *_) in operands.items():
        if isinstance(child, Number):
            converted[child] = Operand(_constant(interval, own), None)
        elif isinstance(child, Input) and storage is None:
            converted[child] = Operand(_integer(interval, own), None)
    return converted


def _constant(constant: Interval, arithmetic: Arithmetic) -> Interval:
    single = arithmetic.narrow_steps and arithmetic.storage.bits > FLOAT32.bits
    rounded = arithmetic.between_steps(constant, FLOAT32 if single else arithmetic.storage)
    return Interval.exactly(rounded.value) if np.array_equal(rounded.low, rounded.high) else rounded


def _integer(interval: Interval, arithmetic: Arithmetic) -> Interval:
    if arithmetic.compute.bits == 53:  # The reference has rounded a large 64-bit integer, and a comparison need not.
        interval = select(interval.most >= 2.0**53, interval.stretched(arithmetic.compute.unit), interval)
    return arithmetic.between_steps(interval, arithmetic.storage)


def _storage_of(node: Apply, operands: Mapping[Node, Operand], arithmetic: Arithmetic) -> Format | None:
    deciding = node.arguments[1:] if node.function == "where" else node.arguments
    return _promoted([operands[child] for child in deciding], arithmetic)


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
    accuracy, compute, path = ACCURACY[name], arithmetic.compute, arithmetic.path
    if name == "where":
        return _where(path, *arguments)
    if name == "sign":
        return whole_numbers(sign(*arguments), path)
    values = [argument.value for argument in arguments]
    interval = Interval.exactly(FUNCTIONS[name](*values))
    exact = all(argument.exact for argument in arguments)
    if not exact:
        interval = _image(name, arguments, interval.value)
    if name == "sqrt":  # a root is never subnormal, and must not cross 0 on its way to a division
        interval = interval.stretched(2 * (accuracy.ulps or 0) * compute.unit)
        if not exact:  # An argument that spans 0 may be -0.0, whose root is -0.0.
            interval = interval._replace(low=np.copysign(interval.low, arguments[0].low))
    elif accuracy.ulps:
        size = np.abs(interval.value) if exact else np.fmax(np.abs(interval.low), np.abs(interval.high))
        slack = _slack(accuracy, size, values, arithmetic)
        interval = _widen_keeping_sign(interval, slack) if name in _NEVER_NEGATIVE else _widen(interval, slack)
    if name in ("sinh", "cosh"):  # exp(x) may overflow before it is halved
        halved = interval.or_after(lambda end: np.where(np.abs(end) > compute.largest / 2.001, end * np.inf, end))
        interval = path.rounded(interval, halved)
    if name in _GATED:
        interval = _gate_at_infinity(name, interval, arguments[0], arithmetic)
    if name in _TO_WHOLE_NUMBERS:
        interval = whole_numbers(interval, path)
    if name == "mul" and not (exact or interval.low.min() > -np.inf):
        interval = _infinite_product(path, interval, *arguments)
    for argument in arguments:
        interval = interval.or_nan(argument.nan)
    return interval


def _where(path: Path, condition: Interval, chosen: Interval, other: Interval) -> Interval:
    holds = whole_numbers(compare("ne", condition, ZERO), path)
    interval = select(holds.value > 0, chosen, other)
    if holds.exact or not (either := holds.low < holds.high).any():
        return interval
    return select(either, interval.or_in(chosen).or_in(other), interval)


def _infinite_product(path: Path, interval: Interval, left: Interval, right: Interval) -> Interval:
    """Leaves no finite result where an infinity meets a factor that may have either sign."""
    either_sign = (np.maximum(left.least, right.least) == np.inf) & (interval.low < interval.high)
    interval = select(either_sign, Interval.exactly(interval.value).or_nan(either_sign), interval)
    return path.or_value(path.or_value(interval, either_sign, np.inf), either_sign, -np.inf)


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
    if name == "div" and pole is not None:  # Dividing 0 gives 0 or NaN, however near the pole.
        interval, pole = interval.or_nan(pole & (first.least == 0)), pole & (first.most > 0)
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


def _gate_at_infinity(name: str, interval: Interval, x: Interval, arithmetic: Arithmetic) -> Interval:
    """Allows NaN or 0 for x * gate(x) at -inf, as libraries differ, and an overflow before some scale down."""
    huge = arithmetic.compute.largest / 8 if name in ("gelu", "gelu_tanh", "hardswish") else np.inf
    if x.low.min() > -np.inf and x.high.max() < huge:
        return interval
    bottom, top = x.low == -np.inf, (x.high >= huge) & (huge < np.inf)
    low, high = (
        np.where(bottom, pick(end, 0), end) for pick, end in ((np.fmin, interval.low), (np.fmax, interval.high))
    )
    interval = Interval(interval.value, low, high, interval.nan).or_nan(bottom | (top & (name != "hardswish")))
    return arithmetic.path.or_value(interval, top, np.inf)
