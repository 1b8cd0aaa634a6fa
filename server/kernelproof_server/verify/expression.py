"""Carries a band through an expression by interval arithmetic.

Unlike a derivative, an interval stays right across floor's steps, a pole, the end of a domain and an overflow.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Apply, Input, Node, Number, parse

from ..reference.elementwise import FUNCTIONS
from .arithmetic import Arithmetic
from .band import Band
from .formats import FLOAT32, Format
from .function_errors import ACCURACY, Accuracy

_GATED = ("silu", "mish", "gelu", "gelu_tanh", "hardswish")
_NEVER_FALLING = ("relu", "min", "max", "clip", "floor", "ceil")

# PyTorch takes these in steps, rounding between them.
_IN_STEPS: dict[tuple[object, ...], Node] = {
    call: parse("expression", steps, "a")
    for call, steps in {
        ("rsqrt",): "1 / sqrt(a)",
        ("pow", Number(-0.5)): "1 / sqrt(a)",
        ("pow", Number(0.5)): "sqrt(a)",
        ("pow", Number(3.0)): "square(a) * a",
        ("pow", Number(-2.0)): "1 / square(a)",
    }.items()
}


class Operand(NamedTuple):
    band: Band
    storage: Format | None  # in which an unfused kernel would keep it; None for a constant


def expression_band(tree: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Band:
    band = step_result(tree, inputs, arithmetic).band
    if arithmetic.output.bits > arithmetic.compute.bits:
        band = band.or_after(arithmetic.compute.round)
    shape = np.broadcast_shapes(*(operand.band.value.shape for operand in inputs))
    return band.map(lambda part: part if part.shape == shape else np.broadcast_to(part, shape))


def step_result(node: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Operand:
    """A node's result before it is rounded."""
    if isinstance(node, Input):
        return inputs[node.index]
    if isinstance(node, Number):
        return Operand(_constant(node, arithmetic), None)
    operands = {child: step_argument(child, inputs, arithmetic) for child in node.arguments}
    storage = _promoted({operand.storage for operand in operands.values() if operand.storage}, arithmetic)
    own = _for_storage(storage, arithmetic)
    bands = [_constant(child, own) if isinstance(child, Number) else operands[child].band for child in node.arguments]
    band = _apply(node.function, bands, own)
    if steps := _IN_STEPS.get((node.function, *node.arguments[1:])):
        other = step_result(steps, [operands[node.arguments[0]]], arithmetic).band
        either = Band(band.value, np.fmin(band.low, other.low), np.fmax(band.high, other.high), band.nan)
        band = either.or_nan(np.isnan(other.value)).or_nan(other.nan)
    return Operand(band, storage)


def step_argument(node: Node, inputs: Sequence[Operand], arithmetic: Arithmetic) -> Operand:
    """A node's result as the next step may see it."""
    band, storage = step_result(node, inputs, arithmetic)
    if not isinstance(node, Apply) or ACCURACY[node.function].ulps is None:
        return Operand(band, storage)
    if arithmetic.compute.bits == 53:  # the reference itself has rounded here, and a fused multiply-add would not
        band = band.stretched(arithmetic.compute.unit)
    own = _for_storage(storage, arithmetic)
    return Operand(own.between_steps(band, own.storage), storage)


def _constant(number: Number, arithmetic: Arithmetic) -> Band:
    constant = Band.exactly(np.array([number.value]))
    rounded = arithmetic.between_steps(constant, arithmetic.storage)
    return constant if rounded.low == rounded.high else rounded


def _promoted(formats: set[Format], arithmetic: Arithmetic) -> Format | None:
    if len(formats) < 2:
        return formats.pop() if formats else None
    return arithmetic.storage if arithmetic.storage in formats else FLOAT32


def _for_storage(storage: Format | None, arithmetic: Arithmetic) -> Arithmetic:
    """As in PyTorch, a step runs in the type of its own operands, which may be narrower than the problem's."""
    if storage is None or storage == arithmetic.storage:
        return arithmetic
    return replace(arithmetic, compute=FLOAT32 if storage.bits < 53 else arithmetic.compute, storage=storage)


