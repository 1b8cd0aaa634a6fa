"""Bounds the error of a chain of + - * / that a kernel may regroup.

Sums and products may be taken in any order, a factor may be spread over a sum, and a division may use a reciprocal.
So the error follows the magnitudes of the chain's terms, and not those of its partial results as they are written.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Apply, Node, Number

from .arithmetic import Arithmetic
from .function_errors import ACCURACY
from .interval import Interval
from .peaks import Peaks, with_overflows

_SUMS = ("add", "sub")
_LINKS = (*_SUMS, "mul", "div", "neg", "square", "reciprocal")


class Magnitudes(NamedTuple):
    """Holds the magnitudes in a part of a chain."""

    size: Array  # of its result
    total: Array  # the sum of those of its terms
    gain: Array  # the most by which its factors can magnify a partial product that has underflowed
    peaks: Callable[[], Peaks]  # They are computed only if the gain says that an overflow is near.


def is_link(node: Node) -> bool:
    """Returns whether a step joins the chain around it. A gate such as 1 + tanh(a) is one factor, never spread."""
    if not isinstance(node, Apply) or node.function not in _LINKS:
        return False
    constant = any(isinstance(argument, Number) for argument in node.arguments)
    return not (node.function in _SUMS and constant and any(map(_is_approximated, node.arguments)))


def is_square(node: Apply) -> bool:
    return node.function == "square" or (node.function == "mul" and node.arguments[0] == node.arguments[1])


def linked(node: Apply) -> tuple[Node, ...]:
    """Returns the arguments that continue a chain. A divisor, and what is squared, start chains of their own."""
    if is_square(node) or node.function == "reciprocal":
        return ()
    return node.arguments[:1] if node.function == "div" else node.arguments


def can_be_regrouped(node: Apply) -> bool:
    """Returns whether a chain can be regrouped. A single operation cannot, and a * b + c can only be fused."""
    if node.function == "div" and isinstance(numerator := node.arguments[0], Number):
        return abs(numerator.value) != 1  # PyTorch takes 3 / a as 3 * (1 / a).
    if not is_link(node) or sum(_roundings(node)) < 2:
        return False
    links = [argument for argument in linked(node) if isinstance(argument, Apply) and is_link(argument)]
    if node.function == "div" and not links:
        return False
    if node.function not in _SUMS or len(links) != 1 or links[0].function != "mul":
        return True
    operands = {*node.arguments, *links[0].arguments} - {*links}
    return len(operands) < 3 or any(isinstance(operand, Number) or is_link(operand) for operand in operands)


def with_merged_divisions(node: Node) -> Node:
    """Rewrites a / b / c as a / (b * c), and a / (b / c) as a * c / b. XLA does, and other steps then overflow."""
    if not isinstance(node, Apply):
        return node
    match Apply(node.function, tuple(map(with_merged_divisions, node.arguments))):
        case Apply("div", (Apply("div", (a, b)), Apply("div", (c, d)))):
            return Apply("div", (Apply("mul", (a, d)), Apply("mul", (b, c))))
        case Apply("div", (Apply("div", (a, b)), c)):
            return Apply("div", (a, Apply("mul", (b, c))))
        case Apply("div", (a, Apply("div", (b, c)))):
            return Apply("div", (Apply("mul", (a, c)), b))
        case unchanged:
            return unchanged


def terms_of_leaf(interval: Interval) -> Magnitudes:
    size = _largest_finite(interval)
    return Magnitudes(size, size, np.maximum(size, 1), functools.partial(Peaks.of, interval))


def terms_of_link(node: Apply, result: Interval, last: Interval, parts: Sequence[Magnitudes]) -> Magnitudes:
    """Returns a step's magnitudes, from the interval of its `last` argument and the `parts` of the linked ones."""
    if not parts:
        return terms_of_leaf(result)
    if node.function == "neg":
        return parts[0]._replace(peaks=lambda: parts[0].peaks().negated())
    size = _largest_finite(result)
    left, right = parts if node.function != "div" else (parts[0], terms_of_leaf(_reciprocal(last)))
    peaks = functools.partial(_joined_peaks, node.function, left.peaks, right.peaks)
    if node.function in _SUMS:
        return Magnitudes(size, left.total + right.total, np.maximum(left.gain, right.gain), peaks)
    # One factor is spread at a time, since a product of sums that is multiplied out in full cancels as a square does.
    total = np.maximum(left.total * right.size, left.size * right.total)
    return Magnitudes(size, total, left.gain * right.gain, peaks)


def _joined_peaks(function: str, left: Callable[[], Peaks], right: Callable[[], Peaks]) -> Peaks:
    if function not in _SUMS:
        return left().times(right())
    return left().plus(right().negated() if function == "sub" else right())


def regrouped_overflows(node: Apply, interval: Interval, terms: Magnitudes, arithmetic: Arithmetic) -> Interval:
    """Forks to what an overflow gives, where some order of the chain's steps has one."""
    storage, (additions, products) = arithmetic.storage, _roundings(node)
    limit = storage.largest / (1 + storage.unit) ** (additions + products)
    # Each addition at most doubles the number of terms, and no term passes the gain unless a factor is infinite.
    if terms.gain.max() <= math.ldexp(limit, -additions) and np.isfinite(interval.most.max()):
        return interval
    return with_overflows(interval, terms.peaks(), limit, arithmetic)


def regrouping_error(node: Apply, terms: Magnitudes, arithmetic: Arithmetic) -> Array:
    """Returns the error of all the roundings that a term can meet but the last, which is the result's own."""
    storage, (additions, products) = arithmetic.storage, _roundings(node)
    unit = 2 * storage.unit * arithmetic.rounding_ulps
    error = ((1 + unit) ** (additions + products - 1) - 1) * terms.total
    if products:
        underflow = products * storage.smallest_normal * (1 if arithmetic.flushed_subnormals else unit)
        error = np.minimum(error + underflow * terms.gain, terms.total)
    return error if np.isfinite(error.max()) else np.where(np.isfinite(error), error, 0)


def _roundings(node: Node) -> tuple[int, int]:
    """Returns the most additions, and the most products, that can round one term."""
    if not isinstance(node, Apply) or not is_link(node):
        return 0, 0
    counts = [_roundings(argument) for argument in linked(node)]
    additions, products = sum(count[0] for count in counts), [count[1] for count in counts]
    if node.function in _SUMS:
        return additions + 1, max(products)
    if node.function == "neg" or _is_power_of_two(node.arguments[-1]):
        return additions, sum(products)
    return additions, sum(products) + (node.function == "div") + (not _is_power_of_two(node.arguments[0]))


def _reciprocal(interval: Interval) -> Interval:
    """Returns the ends' reciprocals in order. Only magnitudes are used, so a pole between them does not matter."""
    value, low, high = Interval(*interval[:3]).map(np.reciprocal)[:3]
    return Interval.exactly(value) if interval.exact else Interval(value, np.minimum(low, high), np.maximum(low, high))


def _largest_finite(interval: Interval) -> Array:
    """Returns the largest finite magnitude. An infinite end stays infinite whatever is added, and needs no room."""
    if np.isfinite((most := interval.most).max()):
        return most
    return functools.reduce(np.maximum, (np.where(np.isfinite(part), np.abs(part), 0) for part in interval[:3]))


def _is_approximated(node: Node) -> bool:
    return isinstance(node, Apply) and node.function not in _LINKS and bool(ACCURACY[node.function].ulps)


def _is_power_of_two(node: Node) -> bool:
    return isinstance(node, Number) and abs(math.frexp(node.value)[0]) == 0.5
