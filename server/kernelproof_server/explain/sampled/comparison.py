"""Holds an output to a sampled bound, and after a failure tries mistakes first and cheaper arithmetic second."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelproof._dtypes import Array
from kernelproof._report import Finding

from ...arrays.picking import spread
from ...arrays.tiling import Box, widen
from ...compare.findings import counted, inconclusive, is_everywhere, note
from ...compare.sample import Sample
from ...compare.scan import Scan, Scanner, Tolerance
from ...families.sampled import GAIN, Fit, Sampled
from ...numerics.everywhere import representable
from ...numerics.formats import BFLOAT16, FLOAT16, FLOAT32, Format, format_of, is_float
from ..explanation import Explanation, explain
from ..failure import Budget, Failure
from ..misread import ignored_views, misread
from .cheaper import Cheaper, cast_down, cheaper_kinds, tf32
from .rules import SampledRules, Variant
from .variants import VariantSearch

# Further batches of runs are made only for an output that nearly passes. The first has errors of their true size,
# which is right where a larger error changes no more, as among near ties. The others look for rare branches.
_FURTHER_GAINS = (1.0, *[GAIN] * 4)
_NEARLY, _FEW = 1 / 50, 8  # An output nearly passes if no more than this share of it mismatches, or this many.
_WITNESSES = 1 << 16  # The level of an output's own noise is taken from this many elements.
_FEWEST_FOR_A_LEVEL = 24
# Nine in ten normal errors are within this many sigmas. A fault in a smaller part of the output cannot move the level.
_NINE_IN_TEN = 1.645
_HEADROOM = 2  # A kernel may have only some of a kind's roundings, and so its level differs from place to place.
_REPLAY_BITS = 5  # An honest output comes this much closer to a replay by chance, if it is off by 32 ulps at all.


@dataclass(frozen=True, eq=False)
class SampledComparison:
    rules: SampledRules
    allow: tuple[str, ...]
    tolerance: Tolerance | None
    values: Array

    def compare(self, expectation: Sampled) -> Explanation:
        if self.tolerance is not None:
            return self._explained(expectation, Scanner(expectation, self.values, self.tolerance).run())
        expectation, fit = settled(expectation, self.values)
        if fit.passes:
            return self._passed(expectation, self.replayed_cast(expectation, self._first_box(expectation)))
        failed = self._failed(expectation, fit)
        if (
            not failed.scan.stats.mismatches and not failed.cheaper
        ):  # The rms is only just over, and no element shows it.
            return self._passed(expectation, None)
        if not failed.scan.stats.mismatches:
            return self._as_allowed(expectation, failed)
        if found := self._under_cheaper_variant(expectation, failed):
            return found
        if not all(map(self._could_be_noise, failed.causes)):
            return failed
        return self._under_cheaper_arithmetic(expectation, failed) or failed

    def _passed(self, expectation: Sampled, cheaper: Cheaper | None) -> Explanation:
        shown = self._with_unsettled_as_given(expectation)
        scan = Scanner(shown, self.values).run()
        remarks = list(self._remarks(expectation, scan))
        return Explanation(list(cheaper.findings) if cheaper else [], [], remarks, scan, shown)

    def _failed(self, expectation: Sampled, fit: Fit) -> Explanation:
        shown = self._with_unsettled_as_given(replace(expectation, narrowed=not fit.mismatches))
        found = self._explained(shown, Scanner(shown, self.values).run())
        if fit.mismatches:
            return found
        message = (
            f"Each error alone could be rounding, but together they are {fit.rms:.2g} times the size of a correct "
            f"kernel's, where {fit.limit:.2g} is the most. The bounds shown are of that size."
        )
        return found._replace(locations=[*found.locations, note("rms", message, rms=fit.rms, limit=fit.limit)])

    def _explained(self, expectation: Sampled, scan: Scan) -> Explanation:
        if not scan.stats.mismatches:
            return Explanation([], [], [], scan, expectation)
        sample = Sample.of_failure(expectation, self.values, scan)
        failure = Failure(self.rules, self.allow, self.values, expectation, scan, sample, Budget(self.rules.inputs))
        found = explain(failure, widened=False, by_tolerance=self.tolerance is not None)
        if not found.scan.stats.mismatches or failure.lone or any(cause.kind == "layout" for cause in found.causes):
            return found
        whole = replace(expectation, narrowed=False)
        search = VariantSearch(whole, self.values, whole.formula.near(scan.worst[0].index))
        if (mistake := search.first_fit(itertools.chain(self._misread_views(), self.rules.variants()))) is None:
            return found
        others = [cause for cause in found.causes if "roughly" not in cause.details]
        locations = [finding for finding in found.locations if not is_everywhere(finding)]
        # Several steps can give one common factor, so that goes before the guess at which of them it was.
        causes = sorted([mistake, *others], key=lambda cause: cause.kind != "scale")
        return found._replace(causes=causes, locations=locations)

    def _misread_views(self) -> Iterator[Variant]:
        given = {slot: tensor for slot, tensor in enumerate(self.rules.inputs) if isinstance(tensor, np.ndarray)}
        for changed, words, _ in ignored_views(given):
            finding, rules = misread(self.rules, changed, words)
            yield Variant(finding, rules.formula())

    def _could_be_noise(self, cause: Finding) -> bool:
        """Returns whether rounding can mimic a mistake: a rounded constant scales, and a narrow sum loses terms."""
        faint = 2 * (self.rules.narrow or FLOAT16).unit
        if cause.kind == "scale":
            return abs(cause.details["factor"] - 1) < faint or "roughly" in cause.details or self.values.size < _FEW
        return "partial" in cause.details

    def _as_allowed(self, strict: Sampled, rounded: Explanation) -> Explanation:
        """A narrow step can look like another rounding of the output, so a kind that is allowed gets the credit."""

        def is_allowed(found: Explanation) -> bool:
            return not found.scan.stats.mismatches and all(finding.kind in self.allow for finding in found.cheaper)

        found = self._under_cheaper_arithmetic(strict, rounded) if self.allow and not is_allowed(rounded) else None
        return found if found and is_allowed(found) else rounded

    def _under_cheaper_variant(self, strict: Sampled, failed: Explanation) -> Explanation | None:
        if (variant := self.rules.cheaper_variant(self.values, failed.causes)) is None:
            return None
        box = strict.formula.near(failed.scan.worst[0].index)
        for formula, values in (variant.formula.within(box), self.values[box]), (variant.formula, self.values):
            lenient, fit = settled(Sampled.of(formula, strict.roundings, strict.arithmetic), values)
            if not fit.passes:
                return None
        found = self._passed(lenient, Cheaper((variant.finding,), {}))
        return found if variant.finding.kind in self.allow else found._replace(scan=failed.scan, locations=[])

    def _under_cheaper_arithmetic(self, strict: Sampled, failed: Explanation) -> Explanation | None:
        box = strict.formula.near(failed.scan.worst[0].index)
        part, values = strict.within(box), self.values[box]
        if not _is_mostly_right(strict, self.values):
            return None
        remaining = None
        for cheaper in self._candidates(strict, box):
            least = 0 if cheaper.is_allowed(self.allow) else cheaper.least
            if least > 1 or (part.shape != strict.shape and _rules_out(part, values, cheaper, least, self.allow)):
                continue
            lenient, fit = _widened(strict, self.values, cheaper, least)
            if fit.passes:
                found = self._passed(lenient, cheaper)
                # The figures are those under the arithmetic that was allowed, unless the kernel used another.
                return found if cheaper.is_allowed(self.allow) else found._replace(scan=failed.scan, locations=[])
            if cheaper.is_allowed(self.allow):
                remaining = lenient, fit
        return remaining and self._failed(*remaining)

    def _candidates(self, strict: Sampled, box: Box) -> Iterator[Cheaper]:
        """Yields the allowed kinds, alone and then together, and then each other kind on top of them."""
        kinds = [*filter(None, [self._narrow_values(strict) or self.replayed_cast(strict, box)])]
        kinds += cheaper_kinds(self.rules)
        allowed = [kind for kind in kinds if kind.is_allowed(self.allow)]
        yield from allowed
        findings = tuple(finding for kind in allowed for finding in kind.findings)
        changes = {name: value for kind in allowed for name, value in kind.changes.items()}
        if len({finding.kind for finding in findings}) > 1:
            yield Cheaper(findings, changes)
        yield from (kind._replace(changes=changes | kind.changes) for kind in kinds if kind not in allowed)

    def _narrow_values(self, strict: Sampled) -> Cheaper | None:
        """Finds an output whose values all fit a narrower type than is due."""
        for narrow in self._narrower if is_float(self.values.dtype) else ():
            if representable(self.values, narrow) and (self.values.size >= _FEW or narrow.bits <= FLOAT16.bits):
                how = "its dtype" if strict.arithmetic.output == narrow else "cast up afterwards"
                return cast_down(narrow, self._due, how)
        return None

    def replayed_cast(self, expectation: Sampled, box: Box) -> Cheaper | None:
        """Finds errors that follow a cast of the inputs. A long sum's bound is wide enough to hide them."""
        actual, value = widen(self.values[box]), expectation.value[box]
        for narrow in self._narrower if expectation.roundings.operands is None else ():
            ulp = expectation.arithmetic.output.ulp(value)
            ulp[np.isinf(expectation.sigma[box])] = np.inf  # Any value is right there, so none is evidence.
            before = np.nan_to_num(np.abs(actual - value) / ulp, nan=0, posinf=0)
            if not before.max() > 2**_REPLAY_BITS:
                break
            replay = expectation.formula.within(box).exact(replace(expectation.roundings, inputs=narrow))
            after = np.abs(actual - replay) / ulp
            after = np.where(np.isfinite(after), after, before)  # A cast that overflows explains nothing.
            bits = np.log2(np.maximum(before, 1) / np.maximum(after, 1)).flat[np.unique(value, return_index=True)[1]]
            if 4 * after.sum() < before.sum() and bits.sum() >= _REPLAY_BITS:
                cheaper = cast_down(narrow, self._due, "computed from inputs cast down to it")
                # TF32 has float16's precision, and is far likelier in a product.
                is_tf32 = narrow == FLOAT16 and "product" in self.rules.features()
                return cheaper._replace(findings=(tf32(),)) if is_tf32 else cheaper
        return None

    def _remarks(self, expectation: Sampled, scan: Scan) -> Iterator[Finding]:
        if expectation.zeros_would_pass and expectation.is_zero:
            if not scan.all_zero:  # Every op gets a note on exact zeros.
                yield note(
                    "weak_inputs", "The right answer is all but zero, which a kernel that computes nothing can give."
                )
        elif expectation.zeros_would_pass:
            yield inconclusive(
                "weak_bound",
                "Rounding alone can move the answer by as much as its own size, so an output of zeros would pass. "
                "Try inputs that cancel less and have fewer near ties, such as normal values near 1 in size, or "
                "float32 ones.",
            )
        elif not is_float(expectation.value.dtype) and (count := int(np.count_nonzero(expectation.sigma))):
            message = f"Rounding decides {counted(count, 'element')}, as in a near tie, so any value there passes."
            yield note("weak_bound", message, count=count)

    def _with_unsettled_as_given(self, expectation: Sampled) -> Sampled:
        """Expects the kernel's own integer wherever the runs disagree, since the scan compares integers exactly."""
        if is_float(expectation.value.dtype):
            return expectation
        value = np.where(np.isinf(expectation.sigma), self.values, expectation.value)
        return replace(expectation, value=value.astype(expectation.value.dtype))

    def _first_box(self, expectation: Sampled) -> Box:
        return expectation.formula.near((0,) * len(expectation.shape))

    @cached_property
    def _due(self) -> Format:
        return format_of(self.rules.signature.outputs[0].dtype)

    @cached_property
    def _narrower(self) -> list[Format]:
        floats = is_float(self.rules.signature.outputs[0].dtype)
        return [narrow for narrow in (BFLOAT16, FLOAT16, FLOAT32) if floats and narrow.bits < self._due.bits]


