"""Direct tests, on a sample, for the faults that a bound must be wide enough to hide. They are part of the verdict."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding, Stats

from ..reference.tiling import Index, widen
from . import causes
from .band import Band, bound_ratio
from .causes import Cause
from .close_look import LONGEST_SUM, CloseLook, common_factor
from .findings import EVERYWHERE, wrong
from .formats import BFLOAT16, FLOAT16, FLOAT32, Format
from .sample import spread_index
from .subject import Subject
from .sums import SumSubject


def hidden_in_sums(subject: Subject, actual: Array) -> Iterator[Cause]:
    """A long sum's bound allows for the worst order on the worst data. These tests ask what this data allows.

    Gives each cheaper arithmetic that is found, and last perhaps a mistake.
    """
    if not isinstance(subject, SumSubject) or not actual.size or not _can_hide(subject):
        return
    look = CloseLook.at(subject, spread_index(subject, 48), actual)
    while cause := _hidden(look):
        yield cause
        if cause.arithmetic is None or not _can_hide(subject := subject.under(cause.arithmetic)):
            return
        look = replace(look, subject=subject)


def _can_hide(subject: SumSubject) -> bool:
    arithmetic, count = subject.arithmetic, subject.term_count
    roomy = count >= 128 and count * arithmetic.compute.unit > arithmetic.output.unit / 2
    measurable = 0 < count <= LONGEST_SUM and arithmetic.compute == FLOAT32
    return measurable and not arithmetic.noisy and (roomy or arithmetic.tf32)


def _hidden(exact: CloseLook) -> Cause | None:
    arithmetic = exact.subject.arithmetic
    if not np.isfinite(exact.actual).any() or exact.accurate() or exact.grossly_wrong():
        return None
    permitted = [exact, *exact.in_tf32.values()] if arithmetic.tf32 else [exact]
    look = min(permitted, key=CloseLook.misfit)
    if narrow := _narrow_output(look):
        return narrow
    for rounding, rounded in {} if arithmetic.tf32 else exact.in_tf32.items():
        if exact.follows(rounded.sums.total - exact.sums.total):
            return Cause(causes.tf32(rounding), replace(arithmetic, tf32=True))
    for finding, change in _small_mistakes(look):
        if look.follows(change):
            return Cause(finding)
    return _beyond_any_order(look) if all(one.beyond_rounding() for one in (look, *permitted)) else None


def hidden_truncation(subject: Subject, actual: Array, stats: Stats) -> Cause | None:
    """Two roundings are allowed a whole ulp between them, and so one truncation fits."""
    arithmetic = subject.arithmetic
    misrounded = stats.count - sum(list(stats.ulp_histogram.values())[:2])
    if arithmetic.output.bits >= arithmetic.compute.bits or misrounded < max(8, stats.count // 100):
        return None
    index = spread_index(subject, 192)
    values, fused = widen(actual[index]), subject.under(replace(arithmetic, storage=arithmetic.compute)).band(index)
    cause = Cause(causes.truncation(arithmetic.output), replace(arithmetic, truncation=True))
    telling = bound_ratio(fused, values, arithmetic.output) > 1
    if len(np.unique(fused.value[telling])) >= 8 and is_truncated(fused, values, arithmetic.output).all():
        return cause
    # The bound of a long sum can be as wide as an ulp. Only on one-signed data could tensor cores mimic a cut.
    cut, nearest = (way(fused.value) for way in (arithmetic.output.truncate, arithmetic.output.round))
    if len(np.unique(fused.value[cut != nearest])) >= 12 and np.mean((values == cut)[cut != nearest]) >= 0.85:
        return cause if np.mean(values == cut) >= 0.92 and _mixed_signs(subject, index) else None
    return None


def _mixed_signs(subject: Subject, index: Index) -> bool:
    if not isinstance(subject, SumSubject):
        return False
    sums = subject.sums(index)
    return bool(np.mean(np.abs(sums.total) < 3 * sums.norm) > 0.5)


def is_truncated(band: Band, actual: Array, output: Format) -> Array:
    single = band.or_after(FLOAT32.round) if output.bits < FLOAT32.bits else band
    within = (output.truncate(single.low) <= actual) & (actual <= output.truncate(single.high))
    return np.asarray(within | ~(np.abs(band.value) <= output.largest))


def _narrow_output(look: CloseLook) -> Cause | None:
    subject, actual, arithmetic = look.subject, look.actual, look.subject.arithmetic
    for narrow in (BFLOAT16, FLOAT16):
        if narrow.bits >= arithmetic.output.bits or not np.array_equal(narrow.round(actual), actual):
            continue
        # Cancellation also leaves results with few bits, but only as few as the partial sums' spacing explains.
        spacing = np.abs(look.effect(FLOAT32.ulp(look.peak))) + FLOAT32.ulp(look.expected)
        shortened = (np.abs(look.error) > 16 * spacing) & (actual != 0)
        cheaper = replace(arithmetic, output=narrow, storage=narrow)
        fits = bound_ratio(subject.under(cheaper).band(look.index), actual, narrow) <= 1
        # Nearly equal terms can round to one short value in a correct kernel too.
        certain = len(np.unique(actual[shortened])) >= 3 or (shortened.any() and look.quorum(look.rounding_slack))
        if fits.all() and certain:
            return Cause(causes.narrow_output(narrow, arithmetic.output, "cast up afterwards"), cheaper)
    return None


def _small_mistakes(look: CloseLook) -> Iterator[tuple[Finding, Array]]:
    """Each with its effect on the sum."""
    by_tap = look.terms.reshape(*look.terms.shape[:2], -1)
    for end, which in ((-1, "last"), (0, "first")):
        yield causes.dropped_terms(f"the {which} term of each sum"), -by_tap[:, end, end]
        yield causes.dropped_terms(f"the {which} tap"), -by_tap[:, :, end].sum(axis=1)
        yield causes.dropped_terms(f"the {which} input channel"), -by_tap[:, end].sum(axis=1)
    if (bias := look.subject.reference.bias_at(look.index)) is not None:
        yield causes.bias("left out"), -bias
        yield causes.bias("added twice"), bias


def _beyond_any_order(look: CloseLook) -> Cause | None:
    arithmetic = look.subject.arithmetic
    for rounding, rounded in {} if arithmetic.tf32 else look.in_tf32.items():
        if not rounded.quorum(rounded.rounding_slack) and rounded.misfit() < look.misfit():
            return Cause(causes.tf32(rounding), replace(arithmetic, tf32=True))
    for finding, change in _small_mistakes(look):
        if np.nansum(np.abs(look.error - look.effect(change))) < 0.1 * np.nansum(np.abs(look.error)):
            return Cause(finding)
    factor = common_factor(look.actual, look.expected)
    if np.nansum(np.abs(look.actual - factor * look.expected)) < 0.2 * np.nansum(np.abs(look.error)):
        return Cause(causes.scale(1 + float(f"{factor - 1:.2g}")))
    # A Conv may round its TF32 operands in a way that is not modelled, or be a Winograd within the bound.
    room = 8 * np.sqrt(look.subject.term_count / look.count)  # a transform fills the zeros in
    if arithmetic.tf32 or (look.operands is not None and not look.beyond_rounding(room)):
        return None
    message = "Errors all over the output are larger than any usual order of summation gives on this data."
    return Cause(wrong("region", message, pattern=EVERYWHERE))
