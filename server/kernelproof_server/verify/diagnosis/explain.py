"""Puts the explanations of failing values in order: cheaper arithmetic, known mistakes, then where the rest lies."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelproof._report import IMPRECISE_KINDS, Finding

from ..arithmetic import Arithmetic
from ..causes import Cause
from ..elementwise import ElementwiseSubject
from ..findings import is_everywhere
from ..sample import Sample
from ..scan import Scan
from ..subject import PoolSelection, Subject
from ..sums import SumSubject
from . import terms
from .dropped import dropped_from_selection, dropped_from_sum
from .failure import Failure, Hypothesis
from .fast_math import undecided
from .functions import function_mistakes, misread_inputs
from .location import Location
from .narrow_steps import narrow_steps, overflowing_steps
from .operands import operand_mistakes
from .rearranged import layout_mistake, scale_mistakes
from .rescan import rescan
from .roundings import Roundings
from .shortcuts import Shortcuts, Test
from .specials import special_values
from .windows import WindowMistakes

_BY_RESEMBLANCE = ("transform", "fast_math", "half_accumulate", "long_sum", "narrow_steps")


class Explanation(NamedTuple):
    shortcuts: list[Finding]  # the cheaper arithmetic that was found
    causes: list[Finding]
    locations: list[Finding]
    scan: Scan  # under that arithmetic; the output is wrong if it still has mismatches
    subject: Subject  # under that arithmetic


def explain(failure: Failure, allow: tuple[str, ...], widened: bool, classic: bool) -> Explanation:
    """`widened` says that the failure's subject is already more lenient than the one that was scanned."""
    found: dict[str, Finding] = {}
    scanned = None if widened else failure.subject
    by_tolerance = failure
    failure = replace(failure, sample=failure.sample.under(failure.subject)) if widened or classic else failure
    failure, shortcuts = _adopt_all(Shortcuts(failure), found, allow, reproduced=True)
    causes = _known_mistakes(failure)
    # A sum that is stuck in 16 bits is roughly a scaled one, or one that lacks some terms.
    rough = all(finding.kind in ("scale", "dropped_terms") and "roughly" in finding.details for finding in causes)
    by_chance = all(_is_faint_factor(finding, failure.sample) for finding in causes)
    if not causes or (rough and shortcuts.half_accumulate(surely=True)) or (by_chance and narrow_steps(failure)):
        causes = []
        failure, _ = _adopt_all(shortcuts, found, allow, reproduced=False)
        for kind in () if classic else allow:
            if failure.sample.bad.any() and kind not in found and (allowance := Shortcuts(failure).allowance(kind)):
                lenient = _under(failure, allowance)
                failure = lenient if lenient.sample.bad.sum() < failure.sample.bad.sum() else failure
    if failure.subject is scanned:
        failure = by_tolerance
    else:
        scan = rescan(failure)
        if scan.stats.mismatches and "flushed_subnormals" in found:  # a few flushed inputs show only now
            rest = _left_by(failure, scan)
            if (cause := Roundings(rest).flushed_subnormals()) and cause.arithmetic:
                failure = _under(failure, cause.arithmetic)
                found[cause.finding.kind], scan = cause.finding, rescan(failure)
        if not scan.stats.mismatches:
            return Explanation(list(found.values()), [], [], scan, failure.subject)
        # A mere resemblance has failed its test if much is left. A 16-bit sum may overflow, though.
        share = 0 if "fast_math" in found else 1 / 4
        if scan.stats.mismatches > share * failure.scan.stats.mismatches and not scan.stats.inf_mismatches:
            own_tf32 = failure.subject.arithmetic.tf32  # otherwise that finding came with a transform
            doubtful = _BY_RESEMBLANCE if own_tf32 else (*_BY_RESEMBLANCE, "tf32")
            found = {kind: finding for kind, finding in found.items() if kind not in doubtful}
        if found or allow or widened:
            failure = _left_by(failure, scan)
            causes = causes or _known_mistakes(failure)
        else:
            failure = by_tolerance
    causes, locations = _with_location(failure, causes)
    return Explanation(list(found.values()), causes, locations + undecided(failure), failure.scan, failure.subject)


def plausible_allowances(failure: Failure) -> Iterator[str]:
    """Yields the kinds under which, once allowed, no mismatch would be left in the sample."""
    shortcuts = Shortcuts(failure)
    for kind in IMPRECISE_KINDS:
        if (allowance := shortcuts.allowance(kind)) and not _under(failure, allowance).sample.bad.any():
            yield kind


