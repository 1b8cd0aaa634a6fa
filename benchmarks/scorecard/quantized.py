"""python -m benchmarks.scorecard.quantized: quantised Matmuls and Convs, from libraries and with faults planted."""

import numpy as np

from .matmul import Outcome, judge, judge_honest, main
from .quantized_cases import make_case
from .quantized_faults import planted_faults
from .quantized_sources import SOURCES, written


def score(seed, sources, with_faults=True):
    case = make_case(seed)
    with np.errstate(all="ignore"):
        outcomes = [judge_honest(case, *named) for source in sources for named in SOURCES[source](case)]
        faults = planted_faults(case, [output for _, output, _ in written(case)]) if with_faults else ()
        return outcomes + [Outcome(str(case), name, kind, *judge(case, output)) for kind, name, output in faults]


if __name__ == "__main__":
    raise SystemExit(main(__doc__, score, SOURCES, "written"))
