"""python -m benchmarks.scorecard.functions.cost [--device cuda]: prints the time and the memory of a verdict."""

import argparse
import time

import torch
import torch.nn.functional as F

import kernelproof as kp

from ..tables import print_table
from .catalogue import attention_written_out, causal_attention, layer_norm, swiglu

PROBLEMS = {
    "cpu": (
        (swiglu, [(256, 512), (512, 400), (512, 400)]),
        (layer_norm, [(100, 1000), (1000,), (1000,)]),
        (causal_attention, [(1, 6, 256, 64)] * 3),
        (attention_written_out, [(1, 6, 256, 64)] * 3),
    ),
    "cuda": (
        (swiglu, [(4096, 4096), (4096, 11008), (4096, 11008)]),
        (causal_attention, [(4, 32, 4096, 128)] * 3),
    ),
}


def measure(function, shapes, dtype, device):
    inputs = [torch.randn(shape, device=device).to(dtype) for shape in shapes]
    actual = function(*inputs)
    if device == "cuda":
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    started = time.perf_counter()
    report = kp.verify(function, *inputs, actual=actual)
    seconds = time.perf_counter() - started
    memory = f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GiB" if device == "cuda" else ""
    return report.problem, f"{actual.numel():,}", report.verdict, f"{seconds:.2f} s", memory


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=PROBLEMS, default="cpu")
    device = parser.parse_args().device
    torch.manual_seed(0)
    # The first verdict of a process also imports PyTorch's tracer.
    rows = [measure(F.linear, [(64, 64)] * 2, torch.bfloat16, device)]
    for dtype in (torch.bfloat16, torch.float32)[: 2 if device == "cpu" else 1]:
        rows += [measure(function, shapes, dtype, device) for function, shapes in PROBLEMS[device]]
    print_table(("Problem", "Outputs", "Verdict", "Time", "Peak GPU memory"), rows)


if __name__ == "__main__":
    main()
