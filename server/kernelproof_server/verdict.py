"""Turns a kernel's outputs into a verdict: compares, explains, and compares again under a cheaper arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._report import Element, ErrorMap, Finding, Stats, Verdict

from .compare import causes
from .compare.error_map import error_map
from .compare.error_model import beyond_error_model
from .compare.findings import is_everywhere, note
from .compare.replays import far_from_replay
from .compare.sample import Sample
from .compare.sampled_tests import faults_within_bound, truncation_within_bound
from .compare.scan import Scan, Scanner, Tolerance
from .compare.summary import merge
from .explain.explanation import Explanation, explain, plausible_allowance
from .explain.failure import Budget, Failure
from .explain.notes import notes
from .explain.outputs import judged_format, read_outputs
from .explain.rules import Rules
from .explain.sampled.comparison import SampledComparison
from .explain.sampled.rules import SampledRules
from .families.expectation import Expectation
from .families.sampled import Sampled
from .families.selection import Selection
from .families.sum import SumExpectation
from .numerics.arithmetic import Arithmetic, default_arithmetic
from .numerics.formats import Format, format_of

SEVERITIES = ("wrong", "imprecise", "inconclusive", "note")


@dataclass(frozen=True)
class Judgement:
    findings: tuple[Finding, ...]  # the gravest first
    stats: Stats | None = None
    worst: tuple[Element, ...] = ()
    error_map: ErrorMap | None = None
    reference: str = "cpu"  # This one scanned the output.

    @property
    def verdict(self) -> Verdict:
        gravest = self.findings[0].severity if self.findings else "note"
        return "pass" if gravest == "note" else gravest

    def beside(self, name: str, further: "Judgement") -> "Judgement":
        """Takes in a further output's findings. Its figures are shown only if there is no other failure to show."""
        labelled = [
            replace(finding, message=f"Output {name}: {finding.message}", details=finding.details | {"output": name})
            for finding in further.findings
            if finding not in self.findings or finding.severity != "note"
        ]
        findings = sorted([*self.findings, *labelled], key=lambda finding: SEVERITIES.index(finding.severity))
        takes_over = self.stats is None or (self.verdict == "pass" and further.verdict != "pass")
        return replace(further if takes_over else self, findings=tuple(findings))


