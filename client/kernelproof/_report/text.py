"""A report as text: the verdict, the cause, where, then the figures. The HTML page shares its wording."""

import itertools
import math
from collections.abc import Iterator, Sequence

from .._printable import printable
from .data import AxisErrors, Device, Element, Finding, ReportData, Stats

_MOST_RANGES = 4


def report_text(report: ReportData) -> str:
    lines = [f"{report.verdict.upper()}: {printable(report.problem)}"]
    lines += [_line(label, f"{cause.kind}: {text}" if cause else text) for label, cause, text in explanation(report)]
    if report.stats and report.worst and not report.passed:
        header, *rows = _worst(report.worst[: min(report.stats.mismatches or 3, 5)])
        lines += [_line("Worst", header), *(_line("", row) for row in rows)]
    if report.stats and report.stats.count:
        lines.append(_line("Error", _figures(report.stats)))
    if report.kernel:
        lines.append(_line("Kernel", f"{report.kernel} on {device_text(report.device)}"))
    return "\n".join(lines)


def explanation(report: ReportData) -> Iterator[tuple[str, Finding | None, str]]:
    """Labelled sentences, the most useful first, each with the finding that it comes from."""
    causes = [finding for finding in report.findings if finding.severity != "note"]
    for rank, finding in enumerate(causes):
        yield "Allowed" if report.passed else "Also" if rank else "Cause", finding, finding.message
    if place := _where(report):
        yield "Where", None, place
    if advice := _remedy(report):
        yield "Accept", None, advice
    if report.passed and report.stats and report.stats.count and not math.isnan(report.stats.resolution):
        yield "Bound", None, _resolution(report.stats.resolution)
    yield from (("Note", finding, finding.message) for finding in report.findings if finding.severity == "note")


def headline(report: ReportData) -> str:
    """The likeliest cause of a failure, in one line."""
    causes = [finding for finding in report.findings if finding.severity != "note"]
    return f"{causes[0].kind}: {causes[0].message}" if causes else _where(report) or report.verdict


def _remedy(report: ReportData) -> str | None:
    """What to pass to accept an imprecise result."""
    kinds = list(dict.fromkeys(finding.kind for finding in report.findings if finding.severity == "imprecise"))
    if report.verdict != "imprecise" or not kinds:
        return None
    flags = " ".join(f"--allow {kind}" for kind in kinds)
    listed = ", ".join(f'"{kind}"' for kind in kinds)
    return f"If that arithmetic is intended, pass allow=[{listed}] (on the command line, {flags})."


def _resolution(resolution: float) -> str:
    if math.isinf(resolution):
        return "The resolution is infinite: no relative error could have been seen."
    if not resolution:
        return "The resolution is 0: values had to be exact."
    return f"The resolution is {resolution:.2g}: a smaller relative error could have passed."


def _where(report: ReportData) -> str | None:
    """How many values mismatch, and each axis along which they are confined."""
    stats = report.stats
    if stats is None or not stats.mismatches:
        return None
    text = f"{stats.mismatches:,} of {stats.count:,} values ({share(stats.mismatches / stats.count)})"
    if stats.mismatches <= min(len(report.worst), _MOST_RANGES):
        places = sorted(element.index for element in report.worst[: stats.mismatches])
        return f"{text}, at {', '.join(str(list(index)) for index in places)}"
    axes = report.error_map.axes if report.error_map else ()
    # A long axis is known only by bins, which must not blur what a finding says exactly.
    located = any({"first_offset", "start"} & finding.details.keys() for finding in report.findings)
    confined = [place for axis in axes if not (located and _is_binned(axis)) and (place := _confinement(axis))]
    return text + (f", all within {'; '.join(confined)}" if confined else "")


def bin_range(axis: AxisErrors, first: int, last: int) -> str:
    """The positions that the bins from `first` to `last` cover."""
    bins = len(axis.mismatch_share)
    low, high = -(-first * axis.size // bins), -(-(last + 1) * axis.size // bins) - 1
    return str(low) if low >= high else f"{low}-{high}"


def device_text(device: Device) -> str:
    name = device.name if device.kind == "cuda" else f"the CPU ({device.name})"
    return f"{name} of {device.host}" if device.host else name


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.3g}"


def share(fraction: float) -> str:
    percent = 100 * fraction
    return "over 99.9%" if 99.9 < percent < 100 else f"{percent:.3g}%" if not 0 < percent < 0.01 else "under 0.01%"


def element_cells(element: Element) -> tuple[str, ...]:
    """Index, actual, expected, error and bound, with enough digits to tell the two values apart."""
    actual, expected = element.actual, element.expected
    digits = next((n for n in range(5, 15) if f"{actual:.{n}g}" != f"{expected:.{n}g}"), 15) + 2
    if actual == expected:
        digits = 7
    values = [str(value) if isinstance(value, int) else f"{value:.{digits}g}" for value in (actual, expected)]
    error = 0 if actual == expected else abs(actual - expected)
    return (str(list(element.index)), *values, "-" if math.isnan(error) else figure(error), figure(element.bound))


def _confinement(axis: AxisErrors) -> str | None:
    hit = [value > 0 for value in axis.mismatch_share]
    runs = [list(run) for is_hit, run in itertools.groupby(range(len(hit)), hit.__getitem__) if is_hit]
    if all(hit) or not 0 < len(runs) <= _MOST_RANGES:
        return None
    step = f", to the nearest {-(-axis.size // len(hit))}" if _is_binned(axis) else ""
    return f"{axis.name} {', '.join(bin_range(axis, run[0], run[-1]) for run in runs)} (of {axis.size}{step})"


def _is_binned(axis: AxisErrors) -> bool:
    return len(axis.mismatch_share) < axis.size


def _worst(elements: Sequence[Element]) -> list[str]:
    rows = [("index", "actual", "expected", "error", "bound"), *map(element_cells, elements)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows]


def _figures(stats: Stats) -> str:
    parts = [
        f"max {figure(stats.max_abs_error)} ({figure(stats.max_ulp_error)} ulp)",
        f"rms {figure(stats.rms_error)}",
        f"relative L2 {figure(stats.relative_l2)}",
        f"max error/bound {figure(stats.max_bound_ratio)}",
    ]
    if stats.nan_mismatches:
        parts.append(f"{stats.nan_mismatches:,} NaN mismatch(es)")
    if stats.inf_mismatches:
        parts.append(f"{stats.inf_mismatches:,} infinity mismatch(es)")
    return ", ".join(parts) + ("" if stats.mismatches else f", over {stats.count:,} values")


def _line(label: str, text: str) -> str:
    return f"  {label:8}{printable(text)}"
