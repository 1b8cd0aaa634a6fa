"""What an audit finds, and its text, JSON, JUnit and HTML."""

import json
import textwrap
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass, replace
from typing import Any

from .._assertion import Message, check_message, failed_assertion
from .._printable import printable
from .._report import SCHEMA_VERSION, Report, report_document, strict_json
from .._report.text import headline
from .._results import Result, Run
from .._results.junit import junit_xml
from .._results.provenance import Provenance

_MOST_REPORTS, _MOST_LINES = 3, 20  # The text shows this many failures whole, and then this many in a line each.


@dataclass(frozen=True, repr=False)
class Failure:
    """A call whose verdict is `wrong` or `imprecise`."""

    name: str
    module: str
    report: Report
    _place: str

    def __repr__(self) -> str:
        return f"<Failure {self.name} in {self.module}: {self.report.verdict}>"

    def __str__(self) -> str:
        return f"{printable(self._place)}\n{textwrap.indent(str(self.report), '  ')}"


@dataclass(frozen=True)
class Site:
    """Where a call was made."""

    name: str
    module: str
    backward: bool

    def __str__(self) -> str:
        return f"{self.name} in {'the backward of ' * self.backward}{self.module}"


class AuditResult:
    """True if some call was judged, none failed, and every definition worked. `failures` are in call order."""

    def __init__(self, provenance: Provenance) -> None:
        self.judged = 0
        self.repeated = 0
        self.not_judged: dict[str, int] = {}
        self.failures: list[Failure] = []
        self._provenance = provenance
        self._calls: list[tuple[Site, Result]] = []
        self._refusals: Counter[tuple[Site, str]] = Counter()
        self._unusable: dict[str, None] = {}  # The caller asked about these ops, but their definitions gave errors.

    @property
    def passed(self) -> bool:
        return self.judged > 0 and not self.failures and not self._unusable

    def assert_passed(self, msg: Message = None) -> None:
        """Raises an AssertionError that holds the audit's text, and the first failure's `report`, unless it passed."""
        __tracebackhide__ = True  # pytest then points at the caller's line.
        check_message(msg)
        if not self:
            raise failed_assertion(str(self), self.failures[0].report if self.failures else None, msg)

    def to_json(self) -> str:
        """Strict JSON, with each failure's whole report and a short entry for every call that was judged."""
        document = {
            "schema_version": SCHEMA_VERSION,
            **asdict(self._provenance),
            "passed": self.passed,
            "judged": self.judged,
            "repeated": self.repeated,
            "not_judged": self.not_judged,
            "reasons": self._reasons(),
            "failures": [
                asdict(site) | {"report": report_document(result.report)}
                for site, result in self._calls
                if result.failed and result.report is not None
            ],
            "calls": [
                asdict(site) | {"verdict": result.status, "max_bound_ratio": result.bound_ratio}
                for site, result in self._calls
            ],
        }
        return json.dumps(strict_json(document), indent=2, allow_nan=False)

    def to_junit(self) -> str:
        """JUnit XML, with a test case for each call that was judged. Those that were not are skipped cases."""
        results = [result for _, result in self._calls] + [result for _, result in self._skips()]
        seen = Counter[str]()
        run = Run("audit")
        for result in results:  # CI systems merge cases of one name.
            seen[result.name] += 1
            run.add(result if seen[result.name] == 1 else replace(result, name=f"{result.name} ({seen[result.name]})"))
        return junit_xml([run], self._provenance)

    def to_html(self) -> str:
        """One self-contained page, with the first failure on top and then every call by module."""
        from .._report.html import render  # Jinja is slow to import.

        modules: dict[str, list[tuple[Site, Result]]] = defaultdict(list)
        for site, result in (*self._calls, *self._skips()):
            modules[site.module].append((site, result))
        return render("audit.html", audit=self, record=self._provenance, modules=modules)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        parts = [self._headline, *map(str, self.failures[:_MOST_REPORTS])]
        if others := self.failures[_MOST_REPORTS:]:
            lines = [f"  {one.report.verdict}: {one._place}: {headline(one.report)}" for one in others[:_MOST_LINES]]
            more = [f"  and {len(others) - _MOST_LINES:,} more"] * (len(others) > _MOST_LINES)
            parts.append("\n".join(["Later failures:", *map(printable, lines), *more]))
        if self.not_judged:
            lines = [f"  {self.not_judged[name]:,} of {name}: {reason}" for name, reason in self._reasons().items()]
            parts.append("\n".join(["Not judged:", *map(printable, lines)]))
        return "\n\n".join(parts)

    def __repr__(self) -> str:
        """It is one line, since pytest escapes the line breaks in what a bare `assert` shows."""
        first = f"; first {printable(self.failures[0]._place)}" if self.failures else ""
        return f"<Audit {self._headline}{first}>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        """IPython and notebooks show the whole text."""
        printer.text(str(self))

    def _add(self, site: Site, report: Report, seconds: float) -> None:
        self.judged += 1
        if report:  # A model makes thousands of calls, and their maps would fill the memory.
            report = replace(report, error_map=None, worst=())
        else:
            self.failures.append(Failure(site.name, site.module, report, str(site)))
        self._calls.append((site, Result(str(site), report.verdict, report, seconds=seconds)))

    def _refuse(self, site: Site, reason: str, is_error: bool = False) -> None:
        if is_error:
            self._unusable[site.name] = None
        self.not_judged[site.name] = self.not_judged.get(site.name, 0) + 1
        self._refusals[site, reason] += 1

    def _skips(self) -> list[tuple[Site, Result]]:
        return [
            (
                site,
                Result(
                    str(site),
                    "error" if site.name in self._unusable else "skipped",
                    reason=f"{count:,} not judged: {reason}",
                ),
            )
            for (site, reason), count in self._refusals.items()
        ]

    def _reasons(self) -> dict[str, str]:
        """The first reason for each op."""
        reasons: dict[str, str] = {}
        for site, reason in self._refusals:
            reasons.setdefault(site.name, reason)
        return reasons

    @property
    def _tally(self) -> str:
        verdicts = Counter(failure.report.verdict for failure in self.failures)
        failed = " and ".join(f"{count:,} {verdict}" for verdict, count in sorted(verdicts.items(), reverse=True))
        judged = f"{self.judged:,} call{'s' * (self.judged != 1)} judged" + (f", {failed}" if failed else "")
        others = f"{self.repeated:,} left out as repeats; {sum(self.not_judged.values()):,} not judged"
        return "; ".join([judged, others, *(f"the definition of {name} gives an error" for name in self._unusable)])

    @property
    def _headline(self) -> str:
        return f"{'PASS' if self else 'FAIL'}: {self._tally}"