def settled(expectation: Sampled, values: Array) -> tuple[Sampled, Fit]:
    """Makes further runs while they may clear the output."""
    fit = expectation.fit(values)
    if fit.mismatches and expectation.is_far_from(values):
        return expectation, fit
    for seed, gain in enumerate(_FURTHER_GAINS, 1):
        too_many = fit.mismatches > max(_NEARLY * values.size, _FEW)
        if fit.passes or too_many or fit.rms > fit.limit * (GAIN if seed == 1 else 1):
            break
        expectation, before = expectation.with_more_runs(gain, seed), fit.mismatches
        fit = expectation.fit(values)
        if seed > 1 and fit.mismatches > max(before * 3 / 4, _FEW):
            break
    return expectation, fit


def _is_mostly_right(strict: Sampled, values: Array) -> bool:
    """Returns whether the output is clearly closer to the answer than zeros are. If not, no arithmetic excuses it."""
    index = np.unravel_index(spread(values.size, _WITNESSES), values.shape)
    value = widen(strict.value[index])
    errors = np.abs(widen(values[index]) - value)
    finite = np.isfinite(errors)
    return bool(errors[finite].sum() <= np.abs(value[finite]).sum() / 2) or strict.is_zero


def _rules_out(part: Sampled, values: Array, cheaper: Cheaper, least: float, allow: tuple[str, ...]) -> bool:
    """Tries a kind on the box of the worst error, which spares the whole for most kinds."""
    if not least and (cheaper.is_allowed(allow) or not part.formula.is_smooth):
        return False
    lenient, fit = _widened(part, values, cheaper, 0)
    return not fit.passes and (least > 0 or lenient.is_far_from(values))


