"""What a verification finds, as plain data."""

import math
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal

from .._version import __version__

Verdict = Literal["pass", "imprecise", "wrong", "inconclusive"]
Severity = Literal["wrong", "imprecise", "inconclusive", "note"]

IMPRECISE_KINDS = (
    "tf32",
    "half_accumulate",
    "long_sum",
    "truncation",
    "transform",
    "fast_math",
    "narrow_output",
    "flushed_subnormals",
    "narrow_steps",
    "cancellation",
    "saturation",
    "stochastic_rounding",
    "fp8_accumulate",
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
    resolution: float = math.nan  # the rms of the bounds over that of the reference; NaN from a node that lacks it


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
class ReportData:
    """The fields of a Report."""

    verdict: Verdict
    problem: str
    stats: Stats | None
    worst: tuple[Element, ...]
    findings: tuple[Finding, ...]
    error_map: ErrorMap | None
    device: Device
    kernel: str | None  # None when the caller's output was judged
    reference: str
    timings: dict[str, float] = field(compare=False)  # seconds
    allow: tuple[str, ...] = ()
    rtol: float | None = None
    atol: float | None = None
    version: str = field(default=__version__, compare=False)
    date: str = field(default_factory=lambda: datetime.now(UTC).date().isoformat(), compare=False)
    ulps: float | None = None

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Report {self.verdict}: {self.findings[0].message if self.findings else self.problem}>"
