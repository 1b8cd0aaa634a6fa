"""From a kernel's outputs to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array, round_to
from kernelproof._ops import Pool, TopK
from kernelproof._ops.pool import SELECTING_KINDS
from kernelproof._report import Element, ErrorMap, Finding, Stats, Verdict
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from ..cancellation import cancelled_by
from .arithmetic import Arithmetic, default_arithmetic
from .causes import narrow_output
from .diagnosis.explain import Explanation
from .diagnosis.indices import explain_pool_indices, explain_topk
from .findings import axis_names, is_everywhere, note
from .formats import format_of
from .marks import error_map
from .notes import notes
from .outputs import judged_format, read_outputs
from .scan import Scan
from .selection import TopKChoice, check_pool_indices
from .subject import KnownValues, Subject
from .subjects import pool_reference, subject_for
from .summary import merge
from .values import ValueTrial, tolerance_of

_SEVERITIES = ("wrong", "imprecise", "note")


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    findings: tuple[Finding, ...]
    stats: Stats | None = None
    worst: tuple[Element, ...] = ()
    error_map: ErrorMap | None = None


def judge(
    signature: Signature[Any],
    inputs: Inputs,
    actual: Sequence[Array | None],
    criteria: Criteria,
    checkpoint: Checkpoint,
    scanned: Scan | None = None,
) -> Judgement:
    """Any number of outputs, of any shape and dtype, ends in a judgement. `scanned` is a scan of the values."""
    with np.errstate(all="ignore"), cancelled_by(checkpoint):
        values, indices, findings = read_outputs(signature, actual)
        if values is None and indices is None:
            return Judgement("wrong", tuple(findings))
        if not signature.outputs[
            0
        ].size:  # The other axes of an empty tensor may be vast, so nothing may loop over them.
            return _of_empty_output(signature, criteria, values, findings)
        trial = _Trial(signature, inputs, criteria, checkpoint, scanned)
        scan, more = trial.topk(values, indices) if isinstance(signature.op, TopK) else trial.other(values, indices)
        return conclude(signature, inputs, criteria, scan, [*findings, *more])


def conclude(
    signature: Signature[Any], inputs: Inputs, criteria: Criteria, scan: Scan, found: list[Finding]
) -> Judgement:
    findings = _in_order(found, criteria.allow) + notes(signature, inputs, scan)
    gravest = findings[0].severity if findings else "note"
    exact = _only_selects(signature) and tolerance_of(criteria) is None and not scan.all_zero
    cheaper = any(finding.severity == "imprecise" for finding in found)
    rank = len(signature.outputs[0].shape)
    return Judgement(
        verdict="pass" if gravest == "note" else gravest,
        findings=tuple(findings),
        stats=replace(scan.stats, resolution=0.0) if exact and not cheaper else scan.stats,
        worst=tuple(replace(element, index=element.index[:rank]) for element in scan.worst),
        error_map=scan.error_map or error_map(scan.marks, axis_names(signature), bool(scan.stats.mismatches)),
    )


def _of_empty_output(
    signature: Signature[Any], criteria: Criteria, values: Array | None, found: list[Finding]
) -> Judgement:
    due = format_of(signature.outputs[0].dtype)
    if values is not None and not (output := judged_format(values, signature.outputs[0].dtype)).holds(due):
        found = [*found, narrow_output(output, due, "its dtype")]
    findings = (*_in_order(found, criteria.allow), note("weak_inputs", "The output is empty, so no value was checked."))
    return Judgement("pass" if findings[0].severity == "note" else findings[0].severity, findings, merge([]))


def _only_selects(signature: Signature[Any]) -> bool:
    """Whether every result is a cell of the input that needs no rounding, so that any error at all is seen."""
    op = signature.op
    selects = isinstance(op, TopK) or (isinstance(op, Pool) and op.kind in SELECTING_KINDS)
    return selects and format_of(signature.outputs[0].dtype).holds(format_of(signature.data_dtype))


def arithmetic_for(signature: Signature[Any], criteria: Criteria, values: Array) -> Arithmetic:
    output = judged_format(values, signature.outputs[0].dtype)
    return default_arithmetic(signature, output, allow_tf32="tf32" in criteria.allow)


@dataclass(frozen=True, eq=False)
class _Trial:
    signature: Signature[Any]
    inputs: Inputs
    criteria: Criteria
    checkpoint: Checkpoint
    scanned: Scan | None

    def topk(self, values: Array | None, indices: Array | None) -> tuple[Scan, list[Finding]]:
        assert self.inputs[0] is not None
        choice = TopKChoice.of(self.signature.op, self.inputs[0], values, indices, self.checkpoint)
        values = self._in_output_dtype(choice.restore(choice.pointed)) if values is None else values
        subject = KnownValues(values.shape, self._arithmetic(values), choice.restore(choice.expected()))
        found = self._values(subject, values)
        values_right = not (found.causes or found.locations)
        if values_right and choice.indices_right:
            return found.scan, found.shortcuts
        of_choice = explain_topk(choice, values_right, subject.arithmetic.output)
        patterns = [finding for finding in found.locations if not is_everywhere(finding)]
        if choice.indices_right and indices is not None:
            return found.scan, [*found.causes, *found.locations, *of_choice, *found.shortcuts]
        if not of_choice:
            return found.scan, [*found.causes, *found.locations, *found.shortcuts]
        # A wrong choice explains the wrong values, unless whole rows are misplaced or were never written.
        first = [finding for finding in (*found.causes, *patterns) if finding.kind in ("layout", "unwritten")]
        first = first if of_choice[0].kind in ("indices", "selection") else []
        regions = [finding for finding in patterns if finding.kind == "region" and self._across_rows(finding)]
        return found.scan, [*first, *of_choice, *regions, *found.shortcuts]

    def other(self, values: Array | None, indices: Array | None) -> tuple[Scan, list[Finding]]:
        of_indices = []
        if indices is not None:
            reference = pool_reference(self.signature, self.inputs)
            checked = check_pool_indices(reference, indices, self.checkpoint)
            of_indices = [] if checked.right.all() else [explain_pool_indices(reference, indices, checked)]
        given = np.atleast_1d(self._in_output_dtype(checked.pointed) if values is None else values)
        found = self._values(subject_for(self.signature, self.inputs, self._arithmetic(given)), given)
        if values is None:
            return found.scan, of_indices
        return found.scan, [*found.causes, *found.locations, *of_indices, *found.shortcuts]

    def _values(self, subject: Subject, values: Array) -> Explanation:
        trial = ValueTrial(self.signature, self.inputs, self.criteria, self.checkpoint)
        return trial.judge(subject, values, self.scanned)

    def _arithmetic(self, values: Array) -> Arithmetic:
        return arithmetic_for(self.signature, self.criteria, values)

    def _in_output_dtype(self, values: Array) -> Array:
        return round_to(values, self.signature.outputs[0].dtype)

    def _across_rows(self, region: Finding) -> bool:
        return any(axis != self.signature.op.axis for axis in region.details["axes"])


def _in_order(findings: list[Finding], allow: tuple[str, ...]) -> list[Finding]:
    """The gravest first. A kind of cheaper arithmetic stands once, and is only a note if it is allowed."""
    cheaper = {finding.kind: finding for finding in findings if finding.severity == "imprecise"}
    kept = [finding for finding in findings if finding.severity != "imprecise"]
    kept += [replace(finding, severity="note") if kind in allow else finding for kind, finding in cheaper.items()]
    return sorted(kept, key=lambda finding: _SEVERITIES.index(finding.severity))
