"""python -m benchmarks.scorecard.matmul: Matmuls of 1 to 2^20 terms, from libraries and with faults planted."""

import argparse
import collections
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np

import kernelproof as kp

from .matmul_cases import make_case
from .matmul_faults import planted_faults
from .matmul_sources import SOURCES
from .tables import print_table

LONG_SUM = 1 << 16  # Beyond this, a kernel that keeps one accumulator is rightly called imprecise.


class Outcome(NamedTuple):
    case: str
    name: str
    planted: str | None  # This is the kind of the fault, or None for a library's output.
    verdict: str
    found: tuple[str, ...]
    uses: tuple[str, ...] = ()  # The library is known to be free to use these kinds of cheaper arithmetic.
    accepted: bool = True  # It passes once those are allowed.
    terms: int = 0

    @property
    def false_alarm(self):
        return self.verdict == "wrong" or (self.verdict == "imprecise" and not self.uses)

    @property
    def named(self):
        return self.planted in self.found[:3]


def main(description, score, sources, default_source):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", type=int, default=420)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--sources", nargs="*", choices=sources, default=[default_source])
    parser.add_argument("--correct-only", action="store_true", help="plant no faults")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    work = functools.partial(score, sources=options.sources, with_faults=not options.correct_only)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        seeds = range(options.seed, options.seed + options.cases)
        return report([outcome for outcomes in pool.map(work, seeds) for outcome in outcomes])


def score(seed, sources, with_faults=True):
    case = make_case(seed)
    with np.errstate(all="ignore"):
        outcomes = [judge_honest(case, *named) for source in sources for named in SOURCES[source](case)]
        for kind, name, output in planted_faults(case) if with_faults else ():
            outcomes.append(Outcome(str(case), name, kind, *judge(case, output), terms=case.k))
    return outcomes


def judge_honest(case, name, output, uses):
    uses = (*uses, "long_sum") if case.k > LONG_SUM else uses
    verdict, found = judge(case, output)
    accepted = verdict != "imprecise" or judge(case, output, allow=found)[0] == "pass"
    return Outcome(str(case), name, None, verdict, found, uses, accepted)


def judge(case, output, allow=()):
    report = kp.verify(case.op, *case.inputs, actual=output, allow=allow, out_dtype=case.out_dtype)
    return report.verdict, tuple(finding.kind for finding in report.findings if finding.severity != "note")


def report(outcomes):
    """Lists the outputs that were misjudged, prints the tables, and returns whether there was a false alarm."""
    honest, faults = collections.defaultdict(list), collections.defaultdict(list)
    for outcome in outcomes:
        (faults if outcome.planted else honest)[outcome.name].append(outcome)
        if not outcome.named if outcome.planted else outcome.false_alarm or not outcome.accepted:
            print(*outcome[:5], sep=" | ")
    print_table(
        ("Source", "Outputs", "`imprecise`", "Of those, passed by `allow`", "False alarms"),
        [_honest_row(name, part) for name, part in sorted(honest.items())],
    )
    every = [outcome for outcome in outcomes if outcome.planted]
    totals, short = {"All": every}, [outcome for outcome in every if outcome.terms <= LONG_SUM]
    if len(short) < len(every):
        totals[f"Those in sums of up to {LONG_SUM:,} terms"] = short
    print_table(
        ("Fault", "Planted", "Caught", "Kind among the first three"),
        [_fault_row(name, part) for name, part in [*sorted(faults.items()), *totals.items()] if part],
    )
    return any(outcome.false_alarm for outcome in outcomes if not outcome.planted)


def _honest_row(name, outcomes):
    imprecise = [outcome for outcome in outcomes if outcome.verdict != "pass" and not outcome.false_alarm]
    kinds = collections.Counter(kind for outcome in imprecise for kind in outcome.found)
    listed = ", ".join(f"{count} `{kind}`" for kind, count in kinds.most_common())
    accepted = f"{sum(outcome.accepted for outcome in imprecise)} of {len(imprecise)}" if imprecise else ""
    return name, f"{len(outcomes):,}", listed, accepted, str(sum(outcome.false_alarm for outcome in outcomes))


def _fault_row(name, outcomes):
    caught, named = sum(outcome.verdict != "pass" for outcome in outcomes), sum(outcome.named for outcome in outcomes)
    return name, f"{len(outcomes):,}", f"{caught / len(outcomes):.1%}", f"{named / len(outcomes):.1%}"


if __name__ == "__main__":
    raise SystemExit(main(__doc__, score, SOURCES, "torch"))
