"""The outcome of a list of cases, which text, JSON, JUnit and HTML are all made from."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from .._report import Device, Report
from .._report.text import headline

# "fail" is a failure that no report shows, such as a missing output. "error" means that no verdict was reached.
Status = Literal["pass", "imprecise", "inconclusive", "wrong", "fail", "error", "skipped"]
FAILURES = ("wrong", "imprecise", "inconclusive", "fail")
_MOST_KEPT = 1000


@dataclass(frozen=True)
class Result:
    name: str
    status: Status
    report: Report | None = None
    reason: str = ""  # what the report does not say
    kernel: str | None = None
    seconds: float = 0.0
    error_exit_code: int = 0

    @property
    def failed(self) -> bool:
        return self.status in FAILURES

    @property
    def summary(self) -> str:
        if self.reason:
            return self.reason.splitlines()[0]
        return headline(self.report) if self.report is not None and self.failed else ""

    @property
    def text(self) -> str:
        return "\n".join(part for part in (self.reason, "" if self.report is None else str(self.report)) if part)

    @property
    def bound_ratio(self) -> float:
        return self.report.stats.max_bound_ratio if self.report is not None and self.report.stats else math.nan


@dataclass(eq=False)
class Run:
    """The cases of one device, or of one folder."""

    title: str
    server: str | None = None
    device: Device | None = None
    version: str | None = None  # the node's
    results: list[Result] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)  # of statuses, results that were not kept included
    rounds: int = 1

    def add(self, result: Result) -> None:
        """A burn-in may last for days, so after the first round only a bounded number of failures is kept."""
        self.counts[result.status] += 1
        if self.rounds == 1 or (result.status != "pass" and self.counts[result.status] <= _MOST_KEPT):
            self.results.append(result)

    def copy(self) -> "Run":
        return replace(self, results=self.results.copy(), counts=self.counts.copy())

    @property
    def failures(self) -> int:
        return sum(self.counts[status] for status in FAILURES)

    @property
    def status(self) -> str:
        if self.failures:
            return "fail"
        return "error" if self.counts["error"] or not self.counts["pass"] else "pass"

    @property
    def tally(self) -> str:
        return tally(self.counts)


def tally(counts: Counter[str]) -> str:
    words = {
        "wrong": "wrong",
        "imprecise": "imprecise",
        "inconclusive": "inconclusive",
        "fail": "failed",
        "error": "not judged",
        "skipped": "skipped",
    }
    others = [f"{counts[status]:,} {word}" for status, word in words.items() if counts[status]]
    return ", ".join([f"{counts['pass']:,} passed", *others])


def overall(runs: Sequence[Run]) -> tuple[str, Counter[str]]:
    statuses = {run.status for run in runs}
    status = next((status for status in ("fail", "error") if status in statuses), "pass")
    return status, sum((run.counts for run in runs), Counter[str]())
