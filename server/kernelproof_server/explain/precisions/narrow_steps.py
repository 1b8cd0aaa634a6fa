"""Recognises a named function that was taken in steps, with their results or constants rounded to a narrower type.

Its bound holds only what those roundings do to each argument, so noise or a common factor of that size falls outside.
"""

from dataclasses import replace

import numpy as np

from kernelproof._expression import Apply, Node, walk
from kernelproof._report import Finding

from ...compare.causes import Cause
from ...compare.findings import imprecise, wrong
from ...numerics.arithmetic import Arithmetic
from ...numerics.formats import FLOAT16, FLOAT32, format_of
from ...numerics.formulas import FORMULAS
from ..failure import Failure
from .fast_math import fast_math, is_erratic
from .precision import Precision

_MOST_LEFT = 0.1  # of the sampled mismatches, which a fault beside the narrow steps may account for
_LEAST_SHARE = 2.0**-8  # of their bounds: errors that are all smaller come from no rounding of that size


class NarrowSteps(Precision):
    kind = "narrow_steps"

    def resembled(self) -> Cause | None:
        return _narrow_steps(self.failure)

    def allowance(self) -> Arithmetic:
        return replace(self.arithmetic, narrow_steps=True)

    def outweighs(self, mistakes: list[Finding]) -> bool:
        """Outweighs a fitted constant, and a common factor that is under one rounding or that few values fit."""
        sample = self.failure.sample
        by_chance = all(
            each.details.get("parameter") == "constant"
            or (each.kind == "scale" and (sample.few_distinct or abs(each.details["factor"] - 1) < sample.output.unit))
            for each in mistakes
        )
        return by_chance and self.resembled() is not None


def _narrow_steps(failure: Failure) -> Cause | None:
    tree, arithmetic, stats = failure.signature.tree, failure.expectation.arithmetic, failure.scan.stats
    if tree is None:
        return None
    cheaper = replace(arithmetic, narrow_steps=True)
    sample, lenient = failure.sample, failure.sample.under(failure.expectation.under(cheaper))
    if lenient.bad.sum() > _MOST_LEFT * sample.bad.sum():
        return None
    if (np.abs(sample.error) < _LEAST_SHARE * lenient.width)[sample.bad].all():
        return None
    misrounded = stats.count - sum(list(stats.ulp_histogram.values())[:2])
    if failure.lone and (misrounded <= stats.mismatches or arithmetic.storage.bits > FLOAT32.bits):
        return None  # narrow steps would have moved other results too
    if is_erratic(failure.larger_sample):
        return None
    if arithmetic.storage.bits < FLOAT16.bits and fast_math(failure):  # an approximation errs less than such a step
        return None
    names = _functions_in_steps(tree)
    where = " or ".join(names) or "the expression"
    specs = (*failure.signature.inputs, *failure.signature.outputs)
    narrowest = min((format_of(spec.dtype) for spec in specs if spec), key=lambda each: each.bits)
    narrow, what = (narrowest, "steps") if narrowest.bits <= FLOAT32.bits else (FLOAT32, "constants")
    message = f"The output matches {where} with its inner {what} rounded to {narrow.name}."
    return Cause(imprecise("narrow_steps", message, functions=names, precision=narrow.name), cheaper)


def overflowing_steps(failure: Failure) -> Finding | None:
    """Finds a step that overflows and leaves a result of 0, as float16's 1 / (1 + exp(-a)) does below -11.09."""
    tree, sample = failure.signature.tree, failure.sample
    if tree is None or not (sample.bad & (sample.actual == 0)).any():
        return None
    narrow = replace(failure.expectation.arithmetic, narrow_steps=True)
    left = sample.under(failure.expectation.under(narrow))
    if not (lost := left.bad & (sample.actual == 0)).any():
        return None
    if left.under(failure.expectation.under(replace(narrow, overflowing_steps=True))).bad.any():
        return None
    names, due = _functions_in_steps(tree), max(sample.expected[lost], key=abs)
    message = f"A step inside {' or '.join(names)} overflows, which gives 0 for results as large as {due:.3g}."
    return wrong("overflow", message, functions=names)


def _functions_in_steps(tree: Node) -> list[str]:
    return sorted({node.function for node in walk(tree) if isinstance(node, Apply)} & FORMULAS.keys())
