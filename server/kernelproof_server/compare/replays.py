"""A cheaper arithmetic's bound allows for its noisiest kernel. One that a replay reproduces is held to that replay."""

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
from ..numerics.interval import bound_ratio
from ..numerics.sums import sums_of
from .causes import strays
from .sample import sample_size, spread_index
from .term_sample import LONGEST_SUM, TermSample

_BLIND = 48


def far_from_replay(expectation: Expectation, actual: Array, worst: Sequence[Element]) -> list[Finding]:
    """Of an output that is within its bound."""
    if not isinstance(expectation, SumExpectation) or not worst or not 0 < expectation.term_count <= LONGEST_SUM // 8:
        return []
    arithmetic, index = expectation.arithmetic, tuple(np.transpose([element.index for element in worst]))
    if arithmetic.replay:
        astray = _beside_replay(expectation, actual, index)
    elif arithmetic.tf32 and not arithmetic.noisy:
        astray = _beside_tf32(expectation, actual, index)
    else:
        return []
    return strays(worst, astray, "stray by more than this arithmetic's noise from a replay that fits the rest")


def is_replayed(expectation: Expectation, actual: Array, offsets: Array) -> bool:
    """Whether a replay accounts for the errors at those flat offsets."""
    if not isinstance(expectation, SumExpectation) or not expectation.arithmetic.replay:
        return False
    chosen = offsets[spread(len(offsets), sample_size(expectation, 32))]
    replayed = _Replayed(expectation, np.unravel_index(chosen, actual.shape), actual)
    left, error = (np.where(replayed.equal_to_any(), 0, each) for each in (replayed.left, replayed.error))
    return bool(left @ left <= 0.6 * (error @ error))


def _beside_tf32(expectation: SumExpectation, actual: Array, worst: Index) -> Array:
    exact, astray = TermSample.at(expectation, worst, actual), np.ones(len(worst[0]), bool)
    for sample in (exact, *exact.in_tf32.values()):
        astray &= sample.beyond_tf32_noise()
        if not astray.any():
            return astray
    blind = TermSample.at(expectation, spread_index(expectation, _BLIND * (4 if expectation.epilogue else 1)), actual)
    return astray & any(sample.reproduces() for sample in (blind, *blind.in_tf32.values()))


def _beside_replay(expectation: SumExpectation, actual: Array, worst: Index) -> Array:
    """A kernel may sum some elements in another order, so they are allowed twice the largest error of any replay."""
    suspects = _Replayed(expectation, worst, actual)
    if not (astray := suspects.beyond(2 * suspects.noise([suspects.main]))).any():
        return astray
    blind = _Replayed(expectation, spread_index(expectation, _BLIND), actual)
    exact = blind.reproduces()
    if not (room := 2 if exact else 4 * blind.excess()):
        return np.zeros_like(astray)
    unseen = math.sqrt(math.log(actual.size + 1) / math.log(len(blind.actual) + 1))  # the largest of more draws
    astray = suspects.beyond(room * max(suspects.noise(suspects.replays), unseen * blind.noise(blind.replays)))
    return astray & (exact or np.count_nonzero(astray) >= 3)  # the roundings that a replay lacks have their own tails


class _Replayed:
    """Some elements beside their replays."""

    def __init__(self, expectation: SumExpectation, index: Index, actual: Array) -> None:
        assert expectation.arithmetic.replay
        terms = expectation.reference.terms(index)
        sums, self._others = sums_of(terms), expectation.arithmetic.replay(index, terms)
        self._expectation, self._index, self.actual = expectation, index, widen(actual[index])
        self._exact, self.main, self._slack = sums.total, next(self._others), expectation.slack(index, sums)
        output = expectation.arithmetic.output
        exact, main = (output.round(expectation.values_of(index, totals)) for totals in (self._exact, self.main))
        self.error, self.left, self._predicted = self.actual - exact, self.actual - main, main - exact

    @cached_property
    def replays(self) -> list[Array]:
        return [self.main, *self._others]

    def noise(self, replays: list[Array]) -> float:
        """Their largest error, as a share of the slack. A few sums may all be lucky, so it has a floor."""
        shares = np.abs(np.array(replays) - self._exact) / self._slack
        return float(shares.max(initial=1 / 64, where=np.isfinite(shares)))

    def beyond(self, share: float) -> Array:
        """Which lie further from the main replay than that share of the slack."""
        return np.asarray(self._outside(self.main, share * self._slack) & np.isfinite(self.main))

    def equal_to_any(self) -> Array:
        outside = (self._outside(each, SAME_REPLAY * np.abs(each - self._exact)) for each in self.replays)
        return np.asarray(~np.all(list(outside), axis=0))

    def reproduces(self) -> bool:
        """Whether most of the elements that show the main replay's error have just that error."""
        close = np.count_nonzero(np.abs(self.left) < np.abs(self._predicted) / 16)
        return bool(close >= max(0.6 * np.count_nonzero(self._predicted), min(8, len(self.left) / 2)))

    def excess(self) -> float:
        """How much noisier the kernel is, if the main replay has most of its roundings; otherwise 0."""
        telling = np.abs(self._predicted) > 0
        left, error, predicted = (median(np.abs(each[telling])) for each in (self.left, self.error, self._predicted))
        return max(error / predicted, 1) if np.count_nonzero(telling) >= 12 and left < 0.7 * error else 0

    def _outside(self, totals: Array, slack: Array) -> Array:
        arithmetic = self._expectation.arithmetic
        interval = arithmetic.as_output(self._expectation.finish(self._index, totals, slack))
        return np.asarray(bound_ratio(interval, self.actual, arithmetic.output) > 1)
