"""Recognises fast approximations of functions, by errors within their documented limits."""

from dataclasses import replace

import numpy as np

from kernelproof._expression import Apply, walk

from ..causes import Cause
from ..findings import imprecise
from ..formats import FLOAT32
from ..function_errors import ACCURACY
from .failure import Failure

_LOOSE_NEAR_ZERO = {"log", "log1p", "expm1", "sin", "cos", "tan", "sinh", "asinh", "acosh", "atanh", "softplus"}


def fast_math(failure: Failure) -> Cause | None:
    arithmetic, tree = failure.subject.arithmetic, failure.signature.tree
    names = {node.function for node in walk(tree) if isinstance(node, Apply)} if tree else set()
    fast, cheaper = sorted(name for name in names if ACCURACY[name].fast), replace(arithmetic, fast_math=True)
    if not fast or arithmetic.compute != FLOAT32:
        return None
    sample = failure.sample
    lenient = sample.under(failure.subject.under(cheaper))
    stats = failure.scan.stats
    # A few large errors are no approximation's, unless its bound is loose at a few inputs only: near a zero.
    loose_everywhere = np.mean((lenient.width > 8 * sample.width)[sample.typical]) > 0.5
    near_zeros = not loose_everywhere and not _LOOSE_NEAR_ZERO.isdisjoint(fast)
    slight = stats.max_bound_ratio < (5 if stats.mismatches > 3 else 1.4)
    common = stats.mismatches >= max(failure.actual.size / 50, min(4, failure.actual.size / 2))
    # Where an approximation's error would swamp the value, it cannot have left some such values exact.
    swamped = lenient.width > np.maximum(np.abs(sample.expected) / 2, 8 * sample.width)
    spared = np.count_nonzero(swamped & ~sample.bad & (sample.expected != 0))
    if spared >= 8 and swamped[sample.bad].mean() > 0.5 and np.all(sample.actual[sample.bad & swamped]):
        return None
    if lenient.bad.sum() > 0.1 * sample.bad.sum() or not (common or slight or near_zeros):
        return None
    message = f"The errors are within those of a fast approximation of {' or '.join(fast)}, such as a GPU's own."
    return Cause(imprecise("fast_math", message, functions=fast), cheaper)
