"""Finds the variant of a formula that reproduces an output. Each costs an evaluation, so one box stands for all."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.tiling import Box, widen
from ...cancellation import checkpoint
from ...families.formula import Formula
from ...families.sampled import Sampled
from ...numerics.formats import is_float
from ...numerics.spread import RUNS
from .rules import Constant, Variant

# The search may compute this many elements, about a second's worth, or as many as two verdicts if that is more.
_LEAST_BUDGET = 1 << 28
# A variant is kept if the odds against its fitting by chance are 2 to this power, beside the number that were tried.
_LEAST_BITS = 4
_CERTAIN_BITS = 200  # With this much evidence no other variant will fit as well, and the search ends.
# A fitted constant can match any one value, and a few by luck.
_FEWEST_FOR_A_FIT = 8
_FITTING_STEPS = 16
_NUDGE = 2.0**-10  # The first secant is so short that it gives the derivative.
_ONE_WAY = 1 / 2  # A fit is only tried if the errors' signs agree this well on the way in which the constant must move.
# A variant that leaves this share of the error is named, though other errors remain beside it.
_ROUGHLY = 1 / 16
_MOST_CONFIRMED = 3
_WORST = 2.0**40  # This stands for the error of a NaN or an infinity, in sigmas.


class _Candidate(NamedTuple):
    finding: Finding
    formula: Formula
    left: float  # This is the share of the error that remains.
    bits: float
    typically_left: float  # This is the median of that share, over the elements that fail.


@dataclass(eq=False)
class VariantSearch:
    whole: Sampled
    values: Array
    box: Box

    def __post_init__(self) -> None:
        self._part, self._actual = self.whole.within(self.box), widen(self.values[self.box])
        self._budget = max(_LEAST_BUDGET, 2 * RUNS * self.whole.formula.work)
        self._tried = 0
        self._verdicts: dict[Formula, bool] = {}

    def first_fit(self, variants: Iterable[Variant | Constant]) -> Finding | None:
        candidates = []
        for variant in variants:
            if self._budget < 0:
                break
            chosen = self._fitted(variant) if isinstance(variant, Constant) else variant
            if chosen and (candidate := self._screened(chosen)):
                if candidate.bits > _CERTAIN_BITS and candidate.left < _ROUGHLY and self._confirms(candidate):
                    return candidate.finding
                candidates.append(candidate)
        likely = [one for one in candidates if one.bits >= _LEAST_BITS + math.log2(self._tried)]
        # Variants that leave about as much are in the order given, which has the likeliest first.
        likely.sort(key=lambda one: round(math.log2(max(one.left, 1 / _WORST))))
        for candidate in likely[:_MOST_CONFIRMED]:
            if self._confirms(candidate):
                return candidate.finding
        # A few elements with tiny sigmas can hold most of the error, so a rough match must suit the typical one too.
        rough = next((one.finding for one in likely[:1] if max(one.left, one.typically_left) < _ROUGHLY), None)
        if rough is None or self._distinct.sum() < _FEWEST_FOR_A_FIT:
            return None
        message = f"{rough.message} Other errors remain beside that."
        return replace(rough, message=message, details=rough.details | {"roughly": True})

    def _confirms(self, candidate: _Candidate) -> bool:
        """Whether the output is right for the variant, by a bound of the variant's own."""
        if candidate.formula not in self._verdicts:
            self._budget -= RUNS * candidate.formula.work
            expectation = Sampled.of(candidate.formula, self.whole.roundings, self.whole.arithmetic)
            self._verdicts[candidate.formula] = expectation.fit(self._actual).passes
        return self._verdicts[candidate.formula]

    def _screened(self, variant: Variant) -> _Candidate | None:
        """Keeps a variant that takes away at least half of the error, as measured in the formula's own sigmas."""
        formula = variant.formula.within(self.box)
        if (predicted := self._evaluated(formula)) is None:
            return None
        before, after = self._errors, self._errors_from(predicted)
        left = float(after.sum() / before.sum())
        bits = float(np.log2(np.maximum(before, 1) / np.maximum(after, 1))[self._distinct].sum())
        failing = before >= min(self._part.sigmas, before.max())
        typically_left = float(np.median(after[failing] / before[failing]))
        return _Candidate(variant.finding, formula, left, bits, typically_left) if left < 1 / 2 else None

    def _fitted(self, constant: Constant) -> Variant | None:
        """Fits by secants, and then keeps only the digits that the output can tell."""
        if self._distinct.sum() < _FEWEST_FOR_A_FIT or not is_float(self._part.value.dtype):
            return None
        sigma = np.hypot(self._part.sigma, self.whole.arithmetic.output.ulp(self._part.value))
        old, before, guess = constant.value, self._part.value, constant.value * (1 + _NUDGE) or _NUDGE
        new = blur = 0.0
        for step in range(_FITTING_STEPS):
            if (after := self._evaluated(constant.variant(guess).formula.within(self.box))) is None:
                return None
            slope, rest = _finite((after - before) / sigma / (guess - old)), _finite((self._actual - after) / sigma)
            if not step and not _point_one_way(rest, slope):
                return None
            if not 0 < (power := float(np.square(slope).sum())) < math.inf:
                break
            # Far from the fit a few vast errors would steer least squares, and so the median leads.
            far = (np.abs(rest) > self.whole.sigmas) & (slope != 0)
            is_far = 4 * np.count_nonzero(far) > np.count_nonzero(slope)
            change = float(np.median(rest[far] / slope[far]) if is_far else (slope * rest).sum() / power)
            # This is two standard errors, given that the errors vary as fewer independent ones would.
            new, blur = guess + change, 2 * math.sqrt(max(slope.size / self.whole.freedom, 1) / power)
            if abs(change) <= blur:
                break
            old, before, guess = guess, after, new
        blur = blur and max(blur, abs(new) * self.whole.roundings.compute.step)  # The kernel's constant is rounded too.
        shortest = (0.0, *(float(f"{new:.{digits}g}") for digits in range(1, 17)))
        new = next((short for short in shortest if abs(short - new) <= blur), new)
        # A constant of the other sign, such as a negative epsilon, only mimics some other mistake.
        is_plausible = math.isfinite(new) and new != constant.value and new * constant.value >= 0
        return constant.variant(new) if blur and is_plausible else None

    def _evaluated(self, formula: Formula) -> Array | None:
        checkpoint()
        self._budget -= formula.work
        self._tried += 1
        try:
            return formula.exact(self.whole.roundings)
        except (ValueError, RuntimeError, TypeError):  # The mistake does not suit these shapes or dtypes.
            return None

    @cached_property
    def _errors(self) -> Array:
        return self._errors_from(self._part.value)

    def _errors_from(self, predicted: Array) -> Array:
        errors = replace(self._part, value=predicted).in_sigmas(self._actual, (slice(None),))
        return np.asarray(np.minimum(errors, _WORST))

    @cached_property
    def _distinct(self) -> Array:
        """Marks one of each group of elements that have equal values, since the rest are no further evidence."""
        pairs = np.nan_to_num(self._actual).ravel() + 1j * np.nan_to_num(widen(self._part.value)).ravel()
        marked = np.zeros(self._actual.shape, bool)
        marked.flat[np.unique(pairs, return_index=True)[1]] = True
        return marked


def _point_one_way(errors: Array, slope: Array) -> bool:
    signs = np.sign(errors * slope)[np.abs(errors) > 2]
    return bool(signs.size and abs(signs.mean()) > _ONE_WAY)


def _finite(values: Array) -> Array:
    return np.nan_to_num(values, nan=0, posinf=0, neginf=0)
