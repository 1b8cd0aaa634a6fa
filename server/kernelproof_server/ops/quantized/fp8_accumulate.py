"""Recognises float8 products that stay in the tensor cores' own short accumulator for the whole sum."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from kernelproof._dtypes import Array

from ...arrays.tiling import Index
from ...compare.causes import Cause
from ...compare.findings import imprecise
from ...compare.sample import Sample
from ...explain.precisions.precision import Precision
from ...numerics.arithmetic import Arithmetic
from .expectation import QuantizedSum
from .float8_sums import PROMOTION

# A replay leaves these shares of the errors: one of this very kernel, and one of other hardware or other splits.
_REPRODUCED, _RESEMBLED = 0.1, 0.5
_FEWEST_TO_RESEMBLE = 8
_MOST_PARTS = 32  # A library may split the sum, and each part then has an accumulator.
_PROBE = 8
_DEVIATIONS = 8  # The errors follow the largest partial sums, so their tails are longer than a normal's.


class Fp8Accumulate(Precision):
    kind = "fp8_accumulate"

    def reproduced(self) -> Cause | None:
        return self._cause() if self._best[0] < _REPRODUCED else None

    def resembled(self) -> Cause | None:
        enough = np.count_nonzero(self.failure.sample.bad) >= _FEWEST_TO_RESEMBLE
        return self._cause() if enough and self._best[0] < _RESEMBLED else None

    def allowance(self) -> Arithmetic | None:
        return self._arithmetic(self.failure.expectation.term_count) if self._sums else None

    @cached_property
    def _sums(self) -> QuantizedSum | None:
        sums = self.failure.expectation
        assert isinstance(sums, QuantizedSum)
        return sums if sums.longest_float8_run > PROMOTION and not self.failure.blank else None

    @cached_property
    def _best(self) -> tuple[float, int]:
        """Returns the least misfit, and how many terms that replay keeps in one accumulator."""
        if (sums := self._sums) is None:
            return np.inf, 0
        probe, longest = self.failure.sample.mismatches(_PROBE), sums.longest_float8_run
        terms = sums.float8_terms(probe.index)
        whole = terms.error(longest)
        misfits = {longest: _misfit(sums, probe, whole)}
        # Shorter runs err by less, so they cannot account for errors that are larger than these.
        room = np.abs(whole * sums.slope(probe.index, probe.sums(sums))).sum() + probe.width.sum()
        for length in _shorter_runs(longest) if np.abs(probe.error).sum() < 2 * room else ():
            if min(misfits.values()) < _REPRODUCED:
                break
            misfits[length] = _misfit(sums, probe, terms.error(length))
        length = min(misfits, key=lambda each: misfits[each])
        if not misfits[length] < _RESEMBLED:
            return np.inf, 0
        sample = self.failure.sample  # A fault in a few places may lie beside it, so the median decides.
        left = _residuals(sums, sample, sums.float8_terms(sample.index).error(length)) / np.abs(sample.error)
        return float(np.median(left[sample.bad])), length

    def _cause(self) -> Cause:
        assert self._sums
        length, count = self._best[1], self.failure.expectation.term_count
        run = f"{count:,}" if length >= count else f"runs of about {length:,}"
        message = (
            f"The output matches {run} float8 products added in the tensor cores' own accumulator, "
            "which keeps 13 fraction bits and truncates. torch._scaled_mm does this with use_fast_accum=True, "
            f"and Triton's tl.dot unless it is given max_num_imprecise_acc={PROMOTION}."
        )
        arithmetic = replace(self._arithmetic(length), replay=partial(_replay, self._sums, length))
        return Cause(imprecise("fp8_accumulate", message, terms=min(length, count)), arithmetic)

    def _arithmetic(self, length: int) -> Arithmetic:
        sums, sample = self._sums, self.failure.sample
        assert sums
        errors = sums.float8_terms(sample.index).error(min(length, sums.longest_float8_run))
        shares = np.nan_to_num(np.abs(errors) / sums.magnitude(sample.index, sample.sums(sums)), posinf=0)
        return replace(self.arithmetic, half_accumulate=float(shares.max() + _DEVIATIONS * shares.std()))


def _shorter_runs(longest: int) -> list[int]:
    parts = {-(-longest // (count * PROMOTION)) * PROMOTION for count in range(2, _MOST_PARTS + 1)}
    powers = {PROMOTION << shift for shift in range((longest // PROMOTION).bit_length())}
    return sorted((length for length in parts | powers if PROMOTION < length < longest), reverse=True)


def _residuals(sums: QuantizedSum, sample: Sample, errors: Array) -> Array:
    """Returns how far each element is from a replay with these errors, beyond a rounding to the output's type."""
    predicted = sums.values_of(sample.index, sample.sums(sums).total + errors)
    return np.asarray(np.maximum(np.abs(sample.actual - predicted) - sample.output.ulp(predicted, 0.5), 0))


def _misfit(sums: QuantizedSum, sample: Sample, errors: Array) -> float:
    return float(np.nan_to_num(np.median(_residuals(sums, sample, errors) / np.abs(sample.error)), nan=np.inf))


def _replay(sums: QuantizedSum, length: int, index: Index, terms: Array) -> Iterator[Array]:
    yield terms.reshape(len(terms), -1).sum(axis=1) + sums.float8_terms(index).error(length)
