"""From a function, its inputs and a kernel's outputs to a report."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from kernelproof._criteria import Criteria
from kernelproof._dtypes import INT64, TENSOR_DTYPES, Array, DType, as_dtype
from kernelproof._errors import InvalidArgument, ResourceExhausted
from kernelproof._function import name_of
from kernelproof._report import Finding, Report
from kernelproof._tensors import TensorSpec

from ...backend import Checkpoint
from ...cancellation import cancelled_by
from ...compare.findings import counted, wrong
from ...numerics.noise import Roundings
from ...verdict import SEVERITIES, Judge, Judgement
from .formula import Evaluation, GraphFormula
from .graph import Step
from .named import named_call
from .rules import FunctionRules, OutputSignature
from .settings import reference_arithmetic
from .tensors import as_torch, describe_device, device_of, host_array, in_order_of, kernel_outputs, refuse_overlap
from .tracing import tensors_in, trace

_MOST_INPUTS_SHOWN = 8


def verify_function(
    function: Callable[..., Any],
    inputs: Sequence[object],
    actual: object,
    criteria: Criteria,
    out_dtype: DType | None,
    checkpoint: Checkpoint,
    verify_op: Callable[..., Report],
) -> Report:
    """`verify_op(op, *inputs, actual=, out_dtype=)` judges a named op in this process, by the same criteria."""
    started, inputs = time.perf_counter(), as_torch(tuple(inputs))
    with _disable_current_modes():  # The caller's mode may be the very backend under test.
        results: list[object] = []
        outputs = trace(function, inputs, results.append)
        answers = kernel_outputs(in_order_of(results[0], actual), len(outputs))
        refuse_overlap(outputs, answers)
        problem = describe_call(name_of(function), inputs)
        return verify_steps(problem, outputs, answers, criteria, out_dtype, checkpoint, verify_op, started)


def verify_steps(
    problem: str,
    outputs: Sequence[Step],
    answers: Sequence[object],
    criteria: Criteria,
    out_dtype: DType | None,
    checkpoint: Checkpoint,
    verify_op: Callable[..., Report],
    started: float,
) -> Report:
    device = device_of(outputs)
    if len(answers) == len(outputs) and (named := named_call(outputs)):
        return verify_op(named.op, *named.inputs, actual=tuple(answers), out_dtype=out_dtype or named.out_dtype)
    try:
        with cancelled_by(checkpoint), reference_arithmetic(device):
            judgements = _judge_outputs(Evaluation(outputs, device), answers, criteria, out_dtype)
    except (MemoryError, torch.OutOfMemoryError) as error:
        message = "out of memory: the function mixes too much of its inputs to be computed in parts; try smaller ones"
        raise ResourceExhausted(message) from error
    shown = min(judgements, key=lambda position: _gravity(judgements[position]), default=0)
    figures = judgements.get(shown, Judgement(()))
    findings = _all_findings(judgements, len(outputs), len(answers))
    which = f", output {shown} of {len(outputs)}" if len(outputs) > 1 else ""
    seconds = time.perf_counter() - started
    return Report(
        verdict=Judgement(findings).verdict,
        problem=problem + which,
        stats=figures.stats,
        worst=figures.worst,
        findings=findings,
        error_map=figures.error_map,
        device=describe_device(device),
        kernel=None,
        reference="gpu" if device.type == "cuda" else "cpu",
        timings={"verify": seconds, "total": seconds},
    )


def describe_call(name: str, inputs: Sequence[object]) -> str:
    specs = [f"{str(one.dtype).removeprefix('torch.')}{list(one.shape)}" for one in tensors_in(inputs)]
    more = len(specs) - _MOST_INPUTS_SHOWN
    listed = ", ".join(specs[:_MOST_INPUTS_SHOWN]) + (f" and {more} more" if more > 0 else "")
    return f"{name} on {listed}" if listed else name


def _judge_outputs(
    evaluation: Evaluation, answers: Sequence[object], criteria: Criteria, out_dtype: DType | None
) -> dict[int, Judgement]:
    judgements: dict[int, Judgement] = {}
    for position, answer in enumerate(answers[: len(evaluation.outputs)]):
        if answer is None:
            continue
        formula = GraphFormula(evaluation, position)
        spec, values = _due(formula, out_dtype), host_array(answer)
        if spec.dtype == INT64 and values.dtype.kind in "iu":  # As for TopK, indices may have any integer type.
            values = values.astype(INT64, copy=False)
        # One output that names the step at fault is enough, and the search is costly.
        searched = any(judgement.verdict == "wrong" for judgement in judgements.values())
        rules = FunctionRules(OutputSignature(None, (), (spec,), spec.dtype), (), formula, not searched)
        if values.shape == spec.shape and np.isnan(values).any() and "variance" in rules.features():
            values = _with_infinite_means(values, formula)
        judgements[position] = Judge(rules, criteria).judge([values])
    # An output that tells nothing is only noted beside others that do, unless the kernel gave zeros for it.
    if any(judgement.verdict != "inconclusive" for judgement in judgements.values()):
        for position, judgement in judgements.items():
            if judgement.verdict == "inconclusive" and host_array(answers[position]).any():
                findings = tuple(replace(finding, severity="note") for finding in judgement.findings)
                judgements[position] = replace(judgement, findings=findings)
    return judgements


def _with_infinite_means(values: Array, formula: GraphFormula) -> Array:
    """Welford's mean of values that hold an infinity is NaN, which counts as that infinity."""
    exact = formula.exact(Roundings()).reshape(values.shape)
    return np.where(np.isnan(values) & np.isinf(exact), exact, values).astype(values.dtype)


def _due(formula: GraphFormula, out_dtype: DType | None) -> TensorSpec:
    shape, own = formula.evaluation.outputs[formula.position].spec[:2]
    if own.is_complex:
        raise InvalidArgument("op: the function returns a complex tensor; return torch.view_as_real of it")
    dtype = as_dtype("op", torch.uint8 if own == torch.bool else own, TENSOR_DTYPES)
    shape = formula.exact(Roundings()).shape if None in shape else shape
    return TensorSpec(shape, out_dtype if out_dtype is not None and own.is_floating_point else dtype)


def _gravity(judgement: Judgement) -> tuple[int, float]:
    """The report's figures are those of the output that comes first by this."""
    severity = judgement.findings[0].severity if judgement.findings else "note"
    return SEVERITIES.index(
        severity
    ), 0 if judgement.verdict != "pass" or not judgement.stats else -judgement.stats.max_bound_ratio


def _all_findings(judgements: dict[int, Judgement], due: int, given: int) -> tuple[Finding, ...]:
    findings = []
    if given != due:
        message = f"The function returns {counted(due, 'tensor')}, but the kernel gave {given}."
        findings.append(wrong("dtype", message, expected_outputs=due, actual_outputs=given))
    for position, judgement in judgements.items():
        for finding in judgement.findings:
            labelled = replace(
                finding, message=f"Output {position}: {finding.message}", details=finding.details | {"output": position}
            )
            findings.append(labelled if due > 1 else finding)
    return tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)))
