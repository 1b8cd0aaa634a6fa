"""Judges an output's values: the tests for hidden faults, the scan, and the explanation of a failure."""

from dataclasses import dataclass, replace
from typing import Any

from kernelproof._criteria import Criteria
from kernelproof._dtypes import Array
from kernelproof._report import Finding
from kernelproof._signature import Signature

from ..backend import Checkpoint, Inputs
from . import causes
from .diagnosis.explain import Explanation, explain, plausible_allowances
from .diagnosis.failure import Budget, Failure
from .findings import is_everywhere, note
from .formats import format_of
from .hidden import hidden_in_sums, hidden_truncation
from .reach import out_of_reach
from .replays import astray_from_replay
from .sample import Sample
from .scan import Scan, Scanner, Tolerance
from .subject import Subject


@dataclass(frozen=True, eq=False)
class ValueTrial:
    signature: Signature[Any]
    inputs: Inputs
    criteria: Criteria
    checkpoint: Checkpoint

    def judge(self, subject: Subject, values: Array, scan: Scan | None = None) -> Explanation:
        """`scan` is the GPU reference's. Tensors may still be on the GPU if it has found no mismatch."""
        criteria, due = self.criteria, format_of(self.signature.outputs[0].dtype)
        tolerance = tolerance_of(criteria)
        classic = tolerance is not None
        shortcuts, mistakes, lenient = ([], [], subject) if classic else self._hidden(subject, values)
        if scan is None:
            # Second looks are costly, and can only acquit: an output that is already known to fail gets none.
            scan = Scanner(subject, values, self.checkpoint, tolerance, second_looks=not shortcuts + mistakes).run()
        if not subject.arithmetic.output.holds(due):
            shortcuts.append(causes.narrow_output(subject.arithmetic.output, due, "its dtype"))
        if not scan.stats.mismatches:
            if not classic and (cause := hidden_truncation(subject, values, scan.stats)):
                shortcuts.append(cause.finding)
            mistakes = mistakes or ([] if classic else astray_from_replay(subject, values, scan.worst))
            return Explanation(shortcuts, mistakes, [], scan, lenient)

        sample = Sample.of_failure(subject, values, scan)
        failure = Failure(
            self.signature, self.inputs, values, lenient, scan, sample, self.checkpoint, Budget(self.inputs)
        )
        found = explain(failure, criteria.allow, widened=lenient is not subject, classic=classic)
        if found.subject is not lenient and not found.scan.stats.mismatches and not classic:
            more, mistakes, _ = self._hidden(found.subject, values)  # the wider bound hides more
            shortcuts += more
            mistakes = mistakes or astray_from_replay(found.subject, values, found.scan.worst)
            mistakes = mistakes or out_of_reach(found.subject, values, (*scan.worst, *found.scan.worst))
        shortcuts += found.shortcuts
        locations = [finding for finding in found.locations if not (mistakes and is_everywhere(finding))]
        # The figures are those under the arithmetic that was allowed, unless that is not what the kernel used.
        allowed = all(finding.kind in criteria.allow for finding in shortcuts)
        shown = found.scan if allowed or found.scan.stats.mismatches else scan
        if locations and not (found.causes or mistakes or classic or criteria.allow):
            locations = [*locations, *self._allowance_that_passes(failure, subject)]
        return Explanation(shortcuts, found.causes or mistakes, locations, shown, found.subject)

    def _allowance_that_passes(self, failure: Failure, subject: Subject) -> list[Finding]:
        """A kernel may use a cheaper arithmetic in a form that leaves no known trace. Its author would know."""
        for kind in plausible_allowances(failure):
            lenient = replace(self, criteria=replace(self.criteria, allow=(kind,)))
            found = lenient.judge(subject, failure.actual, failure.scan)
            if not (found.causes or found.locations or any(other.kind != kind for other in found.shortcuts)):
                message = (
                    f"Nothing shows that the kernel uses {kind}, but its errors are no larger: "
                    f'if it does, allow=["{kind}"] passes this output.'
                )
                return [note("would_pass", message, allow=kind)]
            break  # Each try costs a scan.
        return []

    def _hidden(self, subject: Subject, values: Array) -> tuple[list[Finding], list[Finding], Subject]:
        """The cheaper arithmetic and the mistake that the bound hides, and the subject under that arithmetic."""
        shortcuts: list[Finding] = []
        for cause in hidden_in_sums(subject, values):
            if cause.arithmetic is None:
                noisy = is_everywhere(cause.finding) and {"half_accumulate", "transform"} & set(self.criteria.allow)
                return shortcuts, [] if noisy else [cause.finding], subject
            shortcuts.append(cause.finding)
            subject = subject.under(cause.arithmetic)
        return shortcuts, [], subject


def tolerance_of(criteria: Criteria) -> Tolerance | None:
    if criteria.rtol is None and criteria.atol is None:
        return None
    return Tolerance(criteria.rtol or 0.0, criteria.atol or 0.0)
