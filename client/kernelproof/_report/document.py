"""Reports as JSON."""

import dataclasses
import json
import math
from typing import Any

from .data import ReportData

SCHEMA_VERSION = 1


def report_document(report: ReportData) -> dict[str, Any]:
    return {"schema_version": SCHEMA_VERSION, "passed": report.passed, **strict_json(dataclasses.asdict(report))}


def strict_json(value: Any) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, dict):
        return {key: strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict_json(item) for item in value]
    return value