@dataclass(frozen=True, eq=False)
class Judge:
    rules: Rules
    criteria: Criteria
    scanned: Scan | None = None  # The values have been scanned already, as by the GPU reference.

    def judge(self, actual: Sequence[Array | None]) -> Judgement:
        """Judges whatever the kernel gave. A wrong count, shape or dtype of outputs is a finding, not an error."""
        with np.errstate(all="ignore"):
            values, indices, further, malformed = read_outputs(self.rules, actual)
            judgement = self._judge_first(values, indices, malformed)
        for name, output in further.items():
            judgement = judgement.beside(name, Judge(self.rules.of_output(name), self.criteria).judge([output]))
        return judgement

    def _judge_first(self, values: Array | None, indices: Array | None, malformed: list[Finding]) -> Judgement:
        if values is None and indices is None:
            return Judgement(tuple(malformed))
        if not self.rules.signature.outputs[0].size:  # Its other axes may be vast, so nothing may loop over them.
            narrow = [] if values is None else self._narrow_dtype(self.arithmetic(values).output)
            empty = note("weak_inputs", "The output is empty, so no value was checked.")
            return Judgement(self._by_severity([*malformed, *narrow, empty]), merge([]))
        return self.conclude(self.rules.judge(values, indices, self._judge_values), malformed)

    def conclude(self, found: Explanation, malformed: Sequence[Finding] = ()) -> Judgement:
        signature, scan = self.rules.signature, found.scan
        exact = isinstance(found.expectation, Selection) and self._due_format.holds(format_of(signature.data_dtype))
        detects_any_error = exact and not (self.tolerance or self.criteria.ulps or scan.all_zero or found.cheaper)
        if isinstance(found.expectation, SumExpectation) and not self.tolerance:
            found = _with_resolution_after_rechecks(found)
            scan = found.scan
        worst = scan.worst if signature.outputs[0].shape else tuple(replace(one, index=()) for one in scan.worst)
        findings = [*malformed, *map(self._with_advice, found.findings)]
        return Judgement(
            findings=self._by_severity(findings) + tuple(notes(self.rules, scan)),
            stats=replace(scan.stats, resolution=0.0) if detects_any_error else scan.stats,
            worst=worst,
            error_map=scan.error_map or error_map(scan.codes, signature.axis_names, bool(scan.stats.mismatches)),
        )

    def arithmetic(self, values: Array) -> Arithmetic:
        """Returns what a kernel that gave these values is assumed to use."""
        signature = self.rules.signature
        output = judged_format(values, signature.outputs[0].dtype)
        usual = default_arithmetic(signature, output, self.rules.uses_tf32("tf32" in self.criteria.allow))
        return replace(usual, ulps=self.criteria.ulps) if self.criteria.ulps else usual

    @property
    def tolerance(self) -> Tolerance | None:
        rtol, atol = self.criteria.rtol, self.criteria.atol
        return None if rtol is None and atol is None else Tolerance(rtol or 0.0, atol or 0.0)

    def compare(self, expectation: Expectation, values: Array) -> Explanation:
        """Scans the values, and explains any mismatch. They may still be on the GPU, if its scan found none."""
        if isinstance(expectation, Sampled):
            assert isinstance(self.rules, SampledRules)
            found = SampledComparison(self.rules, self.criteria.allow, self.tolerance, values).compare(expectation)
            return found._replace(cheaper=found.cheaper + self._narrow_dtype(expectation.arithmetic.output))
        cheaper, mistakes, lenient = self._sampled_tests(expectation, values, self.scanned)
        # Rechecks are costly, and can only clear an element: an output that is already known to fail gets none.
        scan = self.scanned or Scanner(expectation, values, self.tolerance, rechecks=not cheaper + mistakes).run()
        cheaper += self._narrow_dtype(expectation.arithmetic.output)
        so_far = Explanation(cheaper, mistakes, [], scan, lenient)
        if scan.stats.mismatches:
            return self._explain(expectation, values, so_far)
        if self.tolerance is not None:
            return so_far
        if cause := truncation_within_bound(expectation, values, scan.stats):
            cheaper.append(cause.finding)
        return so_far._replace(causes=mistakes or far_from_replay(expectation, values, scan.worst))

    def _judge_values(self, expect: Callable[[Arithmetic], Expectation], values: Array) -> Explanation:
        values = np.atleast_1d(values)
        return self.compare(expect(self.arithmetic(values)), values)

    def _explain(self, expectation: Expectation, values: Array, so_far: Explanation) -> Explanation:
        cheaper, mistakes, _, scan, lenient = so_far
        allow, by_tolerance = self.criteria.allow, self.tolerance is not None
        sample = Sample.of_failure(expectation, values, scan)
        failure = Failure(self.rules, allow, values, lenient, scan, sample, Budget(self.rules.inputs))
        found = explain(failure, widened=lenient is not expectation, by_tolerance=by_tolerance)
        if found.expectation is not lenient and not found.scan.stats.mismatches and not by_tolerance:
            more, mistakes, _ = self._sampled_tests(found.expectation, values)  # The wider bound can hide more.
            cheaper = cheaper + more
            mistakes = mistakes or far_from_replay(found.expectation, values, found.scan.worst)
            mistakes = mistakes or beyond_error_model(found.expectation, values, (*scan.worst, *found.scan.worst))
        cheaper = cheaper + found.cheaper
        locations = [finding for finding in found.locations if not (mistakes and is_everywhere(finding))]
        if locations and not (found.causes or mistakes or by_tolerance or allow):
            locations += self._suggest_allowance(failure, expectation)
        # The figures are those under the arithmetic that was allowed, unless that is not what the kernel used.
        allowed = all(finding.kind in allow for finding in cheaper)
        shown = found.scan if allowed or found.scan.stats.mismatches else scan
        return Explanation(cheaper, found.causes or mistakes, locations, shown, found.expectation)

    def _suggest_allowance(self, failure: Failure, expectation: Expectation) -> list[Finding]:
        """Suggests an `allow` kind that passes the output, since a kernel may use one and leave no known trace."""
        if (kind := plausible_allowance(failure)) is None:
            return []
        allowing = Judge(self.rules, replace(self.criteria, allow=(kind,)), failure.scan)
        if any(finding.kind != kind for finding in allowing.compare(expectation, failure.actual).findings):
            return []
        message = (
            f"Nothing shows that the kernel uses {kind}, but its errors are no larger: "
            f'if it does, allow=["{kind}"] passes this output.'
        )
        return [note("would_pass", message, allow=kind)]

    def _sampled_tests(
        self, expectation: Expectation, values: Array, scan: Scan | None = None
    ) -> tuple[list[Finding], list[Finding], Expectation]:
        """Returns the cheaper arithmetic and the mistake that the bound hides, and the expectation under the former."""
        if self.tolerance is not None:
            return [], [], expectation
        cheaper: list[Finding] = []
        for cause in faults_within_bound(expectation, values, scan.sampled if scan else None):
            if cause.arithmetic is None:
                noisy = is_everywhere(cause.finding) and {"half_accumulate", "transform"} & set(self.criteria.allow)
                return cheaper, [] if noisy else [cause.finding], expectation
            cheaper.append(cause.finding)
            expectation = expectation.under(cause.arithmetic)
        return cheaper, [], expectation

    @property
    def _due_format(self) -> Format:
        return format_of(self.rules.signature.outputs[0].dtype)

    def _narrow_dtype(self, output: Format) -> list[Finding]:
        return [] if output.holds(self._due_format) else [causes.narrow_output(output, self._due_format, "its dtype")]

    def _with_advice(self, finding: Finding) -> Finding:
        advice = self.rules.advice(finding)
        return finding if advice is None else replace(finding, message=f"{finding.message} {advice}")

    def _by_severity(self, findings: list[Finding]) -> tuple[Finding, ...]:
        """Puts the gravest first. Each kind of cheaper arithmetic appears once, and only as a note if it is allowed."""
        cheaper = {finding.kind: finding for finding in findings if finding.severity == "imprecise"}
        kept = [finding for finding in findings if finding.severity != "imprecise"]
        for kind, finding in cheaper.items():
            kept.append(replace(finding, severity="note") if kind in self.criteria.allow else finding)
        return tuple(sorted(kept, key=lambda finding: SEVERITIES.index(finding.severity)))


def _with_resolution_after_rechecks(found: Explanation) -> Explanation:
    """A recheck widens the bounds of sums that cancel, so errors above the first bounds may have passed."""
    stats = found.scan.stats
    if stats.mismatches or not stats.relative_l2 > stats.resolution:
        return found
    scan = replace(found.scan, stats=replace(stats, resolution=float(f"{stats.relative_l2:.4g}")))
    message = "The errors are as large as the answer, and rounding can do that here. Try inputs that cancel less."
    remarks = [note("weak_bound", message)] if stats.relative_l2 >= 0.5 else []
    return found._replace(scan=scan, locations=[*found.locations, *remarks])
