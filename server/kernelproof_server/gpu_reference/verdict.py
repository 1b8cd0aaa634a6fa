"""A verdict from the GPU reference. A pass leaves the tensors on the GPU; a failure is explained on the host."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._ops import Elementwise, TopK
from kernelproof._report import Element
from kernelproof._signature import Signature

from ..backend import Checkpoint
from ..cancellation import cancelled_by
from ..reference.tiling import Box, Index, in_parallel, split
from ..verify import Judgement, judge
from ..verify.band import Band
from ..verify.close_look import LONGEST_SUM
from ..verify.findings import axis_names
from ..verify.formats import is_float
from ..verify.marks import AT_BOUND
from ..verify.picking import spread, spread_over
from ..verify.sample import sample_size
from ..verify.scan import PICKS, Scan, in_float64, limits, ratios
from ..verify.second_look import closer_ratios
from ..verify.selection import TopKChoice, check_pool_indices
from ..verify.subject import KnownValues, Subject
from ..verify.subjects import pool_reference, subject_for
from ..verify.summary import merge
from ..verify.sums import SumSubject
from ..verify.values import ValueTrial, tolerance_of
from ..verify.verdict import arithmetic_for, conclude
from ..verify.worst import WORST_COUNT
from .cross_check import CrossCheck, Pointed, checked_topk_values, disagreement
from .formulas import formula_for
from .launches import OutOfReach
from .reach import within_reach
from .readings import Readings
from .scan import scan
from .views import View, hosts_of

_BLIND = 4  # elements that the CPU recomputes beside the worst
_CONFIRMED = 32  # mismatches that the CPU must convict as well


def judge_on_gpu(
    signature: Signature[Any],
    inputs: Sequence[View | None],
    actual: Sequence[View | None],
    criteria: Criteria,
    checkpoint: Checkpoint,
) -> Judgement:
    with np.errstate(all="ignore"), cancelled_by(checkpoint):
        hearing = _Hearing(signature, inputs, actual, criteria, checkpoint)
        try:
            return hearing.judgement()
        except OutOfReach:
            return hearing.on_host()


@dataclass(frozen=True, eq=False)
class _Hearing:
    signature: Signature[Any]
    inputs: Sequence[Any]  # views stand in for arrays
    actual: Sequence[Any]
    criteria: Criteria
    checkpoint: Checkpoint

    def judgement(self) -> Judgement:
        signature, criteria = self.signature, self.criteria
        if not within_reach(signature, self.inputs, self.actual):
            raise OutOfReach
        readings = self._read()
        if not readings.indices_right:
            judgement = self.on_host()
            if judgement.verdict != "wrong":
                raise disagreement("only the CPU's accepts the indices")
            return judgement
        if criteria.reference == "both":
            return self._compared_in_full(readings)
        found = self._cross_checked(readings)
        if found.stats.mismatches:
            return self.on_host(self._confirmed(found, readings.marks.host))
        found = replace(found, error_map=readings.error_map(axis_names(signature)))
        trial = ValueTrial(signature, self.inputs, criteria, self.checkpoint)
        hidden = trial.judge(self._subject, self._values, found)
        return conclude(signature, self.inputs, criteria, found, [*hidden.causes, *hidden.shortcuts])

    def on_host(self, scanned: Scan | None = None) -> Judgement:
        inputs, actual = hosts_of(self.inputs), hosts_of(self.actual)
        return judge(self.signature, inputs, actual, self.criteria, self.checkpoint, scanned)

    @cached_property
    def _values(self) -> Any:
        return np.broadcast_to(self.actual[0], self.actual[0].shape or (1,))

    @cached_property
    def _indices(self) -> Any:
        return self.actual[1] if len(self.actual) > 1 else None

    @cached_property
    def _subject(self) -> Subject:
        arithmetic = arithmetic_for(self.signature, self.criteria, self.actual[0])
        if not isinstance(self.signature.op, TopK):
            return subject_for(self.signature, self.inputs, arithmetic)
        pointed: Any = Pointed(self.inputs[0], self._indices, self.signature.op.axis)
        return KnownValues(self._values.shape, arithmetic, pointed)

    def _read(self) -> Readings:
        signature, in_full = self.signature, self.criteria.reference == "both"
        if self._subject.term_count > LONGEST_SUM:
            raise OutOfReach  # the CPU could not recompute a sample
        formula = formula_for(signature, self._subject, tolerance_of(self.criteria))
        return scan(signature, formula, self.inputs, self._values, self._indices, in_full, self.checkpoint)

    def _recomputed(self, index: Index) -> Band:
        if not isinstance(self.signature.op, TopK):
            return self._subject.band(index)
        values = checked_topk_values(self.signature.op, self.inputs[0], self._indices, index)
        return KnownValues(values.shape, self._subject.arithmetic, values).band((np.arange(len(values)),))

    def _cross_checked(self, readings: Readings) -> Scan:
        """The scan, as yet without its marks on the host, once the CPU has recomputed the worst and some others."""
        subject, summary, tolerance = self._subject, readings.summary, tolerance_of(self.criteria)
        size = sample_size(subject, WORST_COUNT + _BLIND)
        worst = min(-(-2 * size // 3), summary.count)
        ratio, offsets, expected = readings.sample(worst, size - worst)
        index = np.unravel_index(offsets.astype(np.intp), subject.shape)
        exact, stored = self._recomputed(index), self._values[index]
        CrossCheck(subject, tolerance is None).chosen(index, exact, stored, expected, ratio)
        places = zip(*(axis[:worst].tolist() for axis in index), strict=True)
        band, actual, error = in_float64(exact, stored)
        bounds = limits(band, actual, error, subject.arithmetic.output, tolerance, stored.dtype)
        if not summary.mismatches and (np.abs(error) > bounds).any() and self._ratios(band, actual, error).max() > 1:
            raise OutOfReach  # the bound is so tight that the references' own rounding decides
        shown = (actual if is_float(stored.dtype) else stored).tolist()
        marks: Any = readings.marks
        return Scan(
            stats=merge([summary]),
            worst=tuple(map(Element, places, shown, exact.value.tolist(), bounds.tolist())),
            marks=marks,
            picks=np.empty(0, np.int64),
            all_zero=summary.finite == summary.count and not summary.expected_norm,
            no_finite_value=not (summary.finite or summary.mismatches),
            zeros_would_pass=not readings.tally.zeros_fail,
            signed_zeros=int(readings.tally.signed_zeros) if isinstance(self.signature.op, Elementwise) else 0,
            unlimited=summary.unlimited,
        )

    def _confirmed(self, found: Scan, marks: Array) -> Scan | None:
        """None if the CPU clears a suspect, as a second look at a sum may: then it must scan for itself."""
        subject, picks = self._subject, _some_mismatches(marks, self.checkpoint)
        worst = [np.ravel_multi_index(element.index, marks.shape) for element in found.worst[: found.stats.mismatches]]
        offsets = np.union1d(worst, picks[spread(len(picks), sample_size(subject, _CONFIRMED))])
        index = np.unravel_index(offsets, marks.shape)
        band, actual, error = in_float64(subject.band(index), self._values[index])
        ratio = self._ratios(band, actual, error)
        if isinstance(subject, SumSubject) and tolerance_of(self.criteria) is None:
            ratio = np.minimum(ratio, closer_ratios(subject, index, actual))
        return replace(found, marks=marks, picks=picks) if ratio.min() > 1 else None

    def _ratios(self, band: Band, actual: Array, error: Array) -> Array:
        return ratios(band, actual, error, self._subject.arithmetic.output, tolerance_of(self.criteria))

    def _compared_in_full(self, readings: Readings) -> Judgement:
        assert readings.expected is not None
        host = replace(self, inputs=hosts_of(self.inputs), actual=hosts_of(self.actual))
        check = CrossCheck(host._subject, tolerance_of(self.criteria) is None)
        check.in_full(self._values.host, readings.expected.host, readings.marks.host, self.checkpoint)
        if self._indices is not None and not host._indices_right():
            raise disagreement("only the GPU's accepts the indices")
        return self.on_host()

    def _indices_right(self) -> bool:
        """Of host arrays."""
        op, x = self.signature.op, self.inputs[0]
        if isinstance(op, TopK):
            return TopKChoice.of(op, x, None, self._indices, self.checkpoint).indices_right
        checked = check_pool_indices(pool_reference(self.signature, self.inputs), self._indices, self.checkpoint)
        return bool(checked.right.all())


def _some_mismatches(marks: Array, checkpoint: Checkpoint) -> Array:
    """Flat offsets, spread over all of them."""
    flat = marks.reshape(-1)

    def pick(box: Box) -> Array:
        bad = flat[box] > AT_BOUND
        return np.asarray(box[0].start + spread_over(bad, int(np.count_nonzero(bad)), PICKS))

    every = np.concatenate(in_parallel(pick, split(flat.shape, 1 << 21), checkpoint))
    return np.asarray(every[spread(len(every), PICKS)])
