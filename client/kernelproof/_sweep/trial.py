"""Calls the kernel on one case and judges all that it did: its answer, its memory afterwards, and its second answer."""

import dataclasses
import time
from dataclasses import dataclass
from typing import Any

from .._client import Client
from .._criteria import Criteria
from .._draw.data import without_payloads
from .._dtypes import Array, DType
from .._report import Report
from .case import Case
from .function import Function
from .misbehaviour import LostDevice, TwoAnswers, symptom_of
from .runner import Arrays, Runner

_GROSS = 100  # error over bound

# These findings say how the errors look, and not what the kernel did.
_DESCRIPTIVE_KINDS = ("", "region", "isolated", "unwritten")

Cause = tuple[str | None, str]  # This is a symptom, and the kind of the report's first finding.


@dataclass(frozen=True, eq=False)
class Trial:
    case: Case
    report: Report | None = None
    error: BaseException | None = None
    seconds: float = 0.0
    files: Any = None
    remark: str = ""

    @property
    def skipped(self) -> bool:
        return isinstance(self.error, NotImplementedError)

    @property
    def symptom(self) -> str | None:
        """None unless it failed."""
        if self.error is not None:
            return None if self.skipped else symptom_of(self.error)
        return self.report.verdict if self.report is not None and not self.report else None

    @property
    def cause(self) -> Cause:
        findings = self.report.findings if self.report is not None and self.error is None else ()
        return self.symptom, next((finding.kind for finding in findings if finding.severity != "note"), "")

    @property
    def is_explained(self) -> bool:
        return self.cause[1] not in _DESCRIPTIVE_KINDS

    def resembles(self, original: "Trial") -> bool:
        """Whether this counts as the same failure. A gross error must not shrink into a matter of rounding."""
        return self.symptom == original.symptom and (self._is_gross or not original._is_gross)

    @property
    def _is_gross(self) -> bool:
        if self.error is not None or self.report is None or self.report.stats is None:
            return True
        return not 1 < self.report.stats.max_bound_ratio < _GROSS


@dataclass
class Bench:
    runner: Runner
    client: Client
    criteria: Criteria
    out_dtype: DType | None
    deterministic: bool

    def attempt(self, case: Case) -> Trial:
        inputs, started = case.inputs(), time.perf_counter()
        first, error, files = self.runner.call(case, inputs)
        # A case with reused tensors has had its two calls.
        if first is not None and error is None and self.deterministic and not (case.reused or case.is_large):
            second, error, later_files = self.runner.call(case, inputs)
            files = files if error is None else later_files
            if isinstance(error, NotImplementedError) or (second is not None and not same_answer(first, second)):
                error = TwoAnswers("the kernel is not deterministic: it gave two different answers to one input")
        if isinstance(error, LostDevice):  # It may have been this process's GPU, and the CPU gives the same verdicts.
            self.criteria = dataclasses.replace(self.criteria, reference="cpu")
        report = None
        if first is not None:
            op, given = case.op.on_device(inputs) if isinstance(case.op, Function) else (case.op, inputs)
            report = self.client.verify(op, *given, actual=first, out_dtype=self.out_dtype, **vars(self.criteria))
        if report is not None and report.verdict == "inconclusive" and error is None:
            report, error = None, NotImplementedError("the verdict was inconclusive")
        return Trial(case, report, error, time.perf_counter() - started, files)


def same_answer(first: Arrays | None, second: Arrays | None) -> bool:
    """Bit for bit, but that one NaN is as good as another."""
    if first is None or second is None:
        return first is second
    return len(first) == len(second) and all(map(_same_output, first, second))


def _same_output(one: Array | None, other: Array | None) -> bool:
    if one is None or other is None:
        return one is other
    if (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    return one.tobytes() == other.tobytes() or without_payloads(one).tobytes() == without_payloads(other).tobytes()
