"""A cheaper arithmetic's bound allows for its noisiest kernel. One that a replay reproduces is held to that replay."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Element, Finding

from ..reference.sums import sums_of
from ..reference.tiling import Index, widen
from .band import bound_ratio
from .close_look import LONGEST_SUM, CloseLook
from .findings import position, wrong
from .picking import spread
from .sample import sample_size, spread_index
from .subject import Subject
from .sums import SumSubject

_BLIND = 48


def astray_from_replay(subject: Subject, actual: Array, worst: Sequence[Element]) -> list[Finding]:
    """Of an output that is within its bound."""
    if not isinstance(subject, SumSubject) or not worst or not 0 < subject.term_count <= LONGEST_SUM // 8:
        return []
    arithmetic, index = subject.arithmetic, tuple(np.transpose([element.index for element in worst]))
    if arithmetic.replay:
        astray = _beside_replay(subject, actual, index)
    elif arithmetic.tf32 and not arithmetic.transform and not arithmetic.half_accumulate:
        astray = _beside_tf32(subject, actual, index)
    else:
        return []
    if not astray.any():
        return []
    places = [element.index for element in itertools.compress(worst, astray)]
    listed = ", ".join(map(position, places[:3])) + (", ..." if len(places) > 3 else "")
    message = f"Some elements ({listed}) stray by more than this arithmetic's noise from a replay that fits the rest."
    return [wrong("region" if astray.all() else "isolated", message, indices=places)]


def is_replayed(subject: Subject, actual: Array, offsets: Array) -> bool:
    """Whether the elements at those flat offsets err just as the kernel's replay does."""
    if not isinstance(subject, SumSubject) or not subject.arithmetic.replay:
        return False
    chosen = offsets[spread(len(offsets), sample_size(subject, 16))]
    replayed = _Replayed.at(subject, np.unravel_index(chosen, actual.shape), actual)
    return not replayed.beyond(np.abs(replayed.replayed - replayed.exact) / replayed.slack / 16).any()


def _beside_tf32(subject: SumSubject, actual: Array, worst: Index) -> Array:
    exact, astray = CloseLook.at(subject, worst, actual), np.ones(len(worst[0]), bool)
    for look in (exact, *exact.in_tf32.values()):
        astray &= look.beyond_tf32_noise()
        if not astray.any():
            return astray
    blind = CloseLook.at(subject, spread_index(subject, _BLIND), actual)
    return astray & any(look.reproduces() for look in (blind, *blind.in_tf32.values()))


def _beside_replay(subject: SumSubject, actual: Array, worst: Index) -> Array:
    """A kernel may sum some elements in another order, so these are allowed twice the replay's largest error."""
    suspects = _Replayed.at(subject, worst, actual)
    if not (astray := suspects.beyond(2 * suspects.noise)).any():
        return astray
    blind = _Replayed.at(subject, spread_index(subject, _BLIND), actual)
    unseen = math.sqrt(math.log(actual.size + 1) / math.log(len(blind.actual) + 1))  # the largest of more draws
    return suspects.beyond(2 * max(suspects.noise, unseen * blind.noise)) & blind.reproduces()


@dataclass(frozen=True, eq=False)
class _Replayed:
    subject: SumSubject
    index: Index
    actual: Array
    exact: Array  # the sums
    replayed: Array
    slack: Array  # of the sums, under the cheaper arithmetic

    @classmethod
    def at(cls, subject: SumSubject, index: Index, actual: Array) -> "_Replayed":
        assert subject.arithmetic.replay
        terms = subject.reference.terms(index)
        sums, replayed = sums_of(terms), subject.arithmetic.replay(index, terms)
        return cls(subject, index, widen(actual[index]), sums.total, replayed, subject.slack(index, sums))

    @property
    def noise(self) -> float:
        """The replay's largest error, as a share of the slack. A few sums may all be lucky, so it has a floor."""
        shares = np.abs(self.replayed - self.exact) / self.slack
        return float(shares.max(initial=1 / 64, where=np.isfinite(shares)))

    def beyond(self, share: float | Array) -> Array:
        subject, arithmetic = self.subject, self.subject.arithmetic
        band = arithmetic.as_output(subject.finish(self.index, self.replayed, share * self.slack))
        return np.asarray((bound_ratio(band, self.actual, arithmetic.output) > 1) & np.isfinite(self.replayed))

    def reproduces(self) -> bool:
        """Whether many of the elements that show the replay's error have just that error."""
        output = self.subject.arithmetic.output
        exact, replayed = (
            output.round(self.subject.values_of(self.index, each)) for each in (self.exact, self.replayed)
        )
        telling = np.abs(replayed - exact) > 0
        close = np.abs(self.actual - replayed) < np.abs(replayed - exact) / 16
        return bool(np.count_nonzero(close) >= max(0.4 * np.count_nonzero(telling), min(8, len(close) / 2)))
