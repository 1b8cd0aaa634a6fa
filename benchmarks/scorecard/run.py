"""python -m benchmarks.scorecard [--cases N] [--sources ...]: prints the tables of docs/scorecard.md."""

import argparse
import collections
import functools
import importlib
import math
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from .cases import make_case, make_cheap_case
from .noise import MULTIPLES
from .peers import TOLERANCES
from .score import score_case, score_cheap_case
from .tables import percent, print_table, share

SOURCES = {
    "loops": "correct:loops",
    "onnxruntime": "correct:onnx_runtime",
    "torch": "pytorch:on_cpu",
    "jax": "jax_functions:activations",
    "cuda": "pytorch:on_gpu",
    "triton": "triton_kernels:on_gpu",
}
_HEIGHTS = ((2, 4), (4, 16), (16, math.inf))
CHEAP = {"simulated": "shortcuts:shortcuts", "gpu": "gpu_shortcuts:shortcuts"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1600)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--sources", nargs="*", choices=SOURCES, default=["loops", "onnxruntime", "torch", "jax"])
    parser.add_argument("--correct-only", action="store_true", help="plant no faults")
    parser.add_argument("--cheap", choices=CHEAP, help="only cheaper arithmetic and noise, on problems that suit them")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--list", action="store_true", help="also list every output that was misjudged")
    options = parser.parse_args()
    work = functools.partial(score_seed, sources=options.sources, with_faults=not options.correct_only)
    work = functools.partial(score_cheap_seed, source=options.cheap) if options.cheap else work
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        scored = pool.map(work, range(options.seed, options.seed + options.cases), chunksize=3)
        outcomes = [outcome for outcomes in scored for outcome in outcomes]
    if options.list:
        for outcome in outcomes:
            if complaint := misjudged(outcome):
                print(complaint, outcome.kind, outcome.name, outcome.kinds, outcome.case, outcome.message, sep=" | ")
    print_tables(outcomes)
    return any(outcome.false_alarm for outcome in outcomes)


def score_seed(seed, sources, with_faults):
    return score_case(make_case(seed), [_load(SOURCES[source]) for source in sources], with_faults)


def score_cheap_seed(seed, source):
    return score_cheap_case(make_cheap_case(seed), _load(CHEAP[source]))


def _load(path):
    module, name = path.split(":")
    return getattr(importlib.import_module(f".{module}", __package__), name)


def misjudged(outcome):
    if outcome.false_alarm or outcome.invented:
        return "false alarm" if outcome.false_alarm else "invented"
    if outcome.group != "correct" and outcome.verdict == "pass":
        return f"allowed at {outcome.height:.1f}" if outcome.group == "allow" else "missed"
    if outcome.group in ("wrong", "imprecise") and not outcome.named:
        return "unnamed"
    if outcome.group in ("wrong", "imprecise") and (outcome.verdict != outcome.group or outcome.accepted is False):
        return "other verdict"
    return None


def print_tables(outcomes):
    groups = collections.defaultdict(list)
    for outcome in outcomes:
        groups[outcome.group].append(outcome)
    correct, faulty = groups["correct"], groups["wrong"] + groups["imprecise"]
    judges = {"kernelproof": lambda outcome: outcome.verdict == "pass"}
    judges |= {name: lambda outcome, name=name: outcome.peers[name] for name in TOLERANCES}
    print_table(
        ("Judge", f"Correct outputs rejected, of {len(correct):,}", f"Faults passed, of {len(faulty):,}"),
        [
            (name, share(correct, lambda o, passes=passes: not passes(o)), share(faulty, passes))
            for name, passes in judges.items()
        ],
    )
    print_table(
        ("Source", "Correct outputs", "Not passed", "False alarms"),
        [
            (name, f"{len(part):,}", share(part, lambda o: o.verdict != "pass"), share(part, lambda o: o.false_alarm))
            for name, part in _by(correct, _source)
        ],
    )
    print_table(
        ("Kind", "Planted", "Caught", "Kind among the first three", "Verdict of its kind", "Accepted by `allow`"),
        [
            (
                *(
                    kind,
                    f"{len(part):,}",
                    percent(part, lambda o: o.verdict != "pass"),
                    percent(part, lambda o: o.named),
                ),
                percent(part, lambda o: o.verdict == o.group),
                percent([outcome for outcome in part if outcome.group == "imprecise"], lambda o: o.accepted),
            )
            for kind, part in [*_by(faulty, lambda outcome: f"`{outcome.kind}`"), ("all", faulty)]
        ],
    )
    noise, over = groups["noise"], groups["allow"]
    by_allowed = [*_by(over, lambda outcome: f"`{outcome.kind}`"), ("all", over)]
    print_table(
        ("Allowed", "Usual faults passed", *(f"{multiple} times its noise" for multiple in MULTIPLES)),
        [
            (kind, *(_passed([o for o in part if o.multiple == multiple]) for multiple in (None, *MULTIPLES)))
            for kind, part in by_allowed
        ],
    )
    print_table(
        ("Allowed", *(f"{low} to {high} times its kind's noise" for low, high in _HEIGHTS[:-1]), "More"),
        [
            (kind, *(_passed([o for o in part if low < o.height <= high]) for low, high in _HEIGHTS))
            for kind, part in by_allowed
        ],
    )
    print(f"Noise given a named cause: {share(noise, lambda o: o.invented)} of {len(noise):,}")


def _passed(outcomes):
    return f"{sum(outcome.verdict == 'pass' for outcome in outcomes):,} of {len(outcomes):,}" if outcomes else ""


def _source(outcome):
    return outcome.name if outcome.name.startswith(("jax", "onnx", "pytorch", "triton")) else "plain loops"


def _by(outcomes, key):
    return [
        (name, [outcome for outcome in outcomes if key(outcome) == name]) for name in sorted(set(map(key, outcomes)))
    ]
