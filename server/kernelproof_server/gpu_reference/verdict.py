"""Gives a verdict from the GPU reference. A pass leaves the tensors on the GPU; a failure is explained on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._report import Element

from ..arrays.picking import spread, spread_over
from ..arrays.tiling import Box, in_parallel, split
from ..compare.ratio_codes import AT_BOUND
from ..compare.recheck import rechecked_ratios
from ..compare.sample import sample_size
from ..compare.scan import PICKS, Scan, in_float64, limits, ratios
from ..compare.summary import merge
from ..compare.term_sample import LONGEST_SUM
from ..compare.worst import WORST_COUNT
from ..explain.rules import Rules
from ..families.expectation import Expectation
from ..families.sum import SumExpectation
from ..numerics.formats import is_float
from ..numerics.interval import Interval
from ..verdict import Judge, Judgement
from .cross_check import CrossCheck, disagreement
from .formulas import formula_for
from .launches import NeedsCpu
from .readings import Readings
from .reference import GpuReference
from .scan import scan
from .support import has_range_for, is_supported
from .views import View, hosts_of

_OTHERS = 4  # elements that the CPU recomputes beside the worst
_CONFIRMED = 32  # mismatches that the CPU must confirm as well


# This judges host copies of the tensors. It is given the GPU's scan of a failure, or None to scan for itself.
OnHost = Callable[[Scan | None], Judgement]


def judge_on_gpu(
    reference: GpuReference, actual: Sequence[View | None], criteria: Criteria, on_host: OnHost
) -> Judgement:
    with np.errstate(all="ignore"):
        try:
            return _GpuJudge(reference, actual, Judge(reference.rules, criteria), on_host).judgement()
        except NeedsCpu:
            return on_host(None)


@dataclass(frozen=True, eq=False)
class _GpuJudge:
    reference: GpuReference
    actual: Sequence[Any]  # Views stand in for arrays.
    judge: Judge
    on_host: OnHost

    def judgement(self) -> Judgement:
        rules, in_full = self.judge.rules, self.judge.criteria.reference == "both"
        if not is_supported(self.reference, self.actual) or not has_range_for(self._expectation, rules.inputs):
            raise NeedsCpu
        if self.judge.criteria.ulps:
            raise NeedsCpu  # No GPU formula rounds to the grid of the output.
        if self._expectation.term_count > LONGEST_SUM:
            raise NeedsCpu  # Fetching a sample's terms would take as long as the CPU's scan.
        formula = formula_for(self._expectation, self.judge.tolerance, rules.signature.outputs[0].dtype)
        readings = scan(self.reference, formula, self._values, in_full)
        if readings.tally.undecided:
            raise NeedsCpu
        if not readings.indices_right:
            judgement = self.on_host(None)
            if judgement.verdict != "wrong":
                raise disagreement("only the CPU's accepts the indices")
            return judgement
        if in_full:
            return self._compared_in_full(readings)
        found = self._cross_checked(readings)
        if found.stats.mismatches:
            return self.on_host(self._confirmed(found, readings.codes.host))
        judge = replace(self.judge, scanned=replace(found, error_map=readings.error_map(rules.signature.axis_names)))
        return replace(judge.conclude(judge.compare(self._expectation, self._values)), reference="gpu")

    @cached_property
    def _host_rules(self) -> Rules:
        views: Any = self.judge.rules.inputs
        return replace(self.judge.rules, inputs=hosts_of(views))

    @cached_property
    def _values(self) -> Any:
        return np.broadcast_to(self.actual[0], self.judge.rules.shape)

    @cached_property
    def _expectation(self) -> Expectation:
        return self.reference.expect(self.judge.arithmetic(self.actual[0]))

    def _cross_checked(self, readings: Readings) -> Scan:
        """Returns the scan, its codes still on the GPU, once the CPU has recomputed the worst and some others."""
        expectation, summary, tolerance = self._expectation, readings.summary, self.judge.tolerance
        size = sample_size(expectation, WORST_COUNT + _OTHERS)
        worst = min(-(-2 * size // 3), summary.count)
        ratio, offsets, expected = readings.sample(worst, size - worst)
        index = np.unravel_index(offsets.astype(np.intp), expectation.shape)
        exact, stored = self.reference.recomputed(expectation, index), self._values[index]
        CrossCheck(expectation, tolerance is None).chosen(index, exact, stored, expected, ratio)
        places = zip(*(axis[:worst].tolist() for axis in index), strict=True)
        interval, actual, error = in_float64(exact, stored)
        bounds = limits(interval, actual, error, expectation.arithmetic.output, tolerance, stored.dtype)
        if (
            not summary.mismatches
            and (np.abs(error) > bounds).any()
            and self._ratios(interval, actual, error).max() > 1
        ):
            raise NeedsCpu  # the bound is so tight that the references' own rounding decides
        shown = (actual if is_float(stored.dtype) else stored).tolist()
        codes: Any = readings.codes
        return Scan(
            stats=merge([summary]),
            worst=tuple(map(Element, places, shown, exact.value.tolist(), bounds.tolist())),
            codes=codes,
            picks=np.empty(0, np.int64),
            all_zero=summary.finite == summary.count and not summary.expected_norm,
            no_finite_value=not (summary.finite or summary.mismatches),
            zeros_would_pass=not readings.tally.zeros_fail,
            signed_zeros=int(readings.tally.signed_zeros) if expectation.signed_zeros else 0,
            unlimited=summary.unlimited,
        )

    def _confirmed(self, found: Scan, codes: Array) -> Scan | None:
        """Returns the scan if the CPU confirms its mismatches, or None, so that the CPU scans for itself."""
        expectation, picks = self._expectation, _some_mismatches(codes)
        worst = [np.ravel_multi_index(element.index, codes.shape) for element in found.worst[: found.stats.mismatches]]
        offsets = np.union1d(worst, picks[spread(len(picks), sample_size(expectation, _CONFIRMED))])
        index = np.unravel_index(offsets, codes.shape)
        interval, actual, error = in_float64(expectation.interval(index), self._values[index])
        ratio = self._ratios(interval, actual, error)
        if isinstance(expectation, SumExpectation) and self.judge.tolerance is None:
            ratio = np.minimum(ratio, rechecked_ratios(expectation, index, actual))
        return replace(found, codes=codes, picks=picks) if ratio.min() > 1 else None

    def _ratios(self, interval: Interval, actual: Array, error: Array) -> Array:
        return ratios(interval, actual, error, self._expectation.arithmetic.output, self.judge.tolerance)

    def _compared_in_full(self, readings: Readings) -> Judgement:
        assert readings.expected is not None
        indices: Any = hosts_of([self.reference.indices])[0]
        host = replace(self.reference, rules=self._host_rules, indices=indices)
        check = CrossCheck(host.expect(self._expectation.arithmetic), self.judge.tolerance is None)
        check.in_full(self._values.host, readings.expected.host, readings.codes.host)
        if indices is not None and not host.rules.indices_right(indices):
            raise disagreement("only the GPU's accepts the indices")
        return replace(self.on_host(None), reference="both")


def _some_mismatches(codes: Array) -> Array:
    """Returns the flat offsets of some mismatches, spread over all of them."""
    flat = codes.reshape(-1)

    def pick(box: Box) -> Array:
        bad = flat[box] > AT_BOUND
        return np.asarray(box[0].start + spread_over(bad, int(np.count_nonzero(bad)), PICKS))

    every = np.concatenate(in_parallel(pick, split(flat.shape, 1 << 21)))
    return np.asarray(every[spread(len(every), PICKS)])
