"""The result of a verification. The renderers read the data, and Report joins the two."""

import json

from .data import IMPRECISE_KINDS, AxisErrors, Device, Element, ErrorMap, Finding, ReportData, Severity, Stats, Verdict
from .document import SCHEMA_VERSION, report_document, strict_json
from .text import report_text

__all__ = [
    "IMPRECISE_KINDS",
    "SCHEMA_VERSION",
    "AxisErrors",
    "Device",
    "Element",
    "ErrorMap",
    "Finding",
    "Report",
    "Severity",
    "Stats",
    "Verdict",
    "report_document",
    "strict_json",
]


class Report(ReportData):
    """A verdict and its evidence. True if the verdict is "pass"."""

    def __str__(self) -> str:
        return report_text(self)

    def to_json(self) -> str:
        """Strict JSON: NaN and the infinities are the strings "NaN", "Infinity" and "-Infinity"."""
        return json.dumps(report_document(self), indent=2, allow_nan=False)

    def to_html(self) -> str:
        """One self-contained page."""
        return self._render("report.html")

    def _repr_html_(self) -> str:
        return self._render("notebook.html")

    def _render(self, template: str) -> str:
        from .html import render  # Jinja is slow to import.

        return render(template, report=self)
