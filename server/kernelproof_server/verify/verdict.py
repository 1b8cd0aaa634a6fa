"""From a kernel's outputs to a verdict."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelproof._dtypes import round_to
from kernelproof._ops import TopK
from kernelproof._report import Element, ErrorMap, Finding, Stats, Verdict
from kernelproof._signature import Signature
from kernelproof._transport import Actual, Criteria

from ..backend import Checkpoint, Inputs
from .arithmetic import default_arithmetic
from .findings import axis_names, counted, imprecise, wrong
from .formats import format_of
from .marks import error_map
from .outputs import judged_format, read_outputs
from .scan import Scanner, Tolerance
from .selection import TopKChoice, check_pool_indices
from .subject import KnownValues, Subject
from .subjects import pool_reference, subject_for


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    findings: tuple[Finding, ...]
    stats: Stats | None = None
    worst: tuple[Element, ...] = ()
    error_map: ErrorMap | None = None


def judge(
    signature: Signature[Any], inputs: Inputs, actual: Actual, criteria: Criteria, checkpoint: Checkpoint
) -> Judgement:
    with np.errstate(all="ignore"):
        return _judge(signature, inputs, actual, criteria, checkpoint)


def _judge(
    signature: Signature[Any], inputs: Inputs, actual: Actual, criteria: Criteria, checkpoint: Checkpoint
) -> Judgement:
    values, indices, findings = read_outputs(signature, actual)
    if values is None and indices is None:
        return Judgement("wrong", tuple(findings))
    op, due, x = signature.op, signature.outputs[0], inputs[0]
    assert x is not None
    indices_right = True
    if isinstance(op, TopK):
        choice = TopKChoice.of(op, x, values, indices, checkpoint)
        indices_right = choice.indices_right
        values = round_to(choice.restore(choice.pointed), due.dtype) if values is None else values
    elif indices is not None:
        checked = check_pool_indices(pool_reference(signature, inputs), indices, checkpoint)
        indices_right = bool(checked.right.all())
        values = round_to(checked.pointed, due.dtype) if values is None else values
    assert values is not None
    values = values.reshape(due.shape or (1,))
    arithmetic = default_arithmetic(signature, judged_format(values, due.dtype), "tf32" in criteria.allow)
    subject: Subject
    if isinstance(op, TopK):
        subject = KnownValues(values.shape, arithmetic, choice.restore(choice.expected()))
    else:
        subject = subject_for(signature, inputs, arithmetic)
    classic = criteria.rtol is not None or criteria.atol is not None
    tolerance = Tolerance(criteria.rtol or 0.0, criteria.atol or 0.0) if classic else None
    scan = Scanner(subject, values, checkpoint, tolerance).run()
    if not indices_right:
        findings.append(wrong("indices", "The indices do not name a right choice of cells."))
    if scan.stats.mismatches:
        findings.append(wrong("region", f"{counted(scan.stats.mismatches, 'value')} lie outside the bound."))
    if not arithmetic.output.holds(format_of(due.dtype)) and "narrow_output" not in criteria.allow:
        findings.append(imprecise("narrow_output", f"The output is {values.dtype.name}, but {due.dtype.name} is due."))
    severities = {finding.severity for finding in findings}
    verdict: Verdict = "wrong" if "wrong" in severities else "imprecise" if "imprecise" in severities else "pass"
    worst = tuple(replace(element, index=element.index[: len(due.shape)]) for element in scan.worst)
    picture = error_map(scan.marks, axis_names(signature), bool(scan.stats.mismatches))
    return Judgement(verdict, tuple(findings), scan.stats, worst, picture)
