"""Recognises fast approximations of functions.

Their errors are within documented limits, but so is any faint noise. Unlike noise, they are a function of the
argument, so that close arguments get close errors; or they run up to the limit, and stop there.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._expression import Apply, walk

from ...arrays.picking import spread
from ...arrays.quantiles import median, quantile
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample, sample_size
from ...families.expectation import Expectation
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import FLOAT32
from ...numerics.function_errors import ACCURACY, SFU
from ...numerics.functions import evaluate
from ..failure import Failure
from ..input_range import InputRange
from ..steps import slight_changes
from .precision import Precision

_PAIRS = 64
_FEW, _DENSE = 128, 512  # errors: too few to have a shape, and enough to have close arguments


class FastMath(Precision):
    kind = "fast_math"

    def reproduced(self) -> Cause | None:
        """Tries an allowed approximation before the known mistakes, since it may look like a slight one."""
        slight = self.allowed and self.failure.scan.stats.max_bound_ratio < 16
        if not slight or self.failure.first_fit(slight_changes(self.failure)):
            return None
        return fast_math(self.failure, proven=self.failure.sample.few_distinct)

    def resembled(self) -> Cause | None:
        return fast_math(self.failure)

    def allowance(self) -> Arithmetic | None:
        return replace(self.arithmetic, fast_math=True) if self.arithmetic.compute == FLOAT32 else None


def fast_math(failure: Failure, proven: bool = False) -> Cause | None:
    """Finds a fast approximation. `proven` says that the errors are already known not to be random noise."""
    arithmetic, steps = failure.expectation.arithmetic, _approximable(failure)
    if not steps or arithmetic.compute != FLOAT32:
        return None
    cheaper = failure.expectation.under(replace(arithmetic, fast_math=True))
    if failure.sample.under(cheaper).bad.sum() > 0.1 * failure.sample.bad.sum():
        return None
    if not proven and not _looks_approximated(failure, cheaper, steps):
        return None
    names = sorted({step.function for step in steps})
    message = f"The errors are those of a fast approximation of {' or '.join(names)}, such as a GPU's own."
    details: dict[str, Any] = {"functions": names}
    if shared := InputRange(failure).shared:
        message += f" They exceed the usual bound {shared.where}."
        details |= {"input": shared.quantity.name, **shared.details}
    return Cause(imprecise("fast_math", message, **details), cheaper.arithmetic)


def has_arguments_of_its_own(failure: Failure, offsets: Array, in_part: Callable[[Array], Array]) -> bool:
    """Returns whether the arguments closest to those at the offsets all lie in one part, as on sorted data.

    Then the other parts do not show what the approximation does there.
    """
    expectation, offsets = failure.expectation, offsets[spread(len(offsets), 32)]
    others = np.setdiff1d(spread(failure.actual.size, sample_size(expectation, 4096)), offsets)
    inputs = expectation.expression_inputs(np.unravel_index(np.concatenate([offsets, others]), failure.actual.shape))
    inside = in_part(others)
    for step in _approximable(failure)[:4] if offsets.size and others.size else ():
        argument = np.broadcast_to(evaluate(step.arguments[0], inputs), len(offsets) + len(others))
        distances = np.fmin(np.abs(argument[: len(offsets), None] - argument[len(offsets) :]), np.inf)
        closest = distances == distances.min(axis=1, keepdims=True)
        if np.mean((closest & inside).sum(axis=1) / closest.sum(axis=1)) > 0.6 + 0.4 * inside.mean():
            return True
    return False


def _approximable(failure: Failure) -> list[Apply]:
    tree = failure.signature.tree
    return [node for node in walk(tree) if isinstance(node, Apply) and ACCURACY[node.function].fast] if tree else []


def _looks_approximated(failure: Failure, cheaper: Expectation, steps: list[Apply]) -> bool:
    sample = failure.larger_sample
    if is_erratic(sample):
        return False
    if _have_cancelled(sample) or _reaches_limit(sample, sample.under(cheaper)):
        return True
    inputs = failure.expectation.expression_inputs(sample.index)
    return any(_errors_follow_argument(sample, evaluate(step.arguments[0], inputs)) for step in steps[:4])


def _have_cancelled(sample: Sample) -> bool:
    """Returns whether the last bits of many mismatches are all 0, as in a difference of two values near 1."""
    values = np.unique(sample.actual[sample.bad & np.isfinite(sample.actual)])
    return len(values) >= 12 and not (values / sample.output.ulp(values) % 4).any()


def is_erratic(sample: Sample) -> bool:
    """Returns whether elements with equal expected values got different results."""
    order = np.argsort(sample.expected)
    expected, actual, bad = sample.expected[order], sample.actual[order], sample.bad[order]
    twins = (expected[1:] == expected[:-1]) & (expected[1:].astype(np.float32) != expected[1:])  # not saturated
    twins &= bad[1:] | bad[:-1]
    return bool(np.count_nonzero(twins & (actual[1:] != actual[:-1])) > max(np.count_nonzero(twins) / 2, 1))


def _errors_follow_argument(sample: Sample, argument: Array) -> bool:
    """Returns whether the mismatches' errors recur at the closest other arguments, too often for chance."""
    argument = np.broadcast_to(argument, sample.actual.shape)
    order = np.argsort(argument)
    argument, bad = argument[order], sample.bad[order]
    pairs = np.flatnonzero((bad[1:] | bad[:-1]) & np.isfinite(sample.error[order][1:] + sample.error[order][:-1]))
    pairs = pairs[np.argsort(np.diff(argument)[pairs], kind="stable")]
    # A step after the function may scale its error, or add to its value.
    for errors in (sample.error[order], (sample.error / sample.expected)[order]):
        one, other = errors[pairs], errors[pairs + 1]
        alike = np.abs(one - other) < 0.5 * np.maximum(np.abs(one), np.abs(other))
        for count in {min(len(pairs), most) for most in (_PAIRS // 4, _PAIRS)}:
            if count >= 6 and np.mean(alike[:count]) >= 0.25 + 1.8 / math.sqrt(count):  # a fifth are alike by chance
                return True
    return False


def _reaches_limit(sample: Sample, lenient: Sample) -> bool:
    shares = np.abs(sample.error) / lenient.width
    telling = sample.typical & (lenient.width > 4 * sample.width) & np.isfinite(shares)
    finite = sample.bad & np.isfinite(shares)
    limit = median(lenient.width[finite])
    if SFU / 2 <= limit <= 4 * SFU or limit <= 16 * median(sample.width[finite]):  # too faint to have a shape
        return quantile(shares[finite], 0.9) > 1 / 32 and _fails_where_exposed(sample, lenient)
    if (count := int(np.count_nonzero(telling))) < _FEW:
        return False
    decile, most = quantile(shares[telling], 0.9), float(shares[telling].max())
    if count >= _DENSE:  # close arguments would show an approximation that stays beneath its limit
        return decile >= 0.38 and most >= 0.9
    without_tail = most < 0.45 * math.sqrt(2 * math.log(count)) * decile
    return decile >= 0.5 or (decile >= 0.38 and without_tail)


def _fails_where_exposed(sample: Sample, lenient: Sample) -> bool:
    """Returns whether most values fail where the approximation's limit is far above the bound, as they must."""
    exposed = sample.typical & (lenient.width > 64 * sample.width) & (sample.expected != 0)
    return bool(np.count_nonzero(exposed) < 8 or sample.bad[exposed].mean() > 0.5)
