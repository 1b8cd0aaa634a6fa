"""python -m benchmarks.scorecard.grad: gradients and ConvTranspose, from libraries and with faults planted."""

import numpy as np

from .grad_cases import make_case
from .grad_faults import planted_faults
from .grad_sources import SOURCES
from .matmul import Outcome, judge, judge_honest, main


def score(seed, sources, with_faults=True):
    case = make_case(seed)
    with np.errstate(all="ignore"):
        outcomes = [judge_honest(case, *named) for source in sources for named in SOURCES[source](case)]
        for kind, name, output in planted_faults(case) if with_faults else ():
            outcomes.append(Outcome(str(case), name, kind, *judge(case, output), terms=case.k))
    return outcomes


if __name__ == "__main__":
    raise SystemExit(main(__doc__, score, SOURCES, "torch"))