def _widened(strict: Sampled, values: Array, cheaper: Cheaper, least: float) -> tuple[Sampled, Fit]:
    """Widens the bound to a cheaper kind's noise, and beneath that ceiling holds the output to its own noise."""
    roundings = replace(strict.roundings, **cheaper.changes)
    sigma, freedom = strict.formula.spread(roundings, GAIN, 0)
    lenient = replace(strict, roundings=roundings, sigma=np.maximum(sigma, strict.sigma), freedom=freedom)
    fit, before = lenient.fit(values), strict.fit(values)
    # Further runs are for a kind that helps, and for an output with enough elements to hold a rare branch.
    helps = fit.mismatches < before.mismatches or fit.rms < before.rms / _HEADROOM
    if helps and (values.size >= _FEWEST_FOR_A_LEVEL or not fit.mismatches):
        lenient, fit = settled(lenient, values)
    index = np.unravel_index(spread(values.size, _WITNESSES), values.shape)
    errors = lenient.in_sigmas(widen(values[index]), index)
    # A result that has underflowed shows nothing of the kernel's noise.
    errors = errors[(errors > 0) & np.isfinite(errors) & (values[index] != 0)]
    level = float(np.quantile(errors, 0.9)) / _NINE_IN_TEN if errors.size else 0.0
    if level < least:
        return lenient, fit._replace(rms=math.inf)
    if not fit.passes or _HEADROOM * level >= 1 or len(np.unique(errors)) < _FEWEST_FOR_A_LEVEL:
        return lenient, fit
    lenient = replace(lenient, sigma=np.maximum(strict.sigma, lenient.sigma * (_HEADROOM * level)))
    return lenient, lenient.fit(values)
