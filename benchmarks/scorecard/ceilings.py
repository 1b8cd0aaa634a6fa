"""The noise of a cheaper arithmetic as such: what its other kernels give on a problem, beside the one at hand."""

import numpy as np

from . import arithmetic, correct
from .cases import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from .plain import FUNCTIONS, elementwise
from .shortcuts import built_on_tanh, narrowed, shortcuts


def noise_of(kind, plain):
    """The largest error among kernels that `allow=kind` must accept."""
    outputs = [output for _, output in correct.loops(plain)]
    outputs += [output for planted, _, output in shortcuts(plain) if planted == kind]
    return max(largest(_errors(plain, output)) for output in (*outputs, *_others(kind, plain)))


def largest(errors):
    return np.abs(errors).max(initial=0, where=np.isfinite(errors))


def _errors(plain, output):
    op, values = plain.case.op, (output[0] if isinstance(output, tuple) else output).astype(FLOAT64)
    if getattr(op, "sorted", True):
        return values - plain.exact
    return np.sort(values, op.axis) - np.sort(plain.exact, op.axis)


def _others(kind, plain):
    case, sliding = plain.case, plain.sliding
    if kind == "narrow_output":
        yield from (output for _, output in correct.loops(narrowed(case)))
    elif kind == "half_accumulate":
        accumulator = FLOAT16 if case.dtype == FLOAT32 else case.dtype
        totals = [arithmetic.one_by_one(sliding.rows(tap_major), accumulator) for tap_major in (False, True)]
        for total in (*totals, sliding.reduce(sliding.terms).astype(BFLOAT16)):
            yield sliding.finish(total).astype(case.dtype)
    elif kind == "fast_math":
        for sign in (1, -1):
            yield elementwise(case, FLOAT64, FUNCTIONS | _at_documented_limits(sign))


def _at_documented_limits(sign):
    """From CUDA's documentation. A sine's argument is scaled in float32 first, so its error grows with it."""
    return {
        "log": lambda x: np.log(x) + sign * 2.0**-21.41,
        "sin": lambda x: np.sin(x) + sign * np.minimum(2.0**-21.41 + 2.0**-23 * np.abs(x), 1),
        "cos": lambda x: np.cos(x) + sign * np.minimum(2.0**-21.19 + 2.0**-23 * np.abs(x), 1),
        **built_on_tanh(lambda x: np.tanh(x) * (1 + sign * 2.0**-11)),
    }
