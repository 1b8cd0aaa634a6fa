"""Puts the explanations of failing values in order: cheaper arithmetic, known mistakes, then where the rest lies."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from kernelproof._report import Finding

from ..compare.causes import Cause
from ..compare.findings import is_everywhere
from ..compare.sample import Sample
from ..compare.scan import Scan
from ..explain.failure import Failure
from ..explain.location import Location
from ..explain.precisions.narrow_steps import overflowing_steps
from ..explain.precisions.precision import Precision
from ..explain.rearranged import layout_mistake
from ..explain.rescan import rescan
from ..explain.specials import misrounded_ties, special_values
from ..families.expectation import Expectation
from ..numerics.arithmetic import Arithmetic

_BY_RESEMBLANCE = ("transform", "fast_math", "half_accumulate", "long_sum", "narrow_steps")


class Explanation(NamedTuple):
    cheaper: list[Finding]  # the cheaper arithmetic that was found
    causes: list[Finding]
    locations: list[Finding]
    scan: Scan  # under that arithmetic; the output is wrong if it still has mismatches
    expectation: Expectation  # under that arithmetic

    @property
    def findings(self) -> list[Finding]:
        return [*self.causes, *self.locations, *self.cheaper]


def explain(failure: Failure, widened: bool, classic: bool) -> Explanation:
    """`widened` says that the failure's expectation is already more lenient than the one that was scanned.

    `classic` says that the scan went by rtol and atol.
    """
    found: dict[str, Finding] = {}
    scanned = None if widened else failure.expectation
    by_tolerance = failure
    failure = replace(failure, sample=failure.sample.under(failure.expectation)) if widened or classic else failure
    failure = _adopt_all(failure, found, lambda precision: precision.reproduced())
    causes = _known_mistakes(failure)
    if not causes or any(precision.outweighs(causes) for precision in failure.precisions.values()):
        causes, failure = [], _adopt_all(failure, found, lambda precision: precision.resembled())
        failure = failure if classic else _grant_allowances(failure, found)
    if failure.expectation is scanned:
        failure = by_tolerance
    else:
        scan = rescan(failure)
        flushes = scan.stats.mismatches and "flushed_subnormals" in found  # A few flushed inputs show only now.
        rest = _left_by(failure, scan) if flushes else None
        if rest and (cause := rest.precisions["flushed_subnormals"].reproduced()):
            failure = _under(failure, cause.arithmetic or failure.expectation.arithmetic)
            found[cause.finding.kind], scan = cause.finding, rescan(failure)
        if not scan.stats.mismatches:
            return Explanation(list(found.values()), [], [], scan, failure.expectation)
        # A kind that the errors only resemble is withdrawn if many mismatches remain, unless a 16-bit sum overflowed.
        share = 0 if "fast_math" in found else 1 / 4
        if scan.stats.mismatches > share * failure.scan.stats.mismatches and not scan.stats.inf_mismatches:
            own_tf32 = failure.expectation.arithmetic.tf32  # otherwise that finding came with a transform
            doubtful = _BY_RESEMBLANCE if own_tf32 else (*_BY_RESEMBLANCE, "tf32")
            found = {kind: finding for kind, finding in found.items() if kind not in doubtful}
        if found or failure.allow or widened:
            failure = _left_by(failure, scan)
            causes = causes or _known_mistakes(failure)
        else:
            failure = by_tolerance
    causes, locations = _with_location(failure, causes)
    return Explanation(list(found.values()), causes, locations, failure.scan, failure.expectation)


def plausible_allowance(failure: Failure) -> str | None:
    """Returns the first kind under which, once allowed, no mismatch would be left in the sample."""
    for kind, precision in failure.precisions.items():
        if (allowance := precision.allowance()) and not _under(failure, allowance).sample.bad.any():
            return kind
    return None


def _left_by(failure: Failure, scan: Scan) -> Failure:
    return replace(failure, scan=scan, sample=Sample.of_failure(failure.expectation, failure.actual, scan))


def _under(failure: Failure, arithmetic: Arithmetic) -> Failure:
    expectation = failure.expectation.under(arithmetic)
    return replace(failure, expectation=expectation, sample=failure.sample.under(expectation))


def _adopt_all(failure: Failure, found: dict[str, Finding], test: Callable[[Precision], Cause | None]) -> Failure:
    """A kernel may use several kinds at once, so each one found is set aside and the rest are tried again."""
    while failure.sample.bad.any():
        # Where two kinds would both explain the output, one that is allowed gets the credit.
        untried = sorted(
            (each for each in failure.precisions.values() if each.kind not in found), key=lambda each: not each.allowed
        )
        cause = next(filter(None, map(test, untried)), None)
        if cause and cause.finding.kind not in failure.allow:
            cause = next(filter(None, (each.without_pattern() for each in untried if each.allowed)), cause)
        if cause is None or cause.arithmetic is None:
            break
        found |= {finding.kind: finding for finding in (cause.finding, cause.also) if finding}
        failure = _under(failure, cause.arithmetic)
    return failure


def _grant_allowances(failure: Failure, found: dict[str, Finding]) -> Failure:
    """Widens the bound by each allowed kind that left no trace, if that accounts for some of the mismatches."""
    for kind in failure.allow:
        precision = failure.precisions.get(kind)
        if failure.sample.bad.any() and kind not in found and precision and (allowance := precision.allowance()):
            lenient = _under(failure, allowance)
            failure = lenient if lenient.sample.bad.sum() < failure.sample.bad.sum() else failure
    return failure


def _known_mistakes(failure: Failure) -> list[Finding]:
    if not failure.sample.bad.any():
        return []
    if certain := misrounded_ties(failure) or overflowing_steps(failure):
        return [certain]
    moved = failure.scan.stats.mismatches > failure.actual.size / 50 and not failure.blank
    if not (moved and failure.displaced and (layout := layout_mistake(failure))):
        return failure.first_fit(failure.rules.mistakes(failure))
    rivals = failure.rules.mistakes if failure.sample.few_distinct else failure.rules.shifts
    whole = [finding for finding in failure.first_fit(rivals(failure)) if "partial" not in finding.details]
    return [*(finding for finding in whole if finding.kind != "layout"), layout]


def _with_location(failure: Failure, causes: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    stats, specials = failure.scan.stats, special_values(failure)
    only_specials = stats.nan_mismatches + stats.inf_mismatches == stats.mismatches
    explained = bool(causes) or any(
        finding.details.get("dropped") or "input" in finding.details for finding in specials
    )
    locations = Location(failure).findings(cause_named=explained)
    if only_specials and not explained and locations and "start" in locations[0].details:
        return [locations[0], *specials], locations[1:]  # a buffer that was filled with NaN beforehand
    if only_specials:
        locations = [finding for finding in locations if not is_everywhere(finding)]
    return (specials + causes if only_specials else causes + specials), locations
