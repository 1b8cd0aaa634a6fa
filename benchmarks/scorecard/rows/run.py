"""Scores the verdicts on Reduce, Softmax, the norms and Attention, and prints the tables of docs/scorecard.md."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from ..tables import percent, print_table, share
from .cases import make_case
from .libraries import SOURCES
from .score import score_case


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=420)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--sources", nargs="*", choices=SOURCES, default=["torch", "jax", "onnxruntime", "own"])
    parser.add_argument("--correct-only", action="store_true", help="plant no mistakes")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--list", action="store_true", help="also list every output that was misjudged")
    options = parser.parse_args()
    work = functools.partial(score_seed, sources=options.sources, with_faults=not options.correct_only)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        scored = pool.map(work, range(options.seed, options.seed + options.cases))
        outcomes = [outcome for outcomes in scored for outcome in outcomes]
    correct, faulty = ([one for one in outcomes if (one.kind is None) == which] for which in (True, False))
    misjudged = [one for one in correct if one.verdict != "pass"] + [one for one in faulty if not one.named]
    for one in misjudged if options.list else ():
        print(one.name, one.verdict, one.found, one.case, one.message, sep=" | ")
    print_tables(correct, faulty)
    return any(one.verdict == "wrong" for one in correct)


def score_seed(seed, sources, with_faults):
    return score_case(make_case(seed), sources, with_faults)


def print_tables(correct, faulty):
    judges = {"kernelproof": lambda one: one.verdict == "pass"}
    judges |= {name: lambda one, name=name: one.peers[name] for name in correct[0].peers}
    print_table(
        ("Judge", f"Correct outputs not passed, of {len(correct):,}", f"Mistakes passed, of {len(faulty):,}"),
        [
            (name, share(correct, lambda one, passes=passes: not passes(one)), share(faulty, passes))
            for name, passes in judges.items()
        ],
    )
    verdicts = ("imprecise", "inconclusive", "wrong")
    print_table(
        ("Source", "Correct outputs", *(f"`{verdict}`" for verdict in verdicts)),
        [
            (name, f"{len(part):,}", *(str(sum(one.verdict == verdict for one in part)) for verdict in verdicts))
            for name, part in _grouped(correct, "source")
        ],
    )
    print_table(
        ("Op", "Planted", "Caught", "Named"),
        [
            (name, f"{len(part):,}", percent(part, lambda o: o.verdict != "pass"), percent(part, lambda o: o.named))
            for name, part in [*_grouped(faulty, "op"), ("all", faulty)]
        ],
    )


def _grouped(outcomes, field):
    names = sorted({getattr(one, field) for one in outcomes})
    return [(name, [one for one in outcomes if getattr(one, field) == name]) for name in names]
