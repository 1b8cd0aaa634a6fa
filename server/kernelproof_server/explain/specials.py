"""Finds mistakes with special values: NaN and infinities that were made or lost, and misrounded ties."""

from typing import Any

import numpy as np

from kernelproof._report import Finding

from ..compare.findings import counted, position, wrong
from .failure import Failure
from .input_range import InputRange


def special_values(failure: Failure, inputs: InputRange) -> list[Finding]:
    stats, sample = failure.scan.stats, failure.sample
    bad = sample.take(np.flatnonzero(sample.bad))
    made_nan, lost_nan = np.isnan(bad.actual), np.isnan(bad.expected)
    findings = []
    if not np.isfinite(bad.actual).all() and not lost_nan.any() and (onset := inputs.non_finite()):
        findings.append(onset)
    elif stats.inf_mismatches:
        made = np.isinf(bad.actual) & np.isfinite(bad.expected)
        smallest = float(np.abs(bad.expected[made]).min(initial=np.inf))
        message = f"{counted(stats.inf_mismatches, 'infinite value')} came out finite, or with the other sign."
        if made.any():
            message = f"{counted(stats.inf_mismatches, 'value')} overflowed, for results as small as {smallest:.6g}."
        findings.append(wrong("overflow", message, count=stats.inf_mismatches))
    if stats.nan_mismatches:
        first = int(np.argmax(made_nan | lost_nan))
        where, count = position([axis[first] for axis in bad.index]), counted(stats.nan_mismatches, "element")
        if lost_nan[first]:
            message = f"NaN was dropped in {count}: {where} is {bad.actual[first]:.6g}, but NaN is due."
        else:
            message = f"NaN was made in {count}: {where} is NaN, but {bad.expected[first]:.6g} is due."
        details: dict[str, Any] = {"count": stats.nan_mismatches, "dropped": bool(lost_nan[first])}
        if name := inputs.special_input():
            message, details = f"{message[:-1]}, and {name} is infinite there.", details | {"input": name}
        findings.append(wrong("nan", message, **details))
    return findings


def misrounded_ties(failure: Failure) -> Finding | None:
    """Finds that every mismatch is a result half-way between two values that went to the odd one."""
    sample = failure.sample
    error, expected = sample.error[sample.bad], sample.expected[sample.bad]
    if not (np.abs(error) == sample.output.ulp(expected, 0.5)).all():
        return None
    ways = {"away from zero": error * expected > 0, "toward zero": error * expected < 0, "up": error > 0}
    way = next((way for way, holds in ways.items() if holds.all()), "to odd")
    return wrong("ties", f"Ties are rounded {way}, not to the even {sample.output.name}.", rounding=way)
