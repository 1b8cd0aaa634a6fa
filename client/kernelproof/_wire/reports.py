"""Reports as messages."""

import dataclasses
import json
from typing import Any

from .._arguments import INT64_MAX
from .._report import AxisErrors, Device, Element, ErrorMap, Finding, Report, Stats, strict_json
from ..v1 import kernelproof_pb2 as pb
from .messages import Names, present

_VERDICTS = Names(pb.Report.Verdict.DESCRIPTOR)
_SEVERITIES = Names(pb.Finding.Severity.DESCRIPTOR)
_FIGURES = [field.name for field in dataclasses.fields(Stats) if field.name not in ("ulp_histogram", "resolution")]


def encode_device(device: Device) -> pb.Device:
    return pb.Device(**vars(device))


def decode_device(message: Any) -> Device:
    return Device(message.kind, message.name, message.uuid, message.host, message.driver)


def encode_report(report: Report) -> pb.Report:
    return pb.Report(
        verdict=_VERDICTS.encode(report.verdict),
        problem=report.problem,
        stats=None if report.stats is None else _encode_stats(report.stats),
        worst=map(_encode_element, report.worst),
        findings=map(_encode_finding, report.findings),
        error_map=None if report.error_map is None else _encode_error_map(report.error_map),
        device=encode_device(report.device),
        kernel=report.kernel,
        reference=report.reference,
        timings=report.timings,
    )


def decode_report(message: pb.Report) -> Report:
    return Report(
        verdict=_VERDICTS.decode("verdict", message.verdict),
        problem=message.problem,
        stats=_decode_stats(message.stats) if message.HasField("stats") else None,
        worst=tuple(map(_decode_element, message.worst)),
        findings=tuple(map(_decode_finding, message.findings)),
        error_map=_decode_error_map(message.error_map) if message.HasField("error_map") else None,
        device=decode_device(message.device),
        kernel=present(message, "kernel").get("kernel"),
        reference=message.reference,
        timings=dict(sorted(message.timings.items(), key=lambda timing: (timing[0] == "total", timing[0]))),
    )


def _encode_stats(stats: Stats) -> pb.Stats:
    bins = [pb.Stats.Bin(label=label, count=count) for label, count in stats.ulp_histogram.items()]
    return pb.Stats(
        ulp_histogram=bins, resolution=stats.resolution, **{name: getattr(stats, name) for name in _FIGURES}
    )


def _decode_stats(message: pb.Stats) -> Stats:
    histogram = {entry.label: entry.count for entry in message.ulp_histogram}
    figures = {name: getattr(message, name) for name in _FIGURES}
    return Stats(ulp_histogram=histogram, **figures, **present(message, "resolution"))


def _encode_element(element: Element) -> pb.Element:
    def exact(value: float) -> int | None:
        return int(value) if isinstance(value, int) and value <= INT64_MAX else None

    return pb.Element(**vars(element), actual_integer=exact(element.actual), expected_integer=exact(element.expected))


def _decode_element(message: pb.Element) -> Element:
    return Element(
        tuple(message.index),
        message.actual_integer if message.HasField("actual_integer") else message.actual,
        message.expected_integer if message.HasField("expected_integer") else message.expected,
        message.bound,
    )


def _encode_finding(finding: Finding) -> pb.Finding:
    return pb.Finding(
        kind=finding.kind,
        severity=_SEVERITIES.encode(finding.severity),
        message=finding.message,
        details_json=json.dumps(strict_json(finding.details)),
    )


def _decode_finding(message: pb.Finding) -> Finding:
    details = _with_special_floats(json.loads(message.details_json or "{}"))
    return Finding(message.kind, _SEVERITIES.decode("severity", message.severity), message.message, details)


def _with_special_floats(value: Any) -> Any:
    """Undoes strict_json."""
    if isinstance(value, dict):
        return {key: _with_special_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_special_floats(item) for item in value]
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


def _encode_error_map(error_map: ErrorMap) -> pb.ErrorMap:
    return pb.ErrorMap(
        axes=[pb.ErrorMap.Axis(**vars(axis)) for axis in error_map.axes],
        row_label=error_map.row_label,
        column_label=error_map.column_label,
        rows=[pb.ErrorMap.Row(max_bound_ratio=row) for row in error_map.max_bound_ratio],
    )


def _decode_error_map(message: pb.ErrorMap) -> ErrorMap:
    return ErrorMap(
        tuple(AxisErrors(a.name, a.size, tuple(a.mismatch_share), tuple(a.max_bound_ratio)) for a in message.axes),
        message.row_label,
        message.column_label,
        tuple(tuple(row.max_bound_ratio) for row in message.rows),
    )
