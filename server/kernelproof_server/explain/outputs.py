"""Checks how many outputs there are, and their shapes and dtypes, before any value is read."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelproof._arguments import Shape
from kernelproof._dtypes import BOOL, Array, DType
from kernelproof._report import Finding

from ..compare.findings import counted, wrong
from ..numerics.everywhere import representable
from ..numerics.formats import Format, format_of, is_float
from .rules import Rules


class Outputs(NamedTuple):
    """Holds the outputs to compare. One that is absent, or that cannot be compared, is None."""

    values: Array | None
    indices: Array | None
    further: dict[str, Array]  # These have not been checked yet, since each is judged on its own.
    findings: list[Finding]


def read_outputs(rules: Rules, actual: Sequence[Array | None]) -> Outputs:
    specs, names, findings = rules.signature.outputs, rules.signature.output_names, []
    if len(actual) != len(specs):
        due = f"two outputs, ({', '.join(names)})" if len(specs) == 2 else f"one output, {specs[0]}"
        message = f"Expected {due}, but got {counted(len(actual), 'output')}."
        findings.append(wrong("dtype", message, expected_outputs=len(specs), actual_outputs=len(actual)))
    usable: dict[str, Array] = {}
    further: dict[str, Array] = {}
    for name, spec, given in zip(names, specs, actual, strict=False):
        if given is None:
            continue
        if name not in (names[0], "indices"):
            further[name] = given
            continue
        label = f"The {name} have" if len(specs) == 2 else "The output has"
        if given.shape != spec.shape:
            findings.append(_explain_shape(rules, label, given.shape))
        if not _fits(given.dtype, spec.dtype, any_integer=name == "indices"):
            due = "an integer type" if name == "indices" else spec.dtype.name
            message = f"{label} dtype {given.dtype.name}, but {due} is due."
            findings.append(wrong("dtype", message, expected=spec.dtype.name, actual=given.dtype.name))
        if given.shape == spec.shape and given.dtype.kind != "c" and (name != "indices" or given.dtype.kind in "iu"):
            usable[name] = given
    if actual and actual[0] is not None and names[0] not in usable:
        return Outputs(None, None, further, findings)
    indices, values = usable.pop("indices", None), usable.get(names[0])
    if values is not None and is_float(specs[0].dtype) and not is_float(values.dtype):
        values = values.astype(specs[0].dtype)
    return Outputs(values, indices, further, findings)


def judged_format(values: Array, promised: DType) -> Format:
    """Returns the output's own format, or the promised one if it was only cast up, as by torch's .float()."""
    own, due = format_of(values.dtype), format_of(promised)
    if not is_float(promised):
        return due
    return due if own != due and own.holds(due) and representable(values, due) else own


def _explain_shape(rules: Rules, label: str, given: Shape) -> Finding:
    due = rules.signature.outputs[0].shape
    mistakes = *rules.wrong_shapes(), ("flattening", (math.prod(due),)), ("dropping the first axis", due[1:])
    cause = next((cause for cause, shape in mistakes if shape == given), None)
    if cause is None and [size for size in given if size != 1] == [size for size in due if size != 1]:
        cause = "adding or dropping axes of length 1"
    elif cause is None and sorted(given) == sorted(due):
        cause = "another order of the axes"
    reason = f"; {cause} gives that shape" if cause else ""
    return wrong("shape", f"{label} shape {given}, but {due} is due{reason}.", expected=due, actual=given, cause=cause)


def _fits(given: DType, due: DType, any_integer: bool) -> bool:
    if is_float(due):
        return is_float(given)
    return given.kind in ("biu" if due == BOOL else "iu") and (any_integer or np.can_cast(due, given))
