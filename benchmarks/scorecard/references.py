"""python -m benchmarks.scorecard.references [--cases N]: whether the GPU reference gives the CPU's verdicts.

Every output of the scorecard, correct or faulty, is judged by both, with its tensors already on the GPU.
"""

import argparse
import collections
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import kernelproof as kp

from . import correct
from .cases import make_case
from .plain import Plain
from .score import Scorer


class Twice(Scorer):
    def __init__(self, plain, to_gpu):
        super().__init__(plain)
        self.to_gpu, self.pairs = to_gpu, []

    def verify(self, output, allow=()):
        on_cpu = super().verify(output, allow)
        inputs, actual = ([None if x is None else self.to_gpu(x) for x in part] for part in (self.case.inputs, output))
        try:
            on_gpu = _essence(kp.verify(self.case.op, *inputs, actual=tuple(actual), allow=allow, reference="gpu"))
        except kp.DeviceError as error:
            on_gpu = ("error", str(error))
        self.pairs.append((str(self.case), _essence(on_cpu), on_gpu))
        return on_cpu


def with_torch(array):
    import torch

    if not array.ndim or array.dtype.kind in "cb":
        return array
    bits = torch.from_numpy(np.array(array).view(f"i{array.itemsize}"))
    return bits.cuda().view(getattr(torch, array.dtype.name))


def judge_twice(seed, to_gpu, sources):
    """For each output: the case, then the verdict and the first finding's kind from each reference."""
    with np.errstate(all="ignore"):
        scorer = Twice(Plain(make_case(seed)), to_gpu)
        for source in sources:
            for name, output in source(scorer.plain):
                scorer.judge("correct", None, name, output)
        list(scorer.faulty())
    return scorer.pairs


def main():
    from . import pytorch  # The tests use the rest of this module without PyTorch.

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=800)
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    parser.add_argument("--jobs", type=int, default=1)
    options, counts = parser.parse_args(), collections.Counter()
    judge = functools.partial(judge_twice, to_gpu=with_torch, sources=(correct.loops, pytorch.on_cpu))
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        for pairs in pool.map(judge, range(options.seed, options.seed + options.cases)):
            for case, on_cpu, on_gpu in pairs:
                counts.update(["outputs", on_cpu[0]])
                if on_cpu != on_gpu:
                    counts["other verdict" if on_cpu[0] != on_gpu[0] else "other first finding"] += 1
                    print(case, on_cpu, on_gpu, sep=" | ", flush=True)
    for name in ("outputs", "pass", "imprecise", "wrong", "other verdict", "other first finding"):
        print(f"{name}: {counts[name]:,}")
    return bool(counts["other verdict"])


def _essence(report):
    return report.verdict, report.findings[0].kind if report.findings else None


if __name__ == "__main__":
    raise SystemExit(main())