def _apply(name: str, arguments: list[Band], arithmetic: Arithmetic) -> Band:
    accuracy, compute = ACCURACY[name], arithmetic.compute
    values = [argument.value for argument in arguments]
    band = Band.exactly(FUNCTIONS[name](*values))
    exact = all(argument.exact for argument in arguments)
    if not exact:
        band = _image(name, arguments, band.value)
    if name == "sqrt":  # a root is never subnormal, and must not cross 0 on its way to a division
        band = band.stretched(2 * (accuracy.ulps or 0) * compute.unit)
    elif accuracy.ulps:
        size = np.abs(band.value) if exact else np.fmax(np.abs(band.low), np.abs(band.high))
        slack = _slack(accuracy, size, values, arithmetic)
        band = _widen_keeping_sign(band, slack) if name in ("exp", "sigmoid", "softplus") else _widen(band, slack)
    if name in ("sinh", "cosh"):  # exp(x) may overflow before it is halved
        band = band.or_after(lambda end: np.where(np.abs(end) > compute.largest / 2.001, end * np.inf, end))
    if name in _GATED:
        band = _gate_at_infinity(name, band, arguments[0], compute)
    for argument in arguments:
        band = band.or_nan(argument.nan)
    return band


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


def _widen(band: Band, slack: Array) -> Band:
    if np.isfinite(slack.max()):
        return band.widened(slack)
    # One end of the band is infinite, which says nothing of the error at the other.
    ends = [np.where(np.isfinite(slack), slack, np.nan_to_num(np.abs(end)) * 2.0**-14) for end in band[1:3]]
    return band._replace(low=band.low - ends[0], high=band.high + ends[1])


def _widen_keeping_sign(band: Band, slack: Array) -> Band:
    band = _widen(band, slack)
    return band._replace(low=np.maximum(band.low, 0))


def _image(name: str, arguments: list[Band], value: Array) -> Band:
    """Every result of the exact function on arguments within their bands."""
    function, first = FUNCTIONS[name], arguments[0]
    if name in _NEVER_FALLING:
        return Band(value, function(*(band.low for band in arguments)), function(*(band.high for band in arguments)))
    if name in ("sin", "cos"):
        radius = np.maximum(first.high - first.value, first.value - first.low)
        change = np.fmin(radius * (np.sqrt(1 - value * value) + radius + 2.0**-25), 2)
        return Band(value, np.maximum(value - change, -1), np.minimum(value + change, 1), np.isinf(radius))
    choices = [[band.value] if band.exact else [band.low, band.high] for band in arguments]
    if not first.exact:
        choices[0] += [_nearest(first, turn) for turn in ACCURACY[name].turns]
    results = [function(*corner) for corner in itertools.product(*choices)]
    band = Band(value, functools.reduce(np.minimum, results), functools.reduce(np.maximum, results))
    if np.isnan(band.low.max()) or name == "pow":
        results.append(value)
        band = Band(value, functools.reduce(np.fmin, results), functools.reduce(np.fmax, results), np.isnan(band.low))
    pole = _crosses_pole(name, arguments, results)
    if pole is not None and pole.any():
        band = band._replace(low=np.where(pole, -np.inf, band.low), high=np.where(pole, np.inf, band.high))
    if band.low.min() > -np.inf:
        return band
    return band.or_nan((band.low == -np.inf) & (band.high == np.inf))  # 0 * inf or 0 / 0 may lie between the corners


def _nearest(band: Band, point: float) -> Array:
    nearest: Array = np.minimum(np.maximum(band.low, point), band.high)
    return nearest if point else np.copysign(nearest, band.high)  # a band that ends at -0.0 does not hold 0.0


def _crosses_pole(name: str, arguments: list[Band], results: list[Array]) -> Array | None:
    first, last = arguments[0], arguments[-1]
    crosses: Array | None = None
    if name in ("div", "reciprocal") and not last.exact:
        crosses = np.signbit(last.low) & ~np.signbit(last.high) & (last.low < last.high)
    elif name == "pow" and not first.exact:
        crosses = (first.low < 0) & ~np.signbit(first.high) & (last.low < 0)
    elif name == "tan":
        crosses = (results[0] > results[1]) | (first.high - first.low > 3)
    return crosses


def _gate_at_infinity(name: str, band: Band, x: Band, compute: Format) -> Band:
    """x * gate(x) is inf * 0 at -inf, where libraries give NaN or 0. Some overflow before they scale down."""
    huge = compute.largest / 8 if name in ("gelu", "gelu_tanh", "hardswish") else np.inf
    if x.low.min() > -np.inf and x.high.max() < huge:
        return band
    bottom, top = x.low == -np.inf, (x.high >= huge) & (huge < np.inf)
    low, high = (np.where(bottom, pick(end, 0), end) for pick, end in ((np.fmin, band.low), (np.fmax, band.high)))
    return Band(band.value, low, np.where(top, np.inf, high), band.nan).or_nan(bottom | (top & (name != "hardswish")))
