"""Holds a kernel to the replay that reproduces it, since a cheaper arithmetic's bound suits its noisiest kernel."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element, Finding

from ..arrays.picking import spread
from ..arrays.quantiles import median
from ..arrays.tiling import Index, widen
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.arithmetic import SAME_REPLAY
from ..numerics.sums import sums_of
from .causes import strays
from .sample import sample_size, spread_index
from .term_sample import LONGEST_SUM, TermSample, outside

_TYPICAL_COUNT = 48


def far_from_replay(expectation: Expectation, actual: Array, worst: Sequence[Element]) -> list[Finding]:
    """Finds the worst elements that are within their bounds, but far from a replay that fits the rest."""
    if not isinstance(expectation, SumExpectation) or not worst or not 0 < expectation.term_count <= LONGEST_SUM // 8:
        return []
    arithmetic, index = expectation.arithmetic, tuple(np.transpose([element.index for element in worst]))
    if arithmetic.replay:
        astray = _strays_from_replay(expectation, actual, index)
    elif arithmetic.tf32 and not arithmetic.noisy and expectation.rounds_only_sums:
        astray = _strays_from_tf32(expectation, actual, index)
    else:
        return []
    return strays(worst, astray, "stray by more than this arithmetic's noise from a replay that fits the rest")


def is_replayed(expectation: Expectation, actual: Array, offsets: Array) -> bool:
    """Returns whether a replay accounts for the errors at those flat offsets."""
    if not isinstance(expectation, SumExpectation) or not expectation.arithmetic.replay:
        return False
    chosen = offsets[spread(len(offsets), sample_size(expectation, 32))]
    replayed = _Replayed(expectation, np.unravel_index(chosen, actual.shape), actual)
    residual, error = (np.where(replayed.equal_to_any(), 0, each) for each in (replayed.residual, replayed.error))
    return bool(residual @ residual <= 0.6 * (error @ error))


def _strays_from_tf32(expectation: SumExpectation, actual: Array, worst: Index) -> Array:
    exact, astray = TermSample.at(expectation, worst, actual), np.ones(len(worst[0]), bool)
    for sample in (exact, *exact.in_tf32.values()):
        astray &= sample.beyond_tf32_noise()
        if not astray.any():
            return astray
    typical = TermSample.at(
        expectation, spread_index(expectation, _TYPICAL_COUNT * (4 if expectation.epilogue else 1)), actual
    )
    return astray & any(sample.reproduces() for sample in (typical, *typical.in_tf32.values()))


def _strays_from_replay(expectation: SumExpectation, actual: Array, worst: Index) -> Array:
    """Marks the worst elements that stray by over twice any replay's largest error, which allows for another order."""
    suspects = _Replayed(expectation, worst, actual)
    if not (astray := suspects.beyond(2 * suspects.noise([suspects.main]))).any():
        return astray
    typical = _Replayed(expectation, spread_index(expectation, _TYPICAL_COUNT), actual)
    exact = typical.reproduces()
    if not (room := 2 if exact else 4 * typical.excess()):
        return np.zeros_like(astray)
    unseen = math.sqrt(math.log(actual.size + 1) / math.log(len(typical.actual) + 1))  # the largest of more draws
    astray = suspects.beyond(room * max(suspects.noise(suspects.replays), unseen * typical.noise(typical.replays)))
    return astray & (exact or np.count_nonzero(astray) >= 3)  # the roundings that a replay lacks have their own tails


class _Replayed:
    """Compares some elements with their replays."""

    def __init__(self, expectation: SumExpectation, index: Index, actual: Array) -> None:
        assert expectation.arithmetic.replay
        terms = expectation.reference.terms(index)
        sums, self._others = sums_of(terms), expectation.arithmetic.replay(index, terms)
        self._expectation, self._index, self.actual = expectation, index, widen(actual[index])
        self._exact, self.main, self._slack = sums.total, next(self._others), expectation.slack(index, sums)
        output = expectation.arithmetic.output
        exact, main = (output.round(expectation.values_of(index, totals)) for totals in (self._exact, self.main))
        self.error, self.residual, self._predicted = self.actual - exact, self.actual - main, main - exact

    @cached_property
    def replays(self) -> list[Array]:
        return [self.main, *self._others]

    def noise(self, replays: list[Array]) -> float:
        """Returns the replays' largest error, as a share of the slack. It has a floor, as a few sums may be lucky."""
        shares = np.abs(np.array(replays) - self._exact) / self._slack
        return float(shares.max(initial=1 / 64, where=np.isfinite(shares)))

    def beyond(self, share: float) -> Array:
        """Marks the elements that lie further from the main replay than that share of the slack."""
        return np.asarray(self._outside(self.main, share * self._slack) & np.isfinite(self.main))

    def equal_to_any(self) -> Array:
        unequal = (self._outside(each, SAME_REPLAY * np.abs(each - self._exact)) for each in self.replays)
        return np.asarray(~np.all(list(unequal), axis=0))

    def reproduces(self) -> bool:
        """Returns whether most of the elements at which the main replay errs have just that error."""
        close = np.count_nonzero(np.abs(self.residual) < np.abs(self._predicted) / 16)
        return bool(close >= max(0.6 * np.count_nonzero(self._predicted), min(8, len(self.residual) / 2)))

    def excess(self) -> float:
        """Returns how much noisier the kernel is than a main replay that has most of its roundings, or else 0."""
        telling = np.abs(self._predicted) > 0
        residual, error, predicted = (
            median(np.abs(each[telling])) for each in (self.residual, self.error, self._predicted)
        )
        return max(error / predicted, 1) if np.count_nonzero(telling) >= 12 and residual < 0.7 * error else 0

    def _outside(self, totals: Array, slack: Array) -> Array:
        return outside(self._expectation, self._index, self.actual, totals, slack)
