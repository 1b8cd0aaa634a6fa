"""python -m benchmarks.scorecard.grad: gradients and ConvTranspose, from libraries and with faults planted."""

import argparse
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

from .grad_cases import LAYER_COUNT, make_case, make_layer_case
from .grad_faults import planted_faults
from .grad_sources import SOURCES
from .matmul import Outcome, judge, judge_honest, report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=440)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--sources", nargs="*", choices=SOURCES, default=["torch"])
    parser.add_argument("--correct-only", action="store_true", help="plant no faults")
    parser.add_argument("--layers", action="store_true", help=f"take the {LAYER_COUNT} problems of real networks")
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    make = make_layer_case if options.layers else make_case
    work = functools.partial(score, sources=options.sources, with_faults=not options.correct_only, make=make)
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        seeds = range(options.seed, options.seed + options.cases)
        return report([outcome for outcomes in pool.map(work, seeds) for outcome in outcomes])


def score(seed, sources, with_faults=True, make=make_case):
    case = make(seed)
    with np.errstate(all="ignore"):
        outcomes = [judge_honest(case, *named) for source in sources for named in SOURCES[source](case)]
        for kind, name, output in planted_faults(case) if with_faults else ():
            outcomes.append(Outcome(str(case), name, kind, *judge(case, output), terms=case.k))
    return outcomes


if __name__ == "__main__":
    raise SystemExit(main())
