"""Gives the intervals of the steps that jump: comparisons, `sign`, and roundings to whole numbers."""

import numpy as np

from .functions import FUNCTIONS
from .interval import Interval, select
from .paths import Path

ZERO = Interval.exactly(np.zeros(1))


def compare(name: str, left: Interval, right: Interval) -> Interval:
    """Returns 1 where a comparison holds and 0 where it does not, or both where its sides' intervals overlap."""
    function = FUNCTIONS[name]
    value = function(left.value, right.value)
    if left.exact and right.exact and left.nan is None and right.nan is None:
        return Interval.exactly(value)
    # The sides differ least and most at these ends, and are equal where they overlap.
    ends = function(left.low, right.high), function(left.high, right.low)
    if_equal, if_nan = float(name in ("le", "ge", "eq")), float(name == "ne")
    results = [*ends, np.where((left.low <= right.high) & (right.low <= left.high), if_equal, value)]
    results += [np.where(side.nan, if_nan, value) for side in (left, right) if side.nan is not None]
    low = high = value
    for result in results:
        low, high = np.minimum(low, result), np.maximum(high, result)
    return Interval(value, low, high)


def sign(x: Interval) -> Interval:
    """Returns 0 for NaN, as PyTorch does, but admits the NaN that NumPy, JAX and ONNX Runtime give."""
    positive, negative = compare("gt", x, ZERO), compare("lt", x, ZERO)
    signs = Interval(positive.value - negative.value, positive.low - negative.high, positive.high - negative.low)
    return signs.or_nan(x.may_be_nan)


def whole_numbers(interval: Interval, path: Path) -> Interval:
    """Forks to each whole number of an interval that holds two or three, so that nothing between them passes."""
    if interval.exact:
        return interval
    value, low, high = interval[:3]
    few = (low < high) & (high - low <= 2)
    if not few.any():
        return interval
    result = select(few, Interval(value, value, value, interval.nan), interval)
    for other, exists in ((low, few), (high, few), (low + 1, high - low == 2)):
        result = path.or_value(result, exists & (other != value), other)
    return result