def _is_faint_factor(finding: Finding, sample: Sample) -> bool:
    """Rounding errors can fit a common factor by chance, if they are few or it is under one rounding."""
    return finding.kind == "scale" and (sample.few_distinct or abs(finding.details["factor"] - 1) < sample.output.unit)


def _left_by(failure: Failure, scan: Scan) -> Failure:
    return replace(failure, scan=scan, sample=Sample.of_failure(failure.subject, failure.actual, scan))


def _under(failure: Failure, arithmetic: Arithmetic) -> Failure:
    subject = failure.subject.under(arithmetic)
    return replace(failure, subject=subject, sample=failure.sample.under(subject))


def _adopt_all(
    shortcuts: Shortcuts, found: dict[str, Finding], allow: tuple[str, ...], reproduced: bool
) -> tuple[Failure, Shortcuts]:
    """A kernel may take several shortcuts at once, so each one found is set aside and the rest are tried again."""
    while shortcuts.failure.sample.bad.any():
        cause = _first_cause(shortcuts.reproduced(allow) if reproduced else shortcuts.resembled(allow), found, allow)
        if cause and cause.finding.kind not in allow and "transform" not in found:
            cause = shortcuts.on_repeating_data(allow) or cause
        if cause is None or cause.arithmetic is None:
            break
        found |= {finding.kind: finding for finding in (cause.finding, cause.also) if finding}
        shortcuts = Shortcuts(_under(shortcuts.failure, cause.arithmetic))
    return shortcuts.failure, shortcuts


def _first_cause(tests: dict[str, Test], found: dict[str, Finding], allow: tuple[str, ...]) -> Cause | None:
    """Where two kinds would both explain the output, one that is allowed gets the credit."""
    kinds = sorted((kind for kind in tests if kind not in found), key=lambda kind: kind not in allow)
    return next(filter(None, (tests[kind]() for kind in kinds)), None)


def _known_mistakes(failure: Failure) -> list[Finding]:
    if not failure.sample.bad.any():
        return []
    if certain := Roundings(failure).ties() or overflowing_steps(failure):
        return [certain]
    moved = failure.scan.stats.mismatches > failure.actual.size / 50 and not failure.blank
    if not (moved and failure.displaced and (layout := layout_mistake(failure))):
        return failure.first_fit(_hypotheses(failure))
    rivals = _hypotheses(failure)
    if not failure.sample.few_distinct:  # then only windows that have moved give the right values elsewhere
        rivals = iter(())
        if isinstance(failure.subject, SumSubject | PoolSelection):
            rivals = WindowMistakes(failure, failure.subject).padding_amounts()
    whole = [finding for finding in failure.first_fit(rivals) if "partial" not in finding.details]
    return [*(finding for finding in whole if finding.kind != "layout"), layout]


def _hypotheses(failure: Failure) -> Iterator[Hypothesis]:
    subject, widespread = failure.subject, failure.widespread
    if isinstance(subject, SumSubject):
        yield from terms.divisor_mistakes(failure, subject)
    # Among values of one sign, many mistakes come close to a common factor, and go before it.
    both_signs = abs(np.sign(failure.sample.expected).mean()) < 0.5 and not failure.sample.few_distinct
    scale_first = (both_signs and failure.signature.tree is None) or isinstance(subject, PoolSelection)
    if widespread and scale_first:
        yield from scale_mistakes(failure)
    if isinstance(subject, SumSubject | PoolSelection):
        long = subject.reference.is_long  # Its budget lasts for few hypotheses, so the likeliest go first.
        if long and not failure.lone:
            yield from _term_mistakes(failure, subject)
        yield from WindowMistakes(failure, subject)
        if widespread and failure.displaced:
            yield from operand_mistakes(WindowMistakes(failure, subject))
        if not long and not failure.lone:
            yield from _term_mistakes(failure, subject)
    if isinstance(subject, SumSubject | ElementwiseSubject):
        yield from function_mistakes(failure, subject)
    if widespread and not scale_first:
        yield from scale_mistakes(failure)
    if (
        isinstance(subject, SumSubject | PoolSelection)
        and not failure.lone
        and (failure.displaced or failure.sample.one_way)
    ):
        yield from terms.other_pooling(failure, subject)
    if widespread and isinstance(subject, ElementwiseSubject):
        yield from misread_inputs(failure, subject)


def _term_mistakes(failure: Failure, subject: SumSubject | PoolSelection) -> Iterator[Hypothesis]:
    if subject.term_count and (not failure.blank or subject.term_count < 8):
        if isinstance(subject, SumSubject):
            yield from terms.bias_mistakes(failure, subject)
            yield from dropped_from_sum(failure, subject)
        else:
            yield from dropped_from_selection(failure, subject)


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
