"""Holds chosen sums to what an algorithm's roundings can do to their own operands, which is costly to work out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element, Finding

from ..arrays.picking import spread
from ..arrays.tiling import Index, widen
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.interval import bound_ratio
from ..numerics.sums import Sums
from .causes import strays
from .sample import sample_size, spread_index


def beyond_error_model(expectation: Expectation, actual: Array, suspects: Sequence[Element]) -> list[Finding]:
    """Finds the suspects that are within their ceiling, but err by more than the algorithm's roundings can."""
    if not isinstance(expectation, SumExpectation) or not (model := expectation.arithmetic.error_model) or not suspects:
        return []
    suspects = list({element.index: element for element in suspects}.values())
    index = tuple(np.transpose([element.index for element in suspects]))
    sums = expectation.sums(index)
    replayed = 1.5 * np.abs(model.replay(index) - sums.total)
    if not _beyond(expectation, actual, index, sums, replayed).any():  # far quicker to work out than the model
        return []
    beyond = _beyond(expectation, actual, index, sums, model.possible_error(index))
    if beyond.any():
        noisy = errs_beyond(
            expectation, actual, spread_index(expectation, 96), lambda blind: model.likely_error(blind) / 2
        )
        if np.count_nonzero(noisy) > 1:  # the kernel may round more often, everywhere
            beyond = _beyond(expectation, actual, index, sums, model.at_its_noisiest().possible_error(index))
    return strays(suspects, beyond, "err by more than this algorithm's roundings can on their inputs")


def within_error_model(expectation: Expectation, actual: Array, offsets: Array) -> bool:
    """Returns whether the algorithm could well give the errors at those flat offsets."""
    if not isinstance(expectation, SumExpectation) or not (model := expectation.arithmetic.error_model):
        return False
    index = np.unravel_index(offsets[spread(len(offsets), sample_size(expectation, 32))], actual.shape)
    without_tf32 = expectation.under(replace(expectation.arithmetic, tf32=False))  # the model has those roundings in it
    return not errs_beyond(without_tf32, actual, index, model.likely_error).any()


def errs_beyond(expectation: SumExpectation, actual: Array, index: Index, error: Callable[[Index], Array]) -> Array:
    """Marks the elements whose sums err by more than `error` plus what a direct sum is allowed."""
    return _beyond(expectation, actual, index, expectation.sums(index), error(index))


def _beyond(expectation: SumExpectation, actual: Array, index: Index, sums: Sums, error: Array) -> Array:
    arithmetic = expectation.arithmetic
    slack = error + expectation.under(replace(arithmetic, transform=None)).slack(index, sums)
    interval = arithmetic.as_output(expectation.finish(index, sums.total, slack))
    return np.asarray(bound_ratio(interval, widen(actual[index]), arithmetic.output) > 1)
