"""Holds chosen sums to what an algorithm's roundings can do to their own operands, which is costly to work out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element, Finding

from ..reference.sums import Sums
from ..reference.tiling import Index, widen
from .band import bound_ratio
from .causes import strays
from .picking import spread
from .sample import sample_size, spread_index
from .subject import Subject
from .sums import SumSubject


def out_of_reach(subject: Subject, actual: Array, suspects: Sequence[Element]) -> list[Finding]:
    """Of an output that is within its ceiling."""
    if not isinstance(subject, SumSubject) or not (reach := subject.arithmetic.reach) or not suspects:
        return []
    suspects = list({element.index: element for element in suspects}.values())
    index = tuple(np.transpose([element.index for element in suspects]))
    sums = subject.sums(index)
    replayed = 1.5 * np.abs(reach.replay(index) - sums.total)
    if not _beyond(subject, actual, index, sums, replayed).any():  # far quicker to work out than the reach
        return []
    beyond = _beyond(subject, actual, index, sums, reach.possible_error(index))
    if beyond.any():
        noisy = errs_beyond(subject, actual, spread_index(subject, 96), lambda blind: reach.likely_error(blind) / 2)
        if np.count_nonzero(noisy) > 1:  # the kernel may round more often, everywhere
            beyond = _beyond(subject, actual, index, sums, reach.at_its_noisiest().possible_error(index))
    return strays(suspects, beyond, "err by more than this algorithm's roundings can on their inputs")


def within_reach(subject: Subject, actual: Array, offsets: Array) -> bool:
    """Whether the algorithm could well give the errors at those flat offsets."""
    if not isinstance(subject, SumSubject) or not (reach := subject.arithmetic.reach):
        return False
    index = np.unravel_index(offsets[spread(len(offsets), sample_size(subject, 32))], actual.shape)
    without_tf32 = subject.under(replace(subject.arithmetic, tf32=False))  # the reach has those roundings in it
    return not errs_beyond(without_tf32, actual, index, reach.likely_error).any()


def errs_beyond(subject: SumSubject, actual: Array, index: Index, error: Callable[[Index], Array]) -> Array:
    """Which elements err by more than that in their sums, beside what a direct sum is allowed."""
    return _beyond(subject, actual, index, subject.sums(index), error(index))


def _beyond(subject: SumSubject, actual: Array, index: Index, sums: Sums, error: Array) -> Array:
    arithmetic = subject.arithmetic
    slack = error + subject.under(replace(arithmetic, transform=None)).slack(index, sums)
    band = arithmetic.as_output(subject.finish(index, sums.total, slack))
    return np.asarray(bound_ratio(band, widen(actual[index]), arithmetic.output) > 1)
