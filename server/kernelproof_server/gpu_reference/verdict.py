"""Gives a verdict from the GPU reference. A pass leaves the tensors on the GPU; a failure is explained on the host."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._errors import DeviceError
from kernelproof._report import Element

from ..arrays.picking import spread, spread_over
from ..arrays.tiling import Box, in_parallel, split
from ..compare.ratio_codes import AT_BOUND
from ..compare.recheck import rechecked_ratios
from ..compare.sample import sample_size
from ..compare.sampled_tests import sampled_offsets
from ..compare.scan import PICKS, Scan, in_float64, ratios
from ..compare.term_sample import LONGEST_SUM
from ..compare.worst import WORST_COUNT
from ..explain.outputs import read_outputs
from ..explain.rules import Rules
from ..families.expectation import Expectation
from ..families.map import MapExpectation
from ..families.sampled import Sampled
from ..families.sum import SumExpectation
from ..numerics.formats import FLOAT32, is_float
from ..verdict import Judge, Judgement
from .cross_check import BlindCheck, CrossCheck, disagreement
from .formulas import formula_for
from .launches import NeedsCpu
from .readings import Readings
from .reference import GpuReference
from .sampled import SampledReference, compare_in_full, sampled_pass
from .scan import scan
from .support import has_range_for, is_supported
from .tape import Formula
from .views import View, hosts_of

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
        rules = self.judge.rules
        if not is_supported(self.reference, self.actual):
            raise NeedsCpu
        if isinstance(self.reference, SampledReference):
            return self._under_a_sampled_bound(self.reference)
        if not has_range_for(self._expectation, rules.inputs):
            raise NeedsCpu
        if self._expectation.term_count > LONGEST_SUM:
            raise NeedsCpu  # Fetching a sample's terms would take as long as the CPU's scan.
        formula = formula_for(self._expectation, self.judge.tolerance, rules.signature.outputs[0].dtype)
        picks = sampled_offsets(self._expectation).tolist()
        blind = BlindCheck(self.reference, self._expectation, self._values, self.judge.tolerance)
        readings = scan(self.reference, formula, self._values, picks, meanwhile=blind.recompute)
        if readings.tally.undecided:
            raise NeedsCpu
        if not readings.indices_right:
            judgement = self.on_host(None)
            if judgement.verdict != "wrong":
                raise disagreement("only the CPU's accepts the indices")
            return judgement
        if self.judge.criteria.reference == "both":
            return self._compared_in_full(formula)
        blind.compare(readings)
        # A failure rests on its worst elements, and so does a pass under a bound as tight as the references' rounding.
        if readings.tally.mismatches or self.judge.tolerance or self._expectation.arithmetic.compute != FLOAT32:
            self._recompute_worst(readings)
        found = readings.scan(self._worst(readings), rules.signature.axis_names, self._expectation.signed_zeros)
        if found.stats.mismatches:
            return self.on_host(self._confirmed(found, formula))
        judge = Judge(rules, self.judge.criteria, found)
        return replace(judge.conclude(judge.compare(self._expectation, self._values)), reference="gpu")

    def _under_a_sampled_bound(self, reference: SampledReference) -> Judgement:
        if self.judge.criteria.reference == "both":
            expected = np.empty(self._values.shape)
            formula = formula_for(self._expectation, None, self.judge.rules.signature.outputs[0].dtype)
            scan(reference, formula, self._values, expected=expected)
            compare_in_full(cast(Sampled, self._host_rules.expect(self._expectation.arithmetic)), expected)
            return replace(self.on_host(None), reference="both")
        judgement = sampled_pass(reference, self._values, self.judge)
        for name, output in read_outputs(reference.rules, self.actual).further.items():
            rules = reference.rules.of_output(name)
            further = replace(reference, rules=rules)
            if not is_supported(further, [output]):
                raise NeedsCpu
            judgement = judgement.beside(name, sampled_pass(further, output, Judge(rules, self.judge.criteria)))
        return judgement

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

    def _recompute_worst(self, readings: Readings) -> None:
        expectation = self._expectation
        ratio, offsets, expected, *_ = np.array(readings.worst[: sample_size(expectation, WORST_COUNT)]).T
        index = np.unravel_index(offsets.astype(np.intp), expectation.shape)
        check, exact = CrossCheck(expectation, self.judge.tolerance), self.reference.recomputed(expectation, index)
        check.chosen(index, exact, own := check.ratios(exact, self._values[index]), expected, ratio)
        if not readings.tally.mismatches and own.max() > 1:
            raise NeedsCpu  # the bound is so tight that the references' own rounding decides

    def _worst(self, readings: Readings) -> tuple[Element, ...]:
        worst = readings.worst_elements()
        if is_float(self._values.dtype):
            return worst
        # A wrong integer may be too large for float64.
        stored = self._values[tuple(np.transpose([element.index for element in worst]))].tolist()
        as_due = float if isinstance(self._expectation, MapExpectation) else int
        pairs = zip(worst, stored, strict=True)
        return tuple(replace(element, actual=given, expected=as_due(element.expected)) for element, given in pairs)

    def _confirmed(self, found: Scan, formula: Formula) -> Scan | None:
        """Returns the scan if the CPU confirms its mismatches, or None, so that the CPU scans for itself."""
        codes = np.empty(self._values.shape, np.uint16)
        if scan(self.reference, formula, self._values, codes=codes).tally.mismatches != found.stats.mismatches:
            raise DeviceError("reference: two scans on the GPU disagree, so it is faulty or the tensors are changing")
        expectation, picks = self._expectation, _some_mismatches(codes)
        worst = [np.ravel_multi_index(element.index, codes.shape) for element in found.worst[: found.stats.mismatches]]
        offsets = np.union1d(worst, picks[spread(len(picks), sample_size(expectation, _CONFIRMED))])
        index = np.unravel_index(offsets, codes.shape)
        interval, actual, error = in_float64(expectation.interval(index), self._values[index])
        ratio = ratios(interval, actual, error, expectation.arithmetic.output, self.judge.tolerance)
        if isinstance(expectation, SumExpectation) and self.judge.tolerance is None:
            ratio = np.minimum(ratio, rechecked_ratios(expectation, index, actual))
        return replace(found, codes=codes, picks=picks) if ratio.min() > 1 else None

    def _compared_in_full(self, formula: Formula) -> Judgement:
        codes, expected = np.empty(self._values.shape, np.uint16), np.empty(self._values.shape)
        scan(self.reference, formula, self._values, codes=codes, expected=expected)
        indices: Any = hosts_of([self.reference.indices])[0]
        host = replace(self.reference, rules=self._host_rules, indices=indices)
        check = CrossCheck(host.expect(self._expectation.arithmetic), self.judge.tolerance)
        check.in_full(self._values.host, expected, codes)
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
