"""The result of a verification. Rendering lives in _report_text and _report_html."""

import dataclasses
import json
import math
from dataclasses import dataclass, field
from typing import Any, Literal

SCHEMA_VERSION = 1

Verdict = Literal["pass", "imprecise", "wrong"]
Severity = Literal["wrong", "imprecise", "note"]

IMPRECISE_KINDS = (
    "tf32",
    "half_accumulate",
    "truncation",
    "transform",
    "fast_math",
    "narrow_output",
    "flushed_subnormals",
)


@dataclass(frozen=True)
class Stats:
    """Over all values, against the unrounded reference."""

    count: int
    mismatches: int
    max_abs_error: float
    mean_abs_error: float
    rms_error: float
    max_rel_error: float
    max_ulp_error: float
    mean_signed_ulp: float
    relative_l2: float
    max_bound_ratio: float
    nan_mismatches: int
    inf_mismatches: int
    ulp_histogram: dict[str, int]  # from a bin's label to its count, smallest errors first


@dataclass(frozen=True)
class Element:
    index: tuple[int, ...]
    actual: float  # an int for integer data, which float64 cannot always hold
    expected: float
    bound: float


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    details: dict[str, Any] = field(default_factory=dict)  # JSON values only: lists, not tuples


@dataclass(frozen=True)
class Device:
    kind: Literal["cpu", "cuda"]
    name: str
    uuid: str
    host: str
    driver: str


@dataclass(frozen=True)
class AxisErrors:
    """Errors along one axis of the output. Position p falls in bin p * bins // size."""

    name: str
    size: int
    mismatch_share: tuple[float, ...]
    max_bound_ratio: tuple[float, ...]


@dataclass(frozen=True)
class ErrorMap:
    """Where the errors lie, in a size that does not grow with the tensor."""

    axes: tuple[AxisErrors, ...]
    row_label: str
    column_label: str
    max_bound_ratio: tuple[tuple[float, ...], ...]  # a two-dimensional projection of the output


@dataclass(frozen=True, repr=False)
class Report:
    """A verdict and its evidence. True if the verdict is "pass"."""

    verdict: Verdict
    problem: str
    stats: Stats | None
    worst: tuple[Element, ...]
    findings: tuple[Finding, ...]
    error_map: ErrorMap | None
    device: Device
    kernel: str | None  # None when the caller's output was judged
    reference: str
    timings: dict[str, float]  # seconds

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.findings[0].message if self.findings else self.problem}>"

    def __str__(self) -> str:
        from ._report_text import report_text

        return report_text(self)

    def to_json(self) -> str:
        """Strict JSON: NaN and the infinities are the strings "NaN", "Infinity" and "-Infinity"."""
        return json.dumps(report_document(self), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        from ._report_html import render

        return render("report.html", report=self)

    def _repr_html_(self) -> str:
        from ._report_html import render

        return render("notebook.html", report=self)


def report_document(report: Report) -> dict[str, Any]:
    return {"schema_version": SCHEMA_VERSION, "passed": report.passed, **strict_json(dataclasses.asdict(report))}


def strict_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value
