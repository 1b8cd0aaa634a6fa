"""Explains failing values in three steps: cheaper arithmetic, known mistakes, then where the other errors lie."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kernelproof._report import Finding

from ..compare.causes import Cause
from ..compare.findings import is_everywhere
from ..compare.sample import Sample
from ..compare.scan import Scan
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic
from .accumulators import accumulators
from .failure import Failure
from .input_range import InputRange
from .location import Location
from .misread import misread_inputs
from .precisions.narrow_steps import overflowing_steps
from .precisions.precision import Precision
from .rearranged import encoding_mistake, layout_mistake
from .rescan import rescan
from .specials import misrounded_ties, special_values
from .steps import other_steps

_FOUND_BY_RESEMBLANCE = ("transform", "fast_math", "half_accumulate", "long_sum", "narrow_steps")


class Explanation(NamedTuple):
    cheaper: list[Finding]  # the cheaper arithmetic that was found
    causes: list[Finding]
    locations: list[Finding]
    scan: Scan  # under that arithmetic; the output is wrong if it still has mismatches
    expectation: Expectation  # under that arithmetic

    @property
    def findings(self) -> list[Finding]:
        return [*self.causes, *self.locations, *self.cheaper]


def explain(failure: Failure, widened: bool, by_tolerance: bool) -> Explanation:
    """Finds the cheaper arithmetic and the mistakes behind a failure, and locates the mismatches that remain.

    `widened` says that the failure's expectation is already more lenient than the one that was scanned.
    `by_tolerance` says that the scan went by rtol and atol.
    """
    cheaper: dict[str, Finding] = {}
    scanned = None if widened else failure.expectation
    original = failure
    failure = replace(failure, sample=failure.sample.under(failure.expectation)) if widened or by_tolerance else failure
    failure = _adopt_precisions(failure, cheaper, lambda precision: precision.reproduced())
    causes = _known_mistakes(failure)
    if not causes or any(precision.outweighs(causes) for precision in failure.precisions.values()):
        causes, failure = [], _adopt_precisions(failure, cheaper, lambda precision: precision.resembled())
        failure = failure if by_tolerance else _grant_allowances(failure, cheaper)
    if failure.expectation is scanned:
        failure = original
    else:
        scan = rescan(failure)
        flushes = scan.stats.mismatches and "flushed_subnormals" in cheaper  # A few flushed inputs show only now.
        rest = _resampled(failure, scan) if flushes else None
        if rest and (cause := rest.precisions["flushed_subnormals"].reproduced()):
            failure = _under(failure, cause.arithmetic or failure.expectation.arithmetic)
            cheaper[cause.finding.kind], scan = cause.finding, rescan(failure)
        if not scan.stats.mismatches:
            return Explanation(list(cheaper.values()), [], [], scan, failure.expectation)
        # A kind that the errors only resemble is withdrawn if many mismatches remain, unless a 16-bit sum overflowed.
        share = 0 if "fast_math" in cheaper else 1 / 4
        if scan.stats.mismatches > share * failure.scan.stats.mismatches and not scan.stats.inf_mismatches:
            own_tf32 = failure.expectation.arithmetic.tf32  # Otherwise that finding came with a transform.
            doubtful = _FOUND_BY_RESEMBLANCE if own_tf32 else (*_FOUND_BY_RESEMBLANCE, "tf32")
            cheaper = {kind: finding for kind, finding in cheaper.items() if kind not in doubtful}
        if cheaper or failure.allow or widened:
            failure = _resampled(failure, scan)
            causes = causes or _known_mistakes(failure)
            if any(cause.kind == "other_function" for cause in _whole(causes)):  # That is what they resembled.
                cheaper = {kind: each for kind, each in cheaper.items() if kind not in ("narrow_steps", "fast_math")}
        else:
            failure = original
    causes, locations = _with_location(failure, causes)
    return Explanation(list(cheaper.values()), causes, locations, failure.scan, failure.expectation)


def plausible_allowance(failure: Failure) -> str | None:
    """Returns the first kind under which, once allowed, no mismatch would be left in the sample."""
    for kind, precision in failure.precisions.items():
        if (allowance := precision.allowance()) and not _under(failure, allowance).sample.bad.any():
            return kind
    return None


def _resampled(failure: Failure, scan: Scan) -> Failure:
    return replace(failure, scan=scan, sample=Sample.of_failure(failure.expectation, failure.actual, scan))


def _under(failure: Failure, arithmetic: Arithmetic) -> Failure:
    expectation = failure.expectation.under(arithmetic)
    return replace(failure, expectation=expectation, sample=failure.sample.under(expectation))


def _adopt_precisions(
    failure: Failure, cheaper: dict[str, Finding], test: Callable[[Precision], Cause | None]
) -> Failure:
    """Adds each kind that passes `test` to `cheaper`, and widens the bound by it, since a kernel may use several."""
    while failure.sample.bad.any():
        # Where two kinds would both explain the output, one that is allowed gets the credit.
        untried = sorted(
            (each for each in failure.precisions.values() if each.kind not in cheaper),
            key=lambda each: not each.allowed,
        )
        cause = next(filter(None, map(test, untried)), None)
        if cause and cause.finding.kind not in failure.allow:
            cause = next(filter(None, (each.without_pattern() for each in untried if each.allowed)), cause)
        if cause is None or cause.arithmetic is None:
            break
        cheaper |= {finding.kind: finding for finding in (cause.finding, cause.also) if finding}
        failure = _under(failure, cause.arithmetic)
    return failure


def _grant_allowances(failure: Failure, cheaper: dict[str, Finding]) -> Failure:
    """Widens the bound by each allowed kind that left no trace, if that accounts for some of the mismatches."""
    for kind in failure.allow:
        precision = failure.precisions.get(kind)
        if failure.sample.bad.any() and kind not in cheaper and precision and (allowance := precision.allowance()):
            lenient = _under(failure, allowance)
            failure = lenient if lenient.sample.bad.sum() < failure.sample.bad.sum() else failure
    return failure


def _known_mistakes(failure: Failure) -> list[Finding]:
    if not failure.sample.bad.any():
        return []
    if certain := misrounded_ties(failure) or overflowing_steps(failure):
        return [certain]
    many = failure.scan.stats.mismatches > failure.actual.size / 50
    if many and (encoding := encoding_mistake(failure)):
        return [encoding]
    if many and not failure.blank and failure.displaced and (layout := layout_mistake(failure)):
        alternatives = failure.rules.mistakes if failure.sample.few_distinct else failure.rules.shifts
        whole = [finding for finding in _whole(failure.first_fit(alternatives(failure))) if finding.kind != "layout"]
        return whole + (_whole(failure.first_fit(misread_inputs(failure, views_only=True))) or [layout])
    own = failure.first_fit(failure.rules.mistakes(failure))
    if _whole(own) or not failure.sample.actual.any():  # Far too many mistakes give nothing but zeros.
        return own
    general = failure.first_fit(itertools.chain(other_steps(failure), accumulators(failure), misread_inputs(failure)))
    return _whole(general) or own


def _whole(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if "partial" not in finding.details]


def _with_location(failure: Failure, causes: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    stats, inputs = failure.scan.stats, InputRange(failure)
    specials = special_values(failure, inputs)
    only_specials = stats.nan_mismatches + stats.inf_mismatches == stats.mismatches
    computed = bool(_whole(causes)) or any("input" in finding.details for finding in specials)
    explained = computed or bool(causes) or any(finding.details.get("dropped") for finding in specials)
    locations = Location(failure, inputs).findings(cause_named=explained)
    locations = [finding for finding in locations if not (computed and finding.kind == "unwritten")]
    first = locations[0] if locations and only_specials and not explained else None
    if first and ("start" in first.details or first.kind == "input_range"):
        return [first, *specials], locations[1:]  # The buffer held NaN beforehand, or certain inputs give it.
    if (
        2 * (stats.nan_mismatches + stats.inf_mismatches) < stats.mismatches
        and not explained
        and not any(map(is_everywhere, locations))
    ):
        return [], locations + specials  # Stale memory holds a few of them by chance.
    if only_specials:
        locations = [finding for finding in locations if not is_everywhere(finding)]
    return (specials + causes if only_specials else causes + specials), locations
